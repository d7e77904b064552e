/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The files of /sys and /proc: this host's, or a recording of some host's. Every fact comes through
 * here, so a recording is judged just as the host was. Paths have no leading slash.
 */
#pragma once

#include <limits.h>
#include <stdbool.h>

#include "util/error.h"

/* Longer files are cut off. What matters in the kernel's is at their start. */
#define TREE_FILE_BYTES (32 * KIB)

/* Why a fact is not known, or empty if it is. */
struct gap {
	char text[400];
};

static inline bool is_gap(const struct gap *gap)
{
	return gap->text[0];
}

struct tree {
	char root[PATH_MAX]; /* Of the recording that is read; empty for this host. */
	bool is_live;
	bool is_later;	    /* In a recording, the second sample has a folder of its own. */
	bool skips_record;  /* Set while reading what is nobody else's business. */
	int record_fd;	    /* The folder that gets a copy of all that is read, or -1. */
	struct error error; /* The first failure to record or to allocate. */
	struct gap gap;	    /* Why the last call failed. */
	int code;	    /* Its errno. */
	char path[PATH_MAX];
	char text[TREE_FILE_BYTES + 1];
};

/* Each of the folders may be NULL. The one to record in must not exist. */
struct tree *tree_open(const char *replay, const char *record, struct error *error);

/* Fails if anything could not be recorded or allocated. */
int tree_close(struct tree *tree, struct error *error);

/* The text, without its last line's end, valid until the next call. NULL sets the gap. */
char *tree_read(struct tree *tree, const char *format, ...) PRINTF_LIKE(2, 3);

/* Sets the gap to say that the last file made no sense. Returns false. */
bool tree_reject(struct tree *tree);

/* Puts the text in the recording, if one is being made, for a fact that no file holds. */
void tree_record(struct tree *tree, const char *text, const char *format, ...) PRINTF_LIKE(3, 4);

struct tree_listing {
	struct dirent **entries; /* In the order of versionsort, without hidden ones. */
	size_t count;
};

/* False sets the gap, and leaves the listing empty. */
bool tree_list(struct tree *tree, struct tree_listing *listing, const char *format, ...)
	PRINTF_LIKE(3, 4);
const char *listing_name(const struct tree_listing *listing, size_t index);
void listing_free(struct tree_listing *listing);

/* Zeroed. NULL makes tree_close fail. */
void *tree_allocate(struct tree *tree, size_t count, size_t item_bytes);
