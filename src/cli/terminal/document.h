/* SPDX-License-Identifier: GPL-2.0-or-later */
/* One JSON document on standard output, printed piece by piece from the library's records. */
#pragma once

#include "util/error.h"

struct json_object;

/* Starts zeroed. */
struct document {
	bool is_begun, has_members, has_items;
	bool is_shown; /* Some of it may have left the process. */
	char list[64]; /* The one that is open, or empty. */
};

/* As lamina_record_function describes the arguments. -1 if memory ran out. */
int document_add(struct document *document, const char *list, struct json_object *record);

/* For a first member whose text needs no escaping. Nothing is then held back. */
void document_begin_with(struct document *document, const char *key, const char *text,
			 size_t length);

/* Drops the records so far, unless they are too many to have been held back. */
void document_take_back(struct document *document);

/* Adds the member "error". */
void document_add_failure(struct document *document, const struct error *error);

/* Prints nothing if nothing was added. */
void document_end(struct document *document);
