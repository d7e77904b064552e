/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "format/md/superblock.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "block/blocking.h"
#include "util/bytes.h"

#define MD_MAGIC 0xa92b4efcU
#define BLOCK_BYTES (4 * KIB)
#define BAD_CHECKSUM "has an md superblock whose checksum is wrong"

/* Offsets in a superblock of 0.90, whose words are in its maker's byte order. */
enum {
	OLD_MINOR_VERSION = 8,
	OLD_UUID_START = 20,
	OLD_LEVEL = 28,
	OLD_USED_KIB = 32,
	OLD_PLACES = 40,
	OLD_DEVICE_MINOR = 44,
	OLD_UUID_REST = 52,
	OLD_UPDATED = 128,
	OLD_STATE = 132,
	OLD_CHECKSUM = 152,
	OLD_EVENTS = 156,
	OLD_CHECKPOINT_EVENTS = 164,
	OLD_SYNCED_SECTORS = 172,
	OLD_LAYOUT = 256,
	OLD_CHUNK_BYTES = 260,
	OLD_MEMBERS = 512,
	OLD_NUMBER = 3968,
	/* In each member's entry. */
	OLD_MEMBER_PLACE = 12,
	OLD_MEMBER_STATE = 16,
	OLD_MEMBER_BYTES = 128,
};

#define OLD_MEMBERS_MAX 27
#define OLD_RESERVED_BYTES (64 * KIB)
#define OLD_CLEAN (1U << 0)
#define OLD_HAS_BITMAP (1U << 8)
#define OLD_MEMBER_FAULTY (1U << 0)
#define OLD_MEMBER_IN_SYNC (1U << 2)
#define OLD_MEMBER_WRITE_MOSTLY (1U << 9)

/* Offsets in one of 1.x. */
enum {
	NEW_FEATURES = 8,
	NEW_UUID = 16,
	NEW_NAME = 32,
	NEW_LEVEL = 72,
	NEW_LAYOUT = 76,
	NEW_USED_SECTORS = 80,
	NEW_CHUNK_SECTORS = 88,
	NEW_PLACES = 92,
	NEW_BITMAP_OFFSET = 96,
	NEW_DATA_OFFSET = 128,
	NEW_DATA_SECTORS = 136,
	NEW_OWN_OFFSET = 144,
	NEW_JOURNAL_TAIL = 152,
	NEW_NUMBER = 160,
	NEW_FLAGS = 184,
	NEW_BAD_LIST_SHIFT = 185,
	NEW_BAD_LIST_SECTORS = 186,
	NEW_BAD_LIST_OFFSET = 188,
	NEW_UPDATED = 192,
	NEW_EVENTS = 200,
	NEW_SYNCED_SECTORS = 208,
	NEW_CHECKSUM = 216,
	NEW_ROLE_COUNT = 220,
	NEW_ROLES = 256,
};

#define FEATURE_BITMAP (1U << 0)
#define FEATURE_REBUILDING (1U << 1)
#define FEATURE_RESHAPING (1U << 2)
#define FEATURE_BAD_BLOCKS (1U << 3)
#define FEATURE_REPLACEMENT (1U << 4)
#define FEATURE_CLUSTERED (1U << 8)
#define FEATURE_JOURNAL (1U << 9)
#define FEATURE_RAID0_LAYOUT (1U << 12)
#define FEATURES_KNOWN ((1U << 13) - 1)
#define FLAG_WRITE_MOSTLY 1U

/* An entry of the bad-block list is a start, and then this many bits of length. */
#define BAD_LENGTH_BITS 10
#define BAD_SHIFT_MAX 20

static uint64_t sum_words(const uint8_t *bytes, size_t length_bytes, size_t checksum_offset)
{
	uint64_t sum = length_bytes % 4 ? get_le16(bytes + length_bytes - 2) : 0;

	for (size_t i = 0; i + 4 <= length_bytes; i += 4)
		sum += i == checksum_offset ? 0 : get_le32(bytes + i);
	return sum;
}

static uint32_t checksum_of(const struct md_superblock *superblock, const uint8_t *head,
			    size_t field)
{
	const uint64_t sum = superblock->rest_sum + sum_words(head, INTENT_HEADER_BYTES, field);

	return (uint32_t)sum + (uint32_t)(sum >> 32);
}

/* Machines have differed in how they sum 0.90, but agree on this much. */
static uint32_t fold(uint32_t checksum)
{
	checksum = (checksum & 0xffff) + (checksum >> 16);
	return (checksum & 0xffff) + (checksum >> 16);
}

