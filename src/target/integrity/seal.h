/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * A journal's own protection. Its MAC covers the sector numbers of each section, and with a salt
 * the superblock too. Its cipher covers whole sections. One thread at a time, and never a worker.
 */
#pragma once

#include "target/integrity/layout.h"

/* Names are Linux's, such as "hmac(sha256)" and "cbc(aes)". What is not used is NULL. */
struct integrity_journal_keys {
	const char *mac, *cipher;
	const struct secret *mac_key, *cipher_key;
};

/* Gives the layout its seal, which keeps no pointer to the keys. With no name, that is NULL. */
int integrity_seal_attach(struct integrity_layout *layout,
			  const struct integrity_journal_keys *keys, struct error *error);
void integrity_seal_detach(struct integrity_layout *layout);

/* The rest change nothing where the layout has no seal, or that lacks the part. */

/* Puts the MAC at the end of the superblock's first sector. */
void integrity_seal_super(const struct integrity_layout *layout, uint8_t *sector);

/* The entries' sector numbers are given as the disk has them, end to end. */
void integrity_seal_entries(const struct integrity_layout *layout, uint32_t section,
			    const uint8_t *sectors, uint8_t mac[INTEGRITY_JOURNAL_MAC_BYTES]);

/* In place. */
void integrity_seal_crypt(const struct integrity_layout *layout, bool encrypts, uint32_t number,
			  uint8_t *section);

/* What a stream cipher adds to the marks of that lap. */
uint64_t integrity_seal_lap_mask(const struct integrity_layout *layout, unsigned lap);
