/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "format/luks/edit.h"

#include <endian.h>
#include <stdlib.h>
#include <string.h>

#include "block/blocking.h"
#include "format/luks/unlock.h"
#include "util/describe.h"

/* A name that no valid header gives a keyslot. */
#define SET_ASIDE "old"

struct luks_area {
	uint64_t offset_bytes, size_bytes;
};

static struct luks_area area_of(const struct luks_header *header, int number)
{
	struct json_object *slot = luks_json_entry(header->json, "keyslots", number);

	if (header->version == 1)
		return (struct luks_area){luks1_keyslot_offset_bytes(&header->luks1, number),
					  luks_material_bytes(be32toh(header->luks1.key_bytes))};
	return (struct luks_area){luks_json_number(slot, "area.offset"),
				  luks_json_number(slot, "area.size")};
}

static int overwrite(struct device *device, struct luks_area area, struct error *error)
{
	if (luks_fill(device, area.offset_bytes,
		      min_u64(area.offset_bytes + area.size_bytes, device->size_bytes), error) < 0)
		return -1;
	return device_flush(device, error);
}

int luks_free_keyslot(const struct luks_header *header)
{
	for (int number = 0; number < luks_header_keyslots(header); number++) {
		if (header->version == 1 ? be32toh(header->luks1.keyslots[number].state) ==
						   LUKS1_KEYSLOT_DISABLED
					 : !luks_json_entry(header->json, "keyslots", number))
			return number;
	}
	return -1;
}

bool luks_has_spare_room(const struct luks_header *header, int number)
{
	const uint64_t key_bytes =
		luks_json_number(luks_json_entry(header->json, "keyslots", number), "key_size");
	const uint64_t size_bytes = round_up(luks_material_bytes(key_bytes), LUKS_ALIGNMENT_BYTES);

	if (header->version == 1)
		return luks_free_keyslot(header) >= 0;
	return luks_find_gap(header, 0, size_bytes) + size_bytes <= luks_header_bytes(header);
}

/* The metadata goes first, so that it never lists a keyslot that no passphrase opens. */
int luks_remove_keyslot(struct luks_header *header, int number, struct error *error)
{
	const struct luks_area area = area_of(header, number);

	if (header->version == 1) {
		struct luks1_keyslot *slot = &header->luks1.keyslots[number];

		slot->state = htobe32(LUKS1_KEYSLOT_DISABLED);
		slot->iterations = 0;
		memset(slot->salt, 0, sizeof(slot->salt));
	}
	luks_metadata_remove_keyslot(header->json, number);
	return luks_header_commit(header, error) < 0 ? -1 : overwrite(header->device, area, error);
}

/* The material does not depend on its place. */
int luks1_copy_keyslot(struct luks_header *header, int number, const struct luks_header *source,
		       int source_number, struct error *error)
{
	struct luks_keyslot slot;

	if (luks_metadata_keyslot(source->json, source_number, &slot, error) < 0)
		return -1;
	header->new_material[number] = luks_read_material(source, &slot, error);
	if (!header->new_material[number])
		return -1;
	slot.offset_bytes = luks1_keyslot_offset_bytes(&header->luks1, number);
	luks1_enable_keyslot(&header->luks1, number, &slot.kdf);
	if (!luks_metadata_add_keyslot(header->json, number, &slot,
				       luks_json_entry(header->json, "digests", 0)))
		return error_no_memory(error);
	return luks_header_commit(header, error);
}

static int add(struct luks_header *header, int number, const struct luks_new_keyslot *new,
	       struct error *error)
{
	return luks_add_keyslot(header, number, 0, &new->cost, new->passphrase, new->key, error);
}

/* A keyslot's place is fixed, so the new key waits in a free one while the old is removed. */
static int replace_luks1(struct luks_header *header, int number, const struct luks_new_keyslot *new,
			 struct error *error)
{
	const int spare = luks_free_keyslot(header);

	if (spare < 0) {
		luks_metadata_unlink_keyslot(header->json, number);
		return add(header, number, new, error) < 0 ? -1 : luks_header_commit(header, error);
	}
	if (add(header, spare, new, error) < 0 || luks_header_commit(header, error) < 0 ||
	    luks_remove_keyslot(header, number, error) < 0 ||
	    luks1_copy_keyslot(header, number, header, spare, error) < 0)
		return -1;
	return luks_remove_keyslot(header, spare, error);
}

/* Gives the new object what only the old one has. Another type's members would mislead. */
static bool inherit(struct json_object *new, struct json_object *old)
{
	struct json_object_iter member;

	if (!json_object_is_type(new, json_type_object) ||
	    !json_object_is_type(old, json_type_object) ||
	    !luks_json_is(new, "type", luks_json_text(old, "type")))
		return true;
	json_object_object_foreachC(old, member)
	{
		struct json_object *present;

		if (json_object_object_get_ex(new, member.key, &present)) {
			if (!inherit(present, member.val))
				return false;
		} else if (member.val
				   ? !describe_value(new, member.key, json_object_get(member.val))
				   : !describe_text(new, member.key, NULL)) {
			return false;
		}
	}
	return true;
}

/* The new material goes to free space, and one commit points the keyslot at it. */
static int replace_luks2(struct luks_header *header, int number, const struct luks_new_keyslot *new,
			 struct error *error)
{
	struct json_object *slots = luks_json_member(header->json, "keyslots");
	struct json_object *old =
		json_object_get(luks_json_entry(header->json, "keyslots", number));
	struct luks_area rest = area_of(header, number), area;
	int status = 0;

	if (luks_has_spare_room(header, number) &&
	    !describe_value(slots, SET_ASIDE, json_object_get(old)))
		status = error_no_memory(error);
	luks_metadata_unlink_keyslot(header->json, number);
	if (status == 0)
		status = add(header, number, new, error);
	json_object_object_del(slots, SET_ASIDE);
	if (status == 0 && !inherit(luks_json_entry(header->json, "keyslots", number), old))
		status = error_no_memory(error);
	json_object_put(old);
	if (status < 0 || luks_header_commit(header, error) < 0)
		return -1;
	/* Without spare room, the new area has taken the start of the old one. */
	area = area_of(header, number);
	if (area.offset_bytes < rest.offset_bytes + rest.size_bytes &&
	    area.offset_bytes + area.size_bytes > rest.offset_bytes) {
		const uint64_t end_bytes = rest.offset_bytes + rest.size_bytes;

		rest.offset_bytes = min_u64(area.offset_bytes + area.size_bytes, end_bytes);
		rest.size_bytes = end_bytes - rest.offset_bytes;
	}
	return overwrite(header->device, rest, error);
}

int luks_replace_keyslot(struct luks_header *header, int number, const struct luks_new_keyslot *new,
			 struct error *error)
{
	return (header->version == 1 ? replace_luks1 : replace_luks2)(header, number, new, error);
}
