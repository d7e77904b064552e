/* SPDX-License-Identifier: GPL-2.0-or-later */
/* A log is two entries, written in turn. It, and each entry, lies between two copies of a header.
 */
#include "format/bitlk/conversion.h"

#include <zlib.h>

#include "block/blocking.h"
#include "crypto/sector_cipher.h"
#include "util/bytes.h"

#define SIGNATURE "OLRDHEVF"
#define ENTRIES 2

/* Where the fields of an entry's header are. */
enum {
	AT_SEQUENCE = 4,
	AT_OFFSET = 12,
	AT_SAMPLE_BYTES = 20,
	AT_SAMPLE_CHECKSUM = 24,
	AT_CHECKSUM = 28,
	HEADER_BYTES = 32,
};

static bool read_log(const struct bitlk_log *log, uint64_t offset_bytes, void *data, size_t bytes)
{
	struct error ignored;

	return device_read(log->device, log->offset_bytes + offset_bytes, data, bytes, &ignored) ==
	       0;
}

static bool read_header(const struct bitlk_log *log, uint64_t offset_bytes, uint8_t *header)
{
	return read_log(log, offset_bytes, header, HEADER_BYTES) &&
	       get_le16(header) == HEADER_BYTES &&
	       crc32_z(0, header, AT_CHECKSUM) == get_le32(header + AT_CHECKSUM);
}

/* Whether that place shows that nothing was ever logged here. */
static bool lacks_signature(const struct bitlk_log *log, uint64_t offset_bytes)
{
	char start[sizeof(SIGNATURE) - 1];

	return read_log(log, offset_bytes, start, sizeof(start)) &&
	       memcmp(start, SIGNATURE, sizeof(start)) != 0;
}

bool bitlk_read_log(const struct bitlk_log *log, struct bitlk_conversion *conversion)
{
	const uint64_t entries_bytes = (uint64_t)ENTRIES * log->entry_bytes;
	/* What each copy of a header takes. */
	const uint64_t unit_bytes = (log->bytes - min_u64(log->bytes, entries_bytes)) / 2;
	uint8_t newest[HEADER_BYTES], head[HEADER_BYTES], tail[HEADER_BYTES];
	uint64_t samples_offset_bytes = 0;
	uint32_t bytes;

	conversion->offset_bytes = 0;
	if (lacks_signature(log, 0) && lacks_signature(log, log->bytes - unit_bytes))
		return true;
	if (unit_bytes < HEADER_BYTES || log->entry_bytes < 2 * unit_bytes)
		return false;
	for (uint64_t at = unit_bytes; at < unit_bytes + entries_bytes; at += log->entry_bytes) {
		const bool has_head = read_header(log, at, head);
		const bool has_tail = read_header(log, at + log->entry_bytes - unit_bytes, tail);
		const uint8_t *header = has_head ? head : tail;

		if (!has_head && !has_tail)
			return false;
		/* The entry was being written, so its chunk had not been touched. */
		if (has_head && has_tail && memcmp(head, tail, HEADER_BYTES) != 0)
			continue;
		if (!samples_offset_bytes ||
		    get_le64(header + AT_SEQUENCE) > get_le64(newest + AT_SEQUENCE)) {
			memcpy(newest, header, HEADER_BYTES);
			samples_offset_bytes = at + unit_bytes;
		}
	}
	if (!samples_offset_bytes)
		return false;
	bytes = get_le32(newest + AT_SAMPLE_BYTES);
	conversion->offset_bytes = get_le64(newest + AT_OFFSET);
	conversion->sectors = bytes / BITLK_SAMPLE_BYTES;
	return !conversion->offset_bytes ||
	       (bytes <= BITLK_SAMPLES_MAX_BYTES &&
		read_log(log, samples_offset_bytes, conversion->samples, bytes) &&
		crc32_z(0, conversion->samples, bytes) == get_le32(newest + AT_SAMPLE_CHECKSUM));
}

enum bitlk_proof bitlk_prove(const struct bitlk_conversion *conversion, uint32_t index,
			     uint8_t *sector, uint32_t sector_bytes, struct sector_cipher *cipher)
{
	static const uint8_t blank[BITLK_SAMPLE_BYTES];
	const uint8_t *sample = conversion->samples + (size_t)index * BITLK_SAMPLE_BYTES;
	const uint64_t offset_bytes = conversion->offset_bytes + (uint64_t)index * sector_bytes;

	if (memcmp(sample, blank, BITLK_SAMPLE_BYTES) == 0)
		return BITLK_IS_SKIPPED;
	if (memcmp(sample, sector, BITLK_SAMPLE_BYTES) == 0)
		return BITLK_IS_ENCRYPTED;
	sector_cipher_encrypt(cipher, 0, offset_bytes / SECTOR_BYTES, sector, sector, sector_bytes);
	return memcmp(sample, sector, BITLK_SAMPLE_BYTES) == 0 ? BITLK_IS_PLAIN
							       : BITLK_IS_REWRITTEN;
}
