/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * A dynamic VHD is a copy of its footer, a header, a table of blocks, the blocks, and the footer.
 * Each block starts with a bitmap. QEMU puts a new block right after the last one that the table
 * has, and writes only its bitmap and a footer after it. So whatever the file holds in that tail
 * becomes data of the disk: a footer that padding has moved, or a block that a killed writer had
 * not yet put in the table.
 */
#include <stdlib.h>

#include "block/adapt.h"
#include "block/blocking.h"
#include "format/container/header.h"
#include "format/probe/probe.h"
#include "util/bytes.h"

#define SECTOR CONTAINER_SECTOR_BYTES
#define VHD_DYNAMIC 3
#define VHD_DIFFERENCING 4
#define FOOTER_CHECKSUM_OFFSET 64
#define HEADER_BYTES 1024
#define HEADER_CHECKSUM_OFFSET 36
#define NO_BLOCK UINT32_MAX
#define TABLE_MAX_BYTES (2 * GIB) /* QEMU's limit. */
#define CHUNK_BYTES MIB
/* A killed writer leaves one. This bounds what each opening reads. */
#define TAIL_BLOCKS_MAX 4

static bool has_checksum(const uint8_t *bytes, size_t length_bytes, size_t checksum_offset)
{
	uint32_t sum = 0;

	for (size_t i = 0; i < length_bytes; i++)
		sum += i / 4 == checksum_offset / 4 ? 0 : bytes[i];
	return get_be32(bytes + checksum_offset) == ~sum;
}

/* Where QEMU will put the next block. The stride is a block with its bitmap. */
static int find_tail(struct device *file, uint64_t table_offset_bytes, uint64_t table_bytes,
		     uint64_t stride_bytes, uint64_t *tail_offset_bytes, struct error *error)
{
	*tail_offset_bytes = round_up(table_offset_bytes + table_bytes, SECTOR);
	for (uint64_t done = 0; done < table_bytes; done += CHUNK_BYTES) {
		const size_t length = min_u64(CHUNK_BYTES, table_bytes - done);
		uint8_t *entries = container_load(file, table_offset_bytes + done, length, error);

		if (!entries)
			return -1;
		for (size_t at = 0; at < length; at += sizeof(uint32_t)) {
			const uint64_t sector = get_be32(entries + at);

			if (sector != NO_BLOCK)
				*tail_offset_bytes =
					max_u64(*tail_offset_bytes, sector * SECTOR + stride_bytes);
		}
		free(entries);
	}
	return 0;
}

/* Zeros, a footer, or the full bitmap that QEMU writes before it puts a block in the table. */
static bool is_filler(const uint8_t *sector, size_t length_bytes)
{
	return ((sector[0] == 0 || sector[0] == 0xff) &&
		memcmp(sector, sector + 1, length_bytes - 1) == 0) ||
	       (length_bytes == VHD_FOOTER_BYTES && memcmp(sector, "conectix", 8) == 0);
}

/* Returns 1 if the range has anything else, which may be a block that a damaged table has lost. */
static int find_data(struct device *file, uint64_t start_bytes, uint64_t end_bytes,
		     struct error *error)
{
	bool has_data = false;

	for (; start_bytes < end_bytes && !has_data; start_bytes += CHUNK_BYTES) {
		const size_t length = min_u64(CHUNK_BYTES, end_bytes - start_bytes);
		uint8_t *bytes = container_load(file, start_bytes, length, error);

		if (!bytes)
			return -1;
		for (size_t at = 0; at < length; at += SECTOR)
			has_data |= !is_filler(bytes + at, min_u64(SECTOR, length - at));
		free(bytes);
	}
	return has_data;
}

static int plan_clearing(struct device *file, uint64_t offset_bytes, uint64_t footer_offset_bytes,
			 struct container *container, struct error *error)
{
	/* Padding need not be whole sectors, so the last footer is looked at by itself. */
	const uint64_t last_bytes = file->size_bytes - VHD_FOOTER_BYTES;
	int has_data = find_data(file, offset_bytes, last_bytes, error);

	if (!has_data)
		has_data = find_data(file, last_bytes, file->size_bytes, error);
	if (has_data < 0)
		return -1;
	if (has_data) {
		container->unwritable = "it has data after its last block, which its table may "
					"have lost, and QEMU would put a new block over that";
		return 0;
	}
	container->tail_offset_bytes = offset_bytes;
	container->footer_offset_bytes = footer_offset_bytes;
	return 0;
}

/* Plans vhd_clear_tail, unless the tail is only a footer, which the next bitmap will replace. */
static int judge_tail(struct device *file, uint64_t offset_bytes, uint64_t stride_bytes,
		      struct container *container, struct error *error)
{
	const uint64_t length_bytes = file->size_bytes - offset_bytes;
	uint64_t blocks;
	uint8_t cookie[8];

