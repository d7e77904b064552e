/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The sparse files of a VMDK. A directory points to tables, and those point to grains of data. The
 * three kinds are the hosted one of VMware Workstation and VirtualBox, and ESXi's COWD and
 * seSparse.
 */
#pragma once

#include "format/container/header.h"

#define VMDK_TRACKS_CHANGES "VMware tracks its changed blocks, which QEMU would not do"

enum vmdk_sparse_kind {
	VMDK_NOT_SPARSE,
	VMDK_HOSTED,
	VMDK_COWD,
	VMDK_SESPARSE,
};

struct vmdk_sparse {
	enum vmdk_sparse_kind kind;
	uint64_t capacity_sectors; /* 0 if it is not sparse, or only holds a descriptor. */
	uint64_t grain_sectors, descriptor_sector;

	/* Private. */
	uint64_t directory_sector, directory_entries, table_entries;
	uint64_t backup_sector;		       /* Of a second directory, or 0. */
	uint64_t tables_sector, grains_sector; /* From which seSparse's entries count. */
	bool is_compressed, has_zero_grains, tracks_changes;
};

/* Decodes the header, and checks nothing. */
int vmdk_sparse_load(struct device *file, struct vmdk_sparse *sparse, struct error *error);

/*
 * For a file with a capacity. Notes in the container what QEMU would read or write wrongly. With an
 * arena, it makes the container's map too.
 */
int vmdk_sparse_check(struct device *file, const struct vmdk_sparse *sparse, struct arena *arena,
		      struct container *container, struct error *error);
