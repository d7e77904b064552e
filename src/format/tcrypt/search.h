/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Nothing says how a header's key is derived, so each way is tried, the likeliest first. */
#pragma once

#include <lamina/work.h>

#include "format/tcrypt/header.h"
#include "target/target.h"

/* Above this, the number of iterations has no room in VeraCrypt. */
#define TCRYPT_PIM_MAX 2147468

struct tcrypt_search {
	struct lamina_scheduler *scheduler;
	const struct hooks *hooks;

	/* Sectors that may be the header. Only TrueCrypt can have written the second. */
	uint8_t sectors[2][SECTOR_BYTES];
	bool has_sector[2];
	bool is_system, is_hidden;

	/* What narrows it. Each may be zero. */
	const char *hash; /* A part of the name. */
	unsigned ciphers; /* From cascade_parse_ciphers. */
	uint32_t pim;
	bool skips_veracrypt;
};

/* An error if what narrows it leaves nothing to try. */
int tcrypt_check_search(const struct tcrypt_search *search, struct error *error);

/* 1 if the passphrase, with any key files mixed in, opens a header. 0 if it does not. */
int tcrypt_search(const struct tcrypt_search *search, const struct secret *passphrase,
		  struct tcrypt_header *header, struct error *error);
