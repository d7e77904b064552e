/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The vdo layer's device, shared by the files that serve its requests. */
#pragma once

#include "target/vdo/fetch.h"
#include "target/vdo/lookup.h"
#include "target/vdo/recount.h"
#include "target/vdo/write/writer.h"

/* Constant once open. */
struct vdo {
	struct device device;
	struct vdo_disk disk;
	struct vdo_replay replay;
	struct vdo_map map;
	struct work_pool *fetch_pool;
	struct vdo_writer *writer; /* NULL if it is read-only. */
	struct vdo_usage usage;	   /* For the statistics, if it is read-only. */
	bool has_usage;
};

struct vdo_read_state {
	struct vdo_lookup lookup;
	struct vdo_fetch fetch; /* Its count grows as the mappings are found. */
	/* Only if there is a writer. */
	unsigned phase;	    /* From readers_enter. */
	struct vdo_job job; /* For a visit to the packer. */
};

enum vdo_run_kind {
	VDO_RUN_NONE,
	VDO_RUN_ZEROS,
	VDO_RUN_DATA,
	VDO_RUN_DAMAGED,
};

struct vdo_extent_state {
	struct vdo_lookup lookup;
	enum vdo_run_kind kind;
	uint64_t next_lbn; /* The run reaches this far. */
	uint64_t lookups;
	struct vdo_gaps gaps;
};

union vdo_request_state {
	struct vdo_read_state read;
	struct vdo_extent_state extent;
};

static inline struct vdo *vdo_of(const struct request *request)
{
	return CONTAINER_OF(request->device, struct vdo, device);
}

/* Prepares a lookup that borrows the request's nested one. */
static inline void vdo_lookup_init(struct vdo_lookup *lookup, struct request *request,
				   void (*resume)(struct vdo_lookup *lookup))
{
	lookup->map = &vdo_of(request)->map;
	lookup->super = &vdo_of(request)->disk.super;
	lookup->request = request_lower(request);
	lookup->resume = resume;
}

void vdo_read(struct request *request);
void vdo_find_extent(struct request *request);
