/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "store/nbd/sandbox.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/landlock.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define STATUS_NOT_RUN 127
#define DEFAULT_PATH "/usr/local/bin:/usr/bin:/bin"

/* Those of Landlock's first version, which cover opening, making and removing. */
#define ALL_RIGHTS ((LANDLOCK_ACCESS_FS_MAKE_SYM << 1) - 1)
#define RUNNING (LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_EXECUTE)

/* Steps of a seccomp filter. */
#define REFUSE BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EACCES)
#define REFUSE_IF(test, value) BPF_JUMP(BPF_JMP | (test) | BPF_K, value, 0, 1), REFUSE
#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))

/* All that the child needs, since it may not allocate. */
struct launch {
	char program[PATH_MAX];
	const char *const *words;
	int *fds; /* By the numbers that they are to have. */
	int fd_count;
	int ruleset; /* -1 without Landlock. */
};

static int find_program(const char *name, char *found, struct error *error)
{
	const char *folders = secure_getenv("PATH");
	size_t length;

	for (folders = folders ? folders : DEFAULT_PATH; *folders;
	     folders += length + !!folders[length]) {
		char path[PATH_MAX];
		struct stat file;

		length = strcspn(folders, ":");
		if (length &&
		    snprintf(path, sizeof(path), "%.*s/%s", (int)length, folders, name) <
			    PATH_MAX &&
		    stat(path, &file) == 0 && S_ISREG(file.st_mode) && access(path, X_OK) == 0 &&
		    realpath(path, found))
			return 0;
	}
	return error_set_errno(error, ENOENT, "cannot find %s", name);
}

/* Landlock takes no rule for a pipe, a socket or a file in memory, and restricts none of them. */
static void allow(int ruleset, int fd, uint64_t rights)
{
	const struct landlock_path_beneath_attr rule = {.allowed_access = rights, .parent_fd = fd};

	syscall(SYS_landlock_add_rule, ruleset, LANDLOCK_RULE_PATH_BENEATH, &rule, 0);
}

static void allow_running(int ruleset, const char *folder, int folder_length, const char *rest)
{
	char path[PATH_MAX + NAME_MAX];
	int fd;

	snprintf(path, sizeof(path), "%.*s%s", folder_length, folder, rest);
	fd = open(path, O_PATH | O_CLOEXEC);
	if (fd >= 0) {
		allow(ruleset, fd, RUNNING);
		close(fd);
	}
}

static int make_ruleset(struct launch *launch, const struct sandbox_file *files, unsigned count,
			struct error *error)
{
	static const char *const places[] = {
		"/bin",	      "/lib",	    "/lib64",	      "/usr/bin",
		"/usr/lib",   "/usr/lib64", "/usr/local/lib", "/usr/local/lib64",
		"/nix/store", "/gnu/store", "/dev/urandom",   "/etc/ld.so.cache"};
	const struct landlock_ruleset_attr denied = {.handled_access_fs = ALL_RIGHTS};
	const int folder_length = (int)(strrchr(launch->program, '/') - launch->program);

	if (syscall(SYS_landlock_create_ruleset, NULL, 0L, LANDLOCK_CREATE_RULESET_VERSION) <= 0)
		return 0;
	launch->ruleset = (int)syscall(SYS_landlock_create_ruleset, &denied, sizeof(denied), 0);
	if (launch->ruleset < 0)
		return error_set_errno(error, errno, "cannot make a Landlock ruleset");
	for (size_t i = 0; i < ARRAY_LENGTH(places); i++)
		allow_running(launch->ruleset, "", 0, places[i]);
	allow_running(launch->ruleset, "", 0, launch->program);
	allow_running(launch->ruleset, launch->program, folder_length, "/../lib");
	allow_running(launch->ruleset, launch->program, folder_length, "/../lib64");
	for (unsigned i = 0; i < count; i++)
		allow(launch->ruleset, files[i].fd,
		      LANDLOCK_ACCESS_FS_READ_FILE |
			      (files[i].is_writable ? LANDLOCK_ACCESS_FS_WRITE_FILE : 0));
	return 0;
}

/* From here to execute: in the child of a threaded process, so only what a signal handler may do.
 */

static bool confine(int ruleset)
{
	struct sock_filter steps[] = {
#ifdef __x86_64__
		/* Any program can also make the calls of i386 and x32, which have other numbers. */
		LOAD(arch),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, AUDIT_ARCH_X86_64, 1, 0),
		REFUSE,
		LOAD(nr),
		REFUSE_IF(BPF_JSET, __X32_SYSCALL_BIT),
#else
		LOAD(nr),
#endif
		REFUSE_IF(BPF_JEQ, SYS_socket),
		REFUSE_IF(BPF_JEQ, SYS_socketpair),
		REFUSE_IF(BPF_JEQ, SYS_connect),
		/* A ring makes sockets too, and no filter sees it. QEMU does without. */
		REFUSE_IF(BPF_JEQ, SYS_io_uring_setup),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	const struct sock_fprog filter = {ARRAY_LENGTH(steps), steps};

	/* EINVAL: the kernel has no seccomp. */
	return prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L) == 0 &&
	       (ruleset < 0 || syscall(SYS_landlock_restrict_self, ruleset, 0) == 0) &&
	       (prctl(PR_SET_SECCOMP, (long)SECCOMP_MODE_FILTER, &filter) == 0 || errno == EINVAL);
}

