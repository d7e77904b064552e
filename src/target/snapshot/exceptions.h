/* SPDX-License-Identifier: GPL-2.0-or-later */
/* dm-snapshot's persistent exception store: which chunks it holds, and where. */
#pragma once

#include "block/remap.h"

struct exception_header {
	bool is_new; /* Never used. It holds nothing, and the rest is not set. */
	bool is_valid;
	uint64_t chunk_bytes;
};

int exceptions_read_header(struct device *store, struct exception_header *header,
			   struct error *error);

int exceptions_read(struct device *store, uint64_t chunk_bytes, struct remap *remap,
		    struct error *error);
