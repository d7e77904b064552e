/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Whether the log holds changes. It is a ring of 512-byte sectors, and each starts with the number
 * of the pass, or cycle, that wrote it. The head is where that number falls. The record before the
 * head names the tail, which is the oldest record whose changes may not be in place.
 *
 * This looks at the same sectors as Linux does, since the rest of a log may have been discarded.
 */
#include "files/xfs/xfs.h"
#include "util/bytes.h"

#define SECTOR_BYTES 512
#define RECORD_MAGIC 0xfeedbabe
#define RECORD_MAX_BYTES (256 * KIB)
/* Eight records can be in flight, and may land in any order. */
#define IN_FLIGHT_SECTORS ((int64_t)(8 * RECORD_MAX_BYTES / SECTOR_BYTES))
/* A record has one sector of header for each so much of its buffer. */
#define BYTES_PER_HEADER (32 * KIB)

enum {
	RECORD_CYCLE = 4,
	RECORD_DATA_BYTES = 12,
	RECORD_POSITION = 16, /* A cycle and a sector, as the tail is. */
	RECORD_TAIL = 24,
	RECORD_OPERATIONS = 40,
	RECORD_DISPLACED = 44, /* The four bytes of each sector that its cycle replaced. */
	RECORD_UUID = 304,
	RECORD_BUFFER_BYTES = 320,
};

enum {
	OPERATION_LENGTH = 4,
	OPERATION_FLAGS = 9,
	OPERATION_HEADER_BYTES = 12
};

#define OPERATION_START 0x1
#define OPERATION_COMMIT 0x2
#define OPERATION_UNMOUNT 0x20

/* Items are in the writer's byte order. Those of a big-endian one count as changes. */
#define TRANSACTION_MAGIC 0x5452414e
#define ITEM_BUFFER 0x123c
enum {
	ITEM_REGIONS = 2,
	ITEM_SECTOR = 8,
	ITEM_MIN_BYTES = 16
};

/* What an idle log can have between its tail and its head, with room to spare. */
#define IDLE_RECORDS_MAX 16
#define IDLE_RECORD_SECTORS 16

struct log {
	struct file_system *fs;
	uint64_t offset_bytes;
	int64_t sectors;
	const uint8_t *uuid;
};

/* Sectors here may be a turn below 0 or beyond the end. */
struct xfs_record {
	int64_t start, data, end;
	uint8_t header[SECTOR_BYTES];
};

static int64_t wrap(const struct log *log, int64_t sector)
{
	return (sector % log->sectors + log->sectors) % log->sectors;
}

static int read_sector(const struct log *log, int64_t sector, void *data, size_t length_bytes,
		       struct error *error)
{
	return file_system_read(log->fs,
				log->offset_bytes + (uint64_t)wrap(log, sector) * SECTOR_BYTES,
				data, length_bytes, error);
}

static int read_cycle(const struct log *log, int64_t sector, uint32_t *cycle, struct error *error)
{
	uint8_t start[8];

	if (read_sector(log, sector, start, sizeof(start), error))
		return -1;
	*cycle = get_be32(start + (get_be32(start) == RECORD_MAGIC ? RECORD_CYCLE : 0));
	return 0;
}

/* The first sector that the newest cycle has not reached. The first sector has that cycle. */
static int find_head(const struct log *log, uint32_t newest, int64_t *head, struct error *error)
{
	uint32_t older, cycle;
	int64_t low = 0;

	*head = log->sectors - 1;
	if (read_cycle(log, *head, &older, error))
		return -1;
	if (older == newest) {
		older--;
		low = (*head)++;
	}
	while (*head - low > 1) {
		int64_t middle = (low + *head) / 2;

		if (read_cycle(log, middle, &cycle, error))
			return -1;
		*(cycle == older ? head : &low) = middle;
	}
	/* If a write did not land, those after it do not count. */
	for (int64_t sector = *head - (int64_t)min_u64(IN_FLIGHT_SECTORS, (uint64_t)log->sectors);
	     sector < *head; sector++) {
		if (sector < 0 && !older) /* The ring has not yet gone round. */
			continue;
		if (read_cycle(log, sector, &cycle, error))
			return -1;
		if (cycle == older - (sector < 0))
			*head = sector;
	}
	return 0;
}

/* 1, or 0 if no record starts there. */
static int read_record(const struct log *log, int64_t sector, struct xfs_record *record,
		       struct error *error)
{
	static const uint8_t no_uuid[XFS_UUID_BYTES];
	const uint8_t *header = record->header;
	uint64_t data_bytes, buffer_bytes;

	if (read_sector(log, sector, record->header, SECTOR_BYTES, error))
		return -1;
	if (get_be32(header) != RECORD_MAGIC)
		return 0;
	if (memcmp(header + RECORD_UUID, log->uuid, XFS_UUID_BYTES) != 0 &&
	    memcmp(header + RECORD_UUID, no_uuid, XFS_UUID_BYTES) != 0)
		return xfs_damaged(error, "the log is that of another file system");
	data_bytes = get_be32(header + RECORD_DATA_BYTES);
	buffer_bytes = max_u64(get_be32(header + RECORD_BUFFER_BYTES), 1);
	if (data_bytes > RECORD_MAX_BYTES || buffer_bytes > RECORD_MAX_BYTES)
		return xfs_damaged(error, "a record of the log is too long");
	record->start = sector;
	record->data = sector + (int64_t)((buffer_bytes - 1) / BYTES_PER_HEADER + 1);
	record->end = record->data + (int64_t)(round_up(data_bytes, SECTOR_BYTES) / SECTOR_BYTES);
	return 1;
}

