/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What the program's exports need of an open volume, beyond <lamina/lamina.h>. */
#pragma once

#include <lamina/lamina.h>

#include "util/error.h"

struct served_volume {
	struct device *device; /* Adapted. Exports submit to it on the workers themselves. */
	/* Checksums that tell volumes apart, against mistakes only. Writing changes neither. */
	uint32_t image_mark;	/* Which files or devices it has, under any names. */
	uint32_t contents_mark; /* Its layers, and their UUIDs or root hashes. */
	bool caches_writes;	/* A write that is not flushed is lost if only this process dies. */
};

/* It lasts until the volume is closed. */
const struct served_volume *library_serve(const struct lamina_volume *volume);

/*
 * The logical block for a disk that shows it. 512 bytes suit everything but a GPT that counts in
 * larger sectors, and firmware boots from nothing else. It warns of an MBR that may count in larger
 * ones. Only before the volume's exports start. 0 if memory runs out.
 */
uint32_t library_disk_sector_bytes(const struct served_volume *volume, struct error *error);

/* Has the volume keep statistics: see block/meter.h. */
void library_meter(struct lamina_options *options);

/*
 * What the admin socket does. The volume must have been opened with options that were given to the
 * first of these calls. The others are for one thread at a time, and not for a worker.
 */
void library_allow_admin(struct lamina_options *options);

int library_describe(struct lamina_volume *volume, lamina_record_function *record, void *context,
		     struct error *error);

/* A size of 0 stays as it is. The device may have grown even after a failure. */
int library_resize(struct lamina_volume *volume, uint64_t size_bytes, uint64_t physical_bytes,
		   lamina_record_function *record, void *context, struct error *error);

/*
 * Gives the volume as it is at this instant, as an adapted device that can be read once. The blocks
 * that clients overwrite meanwhile are kept in the file, which is empty and stays the caller's.
 */
struct device *library_start_backup(struct lamina_volume *volume, int fd, struct error *error);

/* While a backup lasts, about ten times a second. */
void library_tend_backup(struct lamina_volume *volume);

/* Once that device is idle. An error says why reading it had begun to fail. */
int library_end_backup(struct lamina_volume *volume, struct error *error);
