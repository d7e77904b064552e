/* SPDX-License-Identifier: GPL-2.0-or-later */
/* It never waits for the server alone, so keys and signals work while that is suspended. */
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "cli/command.h"
#include "cli/interrupt.h"
#include "cli/stats/screen.h"
#include "cli/stats/stats.h"
#include "export/control/interval.h"
#include "export/control/query.h"
#include "work/os.h"

#define INTERVAL_MIN_NS (100 * NS_PER_MS)
/* The first picture is of all the time since the start, and soon gives way to the present. */
#define FIRST_INTERVAL_NS (250 * NS_PER_MS)
#define LATE_NS (2 * NS_PER_S)
#define TICK_MS 250

struct top {
	struct control_query query;
	uint64_t interval_ns;
	uint64_t due_ns; /* When the next question is asked. */
	struct sample *total, *interval;
	int first_line; /* Of those that scroll. */
	int signal_fd;
};

/* Takes over the sample. */
static int advance(struct top *top, struct sample *total, struct error *error)
{
	sample_free(top->interval);
	top->interval = interval_between(top->total, total);
	top->due_ns =
		work_os_now_ns() +
		(top->total ? top->interval_ns : min_u64(top->interval_ns, FIRST_INTERVAL_NS));
	sample_free(top->total);
	top->total = total;
	return top->interval ? 0 : error_no_memory(error);
}

static int ask_if_due(struct top *top, struct error *error)
{
	struct sample *total;
	int status =
		work_os_now_ns() < top->due_ns ? 0 : control_query_step(&top->query, &total, error);

	if (status < 0 && error->kind == ERROR_UNSUPPORTED)
		return error_set(error, ERROR_UNSUPPORTED, "the server at %s has stopped",
				 top->query.path);
	return status > 0 ? advance(top, total, error) : status;
}

/* Between the summary and the last row. */
static int scrolling_rows(void)
{
	int rows = screen_size().rows - STATS_SUMMARY_LINES - 1;

	return rows > 0 ? rows : 0;
}

static void put_footer(const struct top *top, int lines)
{
	uint64_t now_ns = work_os_now_ns();
	int rows = scrolling_rows();
	char text[128] = " q quits ";

	if (now_ns > top->due_ns + LATE_NS)
		snprintf(text, sizeof(text), " No answer from the server for %u s; q quits ",
			 (unsigned)((now_ns - top->due_ns) / NS_PER_S));
	else if (rows && lines > rows)
		snprintf(text, sizeof(text), " q quits; arrows and page keys scroll: %d-%d of %d ",
			 top->first_line + 1, top->first_line + rows, lines);
	if (screen_size().rows > STATS_SUMMARY_LINES)
		screen_put(screen_size().rows - 1, text, SCREEN_REVERSE);
}

static void put_lines(struct top *top, char *text)
{
	int lines = -STATS_SUMMARY_LINES, rows = scrolling_rows();

	for (const char *next = text; *next; next++)
		lines += *next == '\n';
	if (top->first_line > lines - rows)
		top->first_line = lines - rows;
	if (top->first_line < 0)
		top->first_line = 0;
	for (int i = -STATS_SUMMARY_LINES; text && i < top->first_line + rows; i++) {
		const char *line = strsep(&text, "\n");

		if (i < 0 || i >= top->first_line)
			screen_put(STATS_SUMMARY_LINES + (i < 0 ? i : i - top->first_line), line,
				   line[0] >= 'A' && line[0] <= 'Z' ? SCREEN_BOLD : SCREEN_PLAIN);
	}
	put_footer(top, lines);
}

static int draw(struct top *top, struct error *error)
{
	const struct stats stats = {top->total, top->interval, bottleneck_find(top->interval)};
	char *text = NULL;
	size_t bytes;
	FILE *file = open_memstream(&text, &bytes);

	if (file)
		stats_print_text(file, &stats, (unsigned)screen_size().columns);
	if (!file || fclose(file)) {
		free(text);
		return error_no_memory(error);
	}
	screen_begin();
	put_lines(top, text);
	screen_show();
	free(text);
	return 0;
}

