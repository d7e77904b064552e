/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Asking a server for a sample, through its control socket. */
#pragma once

#include "stats/sample.h"
#include "util/error.h"

/* Starts zeroed, but for its path. */
struct control_query {
	const char *path;
	bool is_open;
	int fd; /* While it is open: the next step is due once this is readable. */
	char *reply;
	size_t reply_bytes, capacity_bytes;
};

/*
 * Never waits. Returns 1 with a sample for the caller to free, 0 if it is to be called again
 * soon, or -1. After 1 or -1, the next call asks anew.
 */
int control_query_step(struct control_query *query, struct sample **sample, struct error *error);

/* Gives up the question that is under way, if there is one. */
void control_query_end(struct control_query *query);

/* The same from start to finish, with a time limit. */
struct sample *control_query(const char *path, struct error *error);
