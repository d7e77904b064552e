/* SPDX-License-Identifier: GPL-2.0-or-later */
/* A command of the program. To add one, define it in a file of its own and list it in commands. */
#pragma once

#include <json.h>

#include "cli/arguments.h"
#include "cli/terminal/document.h"

/* The first word after a command that does several jobs. */
struct verb {
	const char *name;
	lamina_job_function *call;
};

struct command {
	const char *name;
	const char *synopsis; /* What follows the name. */
	const char *summary;  /* One line. */
	const char *details;  /* Whole lines, for --help. */
	const char *example;  /* What follows the name. */
	unsigned arguments;   /* The options of its own, each as ARGUMENT_BIT. */
	int action; /* Says which of the library's options it takes. 0: none, and no IMAGE. */

	/* Most commands are one call of the library. */
	lamina_job_function *call;
	const struct verb *verbs; /* In its place. They end with one that has no name. */
	/* Optional. Prints a record of that call for people, unless --json is given. */
	void (*print)(const char *list, struct json_object *record);
	/* In its place, where the output depends on every record. False if memory ran out. */
	bool (*keep)(struct json_object *record);
	void (*finish)(const struct arguments *arguments, bool is_whole);
	/* Optional. The member of a first record that is a key, and is printed without a copy. */
	const char *secret_member;

	/* The others have this. It returns an exit status, or -1 and an error. */
	int (*run)(struct arguments *arguments, struct error *error);
};

/* Ends with NULL. */
extern const struct command *const commands[];

/* Returns an exit status, or -1 and an error. The caller ends the document, which is for --json. */
int command_run(const struct command *command, struct arguments *arguments,
		struct document *document, struct error *error);

/* Takes over a failure of the library. Returns -1. */
int command_fail(struct lamina_error *failure, struct error *error);

/* A member of a record. Each gives NULL or 0 for one that is absent or null. */
static inline const char *record_text(struct json_object *record, const char *key)
{
	return json_object_get_string(json_object_object_get(record, key));
}

static inline uint64_t record_number(struct json_object *record, const char *key)
{
	return json_object_get_uint64(json_object_object_get(record, key));
}
