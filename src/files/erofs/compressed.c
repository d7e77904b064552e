/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Compressed files. A file is a row of clusters, each of which unpacks by itself to any length.
 * The index has an entry for each unit of the file, which is usually a block. An entry is a head if
 * a cluster starts in its unit, and otherwise says how far back the head is. Newer images may have
 * a table with a record for each cluster instead.
 */
#include "files/erofs/erofs.h"

#include <inttypes.h>

#include "files/unpack.h"
#include "util/bytes.h"

#define STORED_MAX_BYTES MIB
#define DECODED_MAX_BYTES (12 * MIB)

#define HEADER_BYTES 8
#define HEADER_ALL_FRAGMENT (UINT64_C(1) << 63)

#define FLAG_SHORT_ENTRIES 0x01 /* With a compact index. */
#define FLAG_TABLE 0x01		/* With a full one. */
#define FLAG_BIG_1 0x02
#define FLAG_BIG_2 0x04
#define FLAG_TAIL 0x08
#define FLAG_ROTATED 0x10
#define FLAG_FRAGMENT 0x20

/* In place of the distance, which is 1, the entry after a head may count the cluster's blocks. */
#define DISTANCE_IS_BLOCKS 0x800
#define PACK_MAX_ENTRIES 16

#define RECORD_LENGTH_MASK (2 * STORED_MAX_BYTES - 1)
#define RECORD_ALGORITHM_SHIFT 28

#define UNCOMPRESSED (-1)

enum entry_type {
	HEAD_UNCOMPRESSED,
	HEAD_1,
	NOT_HEAD,
	HEAD_2
};

struct erofs_entry {
	enum entry_type type;
	uint32_t start_bytes; /* Of a head: where in the unit its cluster starts. */
	uint64_t block;	      /* Of a head. */
	uint32_t distance;    /* Of others: in entries, and no further back than the head. */
	uint32_t blocks;      /* Of others, if it is given. */
};

struct index {
	struct erofs_mapping *mapping;
	uint64_t at; /* The end of the header. */
	uint8_t header[HEADER_BYTES];
	uint16_t flags;
	unsigned unit_bits;

	/* Entries are decoded a pack at a time. A full index has packs of one. */
	uint64_t pack_first, pack_end_at;
	unsigned pack_count;
	struct erofs_entry pack[PACK_MAX_ENTRIES];
};

struct cluster {
	uint64_t start_bytes, end_bytes; /* In the file. */
	uint64_t at, stored_bytes;
	int algorithm;
};

/* The stream is put at the end of its cluster, behind zeros. */
static int decode_packed(const struct decoding *decoding, enum packing packing, struct error *error)
{
	size_t zeros = 0;
	long made;

	while (zeros + 8 <= decoding->stored_bytes && !get_le64(decoding->stored + zeros))
		zeros += 8;
	while (zeros < decoding->stored_bytes && !decoding->stored[zeros])
		zeros++;
	made = unpack(decoding->unpacker, packing, decoding->stored + zeros,
		      decoding->stored_bytes - zeros, decoding->decoded, decoding->decoded_bytes,
		      error);
	if (made >= 0 && (size_t)made != decoding->decoded_bytes)
		return error_set(error, ERROR_DAMAGED, "a cluster unpacks to %ld bytes, not %zu",
				 made, decoding->decoded_bytes);
	return made < 0 ? -1 : 0;
}

static int decode_lz4(const struct decoding *decoding, struct error *error)
{
	return decode_packed(decoding, PACKING_LZ4, error);
}

static int decode_lzma(const struct decoding *decoding, struct error *error)
{
	return decode_packed(decoding, PACKING_MICROLZMA, error);
}

static int decode_deflate(const struct decoding *decoding, struct error *error)
{
	return decode_packed(decoding, PACKING_DEFLATE, error);
}

static int decode_zstd(const struct decoding *decoding, struct error *error)
{
	return decode_packed(decoding, PACKING_ZSTD, error);
}

