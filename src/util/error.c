/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "util/error.h"

#include <errno.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Room for two paths, and the words around them. */
#define FORMATTED_BYTES (2 * PATH_MAX + ERROR_MESSAGE_BYTES)
#define HEAD_BYTES 400
#define GAP "..."

static enum error_kind kind_of_errno(int code)
{
	switch (code) {
	case EACCES:
	case EPERM:
	case EROFS:
		return ERROR_DENIED;
	case ENOMEM:
		return ERROR_MEMORY;
	case ENOENT:
	case ENOTDIR:
	case EISDIR:
	case ENODEV:
	case ENXIO:
	case ELOOP:
	case ENAMETOOLONG:
	case EOPNOTSUPP:
	case EADDRNOTAVAIL:
	case EAFNOSUPPORT:
		return ERROR_UNSUPPORTED;
	case EBUSY:
	case ETXTBSY:
	case EADDRINUSE:
		return ERROR_BUSY;
	case EBADMSG:
		return ERROR_DAMAGED;
	default:
		return ERROR_IO;
	}
}

int errno_of_start(int code)
{
	return abs(code) == EAGAIN ? ENOMEM : code;
}

static bool continues_character(char byte)
{
	return (byte & 0xc0) == 0x80;
}

/*
 * The cause follows, unless it is empty. A message that is too long loses its middle, since a long
 * path would push the cause off its end.
 */
PRINTF_LIKE(3, 0)
static void compose(struct error *error, const char *cause, const char *format, va_list arguments)
{
	char whole[FORMATTED_BYTES + sizeof(": ") + ERROR_MESSAGE_BYTES];
	const char *end, *head_end = whole + HEAD_BYTES, *tail;

	vsnprintf(whole, FORMATTED_BYTES, format, arguments);
	end = *cause ? stpcpy(stpcpy(strchr(whole, '\0'), ": "), cause) : strchr(whole, '\0');
	if (end - whole < ERROR_MESSAGE_BYTES) {
		stpcpy(error->message, whole);
		return;
	}
	tail = end - (ERROR_MESSAGE_BYTES - HEAD_BYTES - sizeof(GAP));
	for (unsigned i = 0; i < 3; i++) {
		head_end -= continues_character(*head_end);
		tail += continues_character(*tail);
	}
	stpcpy(stpcpy(mempcpy(error->message, whole, (size_t)(head_end - whole)), GAP), tail);
}

void error_format(struct error *error, enum error_kind kind, const char *format, ...)
{
	va_list arguments;

	error->kind = kind;
	error->code = 0;
	va_start(arguments, format);
	compose(error, "", format, arguments);
	va_end(arguments);
}

void error_format_errno(struct error *error, int code, const char *format, ...)
{
	va_list arguments;

	code = abs(code);
	error->kind = kind_of_errno(code);
	error->code = code;
	va_start(arguments, format);
	compose(error, code == EBADMSG ? "the data is damaged" : strerror(code), format, arguments);
	va_end(arguments);
}

void error_format_prefix(struct error *error, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	compose(error, error->message, format, arguments);
	va_end(arguments);
}

void error_append(struct error *error, const char *format, ...)
{
	const size_t used = strlen(error->message);
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(error->message + used, sizeof(error->message) - used, format, arguments);
	va_end(arguments);
}
