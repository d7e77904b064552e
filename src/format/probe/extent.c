/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "format/probe/extent.h"

#include <fnmatch.h>

#include "block/blocking.h"

#define BTRFS_SUPERBLOCK_BYTES (64 * KIB)
#define EXT4_64BIT 0x80

static uint64_t little(const uint8_t *bytes, unsigned count)
{
	return count ? *bytes | little(bytes + 1, count - 1) << 8 : 0;
}

static uint64_t big(const uint8_t *bytes, unsigned count)
{
	return count ? big(bytes, count - 1) << 8 | bytes[count - 1] : 0;
}

static uint64_t times(uint64_t count, uint64_t unit_bytes)
{
	return unit_bytes && count > UINT64_MAX / unit_bytes ? UINT64_MAX : count * unit_bytes;
}

static uint64_t power(uint64_t exponent)
{
	return (uint64_t)1 << min_u64(exponent, 63);
}

static uint64_t size_of(const struct contents *contents, const uint8_t *start)
{
	const uint8_t *super = start + KIB;

	if (fnmatch("ext[234]", contents->type, 0) == 0)
		return times(
			little(super + 4, 4) |
				(super[0x60] & EXT4_64BIT ? little(super + 0x150, 4) << 32 : 0),
			power(10 + little(super + 24, 4)));
	if (contents_are(contents, "xfs"))
		return times(big(start + 8, 8), big(start + 4, 4));
	if (contents_are(contents, "btrfs")) /* This device's share. */
		return little(start + 0xd1, 8);
	if (contents_are(contents, "vfat"))
		return times(little(start + 19, 2) ? little(start + 19, 2) : little(start + 32, 4),
			     little(start + 11, 2));
	if (contents_are(contents, "exfat"))
		return times(little(start + 72, 8), power(start[108]));
	if (contents_are(contents, "ntfs")) /* A copy of the boot sector follows. */
		return times(little(start + 40, 8) + 1, little(start + 11, 2));
	if (contents_are(contents, "erofs"))
		return times(little(super + 36, 4), power(super[12]));
	return contents_are(contents, "squashfs") ? little(start + 40, 8) : 0;
}

int probe_extent(struct device *device, const struct contents *contents, uint64_t *size_bytes,
		 struct error *error)
{
	const uint64_t offset_bytes = contents_are(contents, "btrfs") ? BTRFS_SUPERBLOCK_BYTES : 0;
	uint8_t start[2 * KIB];

	*size_bytes = 0;
	if (!device_contains(device, offset_bytes, sizeof(start)))
		return 0;
	if (device_read(device, offset_bytes, start, sizeof(start), error) < 0)
		return -1;
	*size_bytes = size_of(contents, start);
	return 0;
}
