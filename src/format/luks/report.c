/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "format/luks/report.h"

#include <endian.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "format/luks/reencryption/state.h"
#include "format/luks/segment.h"
#include "format/luks/unlock.h"
#include "target/check.h"
#include "util/describe.h"

/* An empty text gives null. It need not end within its field. */
static bool report_text(struct json_object *object, const char *key, const char *text,
			size_t field_bytes)
{
	char copy[LUKS_CIPHER_BYTES];

	snprintf(copy, sizeof(copy), "%.*s", (int)field_bytes - 1, text);
	return describe_text(object, key, copy[0] ? copy : NULL);
}

static bool report_keyslots(struct json_object *json, struct json_object *object)
{
	static const char *const priorities[] = {"ignore", "normal", "prefer"};
	struct json_object *slots = describe_array(object, "keyslots");

	for (int number = 0; slots && number < LUKS2_KEYSLOTS; number++) {
		struct json_object *slot = luks_json_entry(json, "keyslots", number);
		struct json_object *kdf = luks_json_member(slot, "kdf");
		bool is_pbkdf2 = luks_json_is(kdf, "type", "pbkdf2");
		struct json_object *item;

		if (!slot)
			continue;
		item = describe_item(slots);
		if (!item || !describe_number(item, "slot", (uint64_t)number) ||
		    !report_text(item, "pbkdf", luks_json_text(kdf, "type"), LUKS_NAME_BYTES) ||
		    !describe_number(item, "iterations",
				     luks_json_number(kdf, is_pbkdf2 ? "iterations" : "time")) ||
		    !describe_number(item, "memory_bytes",
				     is_pbkdf2 ? 0 : luks_json_number(kdf, "memory") * KIB) ||
		    !describe_text(item, "priority",
				   priorities[luks_metadata_priority(json, number)]) ||
		    !describe_flag(item, "unbound", !luks_metadata_is_bound(json, number)))
			return false;
	}
	return slots;
}

static bool report_tokens(struct json_object *json, struct json_object *object)
{
	struct json_object *tokens = describe_array(object, "tokens");

	for (int number = 0; tokens && number < LUKS2_TOKENS; number++) {
		struct json_object *token = luks_json_entry(json, "tokens", number);
		struct json_object *item, *slots;

		if (!token)
			continue;
		item = describe_item(tokens);
		if (!item || !describe_number(item, "token", (uint64_t)number) ||
		    !report_text(item, "type", luks_json_text(token, "type"), LUKS_CIPHER_BYTES))
			return false;
		slots = describe_array(item, "keyslots");
		for (int slot = 0; slots && slot < LUKS2_KEYSLOTS; slot++) {
			if (luks_json_lists(token, "keyslots", slot) &&
			    !describe_element(slots, json_object_new_int(slot)))
				return false;
		}
		if (!slots)
			return false;
	}
	return tokens;
}

bool luks_report_keys(const struct luks_header *header, struct json_object *object)
{
	return report_keyslots(header->json, object) && report_tokens(header->json, object);
}

int luks_report(const struct luks_header *header, struct device *device, struct json_object *object,
		struct error *error)
{
	const bool luks2 = header->version == 2;
	struct luks_reencryption state = {0};
	enum luks_form form = LUKS_OLD;
	struct luks_unlocking unlocking;
	struct luks_segment segment;
	struct error problem;
	bool fits, opens;

	luks_header_segment(header, 0, &segment);
	if (luks_is_reencrypting(header)) {
		fits = luks_reencryption_load(&state, (struct luks_header *)header, device,
					      &problem) == 0;
		if (fits && !luks_reencryption_describe(&state, object))
			return error_no_memory(error);
		form = state.mode == LUKS_DECRYPT ? LUKS_OLD : LUKS_NEW;
		segment = fits ? state.forms[form] : segment;
		segment.size_bytes = state.size_bytes;
	} else {
		fits = luks_segment_fit_any(&segment, header, device, &problem) == 0;
	}
	opens = fits && luks_cipher_check(&segment, &problem) == 0 &&
		luks_unlock_prepare(&unlocking, header, state.segment_numbers[form], LUKS_ANY_SLOT,
				    &problem) == 0;
	if (!describe_text(object, "type", luks2 ? "luks2" : "luks1") ||
	    !report_text(object, "uuid", header->luks2.uuid, LUKS_UUID_BYTES) ||
	    !report_text(object, "label", luks2 ? header->luks2.label : "", LUKS_LABEL_BYTES) ||
	    !report_text(object, "subsystem", luks2 ? header->luks2.subsystem : "",
			 LUKS_LABEL_BYTES) ||
	    !describe_text(object, "header",
			   header->device == device ? NULL : header->device->name) ||
	    !report_text(object, "cipher", segment.cipher, sizeof(segment.cipher)) ||
	    (segment.integrity[0] && !describe_text(object, "integrity", segment.integrity)) ||
	    !describe_number(object, "key_bits", 8 * segment.key_bytes) ||
	    !describe_number(object, "sector_bytes", segment.sector_bytes) ||
	    !describe_number(object, "offset_bytes", segment.offset_bytes) ||
	    !(fits ? describe_number(object, "size_bytes", segment.size_bytes)
		   : describe_text(object, "size_bytes", NULL)) ||
	    !describe_flag(object, "allow_discards", luks_allows_discards(header)) ||
	    !describe_text(object, "problem", opens ? NULL : problem.message) ||
	    !luks_report_keys(header, object))
		return error_no_memory(error);
	return 0;
}

