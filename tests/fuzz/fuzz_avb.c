/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Android Verified Boot. An input picks an image, and damages its data, tree, vbmeta or footer. */
#include <string.h>

#include "block/blocking.h"
#include "crypto/libgcrypt.h"
#include "disk.h"
#include "format/avb/choice.h"
#include "util/bytes.h"

#define BLOCK_BYTES ((size_t)2048)
#define DATA_BLOCKS 2
#define TREE_BLOCK 2
#define VBMETA_BLOCK 5
#define BLOCKS 7
#define HEADER_BYTES 256
#define DIGEST_BYTES 32
#define MODULUS_BYTES 256
#define AUTHENTICATION_BYTES 320

enum {
	TREE,
	HASH,
	FORGED, /* Its digest is mended, so only the arithmetic of RSA can refuse it. */
	IMAGE_COUNT
};

static struct fuzz_disk *images[IMAGE_COUNT];
static uint8_t data[DATA_BLOCKS * BLOCK_BYTES], roots[IMAGE_COUNT][DIGEST_BYTES];

static void put_tree(struct fuzz_disk *disk, uint8_t *vbmeta, uint8_t *root)
{
	uint8_t *tree = fuzz_disk_edit(disk, TREE_BLOCK);
	const struct avb_descriptor descriptor = {.partition = "odm",
						  .image_bytes = sizeof(data),
						  .hash = "sha256",
						  .salt = {root, 0},
						  .digest = {root, DIGEST_BYTES},
						  .verity_format = 1,
						  .data_block_bytes = BLOCK_BYTES,
						  .hash_block_bytes = BLOCK_BYTES,
						  .tree_offset_bytes = sizeof(data),
						  .tree_bytes = BLOCK_BYTES,
						  .fec_roots = 2,
						  .fec_offset_bytes = sizeof(data) + BLOCK_BYTES,
						  .fec_bytes = 2 * BLOCK_BYTES};
	struct error error = {0};

	for (size_t i = 0; i < DATA_BLOCKS; i++)
		gcry_md_hash_buffer(GCRY_MD_SHA256, tree + i * DIGEST_BYTES, data + i * BLOCK_BYTES,
				    BLOCK_BYTES);
	gcry_md_hash_buffer(GCRY_MD_SHA256, root, tree, BLOCK_BYTES);
	fuzz_expect(vbmeta_encode(&(struct vbmeta_plan){.descriptor = &descriptor}, vbmeta, &error),
		    &error);
}

/* In place of the tree's descriptor, and as long. */
static void put_hash(uint8_t *descriptor, uint8_t *root)
{
	gcry_md_hash_buffer(GCRY_MD_SHA256, root, data, sizeof(data));
	put_be64(descriptor, AVB_HASH);
	memset(descriptor + 16, 0, get_be64(descriptor + 8));
	memcpy(put_be64(descriptor + 16, sizeof(data)), "sha256", sizeof("sha256"));
	put_be32(descriptor + 64, DIGEST_BYTES);
	memcpy(descriptor + 132, root, DIGEST_BYTES);
}

static void put_forgery(uint8_t *vbmeta)
{
	uint8_t *auxiliary = vbmeta + HEADER_BYTES + AUTHENTICATION_BYTES;

	memcpy(auxiliary, vbmeta + HEADER_BYTES, 256);
	memset(put_be32(auxiliary + 256, 8 * MODULUS_BYTES), 0xff, 4 + MODULUS_BYTES);
	put_be32(put_be64(put_be64(vbmeta + 12, AUTHENTICATION_BYTES), 832), 1);
	put_be64(put_be64(put_be64(vbmeta + 40, DIGEST_BYTES), DIGEST_BYTES), MODULUS_BYTES);
	put_be64(put_be64(vbmeta + 64, 256), 8 + 2 * MODULUS_BYTES);
}

static void mend_forgery(uint8_t *vbmeta)
{
	const gcry_buffer_t parts[] = {
		{.len = HEADER_BYTES, .data = vbmeta},
		{.len = 832, .data = vbmeta + HEADER_BYTES + AUTHENTICATION_BYTES}};

	gcry_md_hash_buffers(GCRY_MD_SHA256, 0, vbmeta + HEADER_BYTES, parts, 2);
}

