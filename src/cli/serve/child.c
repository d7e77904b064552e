/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "cli/serve/child.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/process.h"

/* How long a command that was told to stop can go on using the volume. */
#define GRACE_SECONDS 3
#define STATUS_NOT_RUN 127
#define STATUS_SIGNALLED 128

/* A copy of the environment, since other threads may be reading the real one. */
struct environment {
	char **entries;
	size_t own_count; /* The first entries, which are allocated here. */
};

static bool defines(char *const *entries, const char *name, size_t name_length)
{
	for (; *entries; entries++) {
		if (strncmp(*entries, name, name_length) == 0 && (*entries)[name_length] == '=')
			return true;
	}
	return false;
}

static bool is_endpoint(const struct exports *exports, const char *entry)
{
	for (unsigned i = 0; i < exports->endpoint_count; i++) {
		size_t length = strlen(exports->endpoints[i].variable);

		if (strncmp(entry, exports->endpoints[i].variable, length) == 0 &&
		    entry[length] == '=')
			return true;
	}
	return false;
}

static int build_environment(struct environment *environment, const struct exports *exports,
			     struct error *error)
{
	size_t count = 0;

	while (environ[count])
		count++;
	environment->entries = calloc(exports->endpoint_count + count + 1, sizeof(char *));
	if (!environment->entries)
		return error_no_memory(error);
	for (unsigned i = 0; i < exports->endpoint_count; i++) {
		const struct endpoint *endpoint = &exports->endpoints[i];

		if (defines(environment->entries, endpoint->variable, strlen(endpoint->variable)))
			continue;
		if (asprintf(&environment->entries[environment->own_count], "%s=%s",
			     endpoint->variable, endpoint->address) < 0)
			return error_no_memory(error);
		environment->own_count++;
	}
	count = environment->own_count;
	for (char **entry = environ; *entry; entry++) {
		if (!is_endpoint(exports, *entry) && !process_has_added(*entry))
			environment->entries[count++] = *entry;
	}
	return 0;
}

static void free_environment(struct environment *environment)
{
	for (size_t i = 0; i < environment->own_count; i++)
		free(environment->entries[i]);
	free(environment->entries);
}

static bool has_terminal(void)
{
	int fd = open("/dev/tty", O_RDONLY | O_CLOEXEC);

	if (fd >= 0)
		close(fd);
	return fd >= 0;
}

/* In the forked child of a threaded process, so only calls that are safe in a signal handler. */
static _Noreturn void execute(const char *command, char *const *entries, const int gate[2],
			      const struct child_signals *signals)
{
	static const char failure[] = "lamina: cannot run /bin/sh\n";
	char cue;

	close(gate[1]);
	process_restore();
	if (TEMP_FAILURE_RETRY(read(gate[0], &cue, 1)) != 1)
		_exit(STATUS_NOT_RUN);
	sigprocmask(SIG_SETMASK, &signals->inherited, NULL);
	execle("/bin/sh", "sh", "-c", command, (char *)NULL, entries);
	(void)!write(STDERR_FILENO, failure, sizeof(failure) - 1);
	_exit(STATUS_NOT_RUN);
}

/*
 * As waitpid with WNOHANG. The first process of a container inherits every orphan there, and must
 * reap them. The server's own helpers end only with it, and do not mind being reaped here.
 */
static pid_t reap(pid_t child, int *status)
{
	pid_t ended;

	do
		ended = waitpid(getpid() == 1 ? -1 : child, status, WNOHANG);
	while (ended > 0 && ended != child);
	return ended;
}

/* Signals are sent to recipient, which is the child or its group. */
static int supervise(pid_t child, pid_t recipient, const sigset_t *awaited, struct error *error)
{
	for (;;) {
		siginfo_t received;
		int status;
		pid_t ended = reap(child, &status);

		if (ended < 0)
			return error_set_errno(error, errno, "cannot wait for the command");
		if (ended > 0)
			return WIFEXITED(status) ? WEXITSTATUS(status)
						 : STATUS_SIGNALLED + WTERMSIG(status);
		if (sigwaitinfo(awaited, &received) < 0 || received.si_signo == SIGCHLD)
			continue;
		/* Ctrl-C has reached the command too, and an interactive one carries on. */
		if (received.si_signo == SIGINT && received.si_code == SI_KERNEL)
			continue;
		if (received.si_signo == SIGALRM) {
			kill(recipient, SIGKILL);
		} else {
			unsigned left_seconds = alarm(0);

			kill(recipient, received.si_signo);
			alarm(left_seconds ? left_seconds : GRACE_SECONDS);
		}
	}
}

static sigset_t awaited_signals(const struct child_signals *signals)
{
	sigset_t awaited = signals->stopping;

	sigaddset(&awaited, SIGCHLD);
	sigaddset(&awaited, SIGALRM);
	return awaited;
}

static int spawn(struct child *child, const char *command, char *const *entries,
		 const struct child_signals *signals, struct error *error)
{
	const sigset_t awaited = awaited_signals(signals);
	int gate[2], code;

	/* In a group, all of a pipeline can be signalled. At a terminal it could not then read. */
	child->has_own_group = !has_terminal();
	pthread_sigmask(SIG_BLOCK, &awaited, NULL);
	/* If this was inherited as ignored, the kernel would drop the command's status. */
	signal(SIGCHLD, SIG_DFL);
	if (pipe2(gate, O_CLOEXEC))
		return error_set_errno(error, errno, "cannot start the command");
	child->pid = fork();
	code = errno;
	if (child->pid == 0)
		execute(command, entries, gate, signals);
	close(gate[0]);
	child->gate = gate[1];
	if (child->pid < 0) {
		close(child->gate);
		return error_set_errno(error, errno_of_start(code), "cannot start the command");
	}
	if (child->has_own_group)
		setpgid(child->pid, child->pid);
	return 0;
}

int child_prepare(struct child *child, const char *command, const struct exports *exports,
		  const struct child_signals *signals, struct error *error)
{
	struct environment environment = {0};
	int status = build_environment(&environment, exports, error);

	if (status == 0)
		status = spawn(child, command, environment.entries, signals, error);
	free_environment(&environment);
	return status;
}

int child_run(const struct child *child, const struct child_signals *signals, struct error *error)
{
	const sigset_t awaited = awaited_signals(signals);
	int status;

	(void)!write(child->gate, "", 1);
	close(child->gate);
	status = supervise(child->pid, child->has_own_group ? -child->pid : child->pid, &awaited,
			   error);
	alarm(0);
	return status;
}

void child_await_stop(const struct child_signals *signals)
{
	const bool is_first = getpid() == 1;
	sigset_t awaited = signals->stopping;
	int number;

	if (is_first)
		sigaddset(&awaited, SIGCHLD);
	pthread_sigmask(SIG_BLOCK, &awaited, NULL);
	do {
		if (is_first)
			reap(0, NULL);
		number = sigwaitinfo(&awaited, NULL);
	} while (number == SIGCHLD || (number < 0 && errno == EINTR));
}
