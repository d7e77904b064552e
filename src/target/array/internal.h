/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What the parts of an array's device share. A request stays on the worker that submitted it. */
#pragma once

#include <stdatomic.h>

#include "block/range_lock.h"
#include "target/array/array.h"
#include "work/memory/pool.h"

#define CREW_MAX 16
/* For the chunks that one rebuilds another from: small enough to stay in the CPU's cache. */
#define SCRATCH_BYTES (2 * DEVICE_PIECE_BYTES)

/* Constant once it is open, but for has_warned. */
struct array {
	struct device device;
	struct device_ops ops;
	struct array_spec spec;
	uint64_t member_bytes;
	unsigned chunk_shift; /* For level 1, so large that all is one chunk. */
	unsigned columns;     /* With parity: the data chunks of a row. */
	bool is_degraded;
	size_t carrier_bytes;

	const struct galois *field; /* These two with parity. */
	struct work_pool *scratch;
	struct range_lock *writes; /* If it is writable. */
	struct intent *intent;	   /* If it has holders too. */
	atomic_bool has_warned[ARRAY_MEMBERS_MAX];
};

/* One transfer that a request needs of one member. */
struct errand {
	struct spot spot;
	uint64_t length_bytes;
	void *data;
	unsigned tag; /* The job's own. */
};

/* A stage of a request: errands that are run side by side. */
struct job {
	/* False if there is none left. Errands in flight have different seats. */
	bool (*next)(struct request *request, unsigned seat, struct errand *errand);
	void (*ended)(struct request *request, const struct request *carrier, unsigned member,
		      unsigned tag);
	void (*finished)(struct request *request);
};

struct crew {
	const struct job *job;
	unsigned busy;
	char *extra_carriers;
	size_t extra_carriers_bytes;
	uint8_t members[CREW_MAX], tags[CREW_MAX]; /* By seat. */
};

/* The part of a read that is being got in a roundabout way. */
struct detour {
	uint64_t offset_bytes, length_bytes;		/* In the array. */
	uint64_t failed[(ARRAY_MEMBERS_MAX + 63) / 64]; /* A bit for each member. */
	unsigned failures;
	bool is_spoilt;		    /* This attempt has met a failure. */
	uint8_t p_factor, q_factor; /* The data is the sum of the two syndromes times these. */
	struct row row;
	struct work_pool_loan scratch;
};

struct array_state {
	struct crew crew;
	uint64_t cursor; /* The job's own. */
	int status;
	union {
		struct {
			/* A bit for each chunk of the request: not there yet; and tried. */
			uint64_t lacking, tried;
			struct detour detour;
		};
		struct range_hold hold;
		uint64_t zero_bands; /* For an extent. */
	};
};

static inline struct array *array_of(const struct request *request)
{
	return CONTAINER_OF(request->device, struct array, device);
}

static inline struct array_state *state_of(struct request *request)
{
	return request_state(request);
}

/* Uses at most that many seats. Only one is certain, so nothing waits for memory. */
void crew_start(struct request *request, const struct job *job, uint64_t seats);

/* Sends the nested request, as the request's own operation, to a place on a member. */
void array_send(struct request *request, const struct errand *errand,
		void (*done)(struct request *lower));

void array_read(struct request *request);
void array_extent(struct request *request);

/* A write, a discard, a zeroing or a flush. */
void array_change(struct request *request);

/* Not on a worker. Makes all changes durable, and then withdraws the intent. */
int array_mark_clean(const struct array_spec *spec, struct intent *intent, struct error *error);