/* So large a count stays larger than any device, and two can be added. */
static uint64_t bytes_of(uint64_t sectors)
{
	return sectors > INT64_MAX / SECTOR_BYTES ? INT64_MAX : sectors * SECTOR_BYTES;
}

static uint64_t offset_beside(const struct md_superblock *superblock, const uint8_t *field)
{
	return superblock->offset_bytes +
	       (uint64_t)((int64_t)(int32_t)get_le32(field) * SECTOR_BYTES);
}

static uint64_t old_count(const struct md_superblock *superblock, const uint8_t *field)
{
	const uint64_t count = get_le64(field);

	return superblock->is_big_endian ? count << 32 | count >> 32 : count;
}

static void decode_old_members(const uint8_t *block, struct md_superblock *superblock)
{
	superblock->number = get_le32(block + OLD_NUMBER);
	for (size_t i = 0; i < OLD_MEMBERS_MAX; i++) {
		const uint8_t *member = block + OLD_MEMBERS + i * OLD_MEMBER_BYTES;
		const uint32_t state = get_le32(member + OLD_MEMBER_STATE);

		if (state & OLD_MEMBER_FAULTY)
			superblock->roles[i] = MD_ROLE_FAULTY;
		else if (state & OLD_MEMBER_IN_SYNC)
			superblock->roles[i] = (uint16_t)min_u64(
				get_le32(member + OLD_MEMBER_PLACE), MD_ROLE_NONE);
		if (i == superblock->number)
			superblock->is_write_mostly = state & OLD_MEMBER_WRITE_MOSTLY;
	}
}

static bool decode_old(uint8_t *block, struct md_superblock *superblock)
{
	uint32_t minor_version, state;

	superblock->is_big_endian = get_be32(block) == MD_MAGIC;
	for (size_t i = 0; superblock->is_big_endian && i < BLOCK_BYTES; i += 4)
		put_le32(block + i, get_be32(block + i));
	minor_version = get_le32(block + OLD_MINOR_VERSION);
	if (get_le32(block) != MD_MAGIC || get_le32(block + 4) != 0 || minor_version < 90 ||
	    minor_version > 91)
		return false;
	superblock->rest_sum =
		sum_words(block + INTENT_HEADER_BYTES, BLOCK_BYTES - INTENT_HEADER_BYTES, SIZE_MAX);
	if (fold(checksum_of(superblock, block, OLD_CHECKSUM)) !=
	    fold(get_le32(block + OLD_CHECKSUM)))
		superblock->damage = BAD_CHECKSUM;
	put_be32(superblock->uuid, get_le32(block + OLD_UUID_START));
	for (size_t i = 0; i < 3; i++)
		put_be32(superblock->uuid + 4 + 4 * i, get_le32(block + OLD_UUID_REST + 4 * i));
	snprintf(superblock->name, sizeof(superblock->name), "%" PRIu32,
		 get_le32(block + OLD_DEVICE_MINOR));
	superblock->level = (int32_t)get_le32(block + OLD_LEVEL);
	superblock->layout = superblock->level ? get_le32(block + OLD_LAYOUT) : MD_RAID0_UNSTATED;
	superblock->places = get_le32(block + OLD_PLACES);
	superblock->chunk_bytes = round_down(get_le32(block + OLD_CHUNK_BYTES), SECTOR_BYTES);
	superblock->used_bytes = get_le32(block + OLD_USED_KIB) * KIB;
	superblock->events = old_count(superblock, block + OLD_EVENTS);
	state = get_le32(block + OLD_STATE);
	if (state & OLD_CLEAN)
		superblock->synced_bytes = UINT64_MAX;
	else if (old_count(superblock, block + OLD_CHECKPOINT_EVENTS) == superblock->events)
		superblock->synced_bytes = bytes_of(get_le32(block + OLD_SYNCED_SECTORS));
	superblock->is_reshaping = minor_version == 91;
	superblock->data_bytes = superblock->offset_bytes;
	superblock->has_bitmap = state & OLD_HAS_BITMAP;
	superblock->bitmap_offset_bytes = superblock->offset_bytes + BLOCK_BYTES;
	decode_old_members(block, superblock);
	return true;
}

