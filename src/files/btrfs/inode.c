/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Inodes, and the two things that are stored as named entries: folders and extended attributes. */
#include <inttypes.h>

#include "files/btrfs/btrfs.h"
#include "util/bytes.h"
#include "util/crc32c.h"

enum {
	INODE_SIZE = 16,
	INODE_LINKS = 40,
	INODE_UID = 44,
	INODE_GID = 48,
	INODE_MODE = 52,
	INODE_DEVICE = 56,
	INODE_FLAGS = 64,
	INODE_ACCESSED = 112,
	INODE_CHANGED = 124,
	INODE_MODIFIED = 136,
	INODE_BYTES = 160,
};

#define FLAG_NO_CHECKSUMS 0x1

/* An entry starts with the key of what it names, and ends with its name and its value. */
enum {
	ENTRY_VALUE_LENGTH = 25,
	ENTRY_NAME_LENGTH = 27,
	ENTRY_NAME = 30
};
enum {
	REFERENCE_FOLDER = 0,
	REFERENCE_NAME_LENGTH = 16,
	REFERENCE_NAME = 18
};

/* The top-level subvolume, whose inodes' ids have the tree 0. */
#define TOP_TREE 5
/*
 * A snapshot keeps the names of the subvolumes in its original, and Linux shows each as an empty
 * folder. The number of such a stub is this bit and the subvolume's number.
 */
#define STUB (UINT64_C(1) << 63)

/* In struct inode's own. */
enum {
	OWN_ADDRESS,
	OWN_GENERATION,
	OWN_LEVEL,
	OWN_FLAGS
};

struct btrfs_entry {
	struct btrfs_key target;
	const char *name;
	size_t name_bytes, value_bytes;
};

static uint64_t tree_number(struct inode_id id)
{
	return id.tree ? id.tree : TOP_TREE;
}

static bool is_object(uint64_t number)
{
	return number >= BTRFS_FIRST_OBJECT && number <= BTRFS_LAST_OBJECT;
}

struct btrfs_pointer btrfs_tree_of(const struct inode *inode)
{
	return (struct btrfs_pointer){inode->own[OWN_ADDRESS], inode->own[OWN_GENERATION],
				      (unsigned)inode->own[OWN_LEVEL]};
}

bool btrfs_has_checksums(const struct inode *inode)
{
	return !(inode->own[OWN_FLAGS] & FLAG_NO_CHECKSUMS);
}

static struct timespec decode_time(const uint8_t *bytes)
{
	return (struct timespec){(time_t)get_le64(bytes), get_le32(bytes + 8)};
}

static void decode_inode(const uint8_t *item, struct inode *inode)
{
	inode->size_bytes = get_le64(item + INODE_SIZE);
	inode->links = get_le32(item + INODE_LINKS);
	inode->uid = get_le32(item + INODE_UID);
	inode->gid = get_le32(item + INODE_GID);
	inode->mode = get_le32(item + INODE_MODE);
	inode->accessed = decode_time(item + INODE_ACCESSED);
	inode->changed = decode_time(item + INODE_CHANGED);
	inode->modified = decode_time(item + INODE_MODIFIED);
	inode->own[OWN_FLAGS] = get_le64(item + INODE_FLAGS);
	if (S_ISCHR(inode->mode) || S_ISBLK(inode->mode)) {
		inode->major = get_le32(item + INODE_DEVICE) >> 20;
		inode->minor = get_le32(item + INODE_DEVICE) & 0xfffff;
	}
}

int btrfs_load(struct file_system *fs, struct inode *inode, struct error *error)
{
	struct btrfs *btrfs = CONTAINER_OF(fs, struct btrfs, fs);
	uint64_t number = inode->id.number & STUB ? BTRFS_FIRST_OBJECT : inode->id.number;
	struct btrfs_pointer tree;
	struct btrfs_cursor item;
	int status;

	if (inode->id.tree && !is_object(inode->id.tree))
		return btrfs_damaged(error, "there is no subvolume %" PRIu64, inode->id.tree);
	if (btrfs_find_tree(btrfs, tree_number(inode->id), &tree, error))
		return -1;
	item = btrfs_items(tree, number, BTRFS_INODE, 0, 0);
	status = btrfs_next(btrfs, &item, error);
	if (status < 0)
		return -1;
	if (!status || item.size_bytes < INODE_BYTES)
		return btrfs_damaged(error, "there is no inode %" PRIu64, number);
	decode_inode(item.bytes, inode);
	inode->own[OWN_ADDRESS] = tree.address;
	inode->own[OWN_GENERATION] = tree.generation;
	inode->own[OWN_LEVEL] = tree.level;
	if (inode->id.number & STUB) {
		inode->mode = S_IFDIR | 0755;
		inode->size_bytes = 0;
	}
	return 0;
}

