/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "format/luks/segment.h"

#include <inttypes.h>
#include <string.h>

#include "crypto/sector_cipher.h"
#include "format/luks/integrity.h"

#define refuse(error, ...) error_set(error, ERROR_UNSUPPORTED, __VA_ARGS__)

/* Refuses all but one encrypted segment, with nothing further required. */
static int check_supported(const struct luks_header *header, struct error *error)
{
	const char *required = luks_json_listed(header->json, "config.requirements.mandatory", "*");
	int count = json_object_object_length(luks_json_member(header->json, "segments"));
	struct json_object *first = luks_json_entry(header->json, "segments", 0);
	uint64_t sector_bytes = luks_json_number(first, "sector_size");

	if (required && strstr(required, "reencrypt"))
		return refuse(error,
			      "reencryption is unfinished; complete it with 'lamina reencrypt'");
	if (required)
		return refuse(error, "the header requires '%.64s', which is not supported",
			      required);
	if (count != 1)
		return refuse(
			error,
			"the data is in %d segments, as during reencryption; only one is supported",
			count);
	if (!luks_json_is(first, "type", "crypt"))
		return refuse(error, "the data segment is of type '%.64s', which is not supported",
			      luks_json_text(first, "type"));
	/* The format says obey it, cryptsetup ignores it: either could be the writer. */
	if (luks_json_number(first, "iv_tweak"))
		return refuse(error, "an iv_tweak of %.20s is not supported; use cryptsetup",
			      luks_json_text(first, "iv_tweak"));
	if (sector_bytes > LUKS_SECTOR_MAX_BYTES || !is_power_of_2(sector_bytes))
		return refuse(error, "sectors of %" PRIu64 " bytes are not supported",
			      sector_bytes);
	return 0;
}

int luks_segment_fit_any(struct luks_segment *segment, const struct luks_header *header,
			 struct device *device, struct error *error)
{
	/* Linux does not see the part of a unit that a file may end with. */
	const uint64_t end_bytes = round_down(device->size_bytes, LUKS_UNIT_BYTES);
	const uint64_t room_bytes = end_bytes - min_u64(end_bytes, segment->offset_bytes);
	const uint64_t size_bytes = segment->size_bytes ? segment->size_bytes : room_bytes;

	segment->size_bytes = 0;
	if (check_supported(header, error) < 0)
		return -1;
	if (header->device == device && segment->offset_bytes == 0)
		return refuse(error,
			      "this is a detached header; name it with --header, and give the "
			      "data as IMAGE");
	if (segment->integrity[0])
		return luks_integrity_load(segment, header, device, &(struct integrity_layout){0},
					   error);
	segment->size_bytes = round_down(min_u64(size_bytes, room_bytes), segment->sector_bytes);
	if (room_bytes == 0)
		return error_set(error, ERROR_DAMAGED,
				 "the image is too small for its data area, which starts at byte "
				 "%" PRIu64 " of %" PRIu64 "; it is truncated, or only a header%s",
				 segment->offset_bytes, device->size_bytes,
				 header->device == device && end_bytes < luks_header_bytes(header)
					 ? " that is cut short"
					 : "");
	if (size_bytes > room_bytes)
		return error_set(error, ERROR_DAMAGED,
				 "the image is truncated: it has %" PRIu64 " of the %" PRIu64
				 " bytes of its data area",
				 room_bytes, size_bytes);
	if (size_bytes % segment->sector_bytes)
		return error_set(error, ERROR_DAMAGED,
				 "the data area of %" PRIu64
				 " bytes is not whole sectors of %" PRIu32
				 " bytes; the image is truncated, or has bytes added",
				 size_bytes, segment->sector_bytes);
	return 0;
}

int luks_segment_fit(struct luks_segment *segment, const struct luks_header *header,
		     struct device *device, struct error *error)
{
	if (!segment->integrity[0])
		return luks_segment_fit_any(segment, header, device, error);
	segment->size_bytes = 0;
	return refuse(error, "that is not supported for a volume with integrity protection (%s)",
		      segment->integrity);
}

int luks_cipher_check(const struct luks_segment *segment, struct error *error)
{
	if (segment->key_bytes == 0)
		return error_set(error, ERROR_DENIED,
				 "every keyslot is empty; give a backup of the header with "
				 "--header, or the key with --volume-key-file and --key-size");
	if (segment->integrity[0])
		return luks_integrity_check(segment, error) < 0 ? -1 : 0;
	return sector_cipher_check(segment->cipher, segment->key_bytes, error);
}