	if (length_bytes < VHD_FOOTER_BYTES)
		return 0;
	if (container_fetch(file, offset_bytes, cookie, sizeof(cookie), error) < 0)
		return -1;
	blocks = (length_bytes - VHD_FOOTER_BYTES + stride_bytes - 1) / stride_bytes;
	if (memcmp(cookie, "tdbatmap", sizeof(cookie)) == 0) {
		container->unwritable = "QEMU would put a new block over Xen's map of full blocks";
	} else if (blocks > TAIL_BLOCKS_MAX) {
		container->unwritable =
			"it has much space after its last block, whose old contents "
			"QEMU would show in new blocks";
	} else if (blocks || memcmp(cookie, "conectix", sizeof(cookie)) != 0) {
		return plan_clearing(file, offset_bytes, offset_bytes + blocks * stride_bytes,
				     container, error);
	}
	return 0;
}

static int read_dynamic(struct device *file, const uint8_t *footer, struct container *container,
			struct error *error)
{
	const uint64_t header_offset_bytes = get_be64(footer + 16);
	uint64_t table_offset_bytes, entries, block_bytes, stride_bytes, tail_offset_bytes;
	uint8_t header[HEADER_BYTES];

	if (container_fetch(file, header_offset_bytes, header, sizeof(header), error) < 0)
		return -1;
	table_offset_bytes = get_be64(header + 16);
	entries = get_be32(header + 28);
	block_bytes = get_be32(header + 32);
	if (memcmp(header, "cxsparse", 8) != 0)
		return container_refuse_damage(file, "its VHD header is missing", error);
	if (!is_power_of_2(block_bytes) || block_bytes < SECTOR || 4 * entries > TABLE_MAX_BYTES ||
	    entries * block_bytes < container->size_bytes)
		return container_refuse_damage(file, "its VHD header has impossible sizes", error);
	if (!device_contains(file, table_offset_bytes, 4 * entries))
		return container_refuse_damage(file, CUT_SHORT, error);
	stride_bytes = block_bytes + round_up(block_bytes / SECTOR / 8, SECTOR);
	if (find_tail(file, table_offset_bytes, 4 * entries, stride_bytes, &tail_offset_bytes,
		      error) < 0)
		return -1;
	if (tail_offset_bytes > file->size_bytes)
		return container_refuse_damage(file, CUT_SHORT, error);
	if (!has_checksum(footer, VHD_FOOTER_BYTES, FOOTER_CHECKSUM_OFFSET) ||
	    !has_checksum(header, sizeof(header), HEADER_CHECKSUM_OFFSET))
		container->unwritable = "its VHD header has a wrong checksum";
	else if (header_offset_bytes + sizeof(header) > tail_offset_bytes)
		container->unwritable = "QEMU would put a new block over its header";
	else
		return judge_tail(file, tail_offset_bytes, stride_bytes, container, error);
	return 0;
}

/* A fixed disk starts with its guest's bytes, so its footer is believed before any header. */
int vhd_read(struct device *file, struct arena *arena, struct container *container,
	     struct error *error)
{
	uint8_t footer[VHD_FOOTER_BYTES];

	if (container_fetch(file, file->size_bytes - sizeof(footer), footer, sizeof(footer),
			    error) < 0)
		return -1;
	container->size_bytes = vhd_fixed_bytes(footer);
	container->is_flat = container->size_bytes;
	if (container->is_flat)
		return container->size_bytes > file->size_bytes - sizeof(footer)
			       ? container_refuse_damage(file, CUT_SHORT, error)
			       : 0;
	if (container_fetch(file, 0, footer, sizeof(footer), error) < 0)
		return -1;
	if (memcmp(footer, "conectix", 8) != 0)
		return container_refuse_missing(file, "sound VHD", error);
	/* QEMU would read zeros in place of the parent's data. */
	if (get_be32(footer + 60) == VHD_DIFFERENCING)
		return container_refuse_differencing(file, "VHD", error);
	if (get_be32(footer + 60) != VHD_DYNAMIC)
		return container_refuse_damage(file, "its VHD header has an unknown type", error);
	container->size_bytes = get_be64(footer + 48);
	return read_dynamic(file, footer, container, error);
}

/*
 * Other programs look for the footer at the end of the file. So it moves out to where a bitmap will
 * replace it, and all before it is zeroed. If this is interrupted, the next writer does it again.
 */
int vhd_clear_tail(struct device *file, const struct container *container, struct error *error)
{
	const uint64_t start_bytes = container->tail_offset_bytes;
	const uint64_t end_bytes = container->footer_offset_bytes;
	uint8_t footer[VHD_FOOTER_BYTES];

	if (device_read(file, 0, footer, sizeof(footer), error) < 0 ||
	    (file->size_bytes < end_bytes + sizeof(footer) &&
	     device_grow(file, end_bytes + sizeof(footer), error) < 0) ||
	    device_write_durably(file, end_bytes, footer, sizeof(footer), error) < 0 ||
	    (start_bytes < end_bytes &&
	     device_zero(file, start_bytes, end_bytes - start_bytes, error) < 0))
		return -1;
	return device_flush(file, error);
}
