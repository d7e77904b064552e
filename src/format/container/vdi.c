/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * A VDI has a map with an entry for each block of the disk, and a count of the blocks in the file.
 * QEMU puts a new block where the count says. It writes the two apart, so a crash can leave the
 * count behind the map, and the next new block would then overwrite one that is in use.
 */
#include <stdlib.h>

#include "block/blocking.h"
#include "format/container/header.h"
#include "util/bytes.h"

#define VDI_MAGIC 0xbeda107f
#define VDI_VERSION 0x00010001
#define VDI_DIFFERENCING 4
#define VDI_COUNT_OFFSET 388
#define VDI_NO_BLOCK 0xfffffffe /* From here up: discarded, or never written. */
#define MAP_MAX_BYTES (2 * GIB) /* QEMU's limit. */
#define MAP_CHUNK_BYTES MIB

/* One more than the last block of the file that the map uses. */
static int count_blocks(struct device *file, uint64_t map_offset_bytes, uint64_t map_bytes,
			uint32_t *count, struct error *error)
{
	*count = 0;
	for (uint64_t done = 0; done < map_bytes; done += MAP_CHUNK_BYTES) {
		const size_t length = min_u64(MAP_CHUNK_BYTES, map_bytes - done);
		uint8_t *entries = container_load(file, map_offset_bytes + done, length, error);

		if (!entries)
			return -1;
		for (size_t at = 0; at < length; at += sizeof(uint32_t)) {
			const uint32_t block = get_le32(entries + at);

			if (block < VDI_NO_BLOCK && block >= *count)
				*count = block + 1;
		}
		free(entries);
	}
	return 0;
}

static int read_map(struct device *file, const uint8_t *header, struct container *container,
		    struct error *error)
{
	const uint64_t map_offset_bytes = get_le32(header + 340);
	const uint64_t map_bytes = (uint64_t)get_le32(header + 384) * sizeof(uint32_t);
	/* A writer that was killed may have mapped one block more than it had written. */
	const uint64_t slack_bytes =
		file->size_bytes % CONTAINER_SECTOR_BYTES ? 0 : container->cluster_bytes;

	if (map_bytes > MAP_MAX_BYTES)
		return error_set(error, ERROR_UNSUPPORTED, "%s has more blocks than QEMU can open",
				 file->name);
	if (!device_contains(file, map_offset_bytes, map_bytes))
		return container_refuse_damage(file, "it is cut short within its map", error);
	if (count_blocks(file, map_offset_bytes, map_bytes, &container->block_count, error) < 0)
		return -1;
	/* A count that is too high only wastes space, and may be all that shows a damaged map. */
	container->is_miscounted = container->block_count > get_le32(header + VDI_COUNT_OFFSET);
	if (get_le32(header + 344) + container->block_count * container->cluster_bytes >
	    file->size_bytes + slack_bytes)
		container->damage = CUT_SHORT;
	return 0;
}

int vdi_read(struct device *file, struct arena *arena, struct container *container,
	     struct error *error)
{
	uint8_t header[CONTAINER_SECTOR_BYTES];

	if (container_fetch(file, 0, header, sizeof(header), error) < 0)
		return -1;
	if (get_le32(header + 64) != VDI_MAGIC || get_le32(header + 68) != VDI_VERSION)
		return container_refuse_missing(file, "VDI 1.1", error);
	if (get_le32(header + 76) == VDI_DIFFERENCING)
		return container_refuse_differencing(file, "VDI", error);
	if (get_le32(header + 380))
		return error_set(error, ERROR_UNSUPPORTED,
				 "the blocks of %s have extra data, which is not supported",
				 file->name);
	container->size_bytes = get_le64(header + 368);
	container->cluster_bytes = get_le32(header + 376);
	return read_map(file, header, container, error);
}

int vdi_mend_count(struct device *file, const struct container *container, struct error *error)
{
	uint8_t count[sizeof(uint32_t)];

	put_le32(count, container->block_count);
	return device_write_durably(file, VDI_COUNT_OFFSET, count, sizeof(count), error);
}
