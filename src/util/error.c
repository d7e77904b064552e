/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "util/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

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

static void append(struct error *error, const char *text)
{
	size_t used = strlen(error->message);

	snprintf(error->message + used, sizeof(error->message) - used, ": %s", text);
}

void error_format(struct error *error, enum error_kind kind, const char *format, ...)
{
	va_list arguments;

	error->kind = kind;
	error->code = 0;
	va_start(arguments, format);
	vsnprintf(error->message, sizeof(error->message), format, arguments);
	va_end(arguments);
}

void error_format_errno(struct error *error, int code, const char *format, ...)
{
	va_list arguments;

	code = abs(code);
	error->kind = kind_of_errno(code);
	error->code = code;
	va_start(arguments, format);
	vsnprintf(error->message, sizeof(error->message), format, arguments);
	va_end(arguments);
	append(error, code == EBADMSG ? "the data is damaged" : strerror(code));
}

void error_format_prefix(struct error *error, const char *format, ...)
{
	const struct error cause = *error;
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(error->message, sizeof(error->message), format, arguments);
	va_end(arguments);
	append(error, cause.message);
}
