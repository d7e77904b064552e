/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The line of a leg that `lvcreate --raidintegrity y` gives checksums. */
#include "target/integrity/integrity.h"

#include <string.h>

#include "block/blocking.h"
#include "crypto/checksum.h"
#include "format/lvm/nodes.h"
#include "util/zeros.h"

static int take_settings(const struct lvm_item *item, struct line *line, struct error *error)
{
	const char *mode = lvm_words(item, "mode"), *algorithm = lvm_words(item, "internal_hash");
	uint64_t tag_bytes, block_bytes;

	if (lvm_number(item, "tag_size", 1, INTEGRITY_TAG_MAX_BYTES, &tag_bytes, error) < 0 ||
	    lvm_number(item, "block_size", SECTOR_BYTES, INTEGRITY_BLOCK_MAX_BYTES, &block_bytes,
		       error) < 0)
		return -1;
	if (!mode || !algorithm || !is_power_of_2(block_bytes) || line->size_bytes % block_bytes)
		return error_set(error, ERROR_DAMAGED,
				 "an integrity segment lacks its mode or its internal_hash, or its "
				 "block_size is impossible");
	if (strlen(mode) != 1 || !strchr("JBD", *mode) || !checksum_bytes(algorithm) ||
	    checksum_needs_key(algorithm))
		return error_set(error, ERROR_UNSUPPORTED,
				 "an integrity segment of the mode '%.16s', with '%.64s', is not "
				 "supported",
				 mode, algorithm);
	line->sector_bytes = (uint32_t)block_bytes;
	*(struct integrity_parameters *)line->parameters = (struct integrity_parameters){
		(enum integrity_mode)mode[0],
		algorithm,
		(uint32_t)tag_bytes,
		lvm_number_or(item, "sectors_per_bit", 0),
		.allow_discards = lvm_number_or(item, "allow_discards", 0),
		.recalculates = lvm_number_or(item, "recalculate", 0),
		.fix_padding = true,
		.is_algorithm_certain = true,
	};
	return 0;
}

/*
 * Until its first activation, the metadata is blank and the origin is all there is. Linux then
 * calculates every tag, so it may be written too.
 */
struct node *lvm_integrity_line(struct graph *graph, struct lvm_volume *volume,
				const struct lvm_segment *segment, struct error *error)
{
	struct node *node =
		lvm_add_line(graph, &integrity_target, segment, segment->use_count, error);
	uint8_t super[SECTOR_BYTES];
	struct device *metadata;

	if (!node || take_settings(segment->item, &node->line, error) < 0)
		return NULL;
	node->line.inputs->length_bytes = segment->size_bytes;
	if (segment->use_count == 1 || !lvm_number_or(segment->item, "recalculate", 0))
		return node;
	metadata = graph_open(graph, node->line.inputs[1].node, error);
	if (!metadata || device_read(metadata, 0, super, sizeof(super), error) < 0)
		return NULL;
	if (!is_all_zeros(super, sizeof(super)))
		return node;
	return graph_add_linear(graph, node->line.inputs->node, 0, segment->size_bytes, error);
}
