/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "cli/terminal/progress.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "cli/terminal/message.h"
#include "util/size.h"
#include "work/os.h"

struct progress {
	uint64_t total_bytes; /* 0 if it is not known. */
	uint64_t done_bytes;
	uint64_t start_ns; /* 0 between passes. */
	uint64_t drawn_ns;
};

#define REDRAW_NS (100 * NS_PER_MS)
#define COLUMNS_MAX 80
#define BAR_MIN_COLUMNS 10
#define LONGEST_WAIT_S (100 * 3600 - 1)

/* The last column stays free, since some terminals wrap on it. */
static int usable_columns(void)
{
	struct winsize window = {0};

	ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
	return (window.ws_col && window.ws_col < COLUMNS_MAX ? window.ws_col : COLUMNS_MAX) - 1;
}

static void format_time_left(char *text, size_t room, uint64_t left_bytes, double bytes_per_s)
{
	unsigned seconds;

	if ((double)left_bytes >= bytes_per_s * LONGEST_WAIT_S) {
		snprintf(text, room, "--:--");
		return;
	}
	seconds = (unsigned)((double)left_bytes / bytes_per_s + 0.999);
	if (seconds >= 3600)
		snprintf(text, room, "%u:%02u:%02u", seconds / 3600, seconds / 60 % 60,
			 seconds % 60);
	else
		snprintf(text, room, "%u:%02u", seconds / 60, seconds % 60);
}

/* Puts the percentage and the time left around the figures, and a bar if there is room. */
static void format_bar(char *line, size_t room, const struct progress *progress,
		       const char *figures, double bytes_per_s)
{
	static const char marks[] = "########################################";
	uint64_t done_bytes = min_u64(progress->done_bytes, progress->total_bytes);
	double share = (double)done_bytes / (double)progress->total_bytes;
	int percent = (int)(100 * share);
	char time_left[16];
	char tail[COLUMNS_MAX];
	int width;

	format_time_left(time_left, sizeof(time_left), progress->total_bytes - done_bytes,
			 bytes_per_s);
	width = usable_columns() - (int)sizeof("100% []") -
		snprintf(tail, sizeof(tail), "%s %8s left", figures, time_left);
	if (width >= BAR_MIN_COLUMNS)
		snprintf(line, room, "%3d%% [%-*.*s] %s", percent, width, (int)(share * width),
			 marks, tail);
	else
		snprintf(line, room, "%3d%% %s", percent, tail);
}

static void draw(struct progress *progress)
{
	uint64_t elapsed_ns = max_u64(work_os_now_ns() - progress->start_ns, 1);
	double bytes_per_s = (double)progress->done_bytes * (double)NS_PER_S / (double)elapsed_ns;
	uint64_t speed = bytes_per_s < (double)INT64_MAX ? (uint64_t)bytes_per_s : INT64_MAX;
	char line[2 * COLUMNS_MAX];
	char figures[56];

	snprintf(figures, sizeof(figures), "%10s %10s/s", size_format(progress->done_bytes).text,
		 size_format(speed).text);
	if (progress->total_bytes == LAMINA_PROGRESS_KEY_SEARCH)
		snprintf(figures, sizeof(figures), "trying keys, at most");
	if (progress->total_bytes)
		format_bar(line, sizeof(line), progress, figures, bytes_per_s);
	else
		snprintf(line, sizeof(line), "%s", figures);
	line[usable_columns()] = '\0';
	message_status(line);
	progress->drawn_ns = progress->start_ns + elapsed_ns;
}

bool progress_show(void *context, uint64_t done_bytes, uint64_t total_bytes)
{
	static struct progress progress;
	const bool is_over = total_bytes && done_bytes == total_bytes;

	/* A pass that is over by its first report gets no bar. */
	if (!progress.start_ns && (is_over || !isatty(STDERR_FILENO)))
		return true;
	if (!progress.start_ns)
		progress = (struct progress){total_bytes, 0, work_os_now_ns(), work_os_now_ns()};
	progress.done_bytes = done_bytes;
	if (is_over || work_os_now_ns() - progress.drawn_ns >= REDRAW_NS)
		draw(&progress);
	if (is_over) {
		message_end_status();
		progress.start_ns = 0;
	}
	return true;
}