static const struct {
	enum packing packing;
	int (*decode)(const struct decoding *decoding, struct error *error);
} algorithms[EROFS_ALGORITHMS] = {
	{PACKING_LZ4, decode_lz4},
	{PACKING_MICROLZMA, decode_lzma},
	{PACKING_DEFLATE, decode_deflate},
	{PACKING_ZSTD, decode_zstd},
};

int erofs_prepare_algorithm(unsigned algorithm, struct error *error)
{
	return unpack_prepare(algorithms[algorithm].packing, error);
}

/* The note says how much of the data's start is stored at the cluster's end. */
static int decode_rotated(const struct decoding *decoding, struct error *error)
{
	const uint32_t *rotation_bytes = decoding->note;
	const size_t first_bytes = min_u64(*rotation_bytes, decoding->decoded_bytes);

	memcpy(decoding->decoded, decoding->stored + decoding->stored_bytes - *rotation_bytes,
	       first_bytes);
	memcpy(decoding->decoded + first_bytes, decoding->stored,
	       decoding->decoded_bytes - first_bytes);
	return 0;
}

static int pass_cluster(const struct index *index, const struct cluster *cluster, bool is_tail,
			struct error *error)
{
	const struct erofs *erofs = index->mapping->erofs;
	const uint64_t length_bytes = cluster->end_bytes - cluster->start_bytes;
	const uint32_t rotation_bytes =
		erofs->block_bytes - (uint32_t)(cluster->start_bytes % erofs->block_bytes);
	struct file_extent extent = {.kind = FILE_EXTENT_CODED,
				     .offset_bytes = cluster->start_bytes,
				     .length_bytes = length_bytes,
				     .device_offset_bytes = cluster->at,
				     .stored_bytes = (uint32_t)cluster->stored_bytes,
				     .decoded_bytes = (uint32_t)length_bytes};

	if (cluster->stored_bytes > STORED_MAX_BYTES ||
	    (cluster->algorithm == UNCOMPRESSED
		     ? length_bytes > cluster->stored_bytes
		     : length_bytes > DECODED_MAX_BYTES ||
			       !(erofs->algorithms >> cluster->algorithm & 1))) {
		extent.kind = FILE_EXTENT_LOST;
	} else if (cluster->algorithm != UNCOMPRESSED) {
		if (erofs_prepare_algorithm((unsigned)cluster->algorithm, error))
			return -1;
		extent.decode = algorithms[cluster->algorithm].decode;
	} else if (index->flags & FLAG_ROTATED &&
		   !((cluster->at | cluster->stored_bytes) % erofs->block_bytes)) {
		extent.decode = decode_rotated;
		extent.note = &rotation_bytes;
		extent.note_bytes = sizeof(rotation_bytes);
	} else {
		extent.kind = FILE_EXTENT_PLAIN;
	}
	return (is_tail ? erofs_pass_tail : erofs_pass)(index->mapping, extent, error);
}

static int refuse_index(uint64_t offset_bytes, struct error *error)
{
	return error_set(error, ERROR_DAMAGED,
			 "its index of compressed data is damaged at offset %" PRIu64,
			 offset_bytes);
}

static struct erofs_entry entry_after_head(uint32_t value)
{
	if (value & DISTANCE_IS_BLOCKS)
		return (struct erofs_entry){NOT_HEAD, .distance = 1,
					    .blocks = value & ~(uint32_t)DISTANCE_IS_BLOCKS};
	return (struct erofs_entry){NOT_HEAD, .distance = value};
}

static int load_full_entry(struct index *index, uint64_t number, struct error *error)
{
	uint8_t disk[8];
	const uint64_t at = index->at + (1 + number) * sizeof(disk);

	if (erofs_read_metadata(index->mapping->erofs, at, disk, sizeof(disk), error))
		return -1;
	index->pack[0] =
		(disk[0] & 3) == NOT_HEAD
			? entry_after_head(get_le16(disk + 4))
			: (struct erofs_entry){disk[0] & 3, .start_bytes = get_le16(disk + 2),
					       .block = get_le32(disk + 4)};
	index->pack_first = number;
	index->pack_count = 1;
	index->pack_end_at = at + sizeof(disk);
	return 0;
}

