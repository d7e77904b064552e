/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "cli/terminal/prompt.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "cli/interrupt.h"
#include "cli/terminal/text.h"

static const char *read_line(char *buffer, size_t *length_bytes)
{
	const size_t room_bytes = *length_bytes;

	for (*length_bytes = 0; *length_bytes <= room_bytes; ++*length_bytes) {
		char beyond, *at = *length_bytes < room_bytes ? buffer + *length_bytes : &beyond;
		ssize_t got = TEMP_FAILURE_RETRY(read(STDIN_FILENO, at, 1));

		if (got < 0)
			return "cannot read the passphrase from the terminal";
		if (got == 0 && *length_bytes == 0)
			return "no passphrase was typed";
		if (got == 0 || *at == '\n')
			break;
	}
	return NULL;
}

const char *prompt_passphrase(void *context, const char *name, bool is_repeat, char *buffer,
			      size_t *length_bytes)
{
	const char *refusal = "cannot turn off the terminal's echo";
	struct termios original, silent;
	FILE *terminal, *screen;

	if (tcgetattr(STDIN_FILENO, &original) < 0)
		return refusal;
	silent = original;
	silent.c_lflag &= ~(tcflag_t)(ECHO | ECHONL);
	/* Suspending would hand the shell a silent terminal, and resuming would bring echo back. */
	silent.c_cc[VSUSP] = _POSIX_VDISABLE;

	/* The question must be seen even if standard error is redirected. */
	terminal = fopen("/dev/tty", "r+e");
	screen = terminal ? terminal : stderr;
	interrupt_restore_terminal(STDIN_FILENO, &original);
	if (tcsetattr(STDIN_FILENO, TCSAFLUSH, &silent) == 0) {
		fprintf(screen, "%s passphrase for ", is_repeat ? "Verify" : "Enter");
		text_print(screen, name);
		fputs(": ", screen);
		fflush(screen);
		refusal = read_line(buffer, length_bytes);
		fputc('\n', screen);
		fflush(screen);
	}
	tcsetattr(STDIN_FILENO, TCSAFLUSH, &original);
	interrupt_restore_terminal(-1, NULL);
	if (terminal)
		fclose(terminal);
	return refusal;
}
