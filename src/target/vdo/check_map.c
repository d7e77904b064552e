/* SPDX-License-Identifier: GPL-2.0-or-later */
#include <inttypes.h>
#include <stdlib.h>

#include "target/vdo/check.h"
#include "target/vdo/format/fragment.h"

/* The compressed blocks of one leaf. */
struct map_check {
	alignas(VDO_BLOCK_BYTES) uint8_t blocks[VDO_PAGE_SLOTS][VDO_BLOCK_BYTES];
	uint64_t pbns[VDO_PAGE_SLOTS]; /* Ascending. */
	bool readable[VDO_PAGE_SLOTS];
	size_t count;

	const struct vdo_disk *disk;
	struct vdo_findings *findings;
};

static void list_compressed_blocks(struct map_check *check, const struct vdo_visit *leaf)
{
	size_t fragments = 0;

	for (unsigned slot = 0; slot < VDO_PAGE_SLOTS; slot++) {
		struct vdo_mapping mapping = vdo_page_get(leaf->page, slot);

		if (vdo_is_fragment(mapping) && vdo_is_valid_mapping(&check->disk->super, mapping))
			check->pbns[fragments++] = mapping.pbn;
	}
	qsort(check->pbns, fragments, sizeof(*check->pbns), vdo_compare_pbns);
	check->count = 0;
	for (size_t i = 0; i < fragments; i++)
		if (!i || check->pbns[i] != check->pbns[i - 1])
			check->pbns[check->count++] = check->pbns[i];
}

static void read_run(struct map_check *check, size_t first, size_t end)
{
	struct error ignored;
	bool readable = !vdo_disk_read(check->disk, check->pbns[first], end - first,
				       check->blocks[first], &ignored);

	for (size_t i = first; i < end; i++) {
		check->readable[i] = readable;
		if (!readable && end - first > 1)
			read_run(check, i, i + 1);
	}
}

static void read_compressed_blocks(struct map_check *check)
{
	for (size_t first = 0, end = 1; first < check->count; end++) {
		if (end == check->count || check->pbns[end] != check->pbns[end - 1] + 1) {
			read_run(check, first, end);
			first = end;
		}
	}
}

static void check_fragment(const struct map_check *check, uint64_t lbn, struct vdo_mapping mapping)
{
	uint64_t pbn = mapping.pbn;
	const uint64_t *listed =
		bsearch(&pbn, check->pbns, check->count, sizeof(pbn), vdo_compare_pbns);
	size_t index = (size_t)(listed - check->pbns);
	uint8_t data[VDO_BLOCK_BYTES];

	if (!check->readable[index])
		vdo_found(check->findings, VDO_PART_DATA, lbn, 1,
			  "compressed block %" PRIu64 " is unreadable", pbn);
	else if (!vdo_fragment_expand(check->blocks[index],
				      (unsigned)mapping.state - VDO_FIRST_FRAGMENT, data))
		vdo_found(check->findings, VDO_PART_DATA, lbn, 1,
			  "a fragment of compressed block %" PRIu64 " does not decode", pbn);
}

static void check_leaf(struct map_check *check, const struct vdo_visit *leaf)
{
	const struct vdo_super *super = &check->disk->super;

	list_compressed_blocks(check, leaf);
	read_compressed_blocks(check);
	for (unsigned slot = 0; slot < VDO_PAGE_SLOTS; slot++) {
		struct vdo_mapping mapping = vdo_page_get(leaf->page, slot);
		uint64_t lbn = leaf->first_leaf * VDO_PAGE_SLOTS + slot;

		if (vdo_is_absent(mapping))
			continue;
		if (lbn >= super->logical_blocks)
			vdo_found(check->findings, VDO_PART_MAP, 0, 0,
				  "the map page at block %" PRIu64 " maps blocks beyond the end",
				  leaf->pbn);
		else if (!vdo_is_valid_mapping(super, mapping))
			vdo_found(check->findings, VDO_PART_MAP, lbn, 1,
				  "the map page at block %" PRIu64 " holds an invalid mapping",
				  leaf->pbn);
		else if (mapping.pbn && !vdo_disk_holds(check->disk, mapping.pbn, 1))
			vdo_found(check->findings, VDO_PART_DATA, lbn, 1,
				  "the data lies past the end of the image");
		else if (vdo_is_fragment(mapping))
			check_fragment(check, lbn, mapping);
	}
}

static int check_page(void *context, const struct vdo_visit *visit, struct error *error)
{
	static const char *const faults[] = {
		[VDO_VISIT_MISPLACED] = "belongs at another block",
		[VDO_VISIT_UNREADABLE] = "is unreadable",
		[VDO_VISIT_BAD_LINK] = "cannot exist: the link to it is invalid",
		[VDO_VISIT_REPEATED] = "has two places in the map",
		[VDO_VISIT_BEYOND_END] = "maps blocks beyond the end",
	};
	struct map_check *check = context;

	if (faults[visit->kind])
		vdo_found_page(check->findings, VDO_PART_MAP, visit, faults[visit->kind]);
	else if (!visit->height)
		check_leaf(check, visit);
	return 0;
}

int vdo_check_map(const struct vdo_disk *disk, const struct vdo_replay *replay,
		  struct vdo_findings *findings, struct error *error)
{
	struct map_check *check = aligned_alloc(VDO_BLOCK_BYTES, sizeof(*check));
	int status;

	if (!check)
		return error_no_memory(error);
	check->disk = disk;
	check->findings = findings;
	status = vdo_walk(disk, replay, check_page, check, error);
	free(check);
	return status;
}
