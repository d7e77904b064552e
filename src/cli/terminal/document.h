/* SPDX-License-Identifier: GPL-2.0-or-later */
/* One JSON document on standard output, printed piece by piece from the library's records. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct json_object;

/* Starts zeroed. */
struct document {
	bool is_begun, has_members, has_items;
	char list[64]; /* The one that is open, or empty. */
};

/* As lamina_record_function describes the arguments. -1 if memory ran out. */
int document_add(struct document *document, const char *list, struct json_object *record);

/* For a first member whose text needs no escaping. Nothing is then held back. */
void document_begin_with(struct document *document, const char *key, const char *text,
			 size_t length);

/* Prints nothing if there was no record. */
void document_end(struct document *document);

/* In place of document_end. What has been printed by then, if anything, is no valid JSON. */
void document_abandon(const struct document *document);
