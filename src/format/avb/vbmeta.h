/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The metadata of Android Verified Boot. A vbmeta is a header, a block with a digest and its
 * signature, and a block with descriptors and the signer's key. The digest covers the first and the
 * last. A footer, in a partition's last bytes, says where in it a vbmeta is. Nothing signs that.
 */
#pragma once

#include "block/device.h"
#include "format/avb/key.h"

#define VBMETA_MAGIC "AVB0"
#define VBMETA_MAGIC_BYTES 4
#define AVB_FOOTER_MAGIC "AVBf"
#define AVB_FOOTER_ORIGINAL_BYTES 12
#define AVB_FOOTER_VBMETA_OFFSET 20
#define AVB_FOOTER_BYTES 64
#define VBMETA_MAX_BYTES (64 * KIB)
#define AVB_HASH_NAME_BYTES 32
/* One flag turns the hash trees off, and the other everything. */
#define VBMETA_FLAGS_DISABLING 3U

struct avb_footer {
	uint64_t original_bytes, vbmeta_offset_bytes, vbmeta_bytes;
};

enum avb_tag {
	AVB_HASHTREE = 1,
	AVB_HASH = 2,
	AVB_CHAIN = 4, /* The partition has a vbmeta of its own, which that key signs. */
};

/* Nothing has judged the numbers. */
struct avb_descriptor {
	enum avb_tag tag;
	const char *partition;
	struct avb_bytes key; /* All that a chain has. */

	uint64_t image_bytes;
	char hash[AVB_HASH_NAME_BYTES + 1];
	struct avb_bytes salt, digest;

	/* Of a hash tree. */
	uint32_t verity_format, data_block_bytes, hash_block_bytes, fec_roots;
	uint64_t tree_offset_bytes, tree_bytes, fec_offset_bytes, fec_bytes;
};

enum vbmeta_signature {
	VBMETA_UNSIGNED,
	VBMETA_SIGNED, /* By the key that it holds, whoever that is. */
	VBMETA_BROKEN,
};

struct vbmeta {
	const char *name; /* Of the file, for messages. */
	const char *algorithm;
	enum vbmeta_signature signature;
	struct avb_bytes key;
	uint32_t flags;
	uint64_t rollback_index;
	struct avb_descriptor *descriptors; /* Those of the three kinds. */
	size_t descriptor_count;
};

/* 1 if the device ends with one, which points inside it; 0 if it has none; or -1. */
int avb_footer_read(struct device *device, struct avb_footer *footer, struct error *error);
void avb_footer_encode(const struct avb_footer *footer, uint8_t bytes[AVB_FOOTER_BYTES]);

/*
 * The one that the footer points to, or with NULL the one at the start. The result points into the
 * arena. A signature that is wrong is no error.
 */
int vbmeta_read(struct device *device, const struct avb_footer *footer, struct arena *arena,
		struct vbmeta *vbmeta, struct error *error);

/* What a new one has. Its descriptor is for a hash tree, or NULL. */
struct vbmeta_plan {
	const struct avb_descriptor *descriptor;
	uint64_t rollback_index;
	struct gnutls_privkey_st *signer; /* Optional, with its key. */
	struct avb_bytes key;
};

size_t vbmeta_measure(const struct vbmeta_plan *plan);

/* Into that many zeros. */
int vbmeta_encode(const struct vbmeta_plan *plan, uint8_t *bytes, struct error *error);
