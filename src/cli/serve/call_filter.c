/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "cli/serve/call_filter.h"

#include <errno.h>
#include <fcntl.h>
#include <seccomp.h>

#include "util/library.h"
#include "util/macros.h"

/* clang-format off */
#define FUNCTIONS(EACH) \
	EACH(seccomp_attr_set) EACH(seccomp_init) EACH(seccomp_load) EACH(seccomp_release) \
	EACH(seccomp_rule_add_array) EACH(seccomp_syscall_resolve_name)
/* clang-format on */
LIBRARY_DEFINE(lib, "libseccomp.so.2", FUNCTIONS);

/* What Landlock would answer. */
#define REFUSAL SCMP_ACT_ERRNO(EACCES)

/*
 * Binding a socket can make a file, and a new ring could open one. Linux adds calls, but the
 * kernels that need this filter are all released.
 */
/* clang-format off */
static const char *const always[] = {
	"creat", "openat2", "open_by_handle_at", "truncate", "truncate64", "acct", "swapon", "uselib",
	"mkdir", "mkdirat", "mknod", "mknodat", "link", "linkat", "symlink", "symlinkat", "bind",
	"rename", "renameat", "renameat2", "rmdir", "unlink", "unlinkat", "io_uring_setup",
	"mount", "umount", "umount2", "move_mount", "pivot_root", "fsopen", "fspick", "open_tree",
	NULL};
static const char *const for_debugging[] = {
	"execve", "execveat", "ptrace", "process_vm_readv", "process_vm_writev", "pidfd_getfd", NULL};
/* clang-format on */
static const char *const for_reading[] = {"open", "openat", NULL};

/* These return 0 or a negative errno. A call that this architecture lacks adds no rule. */
static int refuse(scmp_filter_ctx filter, const char *const *names)
{
	int status = 0;

	for (; *names && !status; names++)
		status = lib.seccomp_rule_add_array(
			filter, REFUSAL, lib.seccomp_syscall_resolve_name(*names), 0, NULL);
	return status;
}

static int refuse_changing(scmp_filter_ctx filter, const char *name, unsigned flags_index)
{
	static const unsigned flags[] = {O_WRONLY, O_RDWR, O_CREAT, O_TRUNC};
	int status = 0;

	for (size_t i = 0; i < ARRAY_LENGTH(flags) && !status; i++) {
		const struct scmp_arg_cmp has_flag = {flags_index, SCMP_CMP_MASKED_EQ, flags[i],
						      flags[i]};

		status = lib.seccomp_rule_add_array(
			filter, REFUSAL, lib.seccomp_syscall_resolve_name(name), 1, &has_flag);
	}
	return status;
}

static int build(scmp_filter_ctx filter, const struct call_filter_exceptions *exceptions)
{
	int status = lib.seccomp_attr_set(filter, SCMP_FLTATR_CTL_TSYNC, 1);

	/* Before Linux 5.16, a filter would otherwise turn on slow defences against speculation. */
	lib.seccomp_attr_set(filter, SCMP_FLTATR_CTL_SSB, 1);
	if (!status)
		status = refuse(filter, always);
	if (!status && !exceptions->debugging)
		status = refuse(filter, for_debugging);
	if (!status && !exceptions->reading)
		return refuse(filter, for_reading);
	if (!status)
		status = refuse_changing(filter, "open", 1);
	return status ? status : refuse_changing(filter, "openat", 2);
}

int call_filter_install(const struct call_filter_exceptions *exceptions, struct error *error)
{
	scmp_filter_ctx filter;
	int status;

	if (lib_load(error) < 0)
		return -1;
	filter = lib.seccomp_init(SCMP_ACT_ALLOW);
	if (!filter)
		return error_no_memory(error);
	status = build(filter, exceptions);
	if (!status)
		status = lib.seccomp_load(filter);
	lib.seccomp_release(filter);
	return status ? error_set_errno(error, status, "cannot install a seccomp filter") : 0;
}
