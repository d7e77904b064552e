/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Errors of set-up calls. Such a call takes a struct error last, and on failure fills it and
 * returns -1 or NULL. The I/O path carries a negative errno instead.
 */
#pragma once

#include "util/macros.h"

/* The values are the program's exit statuses. */
enum error_kind {
	ERROR_NONE = 0,
	ERROR_USAGE = 1,
	ERROR_DENIED = 2, /* Wrong key, or not permitted. */
	ERROR_MEMORY = 3,
	ERROR_UNSUPPORTED = 4, /* Missing, unrecognised or unsupported. */
	ERROR_BUSY = 5,
	ERROR_DAMAGED = 6,   /* Damaged data, or failed verification. */
	ERROR_IO = 7,	     /* I/O error, or no space. */
	ERROR_CANCELLED = 8, /* By the library's caller. The program never exits with it. */
};

#define ERROR_MESSAGE_BYTES 1024

struct error {
	enum error_kind kind;
	int code; /* A positive errno, or 0 if only the kind is known. */
	/* The cause and the way out, on one line. May quote untrusted bytes: escape to show. */
	char message[ERROR_MESSAGE_BYTES];
};

void error_format(struct error *error, enum error_kind kind, const char *format, ...)
	PRINTF_LIKE(3, 4);

/* Takes the kind from an errno of either sign, and appends its text. EBADMSG is damaged data. */
void error_format_errno(struct error *error, int code, const char *format, ...) PRINTF_LIKE(3, 4);

/* For a failure to start a thread or a process, where EAGAIN means that there is no room for it. */
int errno_of_start(int code);

/* Puts "CONTEXT: " in front of the message. */
void error_format_prefix(struct error *error, const char *format, ...) PRINTF_LIKE(2, 3);

/* Adds to the end of the message, as much as fits. */
void error_append(struct error *error, const char *format, ...) PRINTF_LIKE(2, 3);

static inline int error_failure(void)
{
	return -1;
}

/* The same, as expressions that yield -1 where the compiler and the analyser can see it. */
#define error_set(...) (error_format(__VA_ARGS__), error_failure())
#define error_set_errno(...) (error_format_errno(__VA_ARGS__), error_failure())
#define error_prefix(...) (error_format_prefix(__VA_ARGS__), error_failure())
#define error_no_memory(error) error_set(error, ERROR_MEMORY, "out of memory")
