/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * A file system, read-only: all that the reader of one kind has to supply, and what it may use.
 * A new reader is one folder here, one line in meson.build, one ROW in file_system.c, and one row
 * in tests/fuzz/fuzz_files.c.
 *
 * A reader decodes metadata, and says where data is. It reads no file's data, resolves no path and
 * walks no tree of folders. Its operations are called by one thread at a time, never a worker, so
 * they may block and need no lock. None is called from inside another, or from a sink.
 *
 * Errors. One from open refuses the file system. Any other costs only that file or folder, whose
 * path the caller adds. Use ERROR_DAMAGED for bytes that make no sense or fail their checksum.
 *
 * The image is untrusted. The caller checks names, the order of extents and their place on the
 * device, absurd sizes, and loops of folders. The reader checks every offset and length that it
 * follows, and sees that its own chains and trees end: levels must fall, and keys must rise.
 */
#pragma once

#include <sys/stat.h>
#include <time.h>

#include "block/device.h"

/* Of a name: 255 UTF-16 units, as UTF-8. */
#define FILE_NAME_MAX_BYTES 765
/* Of a symbolic link's target, with its NUL. */
#define FILE_LINK_MAX_BYTES 4096
/* Of a coded extent, both as it is stored and as it is decoded. */
#define FILE_CODED_MAX_BYTES (16 * MIB)
#define FILE_NOTE_MAX_BYTES 2048

struct file_system;
struct unpacker;

/* Hard links share one. No two folders do. It may come from a caller, so load must check it. */
struct inode_id {
	uint64_t number;
	uint64_t tree; /* 0, but for a subvolume. */
};

/* A plain value, which is copied freely and never released. */
struct inode {
	struct inode_id id;
	uint32_t mode; /* As in struct stat: the type and the permissions. */
	uint32_t links;
	uint32_t uid, gid;
	uint32_t major, minor; /* Of a device node. */
	uint64_t size_bytes;
	struct timespec accessed, modified, changed;
	/* By the file system itself. It is reported, and never listed, mapped or read as a link. */
	bool encrypted;
	/* If not NULL, a constant that says why else its contents cannot be had. Likewise. */
	const char *withheld;
	uint64_t own[16]; /* The reader's, to save it finding things again. */
};

/*
 * Sinks. Their take returns 0 for more. Anything else the operation returns at once, as it is: 1 if
 * the caller has had enough, or -1 with the error filled. What a sink is given it copies.
 */

struct name_sink {
	/* Any order. The name has no NUL at its end, and is UTF-8 if the disk has UTF-16. */
	int (*take)(struct name_sink *sink, const char *name, size_t name_bytes, struct inode_id id,
		    struct error *error);
};

struct xattr_sink {
	/*
	 * As getxattr(2) shows them, so an ACL is system.posix_acl_access in that call's format.
	 * The name is the prefix, such as "user.", and then name_bytes of name.
	 */
	int (*take)(struct xattr_sink *sink, const char *prefix, const char *name,
		    size_t name_bytes, const void *value, size_t value_bytes, struct error *error);
};

/* What a coded extent's function is given. */
struct decoding {
	const struct file_system *fs; /* Only what has been constant since open may be read. */
	struct unpacker *unpacker;    /* This worker's own, for files/unpack.h. */
	const uint8_t *stored;
	size_t stored_bytes;
	uint8_t *decoded; /* To be filled, all of it, unless decoded_bytes is 0. */
	size_t decoded_bytes;
	const void *note; /* Aligned to 8. */
	size_t note_bytes;
};

enum file_extent_kind {
	FILE_EXTENT_HOLE,  /* Zeros, unwritten space included. Leaving a gap says the same. */
	FILE_EXTENT_PLAIN, /* At device_offset_bytes, with any length and alignment. */
	/*
	 * At bytes, with any length. It is for data inside metadata. It is also the exception for
	 * data that only a library's blocking read can give: read 128 KiB or so, and pass that.
	 */
	FILE_EXTENT_INLINE,
	FILE_EXTENT_CODED, /* To be verified, or unpacked, or both. */
	FILE_EXTENT_LOST,  /* Its metadata is damaged, but what follows can still be mapped. */
};

struct file_extent {
	enum file_extent_kind kind;
	uint64_t offset_bytes, length_bytes; /* In the file. */
	uint64_t device_offset_bytes;
	const void *bytes;

	/*
	 * The rest is for CODED. The stored_bytes at device_offset_bytes (or at bytes, if that is
	 * set) are read, and decode runs on the worker where that read completed. The file's data
	 * is then length_bytes of the result, from skip_bytes on. If decoded_bytes is 0, decode
	 * only verifies, and the result is the stored bytes: cut such extents at 128 KiB.
	 * Neighbours on the device are read together, so small extents are cheap.
	 */
	uint32_t stored_bytes, decoded_bytes, skip_bytes;
	/* On several workers at once. It never blocks. 0, or -1 with the error filled. */
	int (*decode)(const struct decoding *decoding, struct error *error);
	const void *note; /* For decode: checksums, or which algorithm. It is copied. */
	uint32_t note_bytes;
	uint64_t mirror_offset_bytes; /* If not 0, a second copy, for when the first one fails. */
};

