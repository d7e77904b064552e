/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The shell command of --run. */
#pragma once

#include <signal.h>

#include "cli/serve/exports.h"

struct child_signals {
	sigset_t stopping;  /* Those that ask the server to stop. They are blocked. */
	sigset_t inherited; /* The mask that the command should start with. */
};

struct child {
	pid_t pid;
	bool has_own_group;
	int gate; /* The command starts once a byte is written here. */
};

/*
 * Makes the command's process, with a variable for the first endpoint of each name. It is held
 * back, and inherits nothing that the server does to itself from now on. child_run must follow.
 */
int child_prepare(struct child *child, const char *command, const struct exports *exports,
		  const struct child_signals *signals, struct error *error);

/* Lets the command start, and waits for it. Returns its exit status as a shell gives it, or -1. */
int child_run(const struct child *child, const struct child_signals *signals, struct error *error);

/* For a server that has no command: waits for a signal to stop. As PID 1, it too reaps orphans. */
void child_await_stop(const struct child_signals *signals);
