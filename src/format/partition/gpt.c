/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * A header is one sector, so a power cut can only leave a copy whose entries disagree with it. Such
 * a copy is written anew from the other. Any other damage is left to a partitioning program.
 */
#include "format/partition/gpt.h"

#include <stdlib.h>
#include <zlib.h>

#include "block/blocking.h"
#include "util/bytes.h"
#include "util/zeros.h"

enum {
	PRIMARY,
	BACKUP,
	COPIES
};

struct gpt_entry {
	uint8_t type[16];
	uint8_t uuid[16];
	uint8_t first_sector[8];
	uint8_t last_sector[8];
	uint8_t other[80];
};

struct gpt_copy {
	uint64_t sector;
	union {
		struct gpt_header header;
		uint8_t bytes[GPT_SECTOR_MAX_BYTES];
	};
	uint8_t *entries;
};

struct gpt_edit {
	struct device *device;
	uint32_t sector_bytes;
	struct gpt_copy copies[COPIES];
	size_t entries_bytes;
	unsigned source; /* The copy that a reader takes. */
};

static uint32_t header_checksum(struct gpt_copy copy)
{
	put_le32(copy.header.checksum, 0);
	return (uint32_t)crc32_z(0, copy.bytes, get_le32(copy.header.header_bytes));
}

static uint64_t entries_bytes_of(const struct gpt_header *header)
{
	return (uint64_t)get_le32(header->entry_count) * get_le32(header->entry_bytes);
}

/* Its entries must lie between it and the partitions, where writing harms nothing else. */
static bool is_sound(const struct gpt_edit *edit, unsigned index)
{
	const struct gpt_copy *copy = &edit->copies[index], *other = &edit->copies[!index];
	const struct gpt_header *header = &copy->header;
	const uint64_t first = get_le64(header->first_usable_sector);
	const uint64_t last = get_le64(header->last_usable_sector);
	const uint64_t start = get_le64(header->entries_sector);
	const uint64_t end = index == PRIMARY ? first : copy->sector;

	return memcmp(header->magic, GPT_MAGIC, sizeof(header->magic)) == 0 &&
	       get_le32(header->header_bytes) >= sizeof(*header) &&
	       get_le32(header->header_bytes) <= edit->sector_bytes &&
	       get_le32(header->checksum) == header_checksum(*copy) &&
	       get_le64(header->own_sector) == copy->sector &&
	       get_le64(header->alternate_sector) == other->sector &&
	       get_le32(header->entry_bytes) >= sizeof(struct gpt_entry) &&
	       entries_bytes_of(header) && entries_bytes_of(header) <= GPT_ENTRIES_MAX_BYTES &&
	       first <= last && last < edit->copies[BACKUP].sector &&
	       start > (index == PRIMARY ? copy->sector : last) && start < end &&
	       entries_bytes_of(header) <= (end - start) * edit->sector_bytes;
}

static bool have_one_shape(const struct gpt_header *a, const struct gpt_header *b)
{
	return get_le64(a->first_usable_sector) == get_le64(b->first_usable_sector) &&
	       get_le64(a->last_usable_sector) == get_le64(b->last_usable_sector) &&
	       get_le32(a->entry_count) == get_le32(b->entry_count) &&
	       get_le32(a->entry_bytes) == get_le32(b->entry_bytes);
}

static int refuse_damage(const struct gpt_edit *edit, struct error *error)
{
	return error_set(error, ERROR_DAMAGED,
			 "%s: a copy of the GPT is damaged or not in its place, so the partitions' "
			 "UUIDs cannot be set safely; mend it with gdisk, or after enlarging the "
			 "image with 'sfdisk --relocate gpt-bak-std'",
			 edit->device->name);
}

static uint64_t entries_offset_bytes(const struct gpt_edit *edit, const struct gpt_copy *copy)
{
	return get_le64(copy->header.entries_sector) * edit->sector_bytes;
}

static struct gpt_entry *entry_at(const struct gpt_copy *copy, size_t index)
{
	return (struct gpt_entry *)(copy->entries + index * get_le32(copy->header.entry_bytes));
}

/* Otherwise, writing the table could change a partition. */
static bool keeps_partitions_inside(const struct gpt_copy *copy)
{
	for (size_t i = 0; i < get_le32(copy->header.entry_count); i++) {
		const struct gpt_entry *entry = entry_at(copy, i);
		const uint64_t first = get_le64(entry->first_sector);
		const uint64_t last = get_le64(entry->last_sector);

		if (!is_all_zeros(entry->type, sizeof(entry->type)) &&
		    (first < get_le64(copy->header.first_usable_sector) || first - 1 > last ||
		     last > get_le64(copy->header.last_usable_sector)))
			return false;
	}
	return true;
}

