/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * A device: anything that holds or transforms blocks. Stores and layers embed this structure.
 *
 * A device sees only requests that lie inside it, in whole blocks, with aligned buffers; reads and
 * writes of at most one piece; and no change if it is read-only. device_adapt (block/adapt.h) lifts
 * the limits on alignment and length, and whoever builds a stack adapts each device before using
 * it. So a layer receives tidy requests, and may send any request down.
 *
 * A layer does not own the devices below it. They are closed after it.
 */
#pragma once

#include "block/engine.h"
#include "block/request.h"

/* The longest read or write that a device sees, unless one block is longer: half of an L2 cache. */
#define DEVICE_PIECE_BYTES (128 * KIB)
#define DEVICE_BLOCK_MAX_BYTES ENGINE_ZEROS_BYTES

struct figures;

struct device_ops {
	/* What the statistics call a store or layer. Without it, the device has no meter. */
	const char *kind;
	bool is_store;
	bool discards_to_zeros; /* What was discarded reads as zeros, parts of blocks included. */
	/* On any worker, and on several at once. Never blocks. Ends in request_complete. */
	void (*submit)(struct device *device, struct request *request);
	/* Not on a worker, with no request in flight. Frees the device even if it fails. */
	int (*close)(struct device *device, struct error *error);
	/* Optional. Not on a worker, at any time. Sets what it knows of stats/figures.h. */
	void (*report)(struct device *device, struct figures *figures);
	/* Optional, for a store. As device_grow, which then sets the size. */
	int (*grow)(struct device *device, uint64_t size_bytes, struct error *error);
};

/* Constant once the device is open, except that the size of a served volume can grow. */
struct device {
	const struct device_ops *ops;
	struct engine *engine;
	const char *name;	/* For messages: the image's, usually. Outlives the device. */
	struct device *wrapped; /* Of an adapter: what is next inside it. Otherwise NULL. */

	uint64_t size_bytes;	       /* Whole blocks. */
	uint32_t block_bytes;	       /* A power of two. */
	uint32_t natural_block_bytes;  /* Smaller writes are slow, even where they are allowed. */
	uint32_t data_alignment_bytes; /* Of buffers' addresses: a power of two, at most 4096. */
	uint32_t cost_ns_per_kib; /* Rough CPU time of a read or write, layers below included. */
	bool read_only;
	bool discards;	      /* Whether a discard can do anything. It is harmless either way. */
	bool fails_unwritten; /* Reading a block that was never written is an error. */

	uint32_t lower_offset_bytes; /* Where the nested request starts in a request. */
	uint32_t request_bytes;
};

/* A writable, empty device with 1-byte blocks, which keeps state_bytes with each request. */
void device_init(struct device *device, const struct device_ops *ops, struct engine *engine,
		 const char *name, size_t state_bytes);

/* The same, with lower's properties for a start, and room in each request for one to lower. */
void device_init_on(struct device *device, const struct device_ops *ops, const struct device *lower,
		    size_t state_bytes);

/* Workers only. Takes the request. Its done runs exactly once, here, and never inside this call. */
void device_submit(struct device *device, struct request *request);

/*
 * The same for a request that serves another, given that one's stopwatch, so that its waits count
 * as the other's too. Only one in flight may have it. NULL is fine.
 */
void device_submit_timed(struct device *device, struct request *request,
			 struct stopwatch *stopwatch);

/* Instead of completing a request: lets the device below have it as it is, state and all. */
void device_forward(struct device *lower, struct request *request);

/* Not on a worker. It does not flush. NULL is fine. */
int device_close(struct device *device, struct error *error);

/* The same, after work that gave that status. Returns the first failure. */
int device_close_after(struct device *device, int status, struct error *error);

static inline uint64_t device_piece_bytes(const struct device *device)
{
	return max_u64(DEVICE_PIECE_BYTES, device->block_bytes);
}

static inline uint32_t device_cost_ns(const struct device *device, uint64_t length_bytes)
{
	return (uint32_t)min_u64(UINT32_MAX, length_bytes * device->cost_ns_per_kib / KIB);
}

/* For an export, whose device may grow at any time. It pairs with device_set_size. */
static inline uint64_t device_size(const struct device *device)
{
	return __atomic_load_n(&device->size_bytes, __ATOMIC_ACQUIRE);
}

/* Any thread, once all devices below have that size. */
static inline void device_set_size(struct device *device, uint64_t size_bytes)
{
	__atomic_store_n(&device->size_bytes, size_bytes, __ATOMIC_RELEASE);
}

static inline bool device_contains(const struct device *device, uint64_t offset_bytes,
				   uint64_t length_bytes)
{
	const uint64_t size_bytes = device_size(device);

	return offset_bytes <= size_bytes && length_bytes <= size_bytes - offset_bytes;
}
