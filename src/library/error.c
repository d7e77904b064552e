/* SPDX-License-Identifier: GPL-2.0-or-later */
#include <assert.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "library/internal.h"
#include "plan/options.h"

#define IS_SAME_KIND(name) ((int)LAMINA_ERROR_##name == (int)ERROR_##name)
static_assert(IS_SAME_KIND(USAGE) && IS_SAME_KIND(DENIED) && IS_SAME_KIND(MEMORY) &&
		      IS_SAME_KIND(UNSUPPORTED) && IS_SAME_KIND(BUSY) && IS_SAME_KIND(DAMAGED) &&
		      IS_SAME_KIND(IO) && IS_SAME_KIND(CANCELLED),
	      "the public kinds are the internal ones");

/* For when there is no memory for a copy. Never changed. */
static struct lamina_error stand_ins[] = {
	[ERROR_USAGE] = {.cause = {ERROR_USAGE, EINVAL, "wrong usage"}},
	[ERROR_DENIED] = {.cause = {ERROR_DENIED, EACCES, "wrong key, or not permitted"}},
	[ERROR_MEMORY] = {.cause = {ERROR_MEMORY, ENOMEM, "out of memory"}},
	[ERROR_UNSUPPORTED] = {.cause = {ERROR_UNSUPPORTED, EOPNOTSUPP, "missing or unsupported"}},
	[ERROR_BUSY] = {.cause = {ERROR_BUSY, EBUSY, "busy"}},
	[ERROR_DAMAGED] = {.cause = {ERROR_DAMAGED, EBADMSG, "the data is damaged"}},
	[ERROR_IO] = {.cause = {ERROR_IO, EIO, "I/O error, or no space"}},
	[ERROR_CANCELLED] = {.cause = {ERROR_CANCELLED, ECANCELED, "cancelled"}},
};

int library_fail(const struct error *failure, struct lamina_error **error)
{
	if (error) {
		*error = malloc(sizeof(**error));
		if (*error)
			**error = (struct lamina_error){.cause = *failure};
		else
			*error = &stand_ins[failure->kind];
	}
	return (int)failure->kind;
}

void library_respell(char *message, const struct callbacks *callbacks)
{
	for (char *at = message; !callbacks->is_command_line && *at; at++) {
		size_t length;
		char name[64];

		if (at > message && !strchr(" (", at[-1]))
			continue;
		/* Another program's command, or a word of the user's. */
		if (strchr("'`", *at) && strchr(at + 1, *at))
			at = strchr(at + 1, *at);
		if (strncmp(at, "--", 2) != 0)
			continue;
		length = strspn(at + 2, "abcdefghijklmnopqrstuvwxyz0123456789.-");
		length -= length && at[length + 1] == '.';
		snprintf(name, sizeof(name), "%.*s", (int)length, at + 2);
		if (!options_find(name))
			continue;
		memcpy(at + 1, name, length);
		at[0] = at[length + 1] = '\'';
		at += length + 1;
	}
}

int library_fail_with_options(struct error *failure, const struct lamina_options *options,
			      struct lamina_error **error)
{
	library_respell(failure->message, options ? &options->callbacks : &(struct callbacks){0});
	return library_fail(failure, error);
}

void library_mark_verdict(struct lamina_error *error)
{
	if (error != &stand_ins[error->cause.kind])
		error->is_verdict = true;
}

bool lamina_error_is_verdict(const struct lamina_error *error)
{
	return error->is_verdict;
}

int lamina_error_kind(const struct lamina_error *error)
{
	return (int)error->cause.kind;
}

int lamina_error_errno(const struct lamina_error *error)
{
	return error->cause.code ? error->cause.code : stand_ins[error->cause.kind].cause.code;
}

const char *lamina_error_message(const struct lamina_error *error)
{
	return error->cause.message;
}

void lamina_error_free(struct lamina_error *error)
{
	if (error && error != &stand_ins[error->cause.kind])
		free(error);
}
