/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Whether Lamina can serve a header's data, and how much of it there is. */
#pragma once

#include "format/luks/header.h"

/*
 * Checks that the data is whole sectors on the device, and sets its size. If the device only ends
 * too early, or in mid-sector, the result is an error and the size is that of the whole sectors
 * that are there. After any other error it is 0.
 */
int luks_segment_fit(struct luks_segment *segment, const struct luks_header *header,
		     struct device *device, struct error *error);

/* The same, but it also takes a segment with integrity, whose sectors do not lie end to end. */
int luks_segment_fit_any(struct luks_segment *segment, const struct luks_header *header,
			 struct device *device, struct error *error);

/* Whether the cipher is one that Lamina has, and one that encrypts, and whether there is a key. */
int luks_cipher_check(const struct luks_segment *segment, struct error *error);

static inline bool luks_allows_discards(const struct luks_header *header)
{
	return luks_json_listed(header->json, "config.flags", "allow-discards");
}
