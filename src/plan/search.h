/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Looking inside volumes: every layer that the probe finds is opened, down to the file systems.
 * What cannot be opened is noted, and hides nothing else.
 *
 * A group, such as an array, is put together once, from the members that are known by then. So what
 * is found inside it, where a guest may have written anything, never joins it.
 */
#pragma once

#include "plan/plan.h"
#include "target/check.h"

/*
 * Tables inside tables could make any number of volumes, each with a slow key. A search has these
 * amounts twice. One is for whoever comes first. The other is handed down in equal shares, from
 * each volume to its parts, so that no volume can use up the share of one beside it.
 */
#define SEARCH_VOLUMES_MAX 16384
#define SEARCH_KEY_STEPS_MAX (UINT64_C(1) << 30)

struct search_share {
	uint64_t volumes, key_steps;
};

/* A place where the search began, a part of a layer, or what a layer wraps. */
struct found {
	struct found *next;
	struct found **parents; /* Several, for a part of a group. */
	unsigned parent_count;
	unsigned depth;		   /* How many layers lie below it. */
	struct layer *layer;	   /* The highest of those. The parts of a layer share it. */
	const struct part *part;   /* NULL unless it is one. */
	const char *stack;	   /* The --stack that opens it. NULL if none can say it. */
	struct search_share share; /* For what is inside it. */

	/* Once it is examined. */
	struct node *node; /* NULL if it cannot be opened. */
	struct contents contents;
	const struct format *holds; /* The format that opens its contents, or NULL. */
	bool is_claimed;	    /* By that format, through its layer's metadata. */
	const char *serves;	    /* The argument of the claimed part beside it that needs it. */

	/* Once that format has been tried. */
	const char *inner_stack; /* With that format added. */
	struct found *inside;	 /* What the format made of it, if that is a single thing. */

	/* Why it cannot be opened, or else why what it holds cannot. NULL if nothing is wrong. */
	const char *problem;
	enum error_kind problem_kind;

	bool is_called;	  /* All of it comes through layers with the called layer's options. */
	bool is_covered;  /* All of it comes through layers of the format that options demand. */
	bool is_examined; /* It has been opened and probed. */
	bool is_entered;  /* The format that it holds has been tried, for the last time. */
	bool is_listed;	  /* It has been tried as a member, and may be waiting for the others. */
	/* For the caller. */
	const char *name;
	bool is_read, is_ambiguous;
};

struct search {
	/* Set by the caller. The rest starts zeroed. */
	struct plan *plan;
	struct check *check; /* Optional. Each layer is then checked before it is opened. */
	bool prompts;	/* Whether a locked layer may ask for a passphrase that was not given. */
	bool has_named; /* The user has named the layer that is wanted, so its key may be slow. */
	/* Optional. A layer that options call for. Claimed parts of its format get those. */
	const struct layer *called;
	/* Optional. Told of each volume as it is found. */
	void (*notice)(struct search *search, struct found *found);
	/* Optional. Asked before a volume is examined, and again before it is entered. */
	bool (*wants)(struct search *search, struct found *found);

	struct found *first, *last; /* Each comes after its parents. */
	const char *stack;	    /* Of the layer that is being entered. */
	unsigned count;
	struct search_share common; /* What is left for whoever comes first. */
	bool has_unlocked;
};

/* Makes the plan's tops the first that are found. */
int search_begin(struct search *search, struct error *error);

/*
 * Looks inside them, and can be called again if more is wanted. An error only if memory ran out, or
 * the caller cancelled.
 */
int search_run(struct search *search, struct error *error);

static inline bool format_takes_key(const struct format *format)
{
	return option_spec_find(format->options, "key-file");
}
