/* SPDX-License-Identifier: GPL-2.0-or-later */
/* How set-up code reaches its user. Each hook is optional. */
#pragma once

#include "util/error.h"

struct json_object;
struct secret;

struct hooks {
	/* From any thread. The message may quote untrusted bytes. */
	void (*warn)(void *context, const char *message);
	/* Asks at the terminal for the passphrase of name; twice, if it is a new one. */
	struct secret *(*prompt)(void *context, const char *name, bool is_new, struct error *error);
	/* An unfinished file is about to get this name. Remove it if the process has to die. */
	void (*temporary_file)(void *context, const char *path);
	/* How far a pass has come, of a total that is 0 if unknown. False cancels the work. */
	bool (*progress)(void *context, uint64_t done_bytes, uint64_t total_bytes);
	/* A part of the result, as lamina_record_function describes it. The object is only lent. */
	int (*record)(void *context, const char *list, struct json_object *object,
		      struct error *error);
	/* The same for one member, whose text needs no escaping. No copy of it is left. */
	int (*record_secret)(void *context, const char *name, const struct secret *text,
			     struct error *error);
	void *context;

	/* If set, a volume opens despite damage that may make its contents wrong, and says so. */
	void (*damaged)(void *damage_context, const char *message);
	void *damage_context;
	/* Standard input and output, and the signals that end the process, are ours to use. */
	bool owns_process;
};

/*
 * The error says why only that many bytes at the start of something can be had. Gives 0 if the
 * work is to go on with those, and otherwise adds to the error how it could.
 */
int hooks_salvage_start(const struct hooks *hooks, uint64_t whole_bytes, struct error *error);
