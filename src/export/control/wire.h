/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * What crosses the control socket. The client sends one line; the server answers with a sample
 * as one line of JSON, and closes. Neither trusts the other. This is private to one version of the
 * program: the formats that last are those of `lamina stats`.
 */
#pragma once

#include "stats/sample.h"
#include "util/error.h"

#define WIRE_REQUEST "stats 1\n"
#define WIRE_REQUEST_BYTES (sizeof(WIRE_REQUEST) - 1)
#define WIRE_REPLY_MAX_BYTES (64 * MIB)

enum wire_progress {
	WIRE_PARTIAL,
	WIRE_WHOLE,
	WIRE_INVALID
};

/* Of all that the client has sent so far. */
enum wire_progress wire_parse_request(const char *bytes, size_t length);

/* A string for the caller to free, or NULL if out of memory. */
char *wire_format_reply(const struct sample *sample);

/* Whether a reply can start so. Another kind of server is thus known by its greeting. */
bool wire_may_be_reply(const char *bytes, size_t length);

struct sample *wire_parse_reply(const char *bytes, size_t length, struct error *error);