static void describe_flaw(const struct luks_header *header, struct error *flaw)
{
	error_format(flaw, header->flaw.kind,
		     "the %s LUKS2 header is %s (%s), so the %s is used; 'lamina check --repair' "
		     "mends it",
		     header->primary_is_flawed ? "primary" : "secondary",
		     header->flaw.kind == ERROR_IO ? "unreadable" : "damaged or out of date",
		     header->flaw.message, header->primary_is_flawed ? "secondary" : "primary");
}

void luks_warn_of_flaw(const struct luks_header *header)
{
	struct error flaw;

	describe_flaw(header, &flaw);
	if (flaw.kind)
		engine_warn(header->device->engine, "%s: %s", header->device->name, flaw.message);
}

/* Stripes have no checksum, but no cipher turns them into a sector of one repeated byte. */
static int examine_keyslot(const struct luks_header *header, int number, struct finding *finding,
			   struct error *error)
{
	struct luks_keyslot slot;
	uint8_t *material;
	int status = 0;

	if (header->version == 1 && !luks_json_entry(header->json, "keyslots", number) &&
	    be32toh(header->luks1.keyslots[number].state) != LUKS1_KEYSLOT_DISABLED)
		return error_set(error, ERROR_DAMAGED, "keyslot %d is neither in use nor empty",
				 number);
	if (luks_metadata_keyslot(header->json, number, &slot, error) < 0)
		return error->kind == ERROR_DAMAGED ? -1 : 0;
	finding->offset_bytes = slot.offset_bytes;
	finding->length_bytes = luks_material_bytes(slot.key_bytes);
	material = luks_read_material(header, &slot, error);
	for (size_t at = 0; material && at < finding->length_bytes; at += LUKS_UNIT_BYTES) {
		if (memcmp(material + at, material + at + 1, LUKS_UNIT_BYTES - 1) == 0)
			status = error_set(error, ERROR_DAMAGED, "some or all of it is wiped");
	}
	if (!material || status < 0)
		status = error_prefix(error, "keyslot %d", number);
	free(material);
	return status;
}

int luks_keyslot_is_damaged(const struct luks_header *header, int number, struct error *error)
{
	if (examine_keyslot(header, number, &(struct finding){0}, error) == 0)
		return 0;
	return error->kind == ERROR_MEMORY ? -1 : 1;
}

int luks_report_damage(const struct luks_header *header, struct check *check, struct error *error)
{
	const struct device *device = header->device;
	struct finding finding = {
		.part = "header", .message = error->message, .device = device, .repairable = true};

	if (header->is_staged) {
		finding.message =
			"an encryption has crashed before the header was in its place, so "
			"cryptsetup cannot open it; run 'lamina reencrypt --resume-only'";
		check_report(check, &finding);
	} else if (header->flaw.kind) {
		finding.length_bytes = be64toh(header->luks2.copy_bytes);
		finding.offset_bytes = header->primary_is_flawed ? 0 : finding.length_bytes;
		describe_flaw(header, error);
		check_report(check, &finding);
	}
	if (device->size_bytes < luks_header_bytes(header)) {
		finding.offset_bytes = device->size_bytes;
		finding.length_bytes = luks_header_bytes(header) - device->size_bytes;
		finding.message = "the room for keyslots is cut short, which cryptsetup may refuse";
		check_report(check, &finding);
	}
	for (int number = 0; number < luks_header_keyslots(header); number++) {
		finding = (struct finding){
			.part = "keyslot", .message = error->message, .device = device};
		if (examine_keyslot(header, number, &finding, error) == 0)
			continue;
		if (error->kind == ERROR_MEMORY)
			return -1;
		check_report(check, &finding);
	}
	return 0;
}
