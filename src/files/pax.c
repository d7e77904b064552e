/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "files/pax.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define BLOCK_BYTES 512
#define SIZE_OFFSET 124
#define SIZE_BYTES 12
#define CHECKSUM_OFFSET 148
#define CHECKSUM_BYTES 8
#define XATTR_KEY "SCHILY.xattr."

static bool is_misplaced(struct timespec time)
{
	return time.tv_sec < 0 && time.tv_nsec;
}

bool pax_needs_mending(const struct item *item)
{
	struct xattr xattr;

	for (size_t position = 0; xattrs_next(&item->xattrs, &position, &xattr);)
		for (const char *letter = xattr.name; *letter; letter++)
			if ((uint8_t)*letter <= ' ' || (uint8_t)*letter > '~')
				return true;
	return is_misplaced(item->inode.modified) || is_misplaced(item->inode.accessed);
}

/* The text is "key=value\n". A record's length counts its own digits. */
static int add_record(struct buffer *records, const char *text, size_t bytes, struct error *error)
{
	size_t whole_bytes = bytes;
	char length[24];

	while (bytes + (size_t)snprintf(length, sizeof(length), "%zu ", whole_bytes) != whole_bytes)
		whole_bytes++;
	if (buffer_append(records, length, whole_bytes - bytes, error))
		return -1;
	return buffer_append(records, text, bytes, error);
}

/* In place. Returns the text's new length. */
static size_t unescape_key(char *text, size_t bytes)
{
	char *to = text, *from = text;

	while (*from != '=') {
		if (*from == '%' && strncmp(from, "%25", 3) && strncmp(from, "%3D", 3)) {
			*to++ = (char)strtol((char[]){from[1], from[2], '\0'}, NULL, 16);
			from += 3;
		} else {
			*to++ = *from++;
		}
	}
	memmove(to, from, bytes - (size_t)(from - text));
	return bytes - (size_t)(from - to);
}

static int mend_record(const struct inode *inode, char *text, size_t bytes, struct buffer *records,
		       struct error *error)
{
	const struct timespec time = *text == 'm' ? inode->modified : inode->accessed;
	char line[64];

	if (!strncmp(text, XATTR_KEY, strlen(XATTR_KEY)))
		return add_record(records, text, unescape_key(text, bytes), error);
	if ((strncmp(text, "mtime=", 6) && strncmp(text, "atime=", 6)) || !is_misplaced(time))
		return add_record(records, text, bytes, error);
	snprintf(line, sizeof(line), "%.6s-%" PRId64 ".%09ld\n", text, -((int64_t)time.tv_sec + 1),
		 (long)NS_PER_S - time.tv_nsec);
	return add_record(records, line, strlen(line), error);
}

static void set_size(char *block, size_t bytes)
{
	unsigned sum = 0;

	snprintf(block + SIZE_OFFSET, SIZE_BYTES, "%011" PRIo32, (uint32_t)bytes);
	memset(block + CHECKSUM_OFFSET, ' ', CHECKSUM_BYTES);
	for (size_t i = 0; i < BLOCK_BYTES; i++)
		sum += (uint8_t)block[i];
	snprintf(block + CHECKSUM_OFFSET, CHECKSUM_BYTES, "%06o", sum & 0777777);
}

/* One block gives the size of the records, which follow it. Then comes the ordinary header. */
int pax_mend(const struct item *item, struct buffer *header, struct error *error)
{
	static const char padding[BLOCK_BYTES];
	char *start = header->data;
	const size_t end = BLOCK_BYTES + strtoul(start + SIZE_OFFSET, NULL, 8);
	const size_t rest_at = round_up(end, BLOCK_BYTES);
	struct buffer mended = {0};
	bool failed = buffer_append(&mended, start, BLOCK_BYTES, error);

	for (char *record = start + BLOCK_BYTES; !failed && record < start + end;) {
		char *space;

		record += strtoul(record, &space, 10);
		failed = mend_record(&item->inode, space + 1, (size_t)(record - space - 1), &mended,
				     error);
	}
	if (!failed)
		set_size(mended.data, mended.bytes - BLOCK_BYTES);
	failed = failed || buffer_append(&mended, padding, -mended.bytes % BLOCK_BYTES, error) ||
		 buffer_append(&mended, start + rest_at, header->bytes - rest_at, error);
	buffer_release(header);
	*header = mended;
	return failed ? -1 : 0;
}
