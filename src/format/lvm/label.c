/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "format/lvm/label.h"

#include <ctype.h>
#include <inttypes.h>
#include <zlib.h>

#include "util/bytes.h"

#define LABEL_BYTES 512
#define UUID_CHARACTERS 32
#define SPAN_BYTES 16
#define CHECKSUM_START 0xf597a6cfU
#define TEXT_IS_IGNORED 1

/* Numbers are little-endian. */
struct label_header {
	char magic[8];
	uint8_t sector[8];
	uint8_t checksum[4]; /* Of the rest of the sector. */
	uint8_t contents_offset[4];
	char type[8];
};

/* Then come two lists of spans, of data and of metadata. Each ends with an offset of 0. */
struct pv_header {
	char uuid[UUID_CHARACTERS];
	uint8_t size[8];
};

struct area_header {
	uint8_t checksum[4]; /* Of the rest of the sector. */
	char magic[16];
	uint8_t version[4];
	uint8_t offset[8], size[8];
	/* The committed text. One that LVM was about to commit is named next, and does not count.
	 */
	uint8_t text_offset[8], text_size[8], text_checksum[4], text_flags[4];
};

/* CRC-32, without the inversions that zlib makes before and after. */
uint32_t lvm_checksum(const void *data, size_t bytes)
{
	return ~(uint32_t)crc32_z(~CHECKSUM_START, data, bytes);
}

bool lvm_uuid_parse(const char *text, size_t length, struct lvm_uuid *uuid)
{
	char *at = uuid->text;
	unsigned count = 0;

	for (const char *end = text + length; text < end; text++) {
		if (*text == '-')
			continue;
		if (count == UUID_CHARACTERS ||
		    (!isalnum((unsigned char)*text) && *text != '!' && *text != '#'))
			return false;
		if (count >= 6 && count <= 26 && count % 4 == 2)
			*at++ = '-';
		*at++ = *text;
		count++;
	}
	*at = '\0';
	return count == UUID_CHARACTERS;
}

static int decode_pv_header(const uint8_t *sector, uint64_t at, struct lvm_label *label,
			    struct error *error)
{
	unsigned lists_ended = 0;

	if (at < sizeof(struct label_header) || at > LABEL_BYTES - sizeof(struct pv_header) ||
	    !lvm_uuid_parse((const char *)sector + at, UUID_CHARACTERS, &label->uuid))
		return error_set(error, ERROR_DAMAGED, "its LVM label has no valid UUID");
	for (at += sizeof(struct pv_header); lists_ended < 2; at += SPAN_BYTES) {
		struct lvm_span span;

		if (at + SPAN_BYTES > LABEL_BYTES)
			return error_set(error, ERROR_DAMAGED,
					 "the list of areas in its LVM label has no end");
		span = (struct lvm_span){get_le64(sector + at), get_le64(sector + at + 8)};
		lists_ended += !span.offset_bytes;
		if (!span.offset_bytes || !lists_ended)
			continue;
		if (label->area_count == LVM_AREAS_MAX)
			return error_set(error, ERROR_DAMAGED,
					 "its LVM label names more than %d metadata areas",
					 LVM_AREAS_MAX);
		if ((span.offset_bytes | span.size_bytes) > INT64_MAX)
			return error_set(
				error, ERROR_DAMAGED,
				"its LVM label names a metadata area that no disk can hold");
		label->areas[label->area_count++] = span;
	}
	return 0;
}

int lvm_label_decode(const uint8_t zone[LVM_LABEL_ZONE_BYTES], struct lvm_label *label,
		     struct error *error)
{
	const size_t checked_from = offsetof(struct label_header, contents_offset);
	bool is_damaged = false;

	*label = (struct lvm_label){0};
	for (size_t i = 0; i < LVM_LABEL_ZONE_BYTES / LABEL_BYTES; i++) {
		const uint8_t *sector = zone + i * LABEL_BYTES;
		const struct label_header *header = (const void *)sector;

		if (memcmp(header->magic, "LABELONE", sizeof(header->magic)) != 0 ||
		    get_le64(header->sector) != i)
			continue;
		if (lvm_checksum(sector + checked_from, LABEL_BYTES - checked_from) !=
		    get_le32(header->checksum))
			is_damaged = true;
		else if (memcmp(header->type, "LVM2 001", sizeof(header->type)) == 0)
			return decode_pv_header(sector, get_le32(header->contents_offset), label,
						error);
	}
	if (is_damaged)
		return error_set(error, ERROR_DAMAGED, "its LVM label fails its checksum");
	return error_set(error, ERROR_UNSUPPORTED, "it is not an LVM physical volume");
}

int lvm_ring_decode(const uint8_t header[LVM_AREA_HEADER_BYTES], uint64_t area_offset_bytes,
		    struct lvm_ring *ring, struct error *error)
{
	const struct area_header *fields = (const void *)header;
	const struct lvm_ring found = {get_le64(fields->size), get_le64(fields->text_offset),
				       get_le64(fields->text_size),
				       get_le32(fields->text_checksum)};

	*ring = (struct lvm_ring){0};
	if (memcmp(fields->magic, " LVM2 x[5A%r0N*>", sizeof(fields->magic)) != 0)
		return error_set(error, ERROR_DAMAGED, "its header is missing");
	if (lvm_checksum(header + sizeof(fields->checksum),
			 LVM_AREA_HEADER_BYTES - sizeof(fields->checksum)) !=
	    get_le32(fields->checksum))
		return error_set(error, ERROR_DAMAGED, "its header fails its checksum");
	if (get_le32(fields->version) != 1)
		return error_set(error, ERROR_UNSUPPORTED, "it has version %" PRIu32 ", not 1",
				 get_le32(fields->version));
	if (get_le64(fields->offset) != area_offset_bytes)
		return error_set(error, ERROR_DAMAGED, "its header belongs at offset %" PRIu64,
				 get_le64(fields->offset));
	if (!found.text_offset_bytes || (get_le32(fields->text_flags) & TEXT_IS_IGNORED))
		return 0;
	if (found.size_bytes > INT64_MAX || found.text_offset_bytes < LVM_AREA_HEADER_BYTES ||
	    found.text_offset_bytes >= found.size_bytes || !found.text_bytes ||
	    found.text_bytes > found.size_bytes - LVM_AREA_HEADER_BYTES)
		return error_set(error, ERROR_DAMAGED, "its text does not lie inside it");
	*ring = found;
	return 0;
}
