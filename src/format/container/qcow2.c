/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The header of a qcow2 image, as docs/interop/qcow2.rst in QEMU describes it. */
#include <stdlib.h>

#include "format/container/header.h"
#include "util/bytes.h"

#define V2_HEADER_BYTES 72
#define V3_HEADER_BYTES 104
#define CLUSTER_BITS_MIN 9
#define CLUSTER_BITS_MAX 21
#define NAME_MAX_BYTES 1023
#define L1_MAX_BYTES (32 * MIB)
#define COUNT_TABLE_MAX_BYTES (8 * MIB)
#define COUNT_ORDER_MAX 6

#define CRYPT_LUKS 2
#define IS_DIRTY 1U
#define IS_CORRUPT 2U
#define HAS_DATA_FILE 4U
#define HAS_SUBCLUSTERS 16U
#define EXTENSION_BACKING_FORMAT 0xe2792acaU
#define EXTENSION_DATA_FILE 0x44415441U

#define ENTRY_OFFSET UINT64_C(0x00fffffffffffe00)
#define ENTRY_IS_COMPRESSED (UINT64_C(1) << 62)
#define ENTRY_IS_ZERO 1U

struct qcow2 {
	struct device *file;
	uint8_t header[V3_HEADER_BYTES];
	unsigned cluster_bits, count_order;
	uint64_t cluster_bytes, features;
	uint8_t *cluster; /* Room for one. */
};

static int fetch_cluster(struct qcow2 *image, uint64_t offset_bytes, struct error *error)
{
	return container_fetch(image->file, offset_bytes, image->cluster, image->cluster_bytes,
			       error);
}

static int take_name(const struct qcow2 *image, uint64_t offset, uint64_t length,
		     struct arena *arena, const char **name, struct error *error)
{
	if (length > NAME_MAX_BYTES || offset > image->cluster_bytes ||
	    length > image->cluster_bytes - offset)
		return container_refuse_damage(image->file, "a name in its header is too long",
					       error);
	*name = NULL;
	if (!length || !image->cluster[offset])
		return 0;
	*name = arena_print(arena, error, "%.*s", (int)length,
			    (const char *)image->cluster + offset);
	return *name ? 0 : -1;
}

static int read_names(struct qcow2 *image, uint64_t at, struct arena *arena,
		      struct container *container, struct error *error)
{
	const uint64_t backing_offset = get_be64(image->header + 8);
	const uint64_t end = backing_offset ? backing_offset : image->cluster_bytes;

	if (fetch_cluster(image, 0, error) < 0 ||
	    (backing_offset && take_name(image, backing_offset, get_be32(image->header + 16), arena,
					 &container->backing, error) < 0))
		return -1;
	while (at + 8 <= end && get_be32(image->cluster + at)) {
		const uint32_t type = get_be32(image->cluster + at);
		const uint32_t length = get_be32(image->cluster + at + 4);
		const char **name =
			type == EXTENSION_BACKING_FORMAT ? &container->backing_driver
			: type == EXTENSION_DATA_FILE && (image->features & HAS_DATA_FILE)
				? &container->data_file
				: NULL;

		if (name && take_name(image, at + 8, length, arena, name, error) < 0)
			return -1;
		at += 8 + round_up(length, 8);
	}
	if ((image->features & HAS_DATA_FILE) && !container->data_file)
		return error_set(
			error, ERROR_UNSUPPORTED,
			"%s keeps its data in another file, and does not say which; name it "
			"with 'qemu-img amend -o data_file=FILE'",
			image->file->name);
	return 0;
}

/* Whether the reference counts allow that a cluster reaches past the end of the file: 1, 0 or -1.
 */
static int may_be_cut(struct qcow2 *image, struct error *error)
{
	const uint64_t table_offset = get_be64(image->header + 48);
	const uint64_t table_bytes = get_be32(image->header + 56) * image->cluster_bytes;
	const uint64_t per_block = image->cluster_bytes * 8 >> image->count_order;
	const uint64_t first = image->file->size_bytes / image->cluster_bytes;
	uint8_t *table;
	int result = 0;

	if ((image->features & IS_DIRTY) || table_bytes > COUNT_TABLE_MAX_BYTES ||
	    !device_contains(image->file, table_offset, table_bytes))
		return 1;
	table = container_load(image->file, table_offset, table_bytes, error);
	if (!table)
		return -1;
	for (uint64_t i = first / per_block; !result && i < table_bytes / 8; i++) {
		const uint64_t offset = get_be64(table + 8 * i);

		if (!offset)
			continue;
		result = i > first / per_block ||
					 !device_contains(image->file, offset, image->cluster_bytes)
				 ? 1
				 : fetch_cluster(image, offset, error);
		for (uint64_t at = (first % per_block << image->count_order) / 8;
		     !result && at < image->cluster_bytes; at++)
			result = image->cluster[at] != 0;
	}
	free(table);
	return result;
}

