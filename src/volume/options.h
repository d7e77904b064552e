/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Volume options: which there are, what uses each, and a set of them as a user gave it. */
#pragma once

#include <stdbool.h>

#include "util/error.h"

/* What can use an option, as bits. */
enum option_user {
	USER_VOLUME = 1 << 0, /* The volume as a whole, whatever its layers. */
	USER_LUKS = 1 << 1,
	USER_PLAIN = 1 << 2,
	USER_VERITY = 1 << 3,
	USER_VDO = 1 << 4,
	USER_PARTITION = 1 << 5,
};

/* In the order of --help. */
enum option_id {
	OPTION_STACK,
	OPTION_READ_ONLY,
	OPTION_DIRECT,
	OPTION_THREADS,
	OPTION_MEMORY,
	OPTION_STORE_TIMEOUT,
	OPTION_TABLE,
	OPTION_TABLE_NAME,
	OPTION_BATCH_MODE,

	OPTION_KEY_FILE,
	OPTION_KEYFILE_OFFSET,
	OPTION_KEYFILE_SIZE,
	OPTION_FORCE_PASSWORD,
	OPTION_KEY_SLOT,
	OPTION_TRIES,
	OPTION_HEADER,
	OPTION_TYPE,
	OPTION_ALLOW_DISCARDS,
	OPTION_CIPHER,
	OPTION_KEY_SIZE,
	OPTION_HASH,
	OPTION_SECTOR_SIZE,
	OPTION_PBKDF,
	OPTION_ITER_TIME,
	OPTION_PBKDF_MEMORY,
	OPTION_PBKDF_PARALLEL,
	OPTION_PBKDF_FORCE_ITERATIONS,
	OPTION_LABEL,
	OPTION_SUBSYSTEM,
	OPTION_UUID,
	OPTION_OFFSET,
	OPTION_ALIGN_PAYLOAD,
	OPTION_LUKS2_METADATA_SIZE,
	OPTION_LUKS2_KEYSLOTS_SIZE,
	OPTION_VOLUME_KEY_FILE,
	OPTION_MASTER_KEY_FILE,
	OPTION_INTEGRITY,
	OPTION_TCRYPT_HIDDEN,
	OPTION_TCRYPT_SYSTEM,
	OPTION_VERACRYPT,

	OPTION_SKIP,
	OPTION_DEVICE_SIZE,
	OPTION_IV_LARGE_SECTORS,

	OPTION_PARTITION_SECTOR_SIZE,

	OPTION_ROOT_HASH,
	OPTION_ROOT_HASH_FILE,
	OPTION_ROOT_HASH_SIGNATURE,
	OPTION_ROOT_HASH_CERTIFICATE,
	OPTION_HASH_DEVICE,
	OPTION_HASH_OFFSET,
	OPTION_NO_SUPERBLOCK,
	OPTION_FORMAT,
	OPTION_DATA_BLOCK_SIZE,
	OPTION_HASH_BLOCK_SIZE,
	OPTION_DATA_BLOCKS,
	OPTION_SALT,
	OPTION_FEC_DEVICE,
	OPTION_FEC_OFFSET,
	OPTION_FEC_ROOTS,
	OPTION_IGNORE_CORRUPTION,
	OPTION_IGNORE_ZERO_BLOCKS,
	OPTION_CHECK_AT_MOST_ONCE,

	OPTION_PHYSICAL_SIZE,
	OPTION_SLAB_BITS,
	OPTION_UDS_MEMORY_SIZE,
	OPTION_DEDUPLICATION,
	OPTION_COMPRESSION,

	OPTION_COUNT
};

enum option_type {
	OPTION_IS_FLAG,
	OPTION_IS_SWITCH, /* on or off, whose number is 1 or 0. */
	OPTION_IS_TEXT,
	OPTION_IS_PATH,
	OPTION_IS_NUMBER,
	OPTION_IS_SIZE,
	OPTION_IS_BYTES, /* A number or a size. */
};

struct option_spec {
	const char *name;	/* Without the dashes. */
	const char *value_name; /* For help. */
	enum option_type type;
	/* With no user in either, the option is refused: as unsupported, or with its help. */
	unsigned open_users;
	unsigned create_users;
	unsigned implies; /* Without --stack, the option picks this layer. */
	const char *help;
	uint64_t minimum;
	uint64_t maximum;  /* 0: no more than the type's own limit. */
	const char *alias; /* Its other names, as an extended pattern of fnmatch. */
	bool resizes;	   /* Its users in creating also take it in resizing. */
};

extern const struct option_spec option_specs[OPTION_COUNT];

static inline unsigned option_users(const struct option_spec *spec, bool creating, bool resizing)
{
	return creating || (resizing && spec->resizes) ? spec->create_users : spec->open_users;
}

struct option_value {
	const char *text; /* NULL if the option was not given. A flag's is empty. */
	uint64_t number;  /* 0 if the option was not given. */
	/* For a key's file: what stands in for the file. It lasts only until the volume is open. */
	const struct secret *key;
};

struct option_setting {
	enum option_id id;
	unsigned qualifier; /* The user in a name such as luks.hash, or 0. */
	struct option_value value;
};

#define VOLUME_OPTIONS_MAX 128

/* Empty when zeroed. It borrows the texts of the values. */
struct volume_options {
	struct option_setting settings[VOLUME_OPTIONS_MAX];
	unsigned count;
};

/* The name has no dashes in front, and may be qualified. NULL if there is no such option. */
const struct option_spec *option_find(const char *name);

/* Checks a value and adds it. A flag's is NULL. Whether the stack uses it is checked later. */
int volume_options_add(struct volume_options *options, const char *name, const char *value,
		       struct error *error);

/* The last value given. */
struct option_value volume_option(const struct volume_options *options, enum option_id id);

static inline bool option_given(struct option_value value)
{
	return value.text != NULL;
}
