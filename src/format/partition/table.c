/* SPDX-License-Identifier: GPL-2.0-or-later */
/* This reads only enough of a table to know which sectors libblkid will want. That judges them. */
#include "format/partition/table.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "block/blocking.h"
#include "format/partition/gpt.h"
#include "format/partition/mbr.h"
#include "util/bytes.h"
#include "util/size.h"

#define RECORD_BYTES 512
/* Linux has no more partitions than this on a disk. It also ends a chain that is a circle. */
#define CHAIN_MAX 256

/* What lies beyond the device's end reads as zeros. */
static int read_start_of_sector(struct device *device, uint64_t sector, uint32_t sector_bytes,
				void *bytes, size_t length, struct error *error)
{
	memset(bytes, 0, length);
	if (sector >= device->size_bytes / sector_bytes)
		return 0;
	return device_read(device, sector * sector_bytes, bytes, length, error);
}

/* 0 unless it is an extended partition, or the link to the next one's record. */
static uint32_t extended_start(const struct boot_entry *entry)
{
	bool is_extended = entry->type == 0x05 || entry->type == 0x0f || entry->type == 0x85;

	return is_extended && get_le32(entry->size) ? get_le32(entry->start) : 0;
}

static int fetch_chain(int fd, struct device *device, uint32_t sector_bytes, uint64_t first,
		       struct error *error)
{
	uint64_t link = 0;

	for (unsigned count = 0; count < CHAIN_MAX && (link || count == 0); count++) {
		struct boot_record record;

		if (read_start_of_sector(device, first + link, sector_bytes, &record,
					 sizeof(record), error) < 0)
			return -1;
		if (!is_boot_record(&record))
			break;
		if (sparse_copy_put(fd, (first + link) * RECORD_BYTES, &record, sizeof(record),
				    error) < 0)
			return -1;
		link = 0;
		for (size_t i = 0; !link && i < ARRAY_LENGTH(record.entries); i++)
			link = extended_start(&record.entries[i]);
	}
	return 0;
}

/* libblkid would scale larger sectors in 32 bits, so it is shown a disk of small ones. */
static int read_mbr(struct device *device, const struct boot_record *mbr, uint32_t sector_bytes,
		    struct partition_table *table, struct error *error)
{
	int fd = sparse_copy_create(device->size_bytes / sector_bytes * RECORD_BYTES, error);
	int status;

	if (fd < 0)
		return -1;
	status = sparse_copy_put(fd, 0, mbr, sizeof(*mbr), error);
	for (size_t i = 0; status == 0 && i < ARRAY_LENGTH(mbr->entries); i++) {
		uint32_t first = extended_start(&mbr->entries[i]);

		if (first)
			status = fetch_chain(fd, device, sector_bytes, first, error);
	}
	if (status == 0)
		status = sparse_copy_find_table(fd, false, RECORD_BYTES, table, error);
	close(fd);
	table->sector_bytes = sector_bytes;
	for (unsigned i = 0; i < table->count; i++) {
		table->partitions[i].offset_bytes *= sector_bytes / RECORD_BYTES;
		table->partitions[i].size_bytes *= sector_bytes / RECORD_BYTES;
	}
	return status;
}

/* Sets the sector of the other copy, or 0 if this one is not there. */
static int fetch_gpt(int fd, struct device *device, uint64_t sector, uint32_t sector_bytes,
		     uint64_t *alternate, struct error *error)
{
	struct gpt_header header;
	uint64_t entries_bytes;

	*alternate = 0;
	if (read_start_of_sector(device, sector, sector_bytes, &header, sizeof(header), error) < 0)
		return -1;
	entries_bytes = (uint64_t)get_le32(header.entry_count) * get_le32(header.entry_bytes);
	if (memcmp(header.magic, GPT_MAGIC, sizeof(header.magic)) != 0 ||
	    entries_bytes > GPT_ENTRIES_MAX_BYTES ||
	    get_le64(header.entries_sector) >= device->size_bytes / sector_bytes)
		return 0;
	*alternate = get_le64(header.alternate_sector);
	if (sparse_copy_fetch(fd, device, sector * sector_bytes, sector_bytes, error) < 0)
		return -1;
	return sparse_copy_fetch(fd, device, get_le64(header.entries_sector) * sector_bytes,
				 entries_bytes, error);
}