/* A pack ends with one block number, from which those of its heads are counted. */
static void decode_pack(struct index *index, const uint8_t *disk, size_t pack_bytes)
{
	const unsigned count = index->pack_count,
		       entry_bits = 8 * (unsigned)(pack_bytes - 4) / count;
	const unsigned value_bits = (unsigned)max_u64(index->unit_bits, 12);
	uint32_t block = get_le32(disk + pack_bytes - 4) + !(index->flags & FLAG_BIG_1);

	for (unsigned i = 0; i < count; i++) {
		const uint32_t word = get_le32(disk + i * entry_bits / 8) >> (i * entry_bits % 8);
		const uint32_t value = word & ((1U << value_bits) - 1);
		const enum entry_type type = word >> value_bits & 3;
		struct erofs_entry *entry = &index->pack[i];

		if (type != NOT_HEAD) {
			*entry = (struct erofs_entry){type, .start_bytes = value, .block = block++};
			continue;
		}
		*entry = entry_after_head(value);
		if (entry->blocks)
			block += entry->blocks - (i > 0); /* A head in this pack has counted one. */
		if (i == count - 1)
			entry->distance = 1; /* This one has the distance to the next head. */
	}
}

/* Packs of 2 entries in 8 bytes, up to a multiple of 32; of 16 in 32 bytes; and of 2 again. */
static int load_pack(struct index *index, uint64_t number, struct error *error)
{
	struct erofs *erofs = index->mapping->erofs;
	const uint64_t total =
		round_up(index->mapping->file->size_bytes, erofs->block_bytes) >> erofs->block_bits;
	const uint64_t leading = -index->at % 32 / 4;
	const uint64_t short_count = index->flags & FLAG_SHORT_ENTRIES && leading < total
					     ? round_down(total - leading, PACK_MAX_ENTRIES)
					     : 0;
	const bool is_short = number >= leading && number - leading < short_count;
	const uint64_t first = is_short ? leading + round_down(number - leading, PACK_MAX_ENTRIES)
					: round_down(number, 2);
	const uint64_t short_before = first > leading ? min_u64(first - leading, short_count) : 0;
	const uint64_t at = index->at + 4 * first - 2 * short_before;
	const size_t pack_bytes = is_short ? 32 : 8;
	uint8_t disk[32];

	if (index->unit_bits > (is_short ? 12U : 14U))
		return refuse_index(number << index->unit_bits, error);
	if (erofs_read_metadata(erofs, at, disk, pack_bytes, error))
		return -1;
	index->pack_first = first;
	index->pack_count = is_short ? PACK_MAX_ENTRIES : 2;
	index->pack_end_at = at + pack_bytes;
	decode_pack(index, disk, pack_bytes);
	return 0;
}

static int get_entry(struct index *index, uint64_t number, struct erofs_entry *entry,
		     struct error *error)
{
	if (number - index->pack_first >= index->pack_count &&
	    (index->mapping->file->layout == EROFS_FULL_INDEX ? load_full_entry
							      : load_pack)(index, number, error))
		return -1;
	*entry = index->pack[number - index->pack_first];
	if (entry->type == NOT_HEAD ? !entry->distance
				    : entry->start_bytes >> index->unit_bits != 0)
		return refuse_index(number << index->unit_bits, error);
	return 0;
}

/* Of the cluster that holds that byte. */
static int find_head(struct index *index, uint64_t offset_bytes, struct erofs_entry *head,
		     uint64_t *start_bytes, struct error *error)
{
	for (uint64_t number = offset_bytes >> index->unit_bits, distance;; number -= distance) {
		if (get_entry(index, number, head, error))
			return -1;
		*start_bytes = (number << index->unit_bits) + head->start_bytes;
		if (head->type != NOT_HEAD && *start_bytes <= offset_bytes)
			return 0;
		distance = head->type == NOT_HEAD ? head->distance : 1;
		if (distance > number)
			return refuse_index(offset_bytes, error);
	}
}

