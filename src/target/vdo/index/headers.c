/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "target/vdo/index/headers.h"

#include "target/vdo/index/name.h"

/* Both kinds of header are a table of regions, and then a payload. */
#define TABLE_MAGIC "10ngRblA"
#define TABLE_BYTES 24
#define TABLE_TYPE_OFFSET 16
#define TABLE_COUNT_OFFSET 20
#define REGION_BYTES 24
#define REGION_KIND_OFFSET 20
#define SOLE UINT16_MAX

#define INDEX_REGIONS 7
#define INDEX_PAYLOAD_BYTES 104
#define INDEX_LABEL "*ALBIREO*SINGLE*FILE*LAYOUT*001*"
#define SEED_OFFSET (TABLE_BYTES + INDEX_REGIONS * REGION_BYTES + sizeof(INDEX_LABEL) - 1)
#define INDEX_HEADER_BYTES (TABLE_BYTES + INDEX_REGIONS * REGION_BYTES + INDEX_PAYLOAD_BYTES)
#define CONFIGURATION_MAGIC "ALBIC06.02"
#define CONFIGURATION_NONCE_OFFSET 42
#define CONFIGURATION_BYTES 50

#define SAVE_REGIONS 4
#define SAVE_REGIONS_MAX 20
#define SAVE_PAYLOAD_BYTES 64
#define SAVE_OPEN_CHAPTER_OFFSET 32

enum table_type {
	TABLE_INDEX = 1,
	TABLE_SAVE = 2
};

enum region_kind {
	REGION_HEADER = 1,
	REGION_CONFIGURATION = 100,
	REGION_RING_AND_SAVES = 101,
	REGION_LAST = 102,
	REGION_RING = 201,
	REGION_SAVE = 202,
	REGION_PAGE_MAP = 301,
	REGION_VOLUME_INDEX = 302,
	REGION_OPEN_CHAPTER = 303,
};

struct region {
	uint64_t block, blocks;
	uint16_t kind, instance;
};

static uint64_t mix(uint64_t start, const uint8_t *data, size_t length_bytes)
{
	struct vdo_name hash = vdo_murmur(data, length_bytes, (uint32_t)(start ^ start >> 27));

	return get_le64(hash.bytes + 4);
}

/* Returns where the payload goes. */
static uint8_t *put_table(const struct uds_identity *identity, enum table_type type,
			  const struct region *regions, uint16_t count, uint8_t *to)
{
	const struct region *last = &regions[count - 1];

	to = put_le64(mempcpy(to, TABLE_MAGIC, 8), last->block + last->blocks - regions->block);
	to = put_le16(put_le16(put_le16(to, (uint16_t)type), 1), count);
	to = put_le16(to, type == TABLE_INDEX ? INDEX_PAYLOAD_BYTES : SAVE_PAYLOAD_BYTES);
	for (const struct region *region = regions; region <= last; region++) {
		to = put_le64(put_le64(to, identity->first_block + region->block), region->blocks);
		to = put_le16(put_le16(put_le32(to, 0), region->kind), region->instance);
	}
	return to;
}

static bool is_table(const uint8_t *block, enum table_type type)
{
	return memcmp(block, TABLE_MAGIC, 8) == 0 && get_le16(block + TABLE_TYPE_OFFSET) == type;
}

static void put_configuration(const struct uds_identity *identity, uint8_t *to)
{
	const struct uds_shape *shape = &identity->shape;
	/* After the sizes come the kernel's fixed choices: its cache, and its mean distance. */
	const uint32_t numbers[] = {shape->record_pages,
				    shape->chapters,
				    shape->sparse_chapters,
				    7,
				    0,
				    4096,
				    UDS_PAGE_BYTES,
				    shape->sparse_chapters ? UDS_SPARSE_SAMPLE_RATE : 0};

	to = mempcpy(to, CONFIGURATION_MAGIC, sizeof(CONFIGURATION_MAGIC) - 1);
	for (size_t i = 0; i < ARRAY_LENGTH(numbers); i++)
		to = put_le32(to, numbers[i]);
	put_le64(to, identity->volume_nonce);
}

static uint64_t seed_nonce(const uint8_t *seed)
{
	return mix(0xa1b1e0fc, seed, UDS_SEED_BYTES);
}

