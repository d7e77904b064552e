/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Partition tables. An input picks a disk and a sector size, and damages the disk. */
#include <string.h>
#include <zlib.h>

#include "disk.h"
#include "format/partition/table.h"
#include "util/bytes.h"

#define SECTOR_BYTES 512
#define SECTORS 128
#define MBR_ENTRIES_OFFSET 446
#define GPT_HEADER_BYTES 92

enum {
	MBR,
	GPT,
	DISK_COUNT
};

static struct fuzz_disk *disks[DISK_COUNT];

static void put_entry(uint8_t *record, size_t index, uint8_t type, uint32_t start, uint32_t size)
{
	uint8_t *entry = record + MBR_ENTRIES_OFFSET + 16 * index;

	entry[4] = type;
	put_le32(put_le32(entry + 8, start), size);
	put_le16(record + SECTOR_BYTES - 2, 0xaa55);
}

static void put_gpt(struct fuzz_disk *disk, uint64_t sector, uint64_t other, uint64_t array)
{
	uint8_t *entries = fuzz_disk_edit(disk, array);
	uint8_t *header = fuzz_disk_edit(disk, sector);

	memset(entries, 1, 32);
	put_le64(put_le64(entries + 32, 8), 15);
	put_le32(put_le32(mempcpy(header, "EFI PART", 8), 0x10000), GPT_HEADER_BYTES);
	put_le64(put_le64(put_le64(put_le64(header + 24, sector), other), 3), SECTORS - 3);
	put_le32(put_le32(put_le32(put_le64(header + 72, array), 4), 128),
		 (uint32_t)crc32(0, entries, SECTOR_BYTES));
	put_le32(header + 16, (uint32_t)crc32(0, header, GPT_HEADER_BYTES));
}

void fuzz_set_up(void)
{
	for (unsigned i = 0; i < DISK_COUNT; i++)
		disks[i] = fuzz_disk_create(SECTORS, SECTOR_BYTES);
	put_entry(fuzz_disk_edit(disks[MBR], 0), 0, 0x83, 1, 3);
	put_entry(fuzz_disk_edit(disks[MBR], 0), 1, 0x05, 4, 12);
	put_entry(fuzz_disk_edit(disks[MBR], 4), 0, 0x83, 1, 3);
	put_entry(fuzz_disk_edit(disks[MBR], 4), 1, 0x05, 4, 8);
	put_entry(fuzz_disk_edit(disks[MBR], 8), 0, 0x83, 1, 7);
	put_entry(fuzz_disk_edit(disks[GPT], 0), 0, 0xee, 1, SECTORS - 1);
	put_gpt(disks[GPT], 1, SECTORS - 1, 2);
	put_gpt(disks[GPT], SECTORS - 1, 1, SECTORS - 2);
}

static void seed(unsigned disk, uint64_t sector, uint32_t offset_bytes, uint32_t length_bytes)
{
	fuzz_put_number(disk, 1);
	fuzz_put_number(0, 1);
	fuzz_disk_put_damage(disks[disk], sector, offset_bytes, length_bytes);
	fuzz_end_seed();
}

void fuzz_make_seeds(void)
{
	for (uint64_t sector = 0; sector <= 8; sector += 4)
		seed(MBR, sector, MBR_ENTRIES_OFFSET, 64);
	seed(GPT, 1, 0, GPT_HEADER_BYTES);
	seed(GPT, SECTORS - 1, 0, GPT_HEADER_BYTES);
}

static void check_partition(struct device *device, const struct partition *partition)
{
	struct contents contents;
	struct error error = {0};

	if (partition_check(partition, device, &error) < 0) {
		fuzz_check_error(&error);
		return;
	}
	assert(device_contains(device, partition->offset_bytes, partition->size_bytes));
	if (probe_range(device, partition->offset_bytes, partition->size_bytes, &contents, &error) <
	    0)
		fuzz_check_error(&error);
}

void fuzz_run(struct fuzz_input *input)
{
	const struct fuzz_disk *original = disks[fuzz_take_number(input, 1) % DISK_COUNT];
	uint32_t sector_bytes = (uint32_t)SECTOR_BYTES << fuzz_take_number(input, 1) % 4;
	struct fuzz_disk *disk = fuzz_disk_copy(original);
	struct partition_table table;
	struct error error = {0};
	struct device *device;

	fuzz_disk_damage(disk, input);
	device = fuzz_disk_present(disk, true, false);
	if (partition_table_read(device, sector_bytes, &table, &error) < 0)
		fuzz_check_error(&error);
	for (unsigned i = 0; i < table.count; i++)
		check_partition(device, &table.partitions[i]);
	partition_table_release(&table);
	fuzz_disk_destroy(disk);
}