void fuzz_set_up(void)
{
	struct error error = {0};

	fuzz_expect(libgcrypt_start(&error), &error);
	for (size_t i = 0; i < sizeof(data); i++)
		data[i] = (uint8_t)(i % 251);
	for (unsigned i = 0; i < IMAGE_COUNT; i++) {
		struct fuzz_disk *disk = images[i] = fuzz_disk_create(BLOCKS, BLOCK_BYTES);
		uint8_t *vbmeta = fuzz_disk_edit(disk, VBMETA_BLOCK);

		for (size_t block = 0; block < DATA_BLOCKS; block++)
			memcpy(fuzz_disk_edit(disk, block), data + block * BLOCK_BYTES,
			       BLOCK_BYTES);
		put_tree(disk, vbmeta, roots[i]);
		if (i == HASH)
			put_hash(vbmeta + HEADER_BYTES, roots[i]);
		if (i == FORGED)
			put_forgery(vbmeta);
		avb_footer_encode(
			&(struct avb_footer){sizeof(data), VBMETA_BLOCK * BLOCK_BYTES, BLOCK_BYTES},
			fuzz_disk_edit(disk, BLOCKS - 1) + BLOCK_BYTES - AVB_FOOTER_BYTES);
	}
}

void fuzz_make_seeds(void)
{
	for (unsigned i = 0; i < IMAGE_COUNT; i++) {
		for (uint32_t at = 0; at < (i == FORGED ? 1024 : 512); at += 128) {
			fuzz_put_number(i, 1);
			fuzz_disk_put_damage(images[i], VBMETA_BLOCK, at, 128);
			fuzz_end_seed();
		}
	}
	fuzz_put_number(TREE, 1);
	fuzz_disk_put_damage(images[TREE], BLOCKS - 1, BLOCK_BYTES - AVB_FOOTER_BYTES, 36);
	fuzz_end_seed();
}

/* Whether it was read. What has the true root hash and size must be the true data. */
static bool read_volume(struct layer *layer, const uint8_t *root, struct error *error)
{
	struct avb_choice choice;
	uint8_t bytes[sizeof(data)];
	struct node *node = layer->format->open(layer, error);
	struct device *device = node ? graph_open(layer->graph, node, error) : NULL;

	if (!device ||
	    device_read(device, 0, bytes, min_u64(sizeof(bytes), device->size_bytes), error) < 0)
		return false;
	fuzz_expect(avb_choose(layer, &choice, error), error);
	assert(device->read_only && !choice.is_vouched);
	assert(choice.vbmeta->signature != VBMETA_SIGNED);
	if (device->size_bytes == sizeof(data) &&
	    avb_bytes_equal(choice.descriptor->digest, (struct avb_bytes){root, DIGEST_BYTES}))
		assert(memcmp(bytes, data, sizeof(data)) == 0);
	return true;
}

void fuzz_run(struct fuzz_input *input)
{
	const uint64_t index = fuzz_take_number(input, 1) % IMAGE_COUNT;
	struct fuzz_disk *disk = fuzz_disk_copy(images[index]);
	const struct hooks hooks = {0};
	struct node_store file = {0};
	struct node store = {.kind = NODE_STORE, .store = &file, .name = "disk"};
	struct graph graph;
	struct layer layer = {
		.format = format_find("avb", strlen("avb")), .graph = &graph, .input = &store};
	struct error error = {0};
	bool is_damaged = false;

	fuzz_disk_damage(disk, input);
	for (uint64_t block = 0; block < BLOCKS; block++)
		is_damaged |= fuzz_disk_differs(disk, images[index], block);
	if (index == FORGED)
		mend_forgery(fuzz_disk_edit(disk, VBMETA_BLOCK));
	graph_init(&graph, fuzz_engine(), &hooks);
	layer.lower = store.device = fuzz_disk_present(disk, true, false);
	store.line.size_bytes = store.device->size_bytes;
	if (!read_volume(&layer, roots[index], &error)) {
		assert(is_damaged || store.line.size_bytes < BLOCKS * BLOCK_BYTES);
		fuzz_check_error(&error);
	}
	fuzz_expect(graph_close_devices(&graph, &error), &error);
	graph_free(&graph);
	fuzz_disk_destroy(disk);
}