/* For the second-level table that has been fetched, whose first entry is for that part of the disk.
 */
static bool maps_past_end(const struct qcow2 *image, uint64_t disk_offset, size_t entry_bytes)
{
	const uint64_t disk_bytes = get_be64(image->header + 24);

	for (size_t at = 0; at < image->cluster_bytes && disk_offset < disk_bytes;
	     at += entry_bytes, disk_offset += image->cluster_bytes) {
		const uint64_t entry = get_be64(image->cluster + at);
		uint64_t offset = entry & ENTRY_OFFSET;
		uint64_t length = min_u64(image->cluster_bytes, disk_bytes - disk_offset);

		if (entry & ENTRY_IS_COMPRESSED) {
			/* One that is there in part fails to unpack. */
			offset = entry & ((UINT64_C(1) << (70 - image->cluster_bits)) - 1);
			length = 1;
		} else if (image->features & HAS_SUBCLUSTERS) {
			const uint32_t present = get_be32(image->cluster + at + 12);

			length =
				present ? min_u64(length, (32U - (unsigned)__builtin_clz(present)) *
								  (image->cluster_bytes / 32))
					: 0;
		} else if (entry & ENTRY_IS_ZERO) {
			length = 0;
		}
		if (offset && length && !device_contains(image->file, offset, length))
			return true;
	}
	return false;
}

/* QEMU reads zeros past the end of a file. Clusters that a crash has leaked there do no harm. */
static int find_cut(struct qcow2 *image, struct container *container, struct error *error)
{
	const uint64_t l1_offset = get_be64(image->header + 40);
	const uint64_t l1_bytes = get_be32(image->header + 36) * UINT64_C(8);
	const size_t entry_bytes = image->features & HAS_SUBCLUSTERS ? 16 : 8;
	uint64_t tables_left = image->file->size_bytes / image->cluster_bytes;
	int status = may_be_cut(image, error);
	uint8_t *l1;

	if (status <= 0)
		return status;
	if (l1_bytes > L1_MAX_BYTES)
		return container_refuse_damage(image->file, "its L1 table is too large", error);
	l1 = container_load(image->file, l1_offset, l1_bytes, error);
	status = l1 ? 0 : -1;
	if (l1_bytes && !device_contains(image->file, l1_offset, l1_bytes))
		container->damage = CUT_SHORT;
	for (uint64_t i = 0; status == 0 && !container->damage && i < l1_bytes / 8; i++) {
		const uint64_t offset = get_be64(l1 + 8 * i) & ENTRY_OFFSET;

		if (!offset)
			continue;
		status = fetch_cluster(image, offset, error);
		if (!device_contains(image->file, offset, image->cluster_bytes) || !tables_left-- ||
		    (status == 0 && !container->data_file &&
		     maps_past_end(image,
				   i * (image->cluster_bytes / entry_bytes) * image->cluster_bytes,
				   entry_bytes)))
			container->damage = CUT_SHORT;
	}
	free(l1);
	return status;
}

int qcow2_read(struct device *file, struct arena *arena, struct container *container,
	       struct error *error)
{
	struct qcow2 image = {file, .count_order = 4};
	uint64_t header_bytes = V2_HEADER_BYTES;
	uint32_t version, crypt;
	int status;

	if (container_fetch(file, 0, image.header, sizeof(image.header), error) < 0)
		return -1;
	version = get_be32(image.header + 4);
	if (memcmp(image.header, "QFI\xfb", 4) != 0 || version < 2 || version > 3)
		return container_refuse_missing(file, "qcow2", error);
	if (version == 3) {
		image.features = get_be64(image.header + 72);
		image.count_order = get_be32(image.header + 96);
		header_bytes = get_be32(image.header + 100);
	}
	image.cluster_bits = get_be32(image.header + 20);
	if (image.cluster_bits < CLUSTER_BITS_MIN || image.cluster_bits > CLUSTER_BITS_MAX ||
	    image.count_order > COUNT_ORDER_MAX)
		return container_refuse_damage(file, "its qcow2 header has impossible sizes",
					       error);
	crypt = get_be32(image.header + 32);
	if (crypt && crypt != CRYPT_LUKS)
		return error_set(
			error, ERROR_UNSUPPORTED,
			"%s has qcow2's old encryption, with which a wrong passphrase gives "
			"noise; convert it with qemu-img",
			file->name);
	container->is_encrypted = crypt;
	container->size_bytes = get_be64(image.header + 24);
	container->cluster_bytes = image.cluster_bytes = UINT64_C(1) << image.cluster_bits;
	image.cluster = malloc(image.cluster_bytes);
	if (!image.cluster)
		return error_no_memory(error);
	status = read_names(&image, header_bytes, arena, container, error);
	if (status == 0)
		status = find_cut(&image, container, error);
	if (image.features & IS_CORRUPT)
		container->damage = "QEMU has marked it as corrupt (see 'qemu-img check')";
	free(image.cluster);
	return status;
}