static int algorithm_of(const struct index *index, const struct erofs_entry *head)
{
	if (head->type == HEAD_UNCOMPRESSED)
		return UNCOMPRESSED;
	return head->type == HEAD_1 ? index->header[6] & 15 : index->header[6] >> 4;
}

/* Fills in the cluster that starts at start_bytes, and turns its head into the next one. */
static int measure_cluster(struct index *index, struct erofs_entry *head, struct cluster *cluster,
			   struct error *error)
{
	const struct erofs *erofs = index->mapping->erofs;
	const uint64_t size_bytes = index->mapping->file->size_bytes;
	const uint64_t first = cluster->start_bytes >> index->unit_bits;
	const bool may_be_big = index->flags & (head->type == HEAD_1 ? FLAG_BIG_1 : FLAG_BIG_2);

	cluster->at = head->block << erofs->block_bits;
	cluster->stored_bytes = erofs->block_bytes;
	cluster->algorithm = algorithm_of(index, head);
	cluster->end_bytes = size_bytes;
	for (uint64_t number = first + 1; number << index->unit_bits < size_bytes; number++) {
		if (get_entry(index, number, head, error))
			return -1;
		if (head->type != NOT_HEAD) {
			cluster->end_bytes = min_u64(size_bytes, (number << index->unit_bits) +
									 head->start_bytes);
			break;
		}
		if (head->distance > number - first)
			return refuse_index(number << index->unit_bits, error);
		if (number == first + 1 && may_be_big && head->blocks)
			cluster->stored_bytes = (uint64_t)head->blocks << erofs->block_bits;
	}
	return 0;
}

/* The last cluster may be a fragment, or follow the index. */
static int pass_last(const struct index *index, const struct erofs_entry *head,
		     struct cluster *last, struct error *error)
{
	uint64_t packed_bytes = get_le32(index->header);

	if (!(index->flags & FLAG_FRAGMENT)) {
		last->stored_bytes = get_le16(index->header + 2);
		last->algorithm = algorithm_of(index, head);
		return pass_cluster(index, last, true, error);
	}
	if (index->mapping->file->layout == EROFS_FULL_INDEX)
		packed_bytes |= head->block << 32;
	return erofs_pass_fragment(index->mapping, last->start_bytes, packed_bytes, error);
}

static int map_index(struct index *index, struct error *error)
{
	const struct erofs_mapping *mapping = index->mapping;
	const uint64_t size_bytes = mapping->file->size_bytes;
	struct cluster cluster, last = {.start_bytes = size_bytes, .end_bytes = size_bytes};
	struct erofs_entry head, last_head = {0};

	if (index->flags & FLAG_FRAGMENT ||
	    (index->flags & FLAG_TAIL && get_le16(index->header + 2))) {
		if (get_entry(index, (size_bytes - 1) >> index->unit_bits, &head, error))
			return -1;
		last.at = index->pack_end_at;
		if (find_head(index, size_bytes - 1, &last_head, &last.start_bytes, error))
			return -1;
	}
	if (find_head(index, mapping->start_bytes, &head, &cluster.start_bytes, error))
		return -1;
	for (; cluster.start_bytes < mapping->end_bytes; cluster.start_bytes = cluster.end_bytes) {
		int status;

		if (cluster.start_bytes == last.start_bytes)
			return pass_last(index, &last_head, &last, error);
		if (measure_cluster(index, &head, &cluster, error))
			return -1;
		status = pass_cluster(index, &cluster, false, error);
		if (status)
			return status;
	}
	return 0;
}

/*
 * A record has, in this order and as far as its size allows: the stored length, 64 bits of place,
 * and 64 bits of start. Without starts there is one for each unit. Without places the clusters lie
 * end to end, from a place that comes before the records.
 */
struct table {
	uint64_t at, count;
	size_t record_bytes;
};

struct erofs_record {
	uint32_t length;
	uint64_t at, start_bytes;
};