static int load(struct gpt_edit *edit, struct error *error)
{
	const uint64_t sectors = edit->device->size_bytes / edit->sector_bytes;
	struct gpt_copy *copies = edit->copies;

	if (sectors < 3)
		return refuse_damage(edit, error);
	copies[PRIMARY].sector = 1;
	copies[BACKUP].sector = sectors - 1;
	for (unsigned i = 0; i < COPIES; i++) {
		if (device_read(edit->device, copies[i].sector * edit->sector_bytes,
				copies[i].bytes, edit->sector_bytes, error) < 0)
			return -1;
	}
	if (!is_sound(edit, PRIMARY) || !is_sound(edit, BACKUP) ||
	    !have_one_shape(&copies[PRIMARY].header, &copies[BACKUP].header))
		return refuse_damage(edit, error);
	edit->entries_bytes = entries_bytes_of(&copies[PRIMARY].header);
	for (edit->source = 0; edit->source < COPIES; edit->source++) {
		struct gpt_copy *copy = &copies[edit->source];

		copy->entries = malloc(edit->entries_bytes);
		if (!copy->entries)
			return error_no_memory(error);
		if (device_read(edit->device, entries_offset_bytes(edit, copy), copy->entries,
				edit->entries_bytes, error) < 0)
			return -1;
		if (crc32_z(0, copy->entries, edit->entries_bytes) ==
		    get_le32(copy->header.entries_checksum))
			return keeps_partitions_inside(copy) ? 0 : refuse_damage(edit, error);
	}
	return refuse_damage(edit, error);
}

static int apply(struct gpt_edit *edit, const struct gpt_change *change, struct error *error)
{
	const struct gpt_copy *source = &edit->copies[edit->source];
	const struct partition *partition = change->partition;
	struct gpt_entry *entry;
	uint8_t *at;

	if (!partition->number || partition->number > get_le32(source->header.entry_count))
		return refuse_damage(edit, error);
	entry = entry_at(source, partition->number - 1);
	if (get_le64(entry->first_sector) != partition->offset_bytes / edit->sector_bytes)
		return refuse_damage(edit, error);
	/* The first three fields of a GUID are little-endian. */
	at = put_le32(entry->uuid, get_be32(change->uuid));
	at = put_le16(put_le16(at, get_be16(change->uuid + 4)), get_be16(change->uuid + 6));
	memcpy(at, change->uuid + 8, 8);
	return 0;
}

static int store(struct gpt_edit *edit, struct gpt_copy *copy, struct error *error)
{
	const uint8_t *entries = edit->copies[edit->source].entries;

	put_le32(copy->header.entries_checksum, (uint32_t)crc32_z(0, entries, edit->entries_bytes));
	put_le32(copy->header.checksum, header_checksum(*copy));
	if (device_write(edit->device, entries_offset_bytes(edit, copy), entries,
			 edit->entries_bytes, error) < 0 ||
	    device_write(edit->device, copy->sector * edit->sector_bytes, copy->bytes,
			 edit->sector_bytes, error) < 0)
		return -1;
	return device_flush(edit->device, error);
}

static int run(struct gpt_edit *edit, const struct gpt_change *changes, size_t count, bool writes,
	       struct error *error)
{
	int status = load(edit, error);

	for (size_t i = 0; status == 0 && i < count; i++)
		status = apply(edit, &changes[i], error);
	/* The source comes last, since it may be the only sound copy. */
	if (status == 0 && writes &&
	    (store(edit, &edit->copies[!edit->source], error) < 0 ||
	     store(edit, &edit->copies[edit->source], error) < 0))
		status = -1;
	for (unsigned i = 0; i < COPIES; i++)
		free(edit->copies[i].entries);
	return status;
}

int gpt_check_editable(struct device *device, uint32_t sector_bytes,
		       const struct gpt_change *changes, size_t count, struct error *error)
{
	return run(&(struct gpt_edit){device, .sector_bytes = sector_bytes}, changes, count, false,
		   error);
}

int gpt_set_uuids(struct device *device, uint32_t sector_bytes, const struct gpt_change *changes,
		  size_t count, struct error *error)
{
	return run(&(struct gpt_edit){device, .sector_bytes = sector_bytes}, changes, count, true,
		   error);
}
