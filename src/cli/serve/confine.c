/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "cli/serve/confine.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/landlock.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "cli/serve/call_filter.h"
#include "cli/serve/janitor.h"
#include "cli/terminal/message.h"

/* The version of Landlock from which one call reaches all threads, and that call's flag. */
#define ALL_THREADS_VERSION 8
#define ALL_THREADS (1U << 3)

#define READING (LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR)

/* Every sanitizer's runtime has this. */
#define SANITIZER_SYMBOL "__sanitizer_set_report_path"

static int ruleset = -1; /* Stays so without Landlock. */

/* Versions 2, 3 and 5 each added one: moving between folders, truncating, and devices' ioctls. */
static uint64_t rights_of(long version)
{
	return (UINT64_C(1) << (13 + (version >= 2) + (version >= 3) + (version >= 5))) - 1;
}

/* The descriptor stays open: procfs would give a path that it had forgotten a new inode. */
static int allow(const char *path, uint64_t rights, struct error *error)
{
	const struct landlock_path_beneath_attr rule = {
		.allowed_access = rights,
		.parent_fd = open(path, O_PATH | O_CLOEXEC),
	};

	if (rule.parent_fd < 0 && errno == ENOENT)
		return 0;
	if (rule.parent_fd < 0 ||
	    syscall(SYS_landlock_add_rule, ruleset, LANDLOCK_RULE_PATH_BENEATH, &rule, 0))
		return error_set_errno(error, errno, "cannot make a Landlock rule for %s", path);
	return 0;
}

static bool uses_ceph(void)
{
	void *library = dlopen("librados.so.2", RTLD_LAZY | RTLD_NOLOAD);

	if (library)
		dlclose(library);
	return library;
}

static bool is_sanitized(void)
{
	return dlsym(RTLD_DEFAULT, SANITIZER_SYMBOL);
}

static int add_rules(const struct exports *exports, struct error *error)
{
	/* Ceph reads its keyring again, and loads plug-ins, from wherever its settings say. */
	if (allow(uses_ceph() ? "/" : "/proc/self", READING, error) < 0)
		return -1;
	/* A report names functions from the program's files, perhaps through another program. */
	if (is_sanitized() && allow("/", READING | LANDLOCK_ACCESS_FS_EXECUTE, error) < 0)
		return -1;
	/* Before a block device is removed, it is opened to write back the kernel's cache of it. */
	for (unsigned i = 0; i < exports->endpoint_count; i++) {
		const struct endpoint *endpoint = &exports->endpoints[i];

		if (strcmp(endpoint->variable, "device") == 0 &&
		    allow(endpoint->address, LANDLOCK_ACCESS_FS_READ_FILE, error) < 0)
			return -1;
	}
	return 0;
}

/* Returns 0 or an errno. */
static int restrict_self(unsigned flags)
{
	if (syscall(SYS_prctl, PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L) ||
	    (ruleset >= 0 && syscall(SYS_landlock_restrict_self, ruleset, flags)))
		return errno;
	return 0;
}

static void restrict_worker(void *code)
{
	*(int *)code = restrict_self(0);
}

/*
 * An older Landlock binds only the thread that asks, and a library's threads cannot be made to ask.
 * So a seccomp filter binds them all. It does not see the requests in a ring, which run with the
 * rights of their worker; so the workers ask, and so does this thread.
 */
static int restrict_piecemeal(struct engine *engine, struct error *error)
{
	const struct call_filter_exceptions exceptions = {.reading = uses_ceph() || is_sanitized(),
							  .debugging = is_sanitized()};
	int status = call_filter_install(&exceptions, error);
	int code = restrict_self(0);

	for (unsigned i = 0; i < engine->options.threads && !code; i++)
		engine_call(engine, i, restrict_worker, &code);
	return code ? error_set_errno(error, code, "cannot enforce the Landlock ruleset") : status;
}

static int restrict_process(const struct exports *exports, struct engine *engine,
			    struct error *error)
{
	long version =
		syscall(SYS_landlock_create_ruleset, NULL, 0L, LANDLOCK_CREATE_RULESET_VERSION);
	const struct landlock_ruleset_attr denied = {.handled_access_fs = rights_of(version)};
	int code;

	if (version > 0) {
		ruleset = (int)syscall(SYS_landlock_create_ruleset, &denied, sizeof(denied), 0);
		if (ruleset < 0)
			return error_set_errno(error, errno, "cannot make a Landlock ruleset");
		if (add_rules(exports, error) < 0)
			return -1;
	}
	if (version < ALL_THREADS_VERSION)
		return restrict_piecemeal(engine, error);
	code = restrict_self(ALL_THREADS);
	return code ? error_set_errno(error, code, "cannot enforce the Landlock ruleset") : 0;
}

void confine_server(const struct arguments *arguments, const struct exports *exports,
		    struct engine *engine)
{
	struct error error;

	for (unsigned i = 0; i < arguments->count; i++) {
		const struct argument *given = &arguments->given[i];

		if (given->id == ARGUMENT_SOCKET || given->id == ARGUMENT_VHOST_USER ||
		    given->id == ARGUMENT_READ_ONLY_SOCKET)
			janitor_note(given->value);
	}
	/* Only the last of each is a socket of ours. An earlier one may name any file. */
	if (argument(arguments, ARGUMENT_ADMIN))
		janitor_note(argument(arguments, ARGUMENT_ADMIN));
	if (argument(arguments, ARGUMENT_CONTROL))
		janitor_note(argument(arguments, ARGUMENT_CONTROL));
	janitor_seal();
	if (restrict_process(exports, engine, &error) < 0)
		message("warning: the server is not confined: %s", error.message);
}
