/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Extended attributes. After an inode come a header, the numbers of shared ones, and its own. */
#include "files/erofs/erofs.h"

#include <stdlib.h>

#include "util/bytes.h"

#define HEADER_BYTES 12
#define ENTRY_BYTES 4
#define LONG_PREFIX 0x80

static int refuse_xattrs(struct error *error)
{
	return error_set(error, ERROR_DAMAGED, "their table is damaged");
}

static int read_prefix_bytes(struct erofs *erofs, uint64_t at, void *data, size_t length_bytes,
			     struct error *error)
{
	struct erofs_inode file = erofs->metabox;

	if (!erofs->prefixes_are_in_file)
		return file_system_read(&erofs->fs, at, data, length_bytes, error);
	if (!erofs->metabox_number &&
	    erofs_load_nameless(erofs, erofs->packed_number, &file, error))
		return -1;
	return erofs_read_file(erofs, &file, at, data, length_bytes, error);
}

/* Each is its length, the index of a short prefix, and the text that follows that. */
static int read_prefixes(struct erofs *erofs, struct erofs_xattr_prefix *prefixes,
			 struct error *error)
{
	uint64_t at = erofs->prefixes_at;

	for (struct erofs_xattr_prefix *prefix = prefixes; prefix < prefixes + erofs->prefix_count;
	     prefix++) {
		uint8_t start[3];

		if (read_prefix_bytes(erofs, at, start, sizeof(start), error))
			return -1;
		if (!get_le16(start) || get_le16(start) - 1U > sizeof(prefix->infix))
			return refuse_xattrs(error);
		prefix->index = start[2];
		prefix->infix_bytes = (uint8_t)(get_le16(start) - 1);
		at += sizeof(start);
		if (read_prefix_bytes(erofs, at, prefix->infix, prefix->infix_bytes, error))
			return -1;
		at = round_up(at + prefix->infix_bytes, 4);
	}
	return 0;
}

static int get_prefix(struct erofs *erofs, unsigned number, struct erofs_xattr_prefix *prefix,
		      struct error *error)
{
	if (number >= erofs->prefix_count)
		return refuse_xattrs(error);
	if (!erofs->prefixes) {
		struct erofs_xattr_prefix *all = calloc(erofs->prefix_count, sizeof(*all));

		if (!all)
			return error_no_memory(error);
		if (read_prefixes(erofs, all, error)) {
			free(all);
			return -1;
		}
		erofs->prefixes = all;
	}
	*prefix = erofs->prefixes[number];
	return 0;
}

/* Moves at to the next one. */
static int pass_xattr(struct erofs *erofs, uint64_t *at, uint64_t end_at, struct xattr_sink *sink,
		      struct error *error)
{
	/* Linux shows no others. */
	static const char *const short_prefixes[] = {[1] = "user.",
						     [2] = "system.posix_acl_access",
						     [3] = "system.posix_acl_default",
						     [4] = "trusted.",
						     [6] = "security."};
	const uint64_t name_at = *at + ENTRY_BYTES;
	struct erofs_xattr_prefix prefix;
	size_t name_bytes, value_bytes;
	uint8_t entry[ENTRY_BYTES];
	char name[2 * UINT8_MAX];

	if (erofs_read_metadata(erofs, *at, entry, sizeof(entry), error))
		return -1;
	name_bytes = entry[0];
	value_bytes = get_le16(entry + 2);
	*at = round_up(name_at + name_bytes + value_bytes, 4);
	if (*at > end_at)
		return refuse_xattrs(error);
	prefix = (struct erofs_xattr_prefix){.index = entry[1]};
	if (entry[1] & LONG_PREFIX && get_prefix(erofs, entry[1] % LONG_PREFIX, &prefix, error))
		return -1;
	if (prefix.index >= ARRAY_LENGTH(short_prefixes) || !short_prefixes[prefix.index])
		return 0;
	if (erofs_read_metadata(erofs, name_at, mempcpy(name, prefix.infix, prefix.infix_bytes),
				name_bytes, error) ||
	    erofs_read_metadata(erofs, name_at + name_bytes, erofs->scratch.data, value_bytes,
				error))
		return -1;
	return sink->take(sink, short_prefixes[prefix.index], name, prefix.infix_bytes + name_bytes,
			  erofs->scratch.data, value_bytes, error);
}

int erofs_list_xattrs(struct file_system *fs, const struct inode *inode, struct xattr_sink *sink,
		      struct error *error)
{
	struct erofs *erofs = erofs_of(fs);
	const struct erofs_inode own = erofs_inode_of(inode);
	uint8_t header[HEADER_BYTES], numbers[4 * UINT8_MAX];
	uint64_t at = own.xattrs_at + HEADER_BYTES;
	size_t numbers_bytes;
	int status = 0;

	if (own.xattrs_at == own.map_at)
		return 0;
	if (erofs_read_metadata(erofs, own.xattrs_at, header, sizeof(header), error))
		return -1;
	numbers_bytes = (size_t)4 * header[4];
	if (at + numbers_bytes > own.map_at)
		return refuse_xattrs(error);
	if (erofs_read_metadata(erofs, at, numbers, numbers_bytes, error))
		return -1;
	for (at += numbers_bytes; at < own.map_at && !status;)
		status = pass_xattr(erofs, &at, own.map_at, sink, error);
	for (size_t i = 0; i < numbers_bytes && !status; i += 4) {
		at = erofs->shared_xattrs_at + UINT64_C(4) * get_le32(numbers + i);
		status = pass_xattr(erofs, &at, UINT64_MAX, sink, error);
	}
	return status;
}