/* False if one of them was to quit. Drawing brings the position back within the text. */
static bool take_keys(struct top *top)
{
	for (enum screen_key key; (key = screen_key()) != SCREEN_NO_KEY;) {
		if (key == SCREEN_QUIT)
			return false;
		if (key == SCREEN_UP || key == SCREEN_DOWN)
			top->first_line += key == SCREEN_UP ? -1 : 1;
		else if (key == SCREEN_PAGE_UP || key == SCREEN_PAGE_DOWN)
			top->first_line +=
				key == SCREEN_PAGE_UP ? -scrolling_rows() : scrolling_rows();
		else if (key == SCREEN_HOME || key == SCREEN_END)
			top->first_line = key == SCREEN_HOME ? 0 : INT32_MAX / 2;
	}
	return true;
}

/* False if a signal is pending, or the terminal has gone. A change of size ends the wait too. */
static bool await_news(const struct top *top)
{
	uint64_t now_ns = work_os_now_ns();
	struct pollfd fds[] = {
		{.fd = top->signal_fd, .events = POLLIN},
		{.fd = STDIN_FILENO, .events = POLLIN},
		{.fd = top->query.is_open ? top->query.fd : -1, .events = POLLIN},
	};

	poll(fds, ARRAY_LENGTH(fds),
	     now_ns < top->due_ns ? (int)((top->due_ns - now_ns) / NS_PER_MS + 1) : TICK_MS);
	return !fds[0].revents && !(fds[1].revents & ~POLLIN);
}

static int show(struct top *top, struct error *error)
{
	int status = 0;

	if (screen_open(error) < 0)
		return -1;
	do
		status = ask_if_due(top, error) < 0 ? -1 : draw(top, error);
	while (status == 0 && await_news(top) && take_keys(top));
	screen_close();
	return status;
}

/* A signal that would end the process stays pending until the terminal has been put right. */
static int show_guarded(struct top *top, struct error *error)
{
	sigset_t ending, before;
	int status;

	interrupt_signals(&ending);
	top->signal_fd = signalfd(-1, &ending, SFD_CLOEXEC);
	if (top->signal_fd < 0)
		return error_set_errno(error, errno, "cannot watch for signals");
	sigprocmask(SIG_BLOCK, &ending, &before);
	status = show(top, error);
	close(top->signal_fd);
	sigprocmask(SIG_SETMASK, &before, NULL);
	return status;
}

static int run(struct arguments *arguments, struct error *error)
{
	struct top top = {0};
	struct sample *total;
	int status;

	if (stats_options(arguments, &top.query.path, &top.interval_ns, error) < 0)
		return -1;
	if (top.interval_ns < INTERVAL_MIN_NS)
		return error_set(error, ERROR_USAGE, "--interval: top needs at least 0.1 seconds");
	if (!isatty(STDIN_FILENO) || !isatty(STDOUT_FILENO))
		return error_set(error, ERROR_USAGE,
				 "top needs a terminal for its input and output; for a pipe or a "
				 "file, use 'lamina stats'");
	total = control_query(top.query.path, error);
	status = total && advance(&top, total, error) == 0 ? show_guarded(&top, error) : -1;
	control_query_end(&top.query);
	sample_free(top.interval);
	sample_free(top.total);
	return status;
}

const struct command top_command = {
	.name = "top",
	.synopsis = "--control PATH",
	.summary = "watch a server live",
	.details =
		"Shows what 'lamina stats' does, anew each second, until q is typed or the server\n"
		"stops. The arrow and page keys scroll.\n",
	.example = "--control disk.control",
	.arguments = ARGUMENT_BIT(ARGUMENT_CONTROL) | ARGUMENT_BIT(ARGUMENT_INTERVAL),
	.run = run,
};
