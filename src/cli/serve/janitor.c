/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "cli/serve/janitor.h"

#include <assert.h>
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/arguments.h"

/* The first message. The second is one byte, which says that the time has come. */
static struct chores {
	unsigned count;
	/* One for each option, and a private socket and key with their folder. */
	struct chore {
		dev_t device;
		ino_t inode;
		char path[sizeof(struct sockaddr_un)];
	} list[ARGUMENTS_MAX + 3];
} chores;

static pid_t janitor;
static int channel = -1;
static bool is_sealed;

/* After a crash it removes nothing: by then the next server may be starting at the same paths. */
static _Noreturn void work(int fd)
{
	char cue;

	prctl(PR_SET_NAME, "lamina-janitor");
	dup2(fd, 0);
	closefrom(1);
	if (recv(0, &chores, sizeof(chores), 0) != sizeof(chores) || recv(0, &cue, 1, 0) != 1)
		_exit(0);
	while (chores.count > 0) {
		const struct chore *chore = &chores.list[--chores.count];
		struct stat status;

		/* Someone else may have put a file of their own there since. */
		if (!lstat(chore->path, &status) && status.st_dev == chore->device &&
		    status.st_ino == chore->inode)
			remove(chore->path);
	}
	_exit(0);
}

int janitor_start(struct error *error)
{
	sigset_t all, before;
	int ends[2], code;

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends))
		return error_set_errno(error, errno, "cannot make a socket");
	/* A signal to the whole group is for the server, which then needs its janitor. */
	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, &before);
	janitor = fork();
	code = errno;
	if (janitor == 0)
		work(ends[1]);
	sigprocmask(SIG_SETMASK, &before, NULL);
	close(ends[1]);
	if (janitor < 0) {
		close(ends[0]);
		return error_set_errno(error, errno_of_start(code),
				       "cannot start a process (see 'ulimit -u')");
	}
	channel = ends[0];
	return 0;
}

void janitor_note(const char *path)
{
	struct chore *chore = &chores.list[chores.count];
	struct stat status;

	assert(!is_sealed && chores.count < ARRAY_LENGTH(chores.list));
	if (lstat(path, &status))
		return;
	chore->device = status.st_dev;
	chore->inode = status.st_ino;
	snprintf(chore->path, sizeof(chore->path), "%s", path);
	chores.count++;
}

void janitor_seal(void)
{
	is_sealed = send(channel, &chores, sizeof(chores), MSG_NOSIGNAL) == sizeof(chores);
}

void janitor_finish(void)
{
	if (channel < 0)
		return;
	if (is_sealed)
		send(channel, "", 1, MSG_NOSIGNAL);
	close(channel);
	channel = -1;
	TEMP_FAILURE_RETRY(waitpid(janitor, NULL, 0));
}
