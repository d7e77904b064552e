/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The forms in which a user has a BitLocker key, and BitLocker's text. */
#pragma once

#include "crypto/secret.h"
#include "format/bitlk/metadata.h"

#define BITLK_KEY_BYTES 32
#define BITLK_RECOVERY_BYTES 16

/* The key in an entry of the type BITLK_KEY among these, or NULL. */
const uint8_t *bitlk_find_key(struct bitlk_bytes entries);

/* The key in a .BEK file, or NULL if it is no such file. */
const uint8_t *bitlk_parse_startup_key(struct bitlk_bytes file);

/*
 * Finds a recovery password, alone or in the text that Windows saves. Gives 0 and its key, or the
 * number of a group that is mistyped, or -1 if there is none.
 */
int bitlk_parse_recovery_password(struct bitlk_bytes text, uint8_t key[BITLK_RECOVERY_BYTES]);

/* Gives the password in UTF-16, or fails with ERROR_DENIED if it is not text. */
struct secret *bitlk_encode_password(struct bitlk_bytes text, struct error *error);

/* Gives UTF-8, up to a NUL or anything that is not UTF-16. */
char *bitlk_decode_text(struct bitlk_bytes text, struct arena *arena, struct error *error);
