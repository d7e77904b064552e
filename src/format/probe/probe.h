/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The probe: says what a device holds, from a fixed amount of its start and its end. */
#pragma once

#include <string.h>

#include "block/device.h"

/* Text that a table or a header holds is cut to fit. */
#define PROBE_TEXT_BYTES 128
/* How much of a stream to show to probe_stream: as far as the usual first partition. */
#define PROBE_STREAM_BYTES (MIB + 4 * KIB)

/* Sector sizes are powers of two, so a set of them is their sum. */
#define SECTOR_SIZES_ALL (512U | 1024U | 2048U | 4096U)

#define TYPE_LUKS "crypto_LUKS"
#define TYPE_INTEGRITY "DM_integrity"
#define TYPE_AVB "android_avb"
#define TYPE_VDO "vdo"
#define TYPE_SUPER "android_super"

enum contents_class {
	CONTENTS_UNKNOWN,
	CONTENTS_PLAIN,	    /* A file system, swap or the like. */
	CONTENTS_TABLE,	    /* A partition table. */
	CONTENTS_VOLUME,    /* The header of a volume, such as LUKS. */
	CONTENTS_MEMBER,    /* Part of a group, such as an array. */
	CONTENTS_CONTAINER, /* A file format that wraps a disk, such as qcow2 or xz. */
};

/* The texts come from the device, and may be empty. */
struct contents {
	enum contents_class class;
	char type[32];	/* blkid's word, where it has one. */
	char title[80]; /* Completes "it holds ...". */
	char uuid[PROBE_TEXT_BYTES];
	char label[PROBE_TEXT_BYTES];
	bool is_file_system;
	const char *word;   /* What --stack or cryptsetup's --type calls it, or NULL. */
	const char *advice; /* How to get at it, or NULL. */
	/* "gpt", "dos" or NULL. A mirror's member or a fixed VHD shows its disk's table too. */
	const char *table;
	/* TYPE_AVB or NULL. The rest still describes what lies in front of that footer. */
	const char *footer;
	/* Writing before this offset destroys a volume. 0 if there is none to destroy. */
	uint64_t header_bytes;
	/* The sector sizes on which Linux can use it, as far as is known, and the one to choose. */
	uint32_t sector_sizes;
	uint32_t sector_bytes;
};

/* Finding nothing is no error, and nor is a failed read anywhere but at the very start. */
int probe_device(struct device *device, struct contents *contents, struct error *error);

/* The same, for a range that the device contains. */
int probe_range(struct device *device, uint64_t offset_bytes, uint64_t size_bytes,
		struct contents *contents, struct error *error);

/*
 * For opening: one small read, which finds only a volume's header at the very start, with its type,
 * word and UUID. It loads libblkid only if a partition table may have been written over the header.
 */
int probe_header(struct device *device, struct contents *contents, struct error *error);

/* probe_header, and probe_device if that finds nothing. */
int probe_quickly(struct device *device, struct contents *contents, struct error *error);

/*
 * For opening an image: two small reads, which find only a container. A fixed VHD must have a sound
 * footer.
 */
int probe_container(struct device *device, struct contents *contents, struct error *error);

/* Whether that much of the start has a container's signature. probe_device has the last word. */
#define PROBE_MAGIC_BYTES 512
bool probe_container_magic(const void *start, struct contents *contents);

/* The size of the disk before the footer of a fixed VHD. 0 if this is no sound one. */
#define VHD_FOOTER_BYTES 512
uint64_t vhd_fixed_bytes(const uint8_t *footer);

/* For a file or block device that is not open as a device. Its position stays. */
int probe_descriptor(int fd, const char *name, uint64_t size_bytes, struct contents *contents,
		     struct error *error);

/* For the start of a stream, which is all of it if it is shorter than PROBE_STREAM_BYTES. */
int probe_stream(const void *bytes, size_t length_bytes, struct contents *contents,
		 struct error *error);

static inline bool contents_are(const struct contents *contents, const char *type)
{
	return strcmp(contents->type, type) == 0;
}

/* Whether it is compressed data. The type is then the method. */
static inline bool contents_are_packed(const struct contents *contents)
{
	return contents->word && strcmp(contents->word, "unpack") == 0;
}
