/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * What Lamina must know of a container before qemu-nbd sees it: the files that it names, and the
 * faults for which QEMU would give wrong bytes and no error. These read only the device.
 */
#pragma once

#include "store/nbd/qemu.h"
#include "util/arena.h"

#define CONTAINER_SECTOR_BYTES 512
#define VMDK_EXTENTS_MAX 4096

struct vmdk_extent {
	const char *type; /* FLAT, SPARSE, SESPARSE or ZERO. */
	const char *name; /* NULL for ZERO. */
	uint64_t sectors;
	uint64_t start_sector;	 /* In the disk. */
	uint64_t offset_sectors; /* In its file. */
};

/* It starts zeroed. Texts are in the arena. */
struct container {
	uint64_t size_bytes;
	uint64_t cluster_bytes; /* 0 if there are none, or they are not known. */
	bool is_flat;		/* The disk is simply the start of the file. */
	bool is_encrypted;
	const char *unwritable; /* Why, or NULL. */
	const char *damage;	/* Why some of what QEMU reads may be wrong, or NULL. */
	struct block_map map;	/* Of a sparse VMDK, whose holes QEMU is slow to find. Optional. */

	/* The files that it names, as it names them. */
	const char *backing, *data_file;
	const char *backing_driver; /* NULL if it does not say. */
	struct vmdk_extent *extents;
	unsigned extent_count;

	/* A VMDK's content ID changes when it is written, so that its children can tell. */
	uint32_t content_id, parent_id;
	uint64_t id_offset_bytes;
	unsigned id_digits;

	bool is_rounded_up; /* QEMU sees more than size_bytes, up to the end of a VMDK's grain. */
	/* If not 0, QEMU writes the disk rightly only in whole, aligned pieces of this size. */
	uint64_t write_unit_bytes;

	/* If not 0, where a dynamic VHD needs clearing, and where its footer then belongs. */
	uint64_t tail_offset_bytes, footer_offset_bytes;

	/* The blocks that a VDI's map uses, and whether its header counts fewer. */
	uint32_t block_count;
	bool is_miscounted;
};

typedef int container_reader(struct device *file, struct arena *arena, struct container *container,
			     struct error *error);

container_reader qcow2_read, vmdk_read, vhdx_read, vhd_read, vdi_read;

/* Adds to the container what the file of one of its extents shows. Call it for each, in order. */
int vmdk_read_extent(struct device *file, const struct vmdk_extent *extent,
		     struct container *container, struct error *error);

/* QEMU reports no holes in a VHDX. Its log must have been replayed. The bits are in the arena. */
int vhdx_read_map(struct device *file, struct arena *arena, struct block_map *map,
		  struct error *error);

/* For a VDI that is miscounted, before QEMU opens it for writing. This one changes the file. */
int vdi_mend_count(struct device *file, const struct container *container, struct error *error);

/* For a VHD with a tail_offset_bytes, likewise. It may make the file longer. */
int vhd_clear_tail(struct device *file, const struct container *container, struct error *error);

/* For the readers. */

#define CUT_SHORT "it is cut short, and some of its data would lie past the end of the file"

/* What lies past the end of the file reads as zeros. */
int container_fetch(struct device *file, uint64_t offset_bytes, void *to, size_t length_bytes,
		    struct error *error);

/* The same, into memory that the caller frees, with a NUL after it. */
uint8_t *container_load(struct device *file, uint64_t offset_bytes, size_t length_bytes,
			struct error *error);

/* The first reason stands. NULL is none. */
static inline void container_forbid_writing(struct container *container, const char *reason)
{
	if (!container->unwritable)
		container->unwritable = reason;
}

static inline int container_refuse_missing(const struct device *file, const char *title,
					   struct error *error)
{
	return error_set(error, ERROR_UNSUPPORTED, "%s is not a %s image", file->name, title);
}

static inline int container_refuse_damage(const struct device *file, const char *cause,
					  struct error *error)
{
	return error_set(error, ERROR_DAMAGED, "%s is damaged: %s", file->name, cause);
}

static inline int container_refuse_differencing(const struct device *file, const char *title,
						struct error *error)
{
	return error_set(
		error, ERROR_UNSUPPORTED,
		"%s is a differencing %s, which is not supported: it holds only the changes "
		"to its parent; merge the two with the program that made them",
		file->name, title);
}
