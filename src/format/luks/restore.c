/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The two headers may keep different keyslots in the same place. So the source's keyslots are first
 * put where the present ones are not, and made valid there. Only then do they go to their own
 * places.
 */
#include "format/luks/restore.h"

#include <endian.h>
#include <stdlib.h>
#include <string.h>

#include "block/blocking.h"
#include "format/luks/decimal.h"
#include "format/luks/edit.h"
#include "util/describe.h"

#define PIECE_BYTES MIB

/* What lies beyond the source's end is left out. */
static int copy(struct device *to, uint64_t to_bytes, struct device *from, uint64_t from_bytes,
		uint64_t length_bytes, struct error *error)
{
	const uint64_t end_bytes = min_u64(from_bytes + length_bytes, from->size_bytes);
	void *buffer = malloc(PIECE_BYTES);
	int status = buffer ? 0 : error_no_memory(error);

	for (uint64_t at = from_bytes; status == 0 && at < end_bytes; at += PIECE_BYTES) {
		const uint64_t length = min_u64(PIECE_BYTES, end_bytes - at);

		status = device_read(from, at, buffer, length, error);
		if (status == 0)
			status = device_write(to, to_bytes + (at - from_bytes), buffer, length,
					      error);
	}
	free(buffer);
	return status < 0 ? -1 : device_flush(to, error);
}

static int copy_range(struct device *device, const struct luks_header *source, uint64_t start_bytes,
		      uint64_t end_bytes, struct error *error)
{
	return copy(device, start_bytes, source->device, start_bytes, end_bytes - start_bytes,
		    error);
}

static bool has_keyslot(const struct luks_header *header, int number)
{
	return luks_json_entry(header->json, "keyslots", number);
}

/* Each keyslot has a salt of its own, so one with the same fields is the same one. */
static bool have_same_keyslot(const struct luks_header *a, const struct luks_header *b, int number)
{
	return json_object_equal(luks_json_entry(a->json, "keyslots", number),
				 luks_json_entry(b->json, "keyslots", number));
}

static bool have_same_layout(const struct luks_header *a, const struct luks_header *b)
{
	if (a->version != b->version || luks_header_bytes(a) != luks_header_bytes(b))
		return false;
	if (a->version == 2)
		return a->luks2.copy_bytes == b->luks2.copy_bytes;
	for (int i = 0; i < LUKS1_KEYSLOTS; i++) {
		if (a->luks1.keyslots[i].material_sector != b->luks1.keyslots[i].material_sector)
			return false;
	}
	return memcmp(&a->luks1, &b->luks1, offsetof(struct luks1_header, uuid)) == 0;
}

/* Gives the present header every keyslot of the source, under its own number in the end. */
static int merge_luks1(struct luks_header *present, const struct luks_header *source,
		       struct error *error)
{
	struct luks_keyslot slot;
	bool is_wanted[LUKS1_KEYSLOTS];

	for (int i = 0; i < LUKS1_KEYSLOTS; i++)
		is_wanted[i] = !have_same_keyslot(present, source, i) &&
			       luks_metadata_keyslot(source->json, i, &slot, error) == 0;
	for (int i = 0, spare = 0; i < LUKS1_KEYSLOTS; i++) {
		if (!is_wanted[i])
			continue;
		while (spare < LUKS1_KEYSLOTS &&
		       (has_keyslot(present, spare) || has_keyslot(source, spare)))
			spare++;
		is_wanted[i] = has_keyslot(present, i);
		if ((!is_wanted[i] || spare < LUKS1_KEYSLOTS) &&
		    luks1_copy_keyslot(present, is_wanted[i] ? spare : i, source, i, error) < 0)
			return -1;
	}
	for (int i = 0; i < LUKS1_KEYSLOTS; i++) {
		if (is_wanted[i] && (luks_remove_keyslot(present, i, error) < 0 ||
				     luks1_copy_keyslot(present, i, source, i, error) < 0))
			return -1;
	}
	return 0;
}

/* Its own place, if no present keyslot is there, or else one that none of the three headers uses.
 */
static uint64_t choose_place(const struct luks_header *present, const struct luks_header *source,
			     const struct luks_header *staged, uint64_t offset_bytes,
			     uint64_t size_bytes)
{
	uint64_t at = 0, tried;

	if (luks_find_gap(present, offset_bytes, size_bytes) == offset_bytes)
		return offset_bytes;
	do {
		tried = at;
		at = luks_find_gap(present, at, size_bytes);
		at = luks_find_gap(source, at, size_bytes);
		at = luks_find_gap(staged, at, size_bytes);
	} while (at != tried);
	return at + size_bytes <= luks_header_bytes(source) ? at : offset_bytes;
}

/* With a staged header, they go where choose_place says, and that header is told so. */
static int copy_keyslots(const struct luks_header *present, const struct luks_header *source,
			 struct luks_header *staged, struct error *error)
{
	for (int i = 0; i < LUKS2_KEYSLOTS; i++) {
		struct json_object *slot = luks_json_entry(source->json, "keyslots", i);
		const uint64_t offset_bytes = luks_json_number(slot, "area.offset");
		const uint64_t size_bytes = luks_json_number(slot, "area.size");
		uint64_t place_bytes = offset_bytes;

		if (!slot)
			continue;
		if (staged && !have_same_keyslot(present, source, i)) {
			place_bytes =
				choose_place(present, source, staged, offset_bytes, size_bytes);
			if (!describe_text(
				    luks_json_member(luks_json_entry(staged->json, "keyslots", i),
						     "area"),
				    "offset", decimal(place_bytes).text))
				return error_no_memory(error);
		}
		if (copy(present->device, place_bytes, source->device, offset_bytes, size_bytes,
			 error) < 0)
			return -1;
	}
	return 0;
}

static int merge_luks2(struct luks_header *present, const struct luks_header *source,
		       struct error *error)
{
	struct luks_header staged = *present;
	int status;

	staged.json = NULL;
	if (json_object_deep_copy(source->json, &staged.json, NULL) < 0)
		return error_no_memory(error);
	status = copy_keyslots(present, source, &staged, error);
	if (status == 0)
		status = luks_header_commit(&staged, error);
	json_object_put(staged.json);
	return status < 0 ? -1 : copy_keyslots(present, source, NULL, error);
}

static int copy_metadata(struct device *device, const struct luks_header *source,
			 uint64_t end_bytes, struct error *error)
{
	struct luks_header mended = *source;

	mended.device = device;
	if (source->flaw.kind)
		return luks_header_commit(&mended, error);
	if (source->version == 1)
		return copy_range(device, source, 0, end_bytes, error);
	if (copy_range(device, source, 0, end_bytes / 2, error) < 0)
		return -1;
	return copy_range(device, source, end_bytes / 2, end_bytes, error);
}

int luks_write_over(struct device *device, const struct luks_header *source,
		    struct luks_header *present, struct error *error)
{
	const uint64_t metadata_bytes = source->version == 1
						? sizeof(source->luks1)
						: 2 * be64toh(source->luks2.copy_bytes);

	/* With nothing to keep, the metadata comes last, so that it never lists what is not there.
	 */
	if (!present || !have_same_layout(present, source)) {
		if (copy_range(device, source, metadata_bytes, luks_header_bytes(source), error) <
		    0)
			return -1;
		return copy_metadata(device, source, metadata_bytes, error);
	}
	if ((source->version == 1 ? merge_luks1 : merge_luks2)(present, source, error) < 0 ||
	    copy_metadata(device, source, metadata_bytes, error) < 0)
		return -1;
	return copy_range(device, source, metadata_bytes, luks_header_bytes(source), error);
}