void uds_header_encode(struct uds_identity *identity, const uint8_t *seed, uint8_t *blocks)
{
	const struct uds_shape *shape = &identity->shape;
	const struct region regions[INDEX_REGIONS] = {
		{0, 1, REGION_HEADER, SOLE},
		{1, 1, REGION_CONFIGURATION, SOLE},
		{UDS_RING_BLOCK, shape->blocks - UDS_RING_BLOCK - 1, REGION_RING_AND_SAVES, 0},
		{UDS_RING_BLOCK, shape->ring_blocks, REGION_RING, SOLE},
		{uds_save_block(shape, 0), shape->save_blocks, REGION_SAVE, 0},
		{uds_save_block(shape, 1), shape->save_blocks, REGION_SAVE, 1},
		{shape->blocks - 1, 1, REGION_LAST, SOLE},
	};
	uint8_t place[16] = {0};
	uint8_t *to;

	memset(blocks, 0, UDS_HEADER_BYTES);
	to = put_table(identity, TABLE_INDEX, regions, INDEX_REGIONS, blocks);
	to = mempcpy(mempcpy(to, INDEX_LABEL, sizeof(INDEX_LABEL) - 1), seed, UDS_SEED_BYTES);
	to = put_le32(put_le32(put_le64(to, seed_nonce(seed)), 3), VDO_BLOCK_BYTES);
	to = put_le32(put_le16(put_le16(to, 1), UDS_SAVES), 0);
	put_le64(put_le64(to, shape->open_chapter_blocks), shape->page_map_blocks);
	put_configuration(identity, blocks + VDO_BLOCK_BYTES);

	put_le64(place, identity->first_block + UDS_RING_BLOCK);
	identity->nonce = mix(seed_nonce(seed) + 1, place, sizeof(place));
}

enum uds_header_kind uds_header_decode(struct uds_identity *identity, const uint8_t *blocks)
{
	const uint8_t *configuration = blocks + VDO_BLOCK_BYTES;
	const uint8_t *seed = blocks + SEED_OFFSET;
	uint8_t usual[UDS_HEADER_BYTES];

	if (!is_table(blocks, TABLE_INDEX) || get_le64(seed + UDS_SEED_BYTES) != seed_nonce(seed) ||
	    get_le64(configuration + CONFIGURATION_NONCE_OFFSET) != identity->volume_nonce)
		return UDS_HEADER_ABSENT;
	uds_header_encode(identity, seed, usual);
	if (memcmp(blocks, usual, INDEX_HEADER_BYTES) != 0 ||
	    memcmp(configuration, usual + VDO_BLOCK_BYTES, CONFIGURATION_BYTES) != 0)
		return UDS_HEADER_UNUSUAL;
	return UDS_HEADER_USUAL;
}

static uint64_t save_nonce(const struct uds_identity *identity, unsigned save, uint64_t time_ms)
{
	uint8_t data[32];

	put_le64(put_le64(put_le64(put_le64(data, time_ms), 0), 1),
		 identity->first_block + uds_save_block(&identity->shape, save));
	return mix(identity->nonce + 1, data, sizeof(data));
}

void uds_save_header_encode(const struct uds_identity *identity, unsigned save, uint64_t time_ms,
			    uint64_t open_chapter, uint8_t *block)
{
	const struct uds_shape *shape = &identity->shape;
	const struct region regions[SAVE_REGIONS] = {
		{uds_save_block(shape, save), 1, REGION_HEADER, SOLE},
		{uds_page_map_block(shape, save), shape->page_map_blocks, REGION_PAGE_MAP, SOLE},
		{uds_volume_index_block(shape, save), shape->volume_index_blocks,
		 REGION_VOLUME_INDEX, 0},
		{uds_open_chapter_block(shape, save), shape->open_chapter_blocks,
		 REGION_OPEN_CHAPTER, SOLE},
	};
	uint8_t *to;

	memset(block, 0, VDO_BLOCK_BYTES);
	to = put_table(identity, TABLE_SAVE, regions, SAVE_REGIONS, block);
	to = put_le64(put_le64(to, time_ms), save_nonce(identity, save, time_ms));
	to = put_le32(put_le32(put_le64(to, 1), UINT32_MAX), 301); /* Versions. */
	to = put_le64(put_le64(to, open_chapter), uds_oldest_chapter(shape, open_chapter));
	put_le64(to, open_chapter - 1);
}

bool uds_save_header_decode(const struct uds_identity *identity, unsigned save,
			    const uint8_t *block, struct uds_save_header *header)
{
	const struct uds_shape *shape = &identity->shape;
	size_t count = get_le16(block + TABLE_COUNT_OFFSET);
	const uint8_t *payload;

	if (!is_table(block, TABLE_SAVE) || count > SAVE_REGIONS_MAX)
		return false;
	payload = block + TABLE_BYTES + count * REGION_BYTES;
	*header = (struct uds_save_header){
		.time_ms = get_le64(payload),
		.open_chapter = get_le64(payload + SAVE_OPEN_CHAPTER_OFFSET),
	};
	/* How many regions come before it depends on the kernel's zones. */
	for (const uint8_t *region = block + TABLE_BYTES; region < payload; region += REGION_BYTES)
		if (get_le16(region + REGION_KIND_OFFSET) == REGION_OPEN_CHAPTER)
			header->open_chapter_block = get_le64(region) - identity->first_block;
	return get_le64(payload + 8) == save_nonce(identity, save, header->time_ms) &&
	       header->open_chapter < UDS_CHAPTER_LIMIT &&
	       header->open_chapter_block > uds_save_block(shape, save) &&
	       header->open_chapter_block <= uds_open_chapter_block(shape, save);
}