static int read_record_before(const struct log *log, int64_t end, struct xfs_record *record,
			      struct error *error)
{
	for (int64_t sector = end - 1; sector >= end - IN_FLIGHT_SECTORS; sector--) {
		int status = read_record(log, sector, record, error);

		if (status)
			return status < 0 ? -1 : 0;
	}
	return xfs_damaged(error, "the log has no record before its head");
}

/* 1 if that is all that the record says. */
static int is_unmount(const struct log *log, const struct xfs_record *record, struct error *error)
{
	uint8_t operation[OPERATION_HEADER_BYTES];

	if (get_be32(record->header + RECORD_OPERATIONS) != 1)
		return 0;
	if (read_sector(log, record->data, operation, sizeof(operation), error))
		return -1;
	return !!(operation[OPERATION_FLAGS] & OPERATION_UNMOUNT);
}

/* Whether these operations are whole transactions that write nothing but the superblock. */
static bool are_idle(const uint8_t *data, size_t data_bytes, uint32_t count)
{
	unsigned regions_left = 0; /* Of the item at hand. */
	size_t at = 0;

	for (uint32_t i = 0; i < count; i++) {
		const uint8_t *region;
		unsigned flags;
		size_t region_bytes;

		if (at + OPERATION_HEADER_BYTES > data_bytes)
			return false;
		region = data + at + OPERATION_HEADER_BYTES;
		flags = data[at + OPERATION_FLAGS];
		region_bytes = get_be32(data + at + OPERATION_LENGTH);
		at += OPERATION_HEADER_BYTES + region_bytes;
		if (at > data_bytes)
			return false;
		if (flags == OPERATION_START || flags == OPERATION_COMMIT ||
		    flags == OPERATION_UNMOUNT)
			continue;
		if (flags || (!regions_left && region_bytes < ITEM_MIN_BYTES))
			return false;
		if (regions_left)
			regions_left--;
		else if (get_le16(region) == ITEM_BUFFER && !get_le64(region + ITEM_SECTOR) &&
			 get_le16(region + ITEM_REGIONS))
			regions_left = get_le16(region + ITEM_REGIONS) - 1U;
		else if (get_le32(region) != TRANSACTION_MAGIC)
			return false;
	}
	return !regions_left;
}

static int record_holds_changes(const struct log *log, const struct xfs_record *record,
				struct error *error)
{
	size_t sectors = min_u64((uint64_t)(record->end - record->data), IDLE_RECORD_SECTORS);
	uint8_t data[IDLE_RECORD_SECTORS * SECTOR_BYTES];

	for (size_t i = 0; i < sectors; i++) {
		uint8_t *sector = data + i * SECTOR_BYTES;

		if (read_sector(log, record->data + (int64_t)i, sector, SECTOR_BYTES, error))
			return -1;
		memcpy(sector, record->header + RECORD_DISPLACED + i * 4, 4);
	}
	return !are_idle(data, sectors * SECTOR_BYTES,
			 get_be32(record->header + RECORD_OPERATIONS));
}

/*
 * A file system that is idle, or frozen for a snapshot, has no record of an unmount. Instead it
 * logs its superblock until the tail has passed all else.
 */
static int active_part_holds_changes(const struct log *log, const struct xfs_record *last,
				     struct error *error)
{
	uint64_t tail = get_be64(last->header + RECORD_TAIL);
	int64_t sector = (uint32_t)tail;
	struct xfs_record record;

	for (unsigned i = 0; i < IDLE_RECORDS_MAX; i++, sector = record.end) {
		int status = read_record(log, sector, &record, error);

		if (status < 0)
			return -1;
		if (!status || (!i && get_be64(record.header + RECORD_POSITION) != tail))
			return 1;
		status = record_holds_changes(log, &record, error);
		if (status || wrap(log, sector) == wrap(log, last->start))
			return status;
	}
	return 1;
}

int xfs_log_holds_changes(struct file_system *fs, uint64_t offset_bytes, uint64_t length_bytes,
			  const uint8_t uuid[XFS_UUID_BYTES], struct error *error)
{
	const struct log log = {fs, offset_bytes, (int64_t)(length_bytes / SECTOR_BYTES), uuid};
	struct xfs_record last;
	uint32_t newest;
	int64_t head;
	int status;

	if (read_cycle(&log, 0, &newest, error))
		return -1;
	if (!newest) /* Linux takes the log for zeroed, and replays nothing. */
		return 0;
	if (find_head(&log, newest, &head, error) || read_record_before(&log, head, &last, error))
		return -1;
	if (last.end != head) { /* It was written only in part. */
		head = last.start;
		if (read_record_before(&log, head, &last, error))
			return -1;
	}
	status = last.end == head ? is_unmount(&log, &last, error) : 0;
	if (status)
		return status < 0 ? -1 : 0;
	return active_part_holds_changes(&log, &last, error);
}
