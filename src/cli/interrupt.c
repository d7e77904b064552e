/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "cli/interrupt.h"

#include <limits.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#include "cli/terminal/message.h"

/* More than one command makes: an image, and a few files for each layer. */
#define PATHS_MAX 32

/* Each atomic is stored after the data that it makes the handler use. */
static char paths[PATHS_MAX][PATH_MAX];
static atomic_uint path_count;
static struct termios terminal_settings;
static atomic_int terminal_fd = -1;

static void tidy_and_die(int number)
{
	int terminal = atomic_load(&terminal_fd);

	for (unsigned i = atomic_load(&path_count); i-- > 0;)
		unlink(paths[i]);
	if (terminal >= 0) {
		/* Flushing keeps half a passphrase from reaching the shell. */
		tcsetattr(terminal, TCSAFLUSH, &terminal_settings);
		(void)!write(terminal, "\n", 1);
	}
	message_end_status();
	signal(number, SIG_DFL);
	raise(number);
}

void interrupt_signals(sigset_t *signals)
{
	static const int numbers[] = {SIGHUP,  SIGINT,	SIGQUIT, SIGTERM,
				      SIGALRM, SIGUSR1, SIGUSR2, SIGXCPU};

	sigemptyset(signals);
	for (size_t i = 0; i < ARRAY_LENGTH(numbers); i++) {
		struct sigaction inherited;

		sigaction(numbers[i], NULL, &inherited);
		if (inherited.sa_handler != SIG_IGN)
			sigaddset(signals, numbers[i]);
	}
}

void interrupt_install(void)
{
	struct sigaction action = {.sa_handler = tidy_and_die};
	sigset_t signals;

	sigfillset(&action.sa_mask);
	interrupt_signals(&signals);
	for (int number = 1; number < NSIG; number++) {
		if (sigismember(&signals, number) == 1)
			sigaction(number, &action, NULL);
	}
}

void interrupt_remove_file(void *context, const char *path)
{
	unsigned count = atomic_load(&path_count);

	if (count < ARRAY_LENGTH(paths) && snprintf(paths[count], PATH_MAX, "%s", path) < PATH_MAX)
		atomic_store(&path_count, count + 1);
}

void interrupt_restore_terminal(int fd, const struct termios *settings)
{
	if (fd >= 0)
		terminal_settings = *settings;
	atomic_store(&terminal_fd, fd);
}
