/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The words after a command's name: its image, volume options, and options of its own. */
#pragma once

#include <assert.h>
#include <lamina/lamina.h>

#include "util/error.h"

struct command;
struct verb;

/* In the order of --help. */
enum argument_id {
	ARGUMENT_SOCKET,
	ARGUMENT_READ_ONLY_SOCKET,
	ARGUMENT_LISTEN,
	ARGUMENT_INSECURE,
	ARGUMENT_TLS_PSK,
	ARGUMENT_TLS_CERTIFICATES,
	ARGUMENT_TLS_ANY_CLIENT,
	ARGUMENT_MOUNT,
	ARGUMENT_MOUNT_ACCESS,
	ARGUMENT_MOUNT_FILES,
	ARGUMENT_UBLK,
	ARGUMENT_UBLK_RECOVER,
	ARGUMENT_VHOST_USER,
	ARGUMENT_LOGICAL_SECTOR_SIZE,
	ARGUMENT_CLIENT,
	ARGUMENT_RUN,
	ARGUMENT_ADMIN,
	ARGUMENT_CONTROL,
	ARGUMENT_INTERVAL,
	ARGUMENT_PROMETHEUS,
	ARGUMENT_JSON,
	ARGUMENT_RECORD,
	ARGUMENT_REPLAY,
	ARGUMENT_COUNT
};

#define ARGUMENT_BIT(id) (1U << (id))
static_assert(ARGUMENT_COUNT <= 32, "each kind of option needs a bit");

struct argument_spec {
	const char *name;	/* Without the dashes. */
	const char *value_name; /* NULL for a flag. */
	const char *help;
};

extern const struct argument_spec argument_specs[ARGUMENT_COUNT];

#define ARGUMENTS_MAX 128

struct arguments {
	const struct verb *verb;	/* For a command that has them. */
	const char *image;		/* The first. */
	struct lamina_options *options; /* The other images, and the library's options. */
	const char *stack;		/* The value of --stack, which is among those, or NULL. */
	bool needs_no_image;		/* --table or --admin stands in its place. */
	struct argument {
		enum argument_id id;
		const char *value; /* A flag's is empty. */
	} given[ARGUMENTS_MAX];
	unsigned count;
	bool wants_help; /* If so, the rest may be incomplete. */
};

/* The words end with NULL, and are borrowed. The result starts with only its options. */
int arguments_parse(struct arguments *arguments, const struct command *command, char *const *words,
		    struct error *error);

/* The last value given, or NULL. */
const char *argument(const struct arguments *arguments, enum argument_id id);
