/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "cli/process.h"

#include <errno.h>
#include <fcntl.h>
#include <locale.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#define FILTER_PATH "/proc/self/coredump_filter"

/* hwloc's plug-ins find GPUs and PCI devices, and loading them slows every start. */
#define PLUGINS_VARIABLE "HWLOC_PLUGINS_PATH"
static char no_plugins[] = PLUGINS_VARIABLE "=";

static struct rlimit inherited_core_limit;
/* The kernel prints bare hex digits, but needs the prefix to read them. */
static char inherited_filter[16] = "0x";

/*
 * Otherwise the image could become descriptor 2, and get our messages written into it. Each
 * stand-in is open the wrong way round, so that using it still fails.
 */
static int occupy_standard_descriptors(struct error *error)
{
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
		if (fcntl(fd, F_GETFD) < 0 &&
		    open("/dev/null", fd == STDIN_FILENO ? O_WRONLY : O_RDONLY) != fd)
			return error_set_errno(error, errno, "cannot open /dev/null");
	}
	return 0;
}

static void write_filter(const char *mask)
{
	int fd = open(FILTER_PATH, O_WRONLY | O_CLOEXEC);

	if (fd < 0)
		return;
	(void)!write(fd, mask, strlen(mask));
	close(fd);
}

/*
 * A dump would hold plain text, and round keys in its registers. The kernel ignores a limit of 0
 * when it pipes dumps to a collector, but takes 1 byte to mean "never". The filter leaves out all
 * memory, for where the hard limit forbids even that. Unlike PR_SET_DUMPABLE, neither hides
 * /proc/PID from the user.
 */
static void forbid_core_dumps(void)
{
	int fd = open(FILTER_PATH, O_RDONLY | O_CLOEXEC);
	struct rlimit limit;

	getrlimit(RLIMIT_CORE, &inherited_core_limit);
	limit = inherited_core_limit;
	limit.rlim_cur = min_u64(1, limit.rlim_max);
	setrlimit(RLIMIT_CORE, &limit);
	if (fd < 0)
		return;
	if (read(fd, inherited_filter + 2, sizeof(inherited_filter) - 3) > 0)
		write_filter("0");
	close(fd);
}

static void do_nothing(int number)
{
}

/* The call that raised it then fails, and is reported. exec resets a handler, but not SIG_IGN. */
static void survive(int number)
{
	struct sigaction action = {.sa_handler = do_nothing, .sa_flags = SA_RESTART};
	struct sigaction inherited;

	sigaction(number, NULL, &inherited);
	if (inherited.sa_handler != SIG_IGN)
		sigaction(number, &action, NULL);
}

int process_prepare(struct error *error)
{
	/* So that each message is one write. */
	setvbuf(stderr, NULL, _IOLBF, 0);
	setlocale(LC_CTYPE, "C.UTF-8");
	survive(SIGPIPE);
	survive(SIGXFSZ);
	if (occupy_standard_descriptors(error) < 0)
		return -1;
	forbid_core_dumps();
	if (!getenv(PLUGINS_VARIABLE))
		putenv(no_plugins);
	return 0;
}

bool process_has_added(const char *entry)
{
	return entry == no_plugins;
}

void process_restore(void)
{
	if (inherited_filter[2])
		write_filter(inherited_filter);
	setrlimit(RLIMIT_CORE, &inherited_core_limit);
}
