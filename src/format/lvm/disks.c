/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "format/lvm/disks.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "block/blocking.h"

#define ITEM_WEIGHT_BYTES 16

struct lvm_reader {
	struct lvm_disks *disks;
	struct arena *arena;
	uint64_t weight_bytes; /* Of the texts so far. */
};

static int keep_fault(struct lvm_fault *fault, struct arena *arena, struct error *error)
{
	if (error->kind == ERROR_MEMORY)
		return -1;
	fault->kind = error->kind;
	fault->text = arena_print(arena, error, "%s", error->message);
	return fault->text ? 0 : -1;
}

static int read_inside(struct device *device, uint64_t offset_bytes, void *data,
		       uint64_t length_bytes, struct error *error)
{
	if (!device_contains(device, offset_bytes, length_bytes))
		return error_set(error, ERROR_DAMAGED, "it lies beyond the end of the disk");
	return device_read(device, offset_bytes, data, length_bytes, error);
}

/* Gives whatever was read, with a NUL after it, even if this fails. The caller frees it. */
static int read_text(struct device *device, const struct lvm_copy *copy, char **text,
		     struct error *error)
{
	const struct lvm_ring *ring = &copy->ring;
	const uint64_t head_bytes =
		min_u64(ring->text_bytes, ring->size_bytes - ring->text_offset_bytes);

	*text = calloc(1, ring->text_bytes + 1);
	if (!*text)
		return error_no_memory(error);
	if (read_inside(device, copy->offset_bytes + ring->text_offset_bytes, *text, head_bytes,
			error) < 0 ||
	    (head_bytes < ring->text_bytes &&
	     read_inside(device, copy->offset_bytes + LVM_AREA_HEADER_BYTES, *text + head_bytes,
			 ring->text_bytes - head_bytes, error) < 0))
		return -1;
	if (lvm_checksum(*text, ring->text_bytes) != ring->checksum)
		return error_set(error, ERROR_DAMAGED, "its text fails its checksum");
	return 0;
}

int lvm_copy_verify(struct device *device, const struct lvm_copy *copy, struct error *error)
{
	char *text;
	int status = read_text(device, copy, &text, error);

	free(text);
	return status;
}

static void release_text(void *text)
{
	lvm_text_release(text);
}

static int decode_text(struct lvm_reader *reader, const char *source, struct lvm_copy *copy,
		       struct error *error)
{
	struct lvm_text *text =
		arena_adopt(reader->arena, arena_allocate(reader->arena, 1, sizeof(*text), error),
			    release_text, error);

	if (!text)
		return -1;
	if (lvm_text_parse(source, text, error) == 0)
		copy->group = lvm_group_decode(text, reader->arena, error);
	if (!copy->group) {
		lvm_text_release(text);
		return -1;
	}
	reader->weight_bytes +=
		max_u64((uint64_t)text->root->span * ITEM_WEIGHT_BYTES, copy->ring.text_bytes) -
		copy->ring.text_bytes;
	return 0;
}

/* A sound copy that has the same text, or NULL. */
static const struct lvm_copy *find_twin(const struct lvm_disks *disks, const struct lvm_copy *copy)
{
	for (unsigned i = 0; i < disks->disk_count; i++) {
		for (unsigned j = 0; j < LVM_AREAS_MAX; j++) {
			const struct lvm_copy *other = &disks->disks[i].copies[j];

			if (other->group && other->ring.checksum == copy->ring.checksum &&
			    other->ring.text_bytes == copy->ring.text_bytes)
				return other;
		}
	}
	return NULL;
}

/* What a damaged text seems to say of its age. */
static uint64_t glimpse_sequence(const char *text)
{
	static const char key[] = "seqno = ";
	const char *found = text ? strstr(text, key) : NULL;
	const uint64_t sequence = found ? strtoull(found + strlen(key), NULL, 10) : 0;

	return sequence ? sequence : UINT64_MAX;
}

static int read_copy(struct lvm_reader *reader, struct device *device, struct lvm_copy *copy,
		     struct error *error)
{
	uint8_t header[LVM_AREA_HEADER_BYTES];
	const struct lvm_copy *twin;
	char *text;
	int status;

