/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What the program's exports need of an open volume, beyond <lamina/lamina.h>. */
#pragma once

#include <lamina/lamina.h>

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
 * larger sectors, and firmware boots from nothing else.
 */
uint32_t library_disk_sector_bytes(const struct served_volume *volume);

/* Has the volume keep statistics: see block/meter.h. */
void library_meter(struct lamina_options *options);