/* One past the last starts at the end of the file. */
static int get_record(const struct index *index, const struct table *table, uint64_t number,
		      struct erofs_record *record, struct error *error)
{
	uint8_t disk[32] = {0};

	*record = (struct erofs_record){.start_bytes = index->mapping->file->size_bytes};
	if (number >= table->count)
		return 0;
	if (erofs_read_metadata(index->mapping->erofs, table->at + number * table->record_bytes,
				disk, table->record_bytes, error))
		return -1;
	*record = (struct erofs_record){get_le32(disk), get_le64(disk + 4),
					table->record_bytes > 8 ? get_le64(disk + 12)
								: number << index->unit_bits};
	return 0;
}

/* The last that starts no later than the mapping does, or else the first. */
static int find_record(const struct index *index, const struct table *table, uint64_t *number,
		       struct error *error)
{
	for (uint64_t end = table->count; end - *number > 1;) {
		const uint64_t middle = *number + (end - *number) / 2;
		struct erofs_record record;

		if (get_record(index, table, middle, &record, error))
			return -1;
		*(record.start_bytes <= index->mapping->start_bytes ? number : &end) = middle;
	}
	return 0;
}

static int map_table(const struct index *index, struct error *error)
{
	struct erofs_mapping *mapping = index->mapping;
	const uint64_t size_bytes = mapping->file->size_bytes;
	struct table table = {.record_bytes = (size_t)4 << (index->flags >> 1 & 3)};
	uint8_t first_at[8] = {0};
	uint64_t number = 0, at;
	struct erofs_record record, next;
	int status = 0;

	table.at = round_up(index->at, table.record_bytes);
	table.count = table.record_bytes > 8 ? get_le32(index->header) |
						       (uint64_t)get_le16(index->header + 6) << 32
					     : ((size_bytes - 1) >> index->unit_bits) + 1;
	if (table.record_bytes == 4) {
		if (erofs_read_metadata(mapping->erofs, table.at, first_at, 8, error))
			return -1;
		table.at += 8;
	} else if (find_record(index, &table, &number, error)) {
		return -1;
	}
	at = get_le64(first_at);
	if (get_record(index, &table, number, &record, error))
		return -1;
	for (; !status && record.start_bytes < mapping->end_bytes; record = next) {
		struct cluster cluster = {
			.start_bytes = record.start_bytes,
			.at = table.record_bytes == 4 ? at : record.at,
			.stored_bytes = record.length & RECORD_LENGTH_MASK,
			.algorithm = (int)(record.length >> RECORD_ALGORITHM_SHIFT) - 1};

		if (++number == table.count && index->flags & FLAG_FRAGMENT)
			return erofs_pass_fragment(mapping, record.start_bytes,
						   record.length | record.at << 32, error);
		if (get_record(index, &table, number, &next, error))
			return -1;
		if (next.start_bytes <= record.start_bytes || next.start_bytes > size_bytes)
			return refuse_index(record.start_bytes, error);
		cluster.end_bytes = next.start_bytes;
		at += cluster.stored_bytes;
		if (cluster.stored_bytes)
			status = pass_cluster(index, &cluster, false, error);
	}
	return status;
}

int erofs_map_compressed(struct erofs_mapping *mapping, struct error *error)
{
	const uint64_t header_at = round_up(mapping->file->map_at, HEADER_BYTES);
	struct index index = {.mapping = mapping, .at = header_at + HEADER_BYTES};

	if (erofs_read_metadata(mapping->erofs, header_at, index.header, HEADER_BYTES, error))
		return -1;
	if (get_le64(index.header) & HEADER_ALL_FRAGMENT)
		return erofs_pass_fragment(mapping, 0,
					   get_le64(index.header) & ~HEADER_ALL_FRAGMENT, error);
	index.flags = get_le16(index.header + 4);
	index.unit_bits = mapping->erofs->block_bits + (index.header[7] & 15U);
	if (mapping->file->layout == EROFS_FULL_INDEX && index.flags & FLAG_TABLE)
		return map_table(&index, error);
	return map_index(&index, error);
}