/* A copy that cannot be read is no worse than one that is damaged, unless both are lost. */
static int probe_gpt(int fd, struct device *device, uint32_t sector_bytes,
		     struct partition_table *table, struct error *error)
{
	uint64_t last = device->size_bytes / sector_bytes - 1;
	uint64_t claimed_last;
	uint64_t ignored;
	bool failed = fetch_gpt(fd, device, 1, sector_bytes, &claimed_last, error) < 0;

	if (failed && error->kind == ERROR_MEMORY)
		return -1;
	failed |= fetch_gpt(fd, device, last, sector_bytes, &ignored, error) < 0;
	if ((failed && error->kind == ERROR_MEMORY) ||
	    sparse_copy_find_table(fd, true, sector_bytes, table, error) < 0)
		return -1;
	/* libblkid rejects the table of an image that was cut short, whole partitions and all. */
	if (!table->scheme && claimed_last > last &&
	    claimed_last < SIZE_LIMIT_BYTES / sector_bytes &&
	    (sparse_copy_resize(fd, (claimed_last + 1) * sector_bytes, error) < 0 ||
	     sparse_copy_find_table(fd, true, sector_bytes, table, error) < 0))
		return -1;
	return failed && !table->scheme ? -1 : 0;
}

static int try_gpt(struct device *device, const struct boot_record *mbr, uint32_t sector_bytes,
		   struct partition_table *table, struct error *error)
{
	int status;
	int fd;

	if (device->size_bytes < 2 * (uint64_t)sector_bytes)
		return 0;
	fd = sparse_copy_create(device->size_bytes, error);
	if (fd < 0)
		return -1;
	status = sparse_copy_put(fd, 0, mbr, sizeof(*mbr), error);
	if (status == 0)
		status = probe_gpt(fd, device, sector_bytes, table, error);
	close(fd);
	return status;
}

static int read_gpt(struct device *device, const struct boot_record *mbr, uint32_t likely_bytes,
		    struct partition_table *table, struct error *error)
{
	int status = try_gpt(device, mbr, likely_bytes, table, error);

	for (uint32_t bytes = RECORD_BYTES; !table->scheme && bytes <= GPT_SECTOR_MAX_BYTES;
	     bytes *= 2) {
		if (bytes != likely_bytes && try_gpt(device, mbr, bytes, table, error) < 0)
			status = -1;
	}
	if (table->scheme)
		return 0;
	if (status < 0)
		return -1;
	return error_set(error, ERROR_DAMAGED,
			 "%s: both copies of the GPT are damaged; mend it with gdisk, or say where "
			 "the data starts with --stack offset=SIZE",
			 device->name);
}

int partition_table_read(struct device *device, uint32_t sector_bytes,
			 struct partition_table *table, struct error *error)
{
	struct boot_record mbr;

	*table = (struct partition_table){0};
	if (read_start_of_sector(device, 0, sector_bytes, &mbr, sizeof(mbr), error) < 0)
		return -1;
	if (!is_boot_record(&mbr))
		return 0;
	if (protects_gpt(&mbr))
		return read_gpt(device, &mbr, sector_bytes, table, error);
	return read_mbr(device, &mbr, sector_bytes, table, error);
}

void partition_table_release(struct partition_table *table)
{
	free(table->partitions);
	*table = (struct partition_table){0};
}

int partition_check(const struct partition *partition, const struct device *device,
		    struct error *error)
{
	if (partition->is_extended)
		return error_set(error, ERROR_UNSUPPORTED,
				 "partition %u is an extended one, which only contains those "
				 "numbered from 5; name one of them",
				 partition->number);
	if (partition->size_bytes == 0 ||
	    !device_contains(device, partition->offset_bytes, partition->size_bytes))
		return error_set(
			error, ERROR_DAMAGED,
			"partition %u has %" PRIu64 " bytes from byte %" PRIu64
			", but the disk ends at %" PRIu64 "; the image is truncated, or the "
			"table is damaged, and --stack offset=%" PRIu64 "B gives what there is",
			partition->number, partition->size_bytes, partition->offset_bytes,
			device->size_bytes, partition->offset_bytes);
	return 0;
}
