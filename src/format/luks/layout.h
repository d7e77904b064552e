/* SPDX-License-Identifier: GPL-2.0-or-later */
/* New headers and new keyslots, laid out as cryptsetup would. */
#pragma once

#include "format/luks/header.h"

/* How a passphrase becomes a keyslot's key. */
struct luks_cost {
	struct luks_kdf kdf;		    /* With no salt, and with a hash even for Argon2. */
	uint32_t time_ms;		    /* If not 0, luks_kdf_calibrate sets the cost. */
	struct lamina_scheduler *scheduler; /* Optional: whose workers derive the key. */
};

/* What is 0 or NULL gets cryptsetup's default. */
struct luks_parameters {
	unsigned version;
	struct luks_segment segment; /* Its cipher, key size and sector size are needed. */
	struct luks_cost cost;	     /* Needed. */
	const char *uuid, *label, *subsystem;
	bool is_detached;
	uint64_t alignment_bytes; /* Of the data, if its offset is not given. */
	uint64_t copy_bytes, keyslots_bytes;
};

/* With the hash of the parameters' cost, and as cheap as can be unless that has a time. */
int luks_make_digest(const struct luks_parameters *parameters, const struct secret *key,
		     struct luks_digest *digest, struct error *error);

/* A header with no keyslot and no device yet. Its digest is that of the key. */
struct luks_header *luks_header_make(const struct luks_parameters *parameters,
				     const struct secret *key, struct error *error);

/* Adds a keyslot in free space, for the key of a segment. The next commit writes it. */
int luks_add_keyslot(struct luks_header *header, int number, int segment_number,
		     const struct luks_cost *cost, const struct secret *passphrase,
		     const struct secret *key, struct error *error);

/* LUKS2: the first place from there on that no keyslot's area touches. It may be past the end. */
uint64_t luks_find_gap(const struct luks_header *header, uint64_t from_bytes, uint64_t size_bytes);

/* Writes random bytes, with no flush. */
int luks_fill(struct device *device, uint64_t start_bytes, uint64_t end_bytes, struct error *error);

/* Before a new header's first commit: fills all the room for keyslots with random bytes. */
int luks_fill_keyslots(const struct luks_header *header, struct error *error);
