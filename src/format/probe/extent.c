/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "format/probe/extent.h"

#include <fnmatch.h>

#include "block/blocking.h"
#include "util/bytes.h"

#define BTRFS_SUPERBLOCK_BYTES (64 * KIB)
#define EXT4_64BIT 0x80

static uint64_t times(uint64_t count, uint64_t unit_bytes)
{
	return unit_bytes && count > UINT64_MAX / unit_bytes ? UINT64_MAX : count * unit_bytes;
}

static uint64_t power(uint64_t exponent)
{
	return (uint64_t)1 << min_u64(exponent, 63);
}

/* Where the 2 KiB are that state the size. */
static uint64_t start_of(const struct contents *contents)
{
	return contents_are(contents, "btrfs") ? BTRFS_SUPERBLOCK_BYTES : 0;
}

static uint64_t size_of(const struct contents *contents, const uint8_t *start)
{
	const uint8_t *super = start + KIB;

	if (fnmatch("ext[234]", contents->type, 0) == 0) {
		const uint64_t high = super[0x60] & EXT4_64BIT ? get_le32(super + 0x150) : 0;

		return times(high << 32 | get_le32(super + 4),
			     power(UINT64_C(10) + get_le32(super + 24)));
	}
	if (contents_are(contents, "xfs"))
		return times(get_be64(start + 8), get_be32(start + 4));
	if (contents_are(contents, "btrfs")) /* This device's share. */
		return get_le64(start + 0xd1);
	if (contents_are(contents, "vfat"))
		return times(get_le16(start + 19) ? get_le16(start + 19) : get_le32(start + 32),
			     get_le16(start + 11));
	if (contents_are(contents, "exfat"))
		return times(get_le64(start + 72), power(start[108]));
	if (contents_are(contents, "ntfs")) /* A copy of the boot sector follows. */
		return times(get_le64(start + 40) + 1, get_le16(start + 11));
	if (contents_are(contents, "erofs"))
		return times(get_le32(super + 36), power(super[12]));
	if (contents_are(contents, "f2fs"))
		return times(get_le64(super + 36), power(get_le32(super + 16)));
	return contents_are(contents, "squashfs") ? get_le64(start + 40) : 0;
}

uint64_t probe_extent_in(const uint8_t *head, const struct contents *contents)
{
	return size_of(contents, head + start_of(contents));
}

int probe_extent(struct device *device, const struct contents *contents, uint64_t *size_bytes,
		 struct error *error)
{
	uint8_t start[2 * KIB];

	*size_bytes = 0;
	if (!device_contains(device, start_of(contents), sizeof(start)))
		return 0;
	if (device_read(device, start_of(contents), start, sizeof(start), error) < 0)
		return -1;
	*size_bytes = size_of(contents, start);
	return 0;
}
