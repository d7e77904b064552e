/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "format/luks/unlock.h"

#include <stdlib.h>
#include <string.h>

#include "block/blocking.h"

static int list_slots(struct luks_unlocking *unlocking, int chosen, struct error *error)
{
	struct json_object *json = unlocking->header->json;

	if (chosen != LUKS_ANY_SLOT) {
		unlocking->slots[unlocking->slot_count++] = chosen;
		if (luks_metadata_is_bound(json, chosen))
			return 0;
		return error_set(error, ERROR_DENIED,
				 "keyslot %d is %s, so no passphrase gets the volume key from it; "
				 "'lamina info' lists the keyslots",
				 chosen,
				 luks_json_entry(json, "keyslots", chosen) ? "unbound" : "empty");
	}
	for (unsigned priority = LUKS_PRIORITY_PREFER; priority > LUKS_PRIORITY_IGNORE;
	     priority--) {
		for (int slot = 0; slot < LUKS2_KEYSLOTS; slot++) {
			if (luks_metadata_priority(json, slot) == priority &&
			    luks_metadata_is_bound(json, slot))
				unlocking->slots[unlocking->slot_count++] = slot;
		}
	}
	if (unlocking->slot_count == 0)
		return error_set(error, ERROR_DENIED,
				 "every keyslot is empty or marked to be ignored; name one with "
				 "--key-slot, or give a backup with --header");
	return 0;
}

int luks_unlock_prepare(struct luks_unlocking *unlocking, const struct luks_header *header,
			int segment_number, int slot, struct error *error)
{
	struct luks_keyslot parsed;

	*unlocking = (struct luks_unlocking){.header = header};
	if (luks_metadata_digest(header->json, "segments", segment_number, &unlocking->digest,
				 error) < 0 ||
	    list_slots(unlocking, slot, error) < 0)
		return -1;
	/* Backwards, so that the error that is left is the first slot's. */
	for (unsigned i = unlocking->slot_count; i-- > 0;) {
		if (luks_metadata_keyslot(header->json, unlocking->slots[i], &parsed, error) == 0)
			return 0;
	}
	return -1;
}

uint8_t *luks_read_material(const struct luks_header *header, const struct luks_keyslot *slot,
			    struct error *error)
{
	size_t length = luks_material_bytes(slot->key_bytes);
	uint8_t *material = malloc(length);

	if (!material)
		(void)error_no_memory(error);
	else if (!device_contains(header->device, slot->offset_bytes, length))
		error_format(error, ERROR_DAMAGED, "it is cut short by the end of %s",
			     header->device->name);
	else if (device_read(header->device, slot->offset_bytes, material, length, error) == 0)
		return material;
	free(material);
	return NULL;
}

static int try_slot(const struct luks_unlocking *unlocking, int number,
		    const struct secret *passphrase, struct secret *key, struct error *error)
{
	const struct luks_digest *digest = &unlocking->digest;
	struct luks_keyslot slot;
	uint8_t *material;
	int opened;

	if (luks_metadata_keyslot(unlocking->header->json, number, &slot, error) < 0)
		return -1;
	if (slot.key_bytes != key->length)
		return error_set(error, ERROR_DAMAGED,
				 "keyslot %d is damaged: its key has the wrong size", number);
	material = luks_read_material(unlocking->header, &slot, error);
	opened = material ? luks_keyslot_open(&slot, passphrase, material, key, error) : -1;
	free(material);
	if (opened < 0)
		return error_prefix(error, "keyslot %d", number);
	/* That checked the slot's digest, which is the data's if cryptsetup made the header. */
	if (opened == 0 || (slot.digest.value_bytes == digest->value_bytes &&
			    memcmp(slot.digest.value, digest->value, digest->value_bytes) == 0))
		return opened;
	opened = luks_digest_matches(digest, key, error);
	if (opened == 0)
		return error_set(error, ERROR_DENIED, "keyslot %d does not hold the volume key",
				 number);
	return opened;
}

int luks_unlock_try(const struct luks_unlocking *unlocking, const struct secret *passphrase,
		    struct secret *key, struct error *error)
{
	struct error later_error;
	int result = 0;

	for (unsigned i = 0; i < unlocking->slot_count; i++) {
		int opened = try_slot(unlocking, unlocking->slots[i], passphrase, key,
				      result < 0 ? &later_error : error);

		if (opened > 0)
			return 1;
		if (opened < 0)
			result = -1;
	}
	if (result < 0 && unlocking->slot_count > 1)
		return error_prefix(error, "the passphrase opens no other keyslot");
	return result;
}
