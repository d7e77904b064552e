/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Extended attributes: in the inode, or in an index's leaves, with long values in other blocks. */
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>

#include "files/xfs/xfs.h"
#include "util/bytes.h"

#define FLAG_VALUE_IN_LEAF 0x1
#define FLAG_TRUSTED 0x2
#define FLAG_SECURITY 0x4
#define FLAG_PARENT_POINTER 0x8
#define FLAG_INCOMPLETE 0x80

#define LOCAL_HEADER_BYTES 4
#define LEAF_MAGIC 0x3bee
#define LEAF_HEADER_BYTES 80
#define LEAF_ENTRY_BYTES 8     /* A hash, the offset of the name, and flags. */
#define VALUE_MAGIC 0x5841524d /* XARM */
#define ACL_ENTRY_BYTES 12

struct attribute {
	unsigned flags;
	const uint8_t *name, *value;
	size_t name_bytes, value_bytes;
};

static int report_damage(struct error *error)
{
	return xfs_damaged(error, "its extended attributes are damaged");
}

/* XFS has a count, and then a tag, an id and permissions for each entry. */
static int pass_acl(struct xfs *xfs, const char *name, const struct attribute *acl,
		    struct xattr_sink *sink, struct error *error)
{
	uint8_t *end = put_le32(xfs->block, POSIX_ACL_XATTR_VERSION);

	if (acl->value_bytes < 4 ||
	    acl->value_bytes - 4 != (uint64_t)get_be32(acl->value) * ACL_ENTRY_BYTES)
		return report_damage(error);
	for (size_t at = 4; at < acl->value_bytes; at += ACL_ENTRY_BYTES) {
		const uint8_t *entry = acl->value + at;
		uint16_t tag = (uint16_t)get_be32(entry);

		end = put_le16(put_le16(end, tag), get_be16(entry + 8));
		end = put_le32(end, tag == ACL_USER || tag == ACL_GROUP ? get_be32(entry + 4)
									: UINT32_MAX);
	}
	return sink->take(sink, "system.", name, strlen(name), xfs->block,
			  (size_t)(end - xfs->block), error);
}

static bool is_trusted_name(const struct attribute *attribute, const char *name)
{
	return attribute->flags & FLAG_TRUSTED && attribute->name_bytes == strlen(name) &&
	       !memcmp(attribute->name, name, attribute->name_bytes);
}

static bool is_hidden(unsigned flags)
{
	return flags & (FLAG_PARENT_POINTER | FLAG_INCOMPLETE);
}

static int pass(struct xfs *xfs, const struct attribute *attribute, struct xattr_sink *sink,
		struct error *error)
{
	const char *prefix = attribute->flags & FLAG_TRUSTED	? "trusted."
			     : attribute->flags & FLAG_SECURITY ? "security."
								: "user.";

	if (is_trusted_name(attribute, "SGI_ACL_FILE"))
		return pass_acl(xfs, "posix_acl_access", attribute, sink, error);
	if (is_trusted_name(attribute, "SGI_ACL_DEFAULT"))
		return pass_acl(xfs, "posix_acl_default", attribute, sink, error);
	return sink->take(sink, prefix, (const char *)attribute->name, attribute->name_bytes,
			  attribute->value, attribute->value_bytes, error);
}

/* The total size and a count; then each entry: two lengths, flags, the name and the value. */
static int list_local(struct xfs *xfs, const struct xfs_fork *fork, struct xattr_sink *sink,
		      struct error *error)
{
	size_t at = LOCAL_HEADER_BYTES;

	for (unsigned i = 0; i < fork->bytes[2]; i++) {
		const uint8_t *entry = fork->bytes + at;
		struct attribute attribute;
		int status;

		if (at + 3 > fork->size_bytes || at + 3 + entry[0] + entry[1] > fork->size_bytes)
			return report_damage(error);
		attribute = (struct attribute){entry[2], entry + 3, entry + 3 + entry[0], entry[0],
					       entry[1]};
		status = is_hidden(attribute.flags) ? 0 : pass(xfs, &attribute, sink, error);
		if (status)
			return status;
		at += 3 + attribute.name_bytes + attribute.value_bytes;
	}
	return 0;
}

/* Its value's length, or its value's block and length; then the name's length, and the name. */
static int decode_in_leaf(struct xfs *xfs, const struct xfs_fork *fork, size_t at,
			  struct attribute *attribute, struct error *error)
{
	bool is_in_leaf = attribute->flags & FLAG_VALUE_IN_LEAF;
	size_t end = at + (is_in_leaf ? 3 : 9);

	if (end > xfs->block_bytes)
		return report_damage(error);
	attribute->name = xfs->leaf + end;
	attribute->name_bytes = xfs->leaf[end - 1];
	attribute->value_bytes =
		is_in_leaf ? get_be16(xfs->leaf + at) : get_be32(xfs->leaf + at + 4);
	end += attribute->name_bytes + (is_in_leaf ? attribute->value_bytes : 0);
	if (end > xfs->block_bytes || attribute->value_bytes > sizeof(xfs->value))
		return report_damage(error);
	attribute->value = is_in_leaf ? attribute->name + attribute->name_bytes : xfs->value;
	if (is_in_leaf)
		return 0;
	return xfs_read_remote(xfs, fork, get_be32(xfs->leaf + at), VALUE_MAGIC, xfs->block_bytes,
			       xfs->value, attribute->value_bytes, error);
}

static int list_leaf(struct xfs *xfs, const struct xfs_index *index, struct xattr_sink *sink,
		     struct error *error)
{
	if (index->magic != LEAF_MAGIC ||
	    LEAF_HEADER_BYTES + index->count * LEAF_ENTRY_BYTES > index->block_bytes)
		return report_damage(error);
	for (size_t i = 0; i < index->count; i++) {
		const uint8_t *entry = xfs->leaf + LEAF_HEADER_BYTES + i * LEAF_ENTRY_BYTES;
		struct attribute attribute = {.flags = entry[6]};
		int status;

		if (is_hidden(attribute.flags))
			continue;
		if (decode_in_leaf(xfs, index->fork, get_be16(entry + 4), &attribute, error))
			return -1;
		status = pass(xfs, &attribute, sink, error);
		if (status)
			return status;
	}
	return 0;
}

int xfs_list_xattrs(struct file_system *fs, const struct inode *inode, struct xattr_sink *sink,
		    struct error *error)
{
	struct xfs *xfs = CONTAINER_OF(fs, struct xfs, fs);
	struct xfs_fork fork;
	struct xfs_index index = {&fork, xfs->block_bytes, .block = 0};
	int status;

	if (xfs_attribute_fork(xfs, inode, &fork, error))
		return -1;
	if (fork.format == XFS_FORK_LOCAL)
		return list_local(xfs, &fork, sink, error);
	if (fork.format == XFS_FORK_EXTENTS && !fork.extent_count)
		return 0;
	if (xfs_index_descend(xfs, &index, 0, error))
		return -1;
	do {
		status = list_leaf(xfs, &index, sink, error);
		if (status)
			return status;
		status = xfs_index_advance(xfs, &index, error);
	} while (status > 0);
	return status;
}
