/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Options: how one is declared, and a set of them as a user gave it. */
#pragma once

#include "util/error.h"

struct secret;

/* What a user can have done with a volume, as bits. They are those of enum lamina_actions. */
enum action {
	ACTION_OPEN = 1 << 0,
	ACTION_READ = 1 << 1,
	ACTION_WRITE = 1 << 2,
	ACTION_CREATE = 1 << 3,
	ACTION_RESIZE = 1 << 4,
	ACTION_DESCRIBE = 1 << 5,
	ACTION_CHECK = 1 << 6,
	ACTION_TABLE = 1 << 7,
	ACTION_SCAN = 1 << 8,
	ACTION_LIST = 1 << 9,
	ACTION_EXTRACT = 1 << 10,
	ACTION_BROWSE = 1 << 11,
	ACTION_KEY_LIST = 1 << 12,
	ACTION_KEY_TEST = 1 << 13,
	ACTION_KEY_ADD = 1 << 14,
	ACTION_KEY_CHANGE = 1 << 15,
	ACTION_KEY_REMOVE = 1 << 16,
	ACTION_HEADER_BACKUP = 1 << 17,
	ACTION_HEADER_RESTORE = 1 << 18,
	ACTION_REENCRYPT = 1 << 19,
};

#define FOR_CREATING ((unsigned)ACTION_CREATE)
#define FOR_OPENING (~FOR_CREATING)
#define FOR_ALL (~0U)
#define FOR_NEW_KEYS (ACTION_KEY_ADD | ACTION_KEY_CHANGE)
#define FOR_NEW_KEYSLOTS (FOR_CREATING | FOR_NEW_KEYS | ACTION_REENCRYPT)
/* Those that work on one layer's header and do not open the layer, and those of them that write. */
#define FOR_EDITING (FOR_REWRITING | ACTION_KEY_LIST | ACTION_KEY_TEST | ACTION_HEADER_BACKUP)
#define FOR_REWRITING (FOR_NEW_KEYS | ACTION_KEY_REMOVE | ACTION_HEADER_RESTORE | ACTION_REENCRYPT)

enum option_type {
	OPTION_IS_FLAG,
	OPTION_IS_SWITCH, /* on or off, whose number is 1 or 0. */
	OPTION_IS_TEXT,
	OPTION_IS_PATH,
	OPTION_IS_KEY, /* A path, for which bytes in memory can stand in. */
	OPTION_IS_NUMBER,
	OPTION_IS_SIZE,
	OPTION_IS_BYTES, /* A number or a size. */
};

/* A list of these ends with one that has no name. Those of one name have one type. */
struct option_spec {
	const char *name;	/* Without the dashes. */
	const char *value_name; /* For help. NULL for a flag. */
	enum option_type type;
	unsigned actions; /* Those that take it. With none it is refused: as unsupported, or with
			     its help. */
	const char *help; /* NULL leaves it out of the help. */
	uint64_t minimum;
	uint64_t maximum;  /* 0: no more than the type's own limit. */
	const char *alias; /* Its other names, as an extended pattern of fnmatch. */
	bool implies;	   /* Without --stack, it picks the format that declares it. */
	bool is_data;	   /* A path that the action itself reads or writes. */
	bool shares_file;  /* A path that another such option may name too. */
	bool may_be_spare; /* It is for a key, which the volume that --volume finds may not need. */
};

struct option_value {
	const char *text;	  /* NULL if the option was not given. A flag's is empty. */
	uint64_t number;	  /* 0 if the option was not given. */
	const struct secret *key; /* What stands in for a key's file, until the volume is open. */
};

struct option_setting {
	const struct option_spec *spec;
	const char *qualifier; /* The format in a name such as luks.hash, or NULL. */
	struct option_value value;
};

#define OPTIONS_MAX 128

/* Empty when zeroed. It borrows all that it points to. */
struct options {
	struct option_setting *settings;
	unsigned count;
};

static inline bool option_is_path(const struct option_spec *spec)
{
	return spec->type == OPTION_IS_PATH || spec->type == OPTION_IS_KEY;
}

/* NULL if the list, which may be NULL, has none of that name or alias. */
const struct option_spec *option_spec_find(const struct option_spec *list, const char *name);

/* Checks the text, which is NULL for a flag, and makes a value of it. */
int option_parse(const struct option_spec *spec, const char *text, struct option_value *value,
		 struct error *error);

/* The last value given. */
struct option_value option(const struct options *options, const char *name);

static inline bool option_given(const struct options *options, const char *name)
{
	return option(options, name).text != NULL;
}

static inline uint64_t option_number_or(const struct options *options, const char *name,
					uint64_t otherwise)
{
	return option_given(options, name) ? option(options, name).number : otherwise;
}
