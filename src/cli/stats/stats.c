/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "cli/stats/stats.h"

#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "cli/command.h"
#include "export/control/interval.h"
#include "export/control/query.h"
#include "work/os.h"

#define INTERVAL_MAX_SECONDS 86400

int stats_options(const struct arguments *arguments, const char **path, uint64_t *interval_ns,
		  struct error *error)
{
	const char *text = argument(arguments, ARGUMENT_INTERVAL);
	char *end = NULL;
	double seconds = text ? strtod(text, &end) : 1;

	*path = argument(arguments, ARGUMENT_CONTROL);
	if (!*path)
		return error_set(error, ERROR_USAGE,
				 "--control is missing; give the PATH of 'lamina serve --control "
				 "PATH'");
	if ((end && *end) || !(seconds >= 0 && seconds <= INTERVAL_MAX_SECONDS))
		return error_set(
			error, ERROR_USAGE,
			"--interval: '%s' is not a number of seconds from 0 to %d, such as "
			"0.5",
			text, INTERVAL_MAX_SECONDS);
	*interval_ns = (uint64_t)(seconds * (double)NS_PER_S);
	return 0;
}

static int print(const struct arguments *arguments, const struct sample *before,
		 const struct sample *after, struct error *error)
{
	struct sample *interval = interval_between(before, after);
	struct winsize terminal = {0};
	struct stats stats;
	int status = 0;

	if (!interval)
		return error_no_memory(error);
	stats = (struct stats){after, interval, bottleneck_find(interval)};
	if (argument(arguments, ARGUMENT_JSON)) {
		status = stats_print_json(stdout, &stats);
	} else if (argument(arguments, ARGUMENT_PROMETHEUS)) {
		status = stats_print_prometheus(stdout, &stats);
	} else {
		ioctl(STDOUT_FILENO, TIOCGWINSZ, &terminal);
		stats_print_text(stdout, &stats, terminal.ws_col);
	}
	sample_free(interval);
	return status < 0 ? error_no_memory(error) : 0;
}

static int run(struct arguments *arguments, struct error *error)
{
	struct sample *before = NULL, *after;
	uint64_t interval_ns;
	const char *path;
	int status;

	if (stats_options(arguments, &path, &interval_ns, error) < 0)
		return -1;
	if (argument(arguments, ARGUMENT_JSON) && argument(arguments, ARGUMENT_PROMETHEUS))
		return error_set(error, ERROR_USAGE, "give --json or --prometheus, not both");
	if (interval_ns) {
		before = control_query(path, error);
		if (!before)
			return -1;
		work_os_sleep(interval_ns);
	}
	after = control_query(path, error);
	status = after ? print(arguments, before, after, error) : -1;
	sample_free(after);
	sample_free(before);
	return status;
}

const struct command stats_command = {
	.name = "stats",
	.synopsis = "--control PATH [--json | --prometheus]",
	.summary = "show what a server is doing, and what holds it back",
	.details = "Watches a server that was started with --control for a second, and shows its\n"
		   "bottleneck, clients, layers, workers and memory.\n"
		   "With --interval 0 it answers at once, for all the time since the server "
		   "started.\n",
	.example = "--control disk.control --json",
	.arguments = ARGUMENT_BIT(ARGUMENT_CONTROL) | ARGUMENT_BIT(ARGUMENT_INTERVAL) |
		     ARGUMENT_BIT(ARGUMENT_JSON) | ARGUMENT_BIT(ARGUMENT_PROMETHEUS),
	.run = run,
};