struct extent_sink {
	/* The part of the file that is wanted: not empty, and inside it. */
	uint64_t start_bytes, end_bytes;
	/* Only holes matter: all else may be passed as INLINE, without its bytes. */
	bool layout_only;
	/* In the order of the file, with no overlap. What lies outside that part is cut off. */
	int (*take)(struct extent_sink *sink, const struct file_extent *extent,
		    struct error *error);
};

struct file_system_type {
	const char *names[4]; /* As blkid calls it. */
	size_t bytes; /* Of the reader's structure, which starts with a struct file_system. */

	/* The rest of that structure is zeroed. Checks the magic and the features. Sets root. */
	int (*open)(struct file_system *fs, struct error *error);
	/* Optional. Also after an open that failed. The structure itself is freed for it. */
	void (*close)(struct file_system *fs);

	/* The inode is zeroed, but for its id. */
	int (*load)(struct file_system *fs, struct inode *inode, struct error *error);
	/*
	 * "." and ".." may be passed or left out. Where it can, it goes on past a damaged block,
	 * and fails at the end: the names that it passed, even twice, are used all the same.
	 */
	int (*list)(struct file_system *fs, const struct inode *folder, struct name_sink *sink,
		    struct error *error);
	/*
	 * Optional: for an index, or to ignore case. Without it the folder is listed. 1 if it is
	 * found, 0 if not. The name ends with NUL, and is never "." or "..".
	 */
	int (*find)(struct file_system *fs, const struct inode *folder, const char *name,
		    struct inode_id *id, struct error *error);
	/* It should reach start_bytes without going through all that comes before. */
	int (*map)(struct file_system *fs, const struct inode *file, struct extent_sink *sink,
		   struct error *error);
	/* Optional: without it, the target is the link's data, as map gives it. Ends with NUL. */
	int (*read_link)(struct file_system *fs, const struct inode *link,
			 char target[FILE_LINK_MAX_BYTES], struct error *error);
	/* Optional. */
	int (*list_xattrs)(struct file_system *fs, const struct inode *inode,
			   struct xattr_sink *sink, struct error *error);
};

struct file_system_options {
	bool salvage;	     /* Read what is there, even if it may be old. */
	bool skip_checksums; /* For the fuzzer, whose damage would otherwise get no further. */
};

struct file_system {
	const struct file_system_type *type;
	struct file_system_options options;
	/* Adapted, and never written. Extents lie on it. */
	struct device *device;
	struct inode_id root;
	bool stale; /* Set by file_system_stale. */

	struct file_metadata_cache *metadata; /* Not the reader's. */
	struct pump *pump;		      /* Likewise. */
};

/* Not on a worker. The type is blkid's word. The device must outlive it. */
struct file_system *file_system_open(struct device *device, const char *type,
				     const struct file_system_options *options,
				     struct error *error);
/* NULL is fine. */
void file_system_close(struct file_system *fs);

/* Whether there is a reader for it. */
bool file_system_is_known(const char *type);

/* The rest is for readers. */

/* Metadata, through a cache: any range, and cheap for a few bytes. Outside the device is damage. */
int file_system_read(struct file_system *fs, uint64_t offset_bytes, void *data, size_t length_bytes,
		     struct error *error);

/* A sink that has had enough when it is given exactly that name, and then sets the id. */
struct name_finder {
	struct name_sink sink;
	const char *name;
	size_t name_bytes;
	struct inode_id *id;
};

struct name_finder name_finder_for(const char *name, struct inode_id *id);

/* What happens without a find: for one whose index is damaged. */
int file_system_find_by_listing(struct file_system *fs, const struct inode *folder,
				const char *name, struct inode_id *id, struct error *error);

/*
 * From open, if a log holds changes that the reader does not apply. It refuses, with -1, unless the
 * user is salvaging. The reason is a clause, such as "its XFS log holds changes".
 */
int file_system_stale(struct file_system *fs, const char *reason, struct error *error);

/* Refuses something by name, such as "the XFS feature realtime", and says what to do instead. */
void file_system_format_refusal(struct error *error, const char *format, ...) PRINTF_LIKE(2, 3);
#define file_system_refuse(...) (file_system_format_refusal(__VA_ARGS__), error_failure())

/* Refuses the lowest of these incompatible features, if any, by names[bit] or else by number. */
int file_system_refuse_features(const struct file_system *fs, uint64_t features,
				const char *const *names, size_t name_count, struct error *error);

/* Linux's 32-bit encoding of a device's number, which ext4 and EROFS store. */
static inline void inode_set_device(struct inode *inode, uint32_t encoded)
{
	inode->major = encoded >> 8 & 0xfff;
	inode->minor = (encoded & 0xff) | (encoded >> 12 & 0xfff00);
}

static inline bool inode_id_equal(struct inode_id a, struct inode_id b)
{
	return a.number == b.number && a.tree == b.tree;
}
