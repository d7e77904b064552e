/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The partitions that a new tree, its FEC and its signature go to, and the UUIDs that pair them. */
#pragma once

#include "format/format.h"
#include "format/verity/pairs.h"
#include "target/verity/format.h"

/* It starts zeroed. */
struct disk_seal {
	/* Each is open, or NULL if no option names it. The first two may be the same. */
	struct node *tree, *fec, *signature;
	const struct partition_site *data; /* NULL unless the UUIDs are to be set. */
};

/* Refuses what can be refused, and writes nothing. */
int disk_seal_prepare(struct disk_seal *seal, const struct layer *layer,
		      const struct verity_geometry *geometry, struct error *error);

/* Once all else is durable. After a failure, it tries to put the old UUIDs back. */
int disk_seal_set_uuids(const struct disk_seal *seal, const struct verity_root *root,
			struct error *error);