	if (read_inside(device, copy->offset_bytes, header, sizeof(header), error) < 0 ||
	    lvm_ring_decode(header, copy->offset_bytes, &copy->ring, error) < 0)
		return -1;
	if (!copy->ring.text_bytes)
		return 0;
	twin = find_twin(reader->disks, copy);
	if (twin) {
		copy->group = twin->group;
		return 0;
	}
	copy->sequence_at_most = UINT64_MAX;
	if (copy->ring.text_bytes > LVM_TEXT_MAX_BYTES)
		return error_set(error, ERROR_UNSUPPORTED,
				 "its text has %" PRIu64 " bytes, and the limit is %" PRIu64 " MiB",
				 copy->ring.text_bytes, LVM_TEXT_MAX_BYTES / MIB);
	if (reader->weight_bytes + copy->ring.text_bytes > LVM_ALL_TEXTS_MAX_BYTES)
		return error_set(error, ERROR_UNSUPPORTED,
				 "with those of the other disks, its text is over the limit of "
				 "%" PRIu64 " MiB",
				 LVM_ALL_TEXTS_MAX_BYTES / MIB);
	reader->weight_bytes += copy->ring.text_bytes;
	status = read_text(device, copy, &text, error);
	if (status == 0)
		status = decode_text(reader, text, copy, error);
	if (status < 0)
		copy->sequence_at_most = glimpse_sequence(text);
	free(text);
	return status;
}

static int read_disk(struct lvm_reader *reader, struct lvm_disk *disk, struct error *error)
{
	struct device *device = disk->node->device;
	uint8_t zone[LVM_LABEL_ZONE_BYTES] = {0};

	disk->name = node_name(disk->node);
	disk->size_bytes = device->size_bytes;
	if ((disk->size_bytes &&
	     device_read(device, 0, zone, min_u64(sizeof(zone), disk->size_bytes), error) < 0) ||
	    lvm_label_decode(zone, &disk->label, error) < 0) {
		disk->label = (struct lvm_label){0};
		error_format_prefix(error, "%s", disk->name);
		return keep_fault(&disk->fault, reader->arena, error);
	}
	for (unsigned i = 0; i < disk->label.area_count; i++) {
		struct lvm_copy *copy = &disk->copies[i];

		copy->offset_bytes = disk->label.areas[i].offset_bytes;
		if (read_copy(reader, device, copy, error) == 0)
			continue;
		error_format_prefix(error, "the LVM metadata area at offset %" PRIu64 " of %s",
				    copy->offset_bytes, disk->name);
		if (keep_fault(&copy->fault, reader->arena, error) < 0)
			return -1;
	}
	return 0;
}

static bool is_listed(const struct lvm_disks *disks, const struct node *node)
{
	for (unsigned i = 0; i < disks->disk_count; i++) {
		if (disks->disks[i].node == node)
			return true;
	}
	return false;
}

struct lvm_disks *lvm_disks_read(struct node *const *inputs, unsigned count, struct arena *arena,
				 struct error *error)
{
	struct lvm_disks *disks = arena_allocate(arena, 1, sizeof(*disks), error);
	struct lvm_reader reader = {disks, arena, 0};

	if (disks)
		disks->disks = arena_allocate(arena, count, sizeof(*disks->disks), error);
	if (!disks || !disks->disks)
		return NULL;
	for (unsigned i = 0; i < count; i++) {
		struct lvm_disk *disk = &disks->disks[disks->disk_count];

		if (is_listed(disks, node_resolve(inputs[i])))
			continue;
		disk->node = node_resolve(inputs[i]);
		disks->disk_count++;
		if (read_disk(&reader, disk, error) < 0)
			return NULL;
	}
	for (unsigned i = 0; i < disks->disk_count; i++) {
		for (unsigned j = 0; j < LVM_AREAS_MAX; j++) {
			struct lvm_copy *copy = &disks->disks[i].copies[j];
			const struct lvm_copy *twin =
				copy->fault.text ? find_twin(disks, copy) : NULL;

			if (twin)
				copy->sequence_at_most = twin->group->sequence;
		}
	}
	return lvm_disks_match(disks, arena, error) == 0 ? disks : NULL;
}
