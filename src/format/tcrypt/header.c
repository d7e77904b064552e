/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "format/tcrypt/header.h"

#include <inttypes.h>
#include <isa-l/crc.h>

#include "target/target.h"
#include "util/bytes.h"
#include "util/size.h"

/* All numbers are big-endian. */
enum {
	AT_VERSION = 4,
	AT_KEYS_CRC = 8,
	AT_HIDDEN_BYTES = 28,
	AT_VOLUME_BYTES = 36, /* From version 3, as the next two. */
	AT_AREA_OFFSET = 44,
	AT_AREA_BYTES = 52,
	AT_FLAGS = 60,	      /* From version 4, as the CRC. */
	AT_SECTOR_BYTES = 64, /* From version 5. */
	AT_FIELDS_CRC = 188,
	AT_KEYS = 192,
};

#define NEWEST_VERSION 5
#define FLAG_IN_PLACE 2

bool tcrypt_has_signature(const uint8_t *fields)
{
	return (memcmp(fields, "TRUE", 4) == 0 || memcmp(fields, "VERA", 4) == 0) &&
	       get_be16(fields + AT_VERSION) <= UINT8_MAX;
}

static int check_sizes(const struct tcrypt_header *header, struct error *error)
{
	const uint64_t sizes[] = {header->hidden_bytes, header->volume_bytes,
				  header->area_offset_bytes, header->area_bytes,
				  header->sector_bytes};

	for (size_t i = 0; i < ARRAY_LENGTH(sizes); i++) {
		if (sizes[i] % SECTOR_BYTES || sizes[i] > SIZE_LIMIT_BYTES / 2)
			return error_set(error, ERROR_DAMAGED,
					 "the header has an impossible size or offset: %" PRIu64
					 " bytes",
					 sizes[i]);
	}
	return 0;
}

int tcrypt_decode(const uint8_t *fields, struct tcrypt_header *header, struct error *error)
{
	const uint16_t version = get_be16(fields + AT_VERSION);

	if (crc32_gzip_refl(0, fields + AT_KEYS, TCRYPT_KEYS_BYTES) !=
		    get_be32(fields + AT_KEYS_CRC) ||
	    (version >= TCRYPT_MODERN_VERSION &&
	     crc32_gzip_refl(0, fields, AT_FIELDS_CRC) != get_be32(fields + AT_FIELDS_CRC)))
		return error_set(error, ERROR_DAMAGED,
				 "the passphrase is right, but the header is damaged; most volumes "
				 "have two, and --tcrypt-backup picks the one at the end");
	if (version > NEWEST_VERSION)
		return error_set(error, ERROR_UNSUPPORTED,
				 "the header has version %u, and only those up to %d are supported",
				 version, NEWEST_VERSION);
	header->is_veracrypt = fields[0] == 'V';
	header->version = version;
	header->hidden_bytes = get_be64(fields + AT_HIDDEN_BYTES);
	header->volume_bytes = version >= 3 ? get_be64(fields + AT_VOLUME_BYTES) : 0;
	header->area_offset_bytes = version >= 3 ? get_be64(fields + AT_AREA_OFFSET) : 0;
	header->area_bytes = version >= 3 ? get_be64(fields + AT_AREA_BYTES) : 0;
	header->is_made_in_place = version >= 4 && get_be32(fields + AT_FLAGS) & FLAG_IN_PLACE;
	header->sector_bytes = version >= 5 ? get_be32(fields + AT_SECTOR_BYTES) : 0;
	if (!header->sector_bytes)
		header->sector_bytes = SECTOR_BYTES;
	memcpy(header->keys, fields + AT_KEYS, TCRYPT_KEYS_BYTES);
	return check_sizes(header, error);
}

int tcrypt_lay_out(const struct tcrypt_header *header, bool is_hidden, uint64_t device_bytes,
		   struct tcrypt_layout *layout, struct error *error)
{
	uint64_t size_bytes = is_hidden ? header->hidden_bytes : header->volume_bytes;
	uint64_t offset_bytes = header->area_offset_bytes;

	/* That moves the data as it goes, and keeps the sectors in between elsewhere. */
	if (header->is_made_in_place && header->area_bytes != header->volume_bytes)
		return error_set(error, ERROR_UNSUPPORTED,
				 "it is only partly encrypted; let VeraCrypt finish encrypting or "
				 "decrypting it in place");
	if (header->version < TCRYPT_MODERN_VERSION && is_hidden) {
		const uint64_t back_bytes = size_bytes + TCRYPT_OLD_HIDDEN_BACK_BYTES;

		offset_bytes = device_bytes - min_u64(device_bytes, back_bytes);
	} else if (header->version < TCRYPT_MODERN_VERSION) {
		offset_bytes = max_u64(offset_bytes, SECTOR_BYTES);
		if (!size_bytes && device_bytes > offset_bytes)
			size_bytes = round_down(device_bytes - offset_bytes, SECTOR_BYTES);
	}
	if (!size_bytes || !offset_bytes || offset_bytes % SECTOR_BYTES)
		return error_set(error, ERROR_DAMAGED,
				 "the header gives no place for the volume: it would have %" PRIu64
				 " bytes at offset %" PRIu64,
				 size_bytes, offset_bytes);
	*layout = (struct tcrypt_layout){
		offset_bytes, size_bytes, size_bytes,
		header->cascade->mode == CASCADE_XTS ? offset_bytes / SECTOR_BYTES : 0,
		.repaired_bytes = 0};
	return 0;
}

/* Windows encrypts from the start of the area onward, and moves nothing. */
int tcrypt_lay_out_system(const struct tcrypt_header *header, uint64_t start_bytes,
			  uint64_t size_bytes, struct tcrypt_layout *layout, struct error *error)
{
	const uint64_t first_bytes = header->area_offset_bytes;
	const uint64_t end_bytes = first_bytes + header->area_bytes;

	size_bytes = round_down(size_bytes, SECTOR_BYTES);
	if (!size_bytes || start_bytes % SECTOR_BYTES || start_bytes < first_bytes ||
	    start_bytes - first_bytes >= header->volume_bytes)
		return error_set(error, ERROR_USAGE,
				 "it starts at byte %" PRIu64
				 " of the disk, outside the system volume, which has %" PRIu64
				 " bytes from byte %" PRIu64,
				 start_bytes, header->volume_bytes, first_bytes);
	*layout = (struct tcrypt_layout){
		0, size_bytes, min_u64(size_bytes, end_bytes - min_u64(end_bytes, start_bytes)),
		start_bytes / SECTOR_BYTES, .repaired_bytes = 0};
	return 0;
}