static void decode_new_member(const uint8_t *block, struct md_superblock *superblock)
{
	const uint32_t features = get_le32(block + NEW_FEATURES);

	superblock->number = get_le32(block + NEW_NUMBER);
	superblock->data_offset_bytes = bytes_of(get_le64(block + NEW_DATA_OFFSET));
	superblock->data_bytes = bytes_of(get_le64(block + NEW_DATA_SECTORS));
	superblock->is_rebuilding = features & FEATURE_REBUILDING;
	superblock->is_replacement = features & FEATURE_REPLACEMENT;
	superblock->is_write_mostly = block[NEW_FLAGS] & FLAG_WRITE_MOSTLY;
	superblock->has_bitmap = features & FEATURE_BITMAP;
	superblock->bitmap_offset_bytes = offset_beside(superblock, block + NEW_BITMAP_OFFSET);
	superblock->journal_tail_bytes = bytes_of(get_le64(block + NEW_JOURNAL_TAIL));
	if (!(features & FEATURE_BAD_BLOCKS))
		return;
	superblock->bad_list_offset_bytes = offset_beside(superblock, block + NEW_BAD_LIST_OFFSET);
	superblock->bad_list_bytes =
		get_le16(block + NEW_BAD_LIST_SECTORS) * (uint32_t)SECTOR_BYTES;
	superblock->bad_list_shift = block[NEW_BAD_LIST_SHIFT];
	if (superblock->bad_list_bytes > MD_BAD_RANGES_MAX * sizeof(uint64_t) ||
	    superblock->bad_list_offset_bytes == superblock->offset_bytes ||
	    superblock->bad_list_shift > BAD_SHIFT_MAX)
		superblock->damage = "has a damaged list of bad blocks";
}

static bool decode_new(uint8_t *block, struct md_superblock *superblock)
{
	const uint32_t features = get_le32(block + NEW_FEATURES);
	const size_t role_count = get_le32(block + NEW_ROLE_COUNT);
	const uint64_t synced_sectors = get_le64(block + NEW_SYNCED_SECTORS);

	if (get_le32(block) != MD_MAGIC || get_le32(block + 4) != 1 ||
	    bytes_of(get_le64(block + NEW_OWN_OFFSET)) != superblock->offset_bytes)
		return false;
	memcpy(superblock->uuid, block + NEW_UUID, MD_UUID_BYTES);
	memcpy(superblock->name, block + NEW_NAME, MD_NAME_BYTES);
	superblock->rest_sum =
		sum_words(block + NEW_ROLES, 2 * min_u64(role_count, MD_ROLES_MAX), SIZE_MAX);
	if (role_count > MD_ROLES_MAX ||
	    checksum_of(superblock, block, NEW_CHECKSUM) != get_le32(block + NEW_CHECKSUM)) {
		superblock->damage = BAD_CHECKSUM;
		return true;
	}
	superblock->level = (int32_t)get_le32(block + NEW_LEVEL);
	if (superblock->level || (features & FEATURE_RAID0_LAYOUT))
		superblock->layout = get_le32(block + NEW_LAYOUT);
	superblock->places = get_le32(block + NEW_PLACES);
	superblock->chunk_bytes = bytes_of(get_le32(block + NEW_CHUNK_SECTORS));
	superblock->used_bytes = bytes_of(get_le64(block + NEW_USED_SECTORS));
	superblock->events = get_le64(block + NEW_EVENTS);
	superblock->synced_bytes =
		synced_sectors == UINT64_MAX ? UINT64_MAX : bytes_of(synced_sectors);
	superblock->is_reshaping = features & FEATURE_RESHAPING;
	superblock->has_journal = features & FEATURE_JOURNAL;
	superblock->is_clustered = features & FEATURE_CLUSTERED;
	superblock->has_unknown_features = features & ~FEATURES_KNOWN;
	for (size_t i = 0; i < role_count; i++)
		superblock->roles[i] = get_le16(block + NEW_ROLES + 2 * i);
	decode_new_member(block, superblock);
	return true;
}

static bool lies_in_data(const struct md_superblock *superblock, uint64_t offset_bytes)
{
	return offset_bytes + INTENT_HEADER_BYTES > superblock->data_offset_bytes &&
	       offset_bytes < superblock->data_offset_bytes + superblock->data_bytes;
}

/*
 * An array inside an array can show its superblock in the outer one's member. The outer one's is
 * not in the other's data. A damaged superblock yields to a sound one.
 */
static bool is_better(const struct md_superblock *later, const struct md_superblock *earlier)
{
	if (!earlier->version || later->damage || earlier->damage)
		return !earlier->version || (earlier->damage && !later->damage);
	return !lies_in_data(earlier, later->offset_bytes);
}

