/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Another program, run so that it can use only what it is handed. It has no way to make a socket,
 * and where the kernel has Landlock, it can open no other file but programs and libraries. It is
 * deaf to the signals that ask a process to stop, and is killed if this process dies.
 */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "util/error.h"

/* The number that the first of the files has in the program. The others follow. */
#define SANDBOX_FIRST_FD 3

struct sandbox_file {
	int fd;
	bool is_writable;
	const char *name; /* For the caller's messages. */
};

struct sandbox {
	pid_t pid;
	int lifeline_fd, output_fd;
	char output[ERROR_MESSAGE_BYTES]; /* The start of what it has printed, for the caller to
					     clear. */
};

/*
 * Finds the program, words[0], in $PATH; if it is not there, the error's code is ENOENT. The first
 * file is a listening socket, which it gets as by systemd's socket activation.
 */
int sandbox_start(struct sandbox *sandbox, const char *const *words,
		  const struct sandbox_file *files, unsigned count, struct error *error);

/* Adds to the output what has been printed. False once there can be no more. */
bool sandbox_listen(struct sandbox *sandbox);

/*
 * Gives it that long to end, and then kills it. Returns its status as from wait, or 0 if the
 * program that has this library in it has taken that.
 */
int sandbox_end(struct sandbox *sandbox, unsigned limit_seconds);
