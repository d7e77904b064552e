/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The checks are those that the features make, less any step that would load a module. */
#include "doctor/usable.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "crypto/kernel_choice.h"
#include "crypto/sha.h"
#include "crypto/xts.h"
#include "doctor/parse.h"
#include "export/fuse/mount.h"
#include "export/ublk/server.h"
#include "util/describe.h"
#include "work/poller.h"

enum answer {
	NO,
	YES,
	PERHAPS
};

/* The error holds the detail, whatever the answer. */
#define ANSWER(answer, detail, ...) (error_format(detail, ERROR_NONE, __VA_ARGS__), answer)

struct kernel_names {
	char running[256], idle[256];
};

static void add_kernel(struct kernel_names *names, const char *name, bool runs)
{
	char *list = runs ? names->running : names->idle;
	size_t length = strlen(list);

	/* Several hashes have a kernel of the same name. */
	if (!strstr(list, name))
		snprintf(list + length, sizeof(names->idle) - length, "%s%s", length ? ", " : "",
			 name);
}

static enum answer sum_up_kernels(const struct kernel_names *names, struct error *detail)
{
	if (kernels_portable())
		return ANSWER(NO, detail, "LAMINA_KERNELS is portable; libgcrypt does the work");
	if (!names->running[0] && !names->idle[0])
		return ANSWER(NO, detail, "none for this architecture; libgcrypt does the work");
	if (!names->running[0])
		return ANSWER(NO, detail,
			      "the CPU lacks the instructions for %s; libgcrypt does the work",
			      names->idle);
	return ANSWER(YES, detail, "%s%s%s", names->running,
		      names->idle[0] ? "; the CPU lacks the instructions for " : "", names->idle);
}

static enum answer check_xts(struct error *detail)
{
	struct kernel_names names = {0};

	for (const struct xts_kernel *const *kernel = xts_kernels; *kernel; kernel++)
		add_kernel(&names, (*kernel)->name, (*kernel)->runs_here());
	return sum_up_kernels(&names, detail);
}

static enum answer check_sha(struct error *detail)
{
	struct kernel_names names = {0};

	for (const struct sha_kernel *const *kernel = sha_kernels; *kernel; kernel++)
		add_kernel(&names, (*kernel)->name, (*kernel)->runs_here());
	return sum_up_kernels(&names, detail);
}

/* In a child, since a seccomp filter may kill whoever tries. An errno, or -1 if it did. */
static int try_ring(void)
{
	struct work_poller *poller;
	int ends[2], code = -1;
	pid_t child;

	if (pipe2(ends, O_CLOEXEC))
		return errno;
	child = fork();
	if (child == 0) {
		code = -work_poller_create_uring(&poller);
		_exit(write(ends[1], &code, sizeof(code)) < 0);
	}
	if (child < 0)
		code = errno;
	close(ends[1]);
	if (child > 0) {
		(void)!TEMP_FAILURE_RETRY(read(ends[0], &code, sizeof(code)));
		waitpid(child, NULL, 0);
	}
	close(ends[0]);
	return code;
}

static enum answer check_io_uring(struct error *detail)
{
	const char *loop = getenv("LAMINA_LOOP");
	int code;

	if (loop && strcmp(loop, "epoll") == 0)
		return ANSWER(NO, detail, "LAMINA_LOOP is epoll");
	code = try_ring();
	if (code == 0)
		return ANSWER(YES, detail, "the workers use it");
	if (code < 0)
		return ANSWER(NO, detail,
			      "a seccomp filter kills whoever tries it; set LAMINA_LOOP=epoll");
	return ANSWER(NO, detail, "%s%s; the workers use epoll", strerror(code),
		      code == EPERM    ? " (by seccomp, or the sysctl kernel.io_uring_disabled)"
		      : code == ENOSYS ? " (it takes Linux 5.11, and no seccomp filter against it)"
				       : "");
}

/* Opening the node of a driver that is not loaded would load it. */
__attribute__((unused)) static enum answer has_driver(const char *name)
{
	FILE *file = fopen("/proc/misc", "re");
	enum answer answer = NO;
	char line[128];

	if (!file)
		return PERHAPS;
	while (answer == NO && fgets(line, sizeof(line), file))
		answer = is_word(find_word(line, 1), name) ? YES : NO;
	fclose(file);
	return answer;
}

static enum answer check_fuse(struct error *detail)
{
#if HAVE_FUSE
	/* A node that is missing or forbidden is refused before any driver is looked for. */
	bool may_open = has_driver("fuse") == YES || access("/dev/fuse", R_OK | W_OK) != 0;

	if (fuse_mount_check_host(may_open, detail) < 0)
		return NO;
	if (prctl(PR_CAPBSET_READ, CAP_SYS_ADMIN, 0, 0, 0) == 0)
		return ANSWER(NO, detail,
			      "--mount needs CAP_SYS_ADMIN, which nothing here can get");
	if (geteuid() != 0 && prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 1)
		return ANSWER(NO, detail, "no_new_privs keeps fusermount3 from mounting");
	if (!may_open)
		return ANSWER(PERHAPS, detail,
			      "the fuse module is not loaded; --mount may load it");
	return ANSWER(YES, detail, "for --mount");
#else
	return ANSWER(NO, detail, "this build has no --mount; rebuild it with -Dfuse=enabled");
#endif
}

static enum answer check_ublk(struct error *detail)
{
#if HAVE_UBLK
	enum answer is_loaded = has_driver("ublk-control");

	if (check_io_uring(detail) != YES)
		return ANSWER(NO, detail, "--ublk needs io_uring");
	if (is_loaded == PERHAPS)
		return ANSWER(PERHAPS, detail, "cannot read /proc/misc, to look for the driver");
	if (is_loaded == NO)
		return ANSWER(NO, detail, "the driver is not loaded; run 'modprobe ublk_drv'");
	return ublk_server_check(detail) < 0 ? NO : ANSWER(YES, detail, "for --ublk");
#else
	return ANSWER(NO, detail, "this build has no --ublk; rebuild it with -Dublk=enabled");
#endif
}

bool usable_describe(struct json_object *features)
{
	static const struct {
		const char *name;
		enum answer (*check)(struct error *detail);
	} checks[] = {
		{"vector_xts", check_xts}, {"vector_sha", check_sha}, {"io_uring", check_io_uring},
		{"fuse", check_fuse},	   {"ublk", check_ublk},
	};

	for (size_t i = 0; i < ARRAY_LENGTH(checks); i++) {
		struct error detail;
		enum answer answer = checks[i].check(&detail);
		struct json_object *item = describe_item(features);

		if (!item || !describe_text(item, "name", checks[i].name) ||
		    !(answer == PERHAPS ? describe_text(item, "usable", NULL)
					: describe_flag(item, "usable", answer == YES)) ||
		    !describe_text(item, "detail", detail.message))
			return false;
	}
	return true;
}
