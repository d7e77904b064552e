/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The metadata of a super partition. An input is damage to it, and the checksums are mended. */
#include <string.h>

#include "crypto/libgcrypt.h"
#include "disk.h"
#include "format/format.h"
#include "util/bytes.h"

#define BLOCK_BYTES 1024
#define BLOCKS 32
#define GEOMETRY_BLOCK 4
#define FIRST_SLOT_BLOCK 12
#define SLOT_COPIES 4
#define DATA_SECTOR 32
#define HEADER_BYTES 128
#define TABLES_BYTES (2 * 52 + 3 * 24 + 48 + 64)

static struct fuzz_disk *original;

static void put_slot(uint8_t *header)
{
	static const uint32_t counts[] = {2, 3, 1, 1}, sizes[] = {52, 24, 48, 64};
	uint8_t *tables = header + HEADER_BYTES, *at = tables;
	uint32_t offset_bytes = 0;

	put_le32(put_le32(mempcpy(header, "0PLA", 4), 10), HEADER_BYTES);
	put_le32(header + 44, TABLES_BYTES);
	for (size_t i = 0; i < ARRAY_LENGTH(counts); i++) {
		put_le32(put_le32(put_le32(header + 80 + 12 * i, offset_bytes), counts[i]),
			 sizes[i]);
		offset_bytes += counts[i] * sizes[i];
	}
	for (uint32_t i = 0; i < 2; i++, at += 52) {
		memcpy(at, i ? "odm_b" : "odm_a", sizeof("odm_a"));
		put_le32(put_le32(put_le32(at + 36, i), i), 1 + i);
	}
	for (uint32_t i = 0; i < 3; i++, at += 24)
		put_le64(put_le32(put_le64(at, 8), i == 2), DATA_SECTOR + 8 * i);
	put_le64(put_le64(at + 48, DATA_SECTOR) + 8, (uint64_t)BLOCKS * BLOCK_BYTES);
}

static void put_digest(uint8_t *field, const uint8_t *bytes, size_t length_bytes)
{
	uint8_t digest[32];

	memset(field, 0, sizeof(digest));
	gcry_md_hash_buffer(GCRY_MD_SHA256, digest, bytes, length_bytes);
	memcpy(field, digest, sizeof(digest));
}

/* The backups stay as they are, so that damage to a checksum is met too. */
static void mend(struct fuzz_disk *disk, unsigned slot_copies)
{
	uint8_t *geometry = fuzz_disk_edit(disk, GEOMETRY_BLOCK);

	put_digest(geometry + 8, geometry, 52);
	for (unsigned i = 0; i < slot_copies; i++) {
		uint8_t *header = fuzz_disk_edit(disk, FIRST_SLOT_BLOCK + i);
		const size_t header_bytes = min_u64(get_le32(header + 8), BLOCK_BYTES);

		put_digest(header + 48, header + header_bytes,
			   min_u64(get_le32(header + 44), BLOCK_BYTES - header_bytes));
		put_digest(header + 12, header, header_bytes);
	}
}

void fuzz_set_up(void)
{
	struct error error = {0};
	uint8_t *geometry;

	fuzz_expect(libgcrypt_start(&error), &error);
	original = fuzz_disk_create(BLOCKS, BLOCK_BYTES);
	geometry = fuzz_disk_edit(original, GEOMETRY_BLOCK);
	put_le32(mempcpy(geometry, "gDla", 4), 52);
	put_le32(put_le32(put_le32(geometry + 40, BLOCK_BYTES), 2), 4096);
	for (unsigned i = 0; i < SLOT_COPIES; i++)
		put_slot(fuzz_disk_edit(original, FIRST_SLOT_BLOCK + i));
	mend(original, SLOT_COPIES);
	memcpy(fuzz_disk_edit(original, 2 * GEOMETRY_BLOCK), geometry, BLOCK_BYTES);
}

void fuzz_make_seeds(void)
{
	fuzz_disk_put_damage(original, GEOMETRY_BLOCK, 40, 12);
	fuzz_end_seed();
	for (uint32_t at = 0; at < HEADER_BYTES + TABLES_BYTES; at += 64) {
		fuzz_disk_put_damage(original, FIRST_SLOT_BLOCK + at / 64 % 2, at, 64);
		fuzz_end_seed();
	}
}

static void open_part(struct layer *layer, const struct part *part)
{
	struct error error = {0};
	const struct node *node;

	layer->argument = part->argument;
	node = layer->format->open(layer, &error);
	assert(!node == !!part->problem);
	assert(!node || node->line.size_bytes == part->size_bytes);
	for (unsigned i = 0; node && i < node->line.input_count; i++) {
		const struct line *line = &node->line.inputs[i].node->line;

		assert(!line->input_count ||
		       line->inputs->offset_bytes > (uint64_t)FIRST_SLOT_BLOCK * BLOCK_BYTES);
	}
}

void fuzz_run(struct fuzz_input *input)
{
	const bool is_damaged = input->bytes;
	struct fuzz_disk *disk = fuzz_disk_copy(original);
	const struct hooks hooks = {0};
	struct node store = {.kind = NODE_STORE, .name = "disk"}, *inputs = &store;
	struct graph graph;
	struct layer layer = {.format = format_find("super", strlen("super")),
			      .graph = &graph,
			      .inputs = &inputs,
			      .input_count = 1,
			      .input = &store};
	struct error error = {0};
	struct part *parts;
	size_t count = 0;

	fuzz_disk_damage(disk, input);
	mend(disk, SLOT_COPIES / 2);
	graph_init(&graph, fuzz_engine(), &hooks);
	layer.lower = store.device = fuzz_disk_present(disk, true, false);
	store.line.size_bytes = store.device->size_bytes;
	if (layer.format->list(&layer, &parts, &count, &error) < 0)
		fuzz_check_error(&error);
	assert(is_damaged || count == 2);
	for (size_t i = 0; i < count; i++)
		open_part(&layer, &parts[i]);
	graph_free(&graph);
	fuzz_disk_destroy(disk);
}
