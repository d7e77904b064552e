/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The syntax of LVM's metadata: nested sections of `key = value`. */
#pragma once

#include "util/error.h"

#define LVM_TEXT_MAX_BYTES (32 * MIB)
#define LVM_ITEMS_MAX 2000000U
#define LVM_SECTION_DEPTH_MAX 16

enum lvm_item_kind {
	LVM_SECTION,
	LVM_LIST,
	LVM_NUMBER,
	LVM_WORDS, /* In quotes or not. A negative number or a fraction is kept as this. */
};

/* What a section or a list holds follows it in memory. */
struct lvm_item {
	const char *key; /* Empty in a list. */
	union {
		const char *words;
		uint64_t number;
	};
	uint32_t span; /* The count of this item and all that it holds. */
	enum lvm_item_kind kind;
};

#define LVM_FOR_EACH(item, parent)                                                                 \
	for (const struct lvm_item *(item) = (parent) + 1; (item) < (parent) + (parent)->span;     \
	     (item) += (item)->span)

struct lvm_text {
	struct lvm_item *root; /* A section. */
	char *strings;
};

/* The text ends at its first NUL, which it must have. Release the result even if this fails. */
int lvm_text_parse(const char *source, struct lvm_text *text, struct error *error);
void lvm_text_release(struct lvm_text *text);

/* Each of these searches the whole section. These two give NULL if it has no such thing. */
const struct lvm_item *lvm_find(const struct lvm_item *section, const char *key,
				enum lvm_item_kind kind);
const char *lvm_words(const struct lvm_item *section, const char *key);

uint64_t lvm_number_or(const struct lvm_item *section, const char *key, uint64_t otherwise);

/* It must be there. */
int lvm_number(const struct lvm_item *section, const char *key, uint64_t least, uint64_t most,
	       uint64_t *number, struct error *error);

/* Whether the section's `status` or `flags` has that word. */
bool lvm_has_flag(const struct lvm_item *section, const char *flag);

uint32_t lvm_count_sections(const struct lvm_item *section);

bool lvm_items_equal(const struct lvm_item *a, const struct lvm_item *b);