/* Takes the next entry off the item, which has several if their hashes collide. 1, 0 or -1. */
static int take_entry(struct btrfs_cursor *item, struct btrfs_entry *entry, struct error *error)
{
	size_t length_bytes;

	if (!item->size_bytes)
		return 0;
	if (item->size_bytes < ENTRY_NAME)
		return btrfs_damaged(error, "a name is cut short");
	*entry = (struct btrfs_entry){btrfs_decode_key(item->bytes),
				      (const char *)item->bytes + ENTRY_NAME,
				      get_le16(item->bytes + ENTRY_NAME_LENGTH),
				      get_le16(item->bytes + ENTRY_VALUE_LENGTH)};
	length_bytes = ENTRY_NAME + entry->name_bytes + entry->value_bytes;
	if (length_bytes > item->size_bytes)
		return btrfs_damaged(error, "a name is too long");
	item->bytes += length_bytes;
	item->size_bytes -= length_bytes;
	return 1;
}

/* What an entry leads to. It uses a cursor. */
static int follow(struct btrfs *btrfs, const struct inode *folder, const struct btrfs_entry *entry,
		  struct inode_id *id, struct error *error)
{
	uint64_t target = entry->target.object;
	struct btrfs_cursor reference;
	int status;

	*id = (struct inode_id){target, folder->id.tree};
	if (target & STUB || !is_object(target) ||
	    (entry->target.type != BTRFS_INODE && entry->target.type != BTRFS_ROOT))
		return btrfs_damaged(error, "a name leads to neither an inode nor a subvolume");
	if (entry->target.type == BTRFS_INODE)
		return 0;
	reference = btrfs_items(btrfs->root_tree, tree_number(folder->id), BTRFS_ROOT_REFERENCE,
				target, target);
	status = btrfs_next(btrfs, &reference, error);
	if (status < 0)
		return -1;
	if (status && reference.size_bytes >= REFERENCE_NAME + entry->name_bytes &&
	    get_le64(reference.bytes + REFERENCE_FOLDER) == folder->id.number &&
	    get_le16(reference.bytes + REFERENCE_NAME_LENGTH) == entry->name_bytes &&
	    !memcmp(reference.bytes + REFERENCE_NAME, entry->name, entry->name_bytes))
		*id = (struct inode_id){BTRFS_FIRST_OBJECT, target};
	else
		id->number |= STUB;
	return 0;
}

/* Goes on past damage, and leaves the last of it in *damage. Returns what the sink did. */
static int pass_names(struct btrfs *btrfs, const struct inode *folder, struct btrfs_cursor item,
		      struct name_sink *sink, struct error *damage, struct error *error)
{
	struct btrfs_entry entry;
	struct inode_id id;
	int status;

	if (folder->id.number & STUB)
		return 0;
	while ((status = btrfs_next(btrfs, &item, damage))) {
		if (status < 0)
			continue;
		item.bytes = memcpy(btrfs->names, item.bytes, item.size_bytes);
		while (take_entry(&item, &entry, damage) > 0) {
			if (follow(btrfs, folder, &entry, &id, damage))
				continue;
			status = sink->take(sink, entry.name, entry.name_bytes, id, error);
			if (status)
				return status;
		}
	}
	return 0;
}

static struct btrfs_cursor all_items(const struct inode *inode, uint8_t type)
{
	return btrfs_items(btrfs_tree_of(inode), inode->id.number, type, 0, UINT64_MAX);
}

/* Each name is stored twice. If these are damaged, all of the other kind are passed as well. */
static int pass_either(struct file_system *fs, const struct inode *folder,
		       struct btrfs_cursor items, uint8_t other_type, struct name_sink *sink,
		       struct error *error)
{
	struct btrfs *btrfs = CONTAINER_OF(fs, struct btrfs, fs);
	struct error damage;
	int status;

	damage.kind = ERROR_NONE;
	status = pass_names(btrfs, folder, items, sink, &damage, error);
	if (status || !damage.kind)
		return status;
	status = pass_names(btrfs, folder, all_items(folder, other_type), sink, &damage, error);
	if (status)
		return status;
	*error = damage;
	return -1;
}

int btrfs_list(struct file_system *fs, const struct inode *folder, struct name_sink *sink,
	       struct error *error)
{
	return pass_either(fs, folder, all_items(folder, BTRFS_NAME_BY_INDEX), BTRFS_NAME_BY_HASH,
			   sink, error);
}

int btrfs_find(struct file_system *fs, const struct inode *folder, const char *name,
	       struct inode_id *id, struct error *error)
{
	struct name_finder finder = name_finder_for(name, id);
	uint32_t hash = crc32c(~1U, name, finder.name_bytes);
	struct btrfs_cursor item = btrfs_items(btrfs_tree_of(folder), folder->id.number,
					       BTRFS_NAME_BY_HASH, hash, hash);

	return pass_either(fs, folder, item, BTRFS_NAME_BY_INDEX, &finder.sink, error);
}

int btrfs_list_xattrs(struct file_system *fs, const struct inode *inode, struct xattr_sink *sink,
		      struct error *error)
{
	struct btrfs *btrfs = CONTAINER_OF(fs, struct btrfs, fs);
	struct btrfs_cursor item = all_items(inode, BTRFS_XATTR);
	struct btrfs_entry entry;
	int status;

	if (inode->id.number & STUB)
		return 0;
	while ((status = btrfs_next(btrfs, &item, error)) > 0) {
		while ((status = take_entry(&item, &entry, error)) > 0) {
			status =
				sink->take(sink, "", entry.name, entry.name_bytes,
					   entry.name + entry.name_bytes, entry.value_bytes, error);
			if (status)
				return status;
		}
		if (status)
			break;
	}
	return status;
}
