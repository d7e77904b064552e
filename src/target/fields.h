/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * A table line's words: taking them, for a target's parse, and giving them, for its print. An error
 * calls a word by the name that the caller gives, and never shows one that could be a key.
 */
#pragma once

#include <stdio.h>

#include "target/target.h"

/* No device is larger, and two such sizes add up without overflow. */
#define FIELD_MAX_BYTES ((uint64_t)INT64_MAX)

/* The words of a line that have not been taken. Each ends with a NUL. */
struct fields {
	struct line *line;
	char *next;
	unsigned left;
	struct arena *arena; /* It lasts as long as the line. */
	struct error *error;
	/* The node that a word names. */
	struct node *(*find)(struct fields *fields, const char *name, const char *word);
};

/* A word in quotes, as a message may show it. */
struct quoted {
	char text[200];
};

struct quoted field_quote(const char *word);

/* Whether it is nothing but hex digits, and enough for a key. */
bool field_is_like_key(const char *word);

/* Takes whatever could be a key out of the message. Returns -1. */
int field_conceal(struct error *error);

bool field_is_digits(const char *word);

/* These two ignore letter case. The list ends with NULL. */
bool field_is_among(const char *word, const char *const *list);
bool field_starts_with(const char *word, const char *prefix);

/* Each of these takes the next word. The second gives a copy in lower case, which lasts. */
char *field_word(struct fields *fields, const char *name);
char *field_name(struct fields *fields, const char *name);
int field_number(struct fields *fields, const char *name, uint64_t least, uint64_t most,
		 uint64_t *number);
int field_bytes(struct fields *fields, const char *name, uint64_t unit_bytes, uint64_t *bytes);
int field_switch(struct fields *fields, const char *name, bool *is_on);
int field_device(struct fields *fields, const char *name, struct line_input *input);

/* The same, but - leaves the input with no node. */
int field_device_or_none(struct fields *fields, const char *name, struct line_input *input);

/* In sectors. It must be a multiple of the least. */
int field_block_size(struct fields *fields, uint64_t least_bytes, uint64_t most_bytes,
		     uint64_t *bytes);

/* Hex digits, or - for none. It becomes the line's key. */
int field_key(struct fields *fields);

/* Takes a device and an offset in sectors. The line needs that many bytes from there. */
int field_range(struct fields *fields, struct line_input *input, uint64_t length_bytes);

/* If any word is left, takes the count of optional words, which must be all the rest. */
int field_option_count(struct fields *fields);

/* For a word that was taken. */
int field_parse_number(struct fields *fields, const char *name, const char *word, uint64_t least,
		       uint64_t most, uint64_t *number);

/* Returns -1. The reason starts with its own punctuation. */
int field_refuse_option(struct fields *fields, const char *word, const char *reason);

/* Gives the line that many inputs, zeroed. */
int fields_make_inputs(struct fields *fields, unsigned count);

/* An error unless the line's length is a multiple of the unit. */
int fields_check_length(struct fields *fields, uint64_t unit_bytes, const char *units);

struct printer {
	FILE *file;
	bool shows_keys;
	void (*print_name)(struct printer *printer, const struct node *node);
	bool is_inexact; /* Set if an amount is not whole units, so that no table can say it. */
};

/* Each of these puts a space in front. */
void print_words(struct printer *printer, const char *format, ...) PRINTF_LIKE(2, 3);
void print_bytes(struct printer *printer, uint64_t unit_bytes, uint64_t bytes);
void print_device(struct printer *printer, const struct line_input *input);
void print_range(struct printer *printer, const struct line_input *input);

/* Zeros, unless keys are shown, as dmsetup does it. */
void print_key(struct printer *printer, const struct secret *key);

/* The same with no space in front, for the end of a word. */
void print_key_digits(struct printer *printer, const struct secret *key);