/* It opens each file a second time. A dump would hold keys; 1 byte also stops one to a pipe. */
static void set_limits(void)
{
	struct rlimit limit;

	getrlimit(RLIMIT_NOFILE, &limit);
	limit.rlim_cur = limit.rlim_max;
	setrlimit(RLIMIT_NOFILE, &limit);
	getrlimit(RLIMIT_CORE, &limit);
	limit.rlim_cur = min_u64(1, limit.rlim_max);
	setrlimit(RLIMIT_CORE, &limit);
}

/*
 * The kernel signals the owner of a pipe's reading end when the other is closed. PR_SET_PDEATHSIG
 * would not do: it follows the thread that forked, which may end long before the process.
 */
static bool tie_to(int lifeline_fd)
{
	return fcntl(lifeline_fd, F_SETOWN, getpid()) == 0 &&
	       fcntl(lifeline_fd, F_SETSIG, SIGKILL) == 0 &&
	       fcntl(lifeline_fd, F_SETFL, O_ASYNC) == 0;
}

static bool renumber(int *fds, int count)
{
	for (int i = 0; i < count; i++)
		fds[i] = fcntl(fds[i], F_DUPFD, count);
	for (int i = 0; i < count; i++) {
		if (dup2(fds[i], i) < 0)
			return false;
	}
	closefrom(count);
	return true;
}

static _Noreturn void execute(const struct launch *launch)
{
	/* A service manager signals every process, and the last flush comes after that. */
	static const int unheard[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGXFSZ};
	char owner[] = "LISTEN_PID=0000000000";
	const char *const environment[] = {"LISTEN_FDS=1", owner, NULL};
	char *digit = owner + strlen(owner);
	sigset_t blocked;

	for (pid_t rest = getpid(); rest; rest /= 10)
		*--digit = (char)('0' + rest % 10);
	sigemptyset(&blocked);
	for (size_t i = 0; i < ARRAY_LENGTH(unheard); i++)
		sigaddset(&blocked, unheard[i]);
	set_limits();
	if (setsid() >= 0 && chdir("/") == 0 && tie_to(launch->fds[STDIN_FILENO]) &&
	    confine(launch->ruleset) && renumber(launch->fds, launch->fd_count) &&
	    sigprocmask(SIG_SETMASK, &blocked, NULL) == 0)
		execve(launch->program, (char *const *)launch->words, (char *const *)environment);
	_exit(STATUS_NOT_RUN);
}

static int spawn(struct sandbox *sandbox, const struct launch *launch, struct error *error)
{
	int lifeline[2] = {-1, -1}, output[2] = {-1, -1};
	sigset_t all, before;
	int code;

	sandbox->pid = -1;
	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, &before);
	/* Nothing reads the output meanwhile, so what does not fit must be lost, not waited for. */
	if (pipe2(lifeline, O_CLOEXEC) == 0 && pipe2(output, O_CLOEXEC | O_NONBLOCK) == 0) {
		launch->fds[STDIN_FILENO] = lifeline[0];
		launch->fds[STDOUT_FILENO] = launch->fds[STDERR_FILENO] = output[1];
		sandbox->pid = fork();
	}
	if (sandbox->pid == 0)
		execute(launch);
	code = errno;
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	close(lifeline[0]);
	close(output[1]);
	sandbox->lifeline_fd = lifeline[1];
	sandbox->output_fd = output[0];
	if (sandbox->pid > 0)
		return 0;
	close(sandbox->lifeline_fd);
	close(sandbox->output_fd);
	return error_set_errno(error, errno_of_start(code), "cannot start %s", launch->program);
}

int sandbox_start(struct sandbox *sandbox, const char *const *words,
		  const struct sandbox_file *files, unsigned count, struct error *error)
{
	struct launch launch = {
		.words = words, .fd_count = SANDBOX_FIRST_FD + (int)count, .ruleset = -1};
	int status;

	sandbox->output[0] = '\0';
	if (find_program(words[0], launch.program, error) < 0)
		return -1;
	launch.fds = calloc((size_t)launch.fd_count, sizeof(int));
	if (!launch.fds)
		return error_no_memory(error);
	for (unsigned i = 0; i < count; i++)
		launch.fds[SANDBOX_FIRST_FD + i] = files[i].fd;
	status = make_ruleset(&launch, files, count, error) < 0 ? -1
								: spawn(sandbox, &launch, error);
	if (launch.ruleset >= 0)
		close(launch.ruleset);
	free(launch.fds);
	return status;
}

bool sandbox_listen(struct sandbox *sandbox)
{
	char text[sizeof(sandbox->output)];
	ssize_t count;

	while ((count = read(sandbox->output_fd, text, sizeof(text))) > 0)
		strncat(sandbox->output, text,
			min_u64((size_t)count, sizeof(text) - 1 - strlen(sandbox->output)));
	return count < 0 && (errno == EAGAIN || errno == EINTR);
}

int sandbox_end(struct sandbox *sandbox, unsigned limit_seconds)
{
	struct pollfd output = {.fd = sandbox->output_fd, .events = POLLIN};
	bool is_running;
	int status = 0;

	while ((is_running = sandbox_listen(sandbox)) && limit_seconds)
		limit_seconds -= poll(&output, 1, 1000) == 0;
	/* Once someone else has reaped it, its number may be another process's. */
	if (waitpid(sandbox->pid, &status, WNOHANG) == 0) {
		if (is_running)
			kill(sandbox->pid, SIGKILL);
		TEMP_FAILURE_RETRY(waitpid(sandbox->pid, &status, 0));
	}
	close(sandbox->lifeline_fd);
	close(sandbox->output_fd);
	return status;
}