int md_read_superblock(struct device *device, struct md_superblock *superblock, struct error *error)
{
	const struct {
		const char *version;
		uint64_t offset_bytes; /* It wraps round on a device that is too small. */
		bool (*decode)(uint8_t *block, struct md_superblock *superblock);
	} places[] = {
		{"1.2", BLOCK_BYTES, decode_new},
		{"1.1", 0, decode_new},
		{"1.0", round_down(device->size_bytes - 2 * BLOCK_BYTES, BLOCK_BYTES), decode_new},
		{"0.90", round_down(device->size_bytes, OLD_RESERVED_BYTES) - OLD_RESERVED_BYTES,
		 decode_old},
	};
	uint8_t block[BLOCK_BYTES];
	int status = 0;

	memset(superblock, 0, sizeof(*superblock));
	for (size_t i = 0; i < ARRAY_LENGTH(places); i++) {
		struct md_superblock found = {.version = places[i].version,
					      .offset_bytes = places[i].offset_bytes};

		if (!device_contains(device, found.offset_bytes, sizeof(block)))
			continue;
		if (device_read(device, found.offset_bytes, block, sizeof(block), error) < 0) {
			status = -1;
			if (error->kind == ERROR_MEMORY)
				return -1;
			continue;
		}
		memset(found.roles, 0xff, sizeof(found.roles));
		if (!places[i].decode(block, &found))
			continue;
		memcpy(found.head, block, sizeof(found.head));
		if (!found.damage && lies_in_data(&found, found.offset_bytes))
			found.damage = "has a superblock that lies in its own data";
		if (is_better(&found, superblock))
			*superblock = found;
	}
	return superblock->version ? 0 : status;
}

static int compare_ranges(const void *left, const void *right)
{
	const struct md_range *a = left, *b = right;

	return (a->start_bytes > b->start_bytes) - (a->start_bytes < b->start_bytes);
}

int md_read_bad_ranges(struct device *device, const struct md_superblock *superblock,
		       struct md_range ranges[MD_BAD_RANGES_MAX], struct error *error)
{
	const unsigned shift = superblock->bad_list_shift;
	uint64_t entries[MD_BAD_RANGES_MAX];
	size_t count = 0;

	if (!superblock->bad_list_bytes)
		return 0;
	if (device_read(device, superblock->bad_list_offset_bytes, entries,
			superblock->bad_list_bytes, error) < 0)
		return -1;
	for (;
	     count < superblock->bad_list_bytes / sizeof(*entries) && entries[count] != UINT64_MAX;
	     count++) {
		const uint64_t entry = get_le64(&entries[count]), start = entry >> BAD_LENGTH_BITS;
		const uint64_t start_bytes = bytes_of(min_u64(start, UINT64_MAX >> shift) << shift);

		ranges[count] = (struct md_range){
			start_bytes,
			start_bytes + bytes_of(entry % (1 << BAD_LENGTH_BITS) << shift)};
	}
	qsort(ranges, count, sizeof(*ranges), compare_ranges);
	return (int)count;
}

static void encode_state(const struct md_superblock *superblock, uint64_t events, bool is_clean,
			 uint8_t *head)
{
	const uint64_t now = (uint64_t)time(NULL);

	memcpy(head, superblock->head, INTENT_HEADER_BYTES);
	if (get_le32(head + 4) == 1) {
		put_le64(head + NEW_UPDATED, now);
		put_le64(head + NEW_EVENTS, events);
		put_le64(head + NEW_SYNCED_SECTORS, is_clean ? UINT64_MAX : 0);
		put_le32(head + NEW_CHECKSUM, checksum_of(superblock, head, NEW_CHECKSUM));
		return;
	}
	put_le32(head + OLD_UPDATED, (uint32_t)now);
	put_le32(head + OLD_STATE,
		 (get_le32(head + OLD_STATE) & ~OLD_CLEAN) | (is_clean ? OLD_CLEAN : 0));
	put_le64(head + OLD_EVENTS, events);
	put_le64(head + OLD_CHECKPOINT_EVENTS, is_clean ? events : 0);
	put_le32(head + OLD_SYNCED_SECTORS, is_clean ? UINT32_MAX : 0);
	put_le32(head + OLD_CHECKSUM, checksum_of(superblock, head, OLD_CHECKSUM));
}

void md_plan_header(const struct md_superblock *superblock, uint64_t events,
		    struct intent_header *header)
{
	header->offset_bytes = superblock->offset_bytes;
	encode_state(superblock, events + 1, false, header->dirty);
	encode_state(superblock, events + 2, true, header->clean);
}
