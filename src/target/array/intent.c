/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * An announcement costs a flush of every holder, so the array is cut into spans of many regions,
 * and one round of writes serves all requests that are waiting.
 */
#include "target/array/intent.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "block/blocking.h"
#include "util/bytes.h"

#define SPANS_MAX 4096
#define SPAN_MIN_BYTES (64 * MIB)

#define BITMAP_MAGIC 0x6d746962
#define BITMAP_VERSION_HOST_ORDER 3
#define BITMAP_VERSION_LITTLE_ENDIAN 4
enum {
	BITMAP_VERSION = 4,
	BITMAP_EVENTS = 24,
	BITMAP_EVENTS_CLEARED = 32,
	BITMAP_REGION_BYTES = 52,
};

struct intent {
	const struct intent_holder *holders;
	unsigned holder_count;
	const struct line *line;
	unsigned span_shift;
	uint8_t *ones, *zeros; /* Enough for the bits of any span. */

	/* Set when a round has ended, which releases its writes to intent_covers. */
	atomic_bool is_announced[SPANS_MAX];
	atomic_bool stays_dirty;

	pthread_mutex_t lock;
	struct work_task *waiting; /* Owner: lock. */
	bool is_in_round;	   /* Owner: lock. */

	/* Owner: the round. */
	struct work_task *served;
	bool is_wanted[SPANS_MAX]; /* By this round or an earlier one. */
	bool has_dirty_headers;
	unsigned holder, step; /* A holder's steps are its headers, the spans and a flush. */
	struct request *carrier;
};

uint64_t intent_bitmap_bytes(const struct intent_holder *holder, uint64_t size_bytes)
{
	return holder->region_bytes ? (size_bytes - 1) / holder->region_bytes / 8 + 1 : 0;
}

int intent_add_md_bitmap(struct intent_holder *holder, struct device *device, uint64_t offset_bytes,
			 uint64_t events, uint64_t size_bytes, struct error *error)
{
	struct intent_header *header = &holder->headers[holder->header_count++];
	uint32_t version;

	header->offset_bytes = offset_bytes;
	if (device_read(device, offset_bytes, header->dirty, INTENT_HEADER_BYTES, error) < 0)
		return -1;
	version = get_le32(header->dirty + BITMAP_VERSION);
	holder->region_bytes = get_le32(header->dirty + BITMAP_REGION_BYTES);
	holder->bits_offset_bytes = offset_bytes + INTENT_HEADER_BYTES;
	if (get_le32(header->dirty) != BITMAP_MAGIC ||
	    (version != BITMAP_VERSION_HOST_ORDER && version != BITMAP_VERSION_LITTLE_ENDIAN) ||
	    !is_power_of_2(holder->region_bytes) || holder->region_bytes < SECTOR_BYTES ||
	    size_bytes / holder->region_bytes >= INTENT_REGIONS_MAX ||
	    !device_contains(device, holder->bits_offset_bytes,
			     intent_bitmap_bytes(holder, size_bytes)))
		return error_set(error, ERROR_DAMAGED,
				 "the write-intent bitmap in %s is damaged, or of an unknown kind",
				 device->name);
	memcpy(header->clean, header->dirty, INTENT_HEADER_BYTES);
	put_le64(header->dirty + BITMAP_EVENTS, events + 1);
	put_le64(header->clean + BITMAP_EVENTS, events + 2);
	/* Or a member that was away would be brought up to date from the bits alone. */
	put_le64(header->clean + BITMAP_EVENTS_CLEARED, events + 2);
	return 0;
}

static struct device *device_of(const struct intent *intent, const struct intent_holder *holder)
{
	return intent->line->inputs[holder->input].device;
}

static unsigned span_of(const struct intent *intent, uint64_t offset_bytes)
{
	return (unsigned)(offset_bytes >> intent->span_shift);
}

static unsigned span_count(const struct intent *intent)
{
	return span_of(intent, intent->line->size_bytes - 1) + 1;
}

/* The write that sets the bits of a span. */
static struct request bits_of(const struct intent *intent, const struct intent_holder *holder,
			      unsigned span, bool is_dirty)
{
	const uint64_t each_bytes = intent_bitmap_bytes(holder, UINT64_C(1) << intent->span_shift);
	const uint64_t all_bytes = intent_bitmap_bytes(holder, intent->line->size_bytes);

	return (struct request){
		.op = REQUEST_WRITE,
		.offset_bytes = holder->bits_offset_bytes + span * each_bytes,
		.length_bytes = min_u64(each_bytes, all_bytes - span * each_bytes),
		.data = is_dirty == holder->clears_bits ? intent->zeros : intent->ones,
	};
}

struct intent *intent_create(const struct intent_holder *holders, unsigned holder_count,
			     const struct line *line, struct error *error)
{
	struct intent *intent = calloc(1, sizeof(*intent));
	uint64_t span_bytes = SPAN_MIN_BYTES, bits_bytes = 1,
		 carrier_bytes = sizeof(struct request);

	if (!intent) {
		(void)error_no_memory(error);
		return NULL;
	}
	intent->holders = holders;
	intent->holder_count = holder_count;
	intent->line = line;
	pthread_mutex_init(&intent->lock, NULL);
	for (unsigned i = 0; i < holder_count; i++)
		span_bytes = max_u64(span_bytes, 8 * holders[i].region_bytes);
	while (line->size_bytes / span_bytes >= SPANS_MAX)
		span_bytes *= 2;
	intent->span_shift = (unsigned)__builtin_ctzll(span_bytes);
	for (unsigned i = 0; i < holder_count; i++) {
		bits_bytes = max_u64(bits_bytes, intent_bitmap_bytes(&holders[i], span_bytes));
		carrier_bytes =
			max_u64(carrier_bytes, device_of(intent, &holders[i])->request_bytes);
	}
	intent->ones = malloc(bits_bytes);
	intent->zeros = calloc(1, bits_bytes);
	intent->carrier = malloc(carrier_bytes);
	if (!intent->ones || !intent->zeros || !intent->carrier) {
		intent_destroy(intent);
		(void)error_no_memory(error);
		return NULL;
	}
	memset(intent->ones, 0xff, bits_bytes);
	return intent;
}

void intent_destroy(struct intent *intent)
{
	if (!intent)
		return;
	pthread_mutex_destroy(&intent->lock);
	free(intent->ones);
	free(intent->zeros);
	free(intent->carrier);
	free(intent);
}

bool intent_covers(const struct intent *intent, const struct request *request)
{
	const unsigned last = span_of(intent, request_end(request) - 1);

	for (unsigned span = span_of(intent, request->offset_bytes); span <= last; span++) {
		if (!atomic_load_explicit(&intent->is_announced[span], memory_order_acquire))
			return false;
	}
	return true;
}

/* Fills the carrier for the holder's next step. False if that step has nothing to do. */
static bool plan_step(struct intent *intent, const struct intent_holder *holder)
{
	const unsigned step = intent->step++;
	const unsigned span = step - holder->header_count;

	if (step < holder->header_count) {
		*intent->carrier = (struct request){
			.op = REQUEST_WRITE,
			.offset_bytes = holder->headers[step].offset_bytes,
			.length_bytes = INTENT_HEADER_BYTES,
			.data = (void *)holder->headers[step].dirty,
		};
		return !intent->has_dirty_headers;
	}
	if (span == span_count(intent)) {
		*intent->carrier = (struct request){.op = REQUEST_FLUSH};
		intent->holder++;
		intent->step = 0;
		return holder->region_bytes || !intent->has_dirty_headers;
	}
	if (!holder->region_bytes || !intent->is_wanted[span] ||
	    atomic_load(&intent->is_announced[span]))
		return false;
	*intent->carrier = bits_of(intent, holder, span, true);
	return true;
}

static void step_done(struct request *carrier);

static bool take_step(struct intent *intent)
{
	while (intent->holder < intent->holder_count) {
		const struct intent_holder *holder = &intent->holders[intent->holder];

		if (!plan_step(intent, holder))
			continue;
		intent->carrier->done = step_done;
		intent->carrier->owner = intent;
		device_submit(device_of(intent, holder), intent->carrier);
		return true;
	}
	return false;
}

/* Gives those who were served their result. Returns those who are waiting for another round. */
static struct work_task *end_round(struct intent *intent, int status)
{
	struct work_task *served = intent->served, *waiting;

	for (unsigned span = 0; !status && span < span_count(intent); span++)
		atomic_store_explicit(&intent->is_announced[span], intent->is_wanted[span],
				      memory_order_release);
	intent->has_dirty_headers |= !status;

	pthread_mutex_lock(&intent->lock);
	waiting = intent->waiting;
	intent->waiting = NULL;
	intent->is_in_round = waiting != NULL;
	pthread_mutex_unlock(&intent->lock);

	/* Once the last request is gone, so may the intent be. */
	while (served) {
		struct request *request = CONTAINER_OF(served, struct request, task);

		served = served->next;
		request->status = status;
		work_post(request->device->engine->scheduler, request->worker, &request->task);
	}
	return waiting;
}

static void run_rounds(struct intent *intent, struct work_task *tasks)
{
	for (; tasks; tasks = end_round(intent, 0)) {
		bool is_needed = false;

		intent->served = tasks;
		for (; tasks; tasks = tasks->next) {
			const struct request *request = CONTAINER_OF(tasks, struct request, task);

			for (unsigned span = span_of(intent, request->offset_bytes);
			     span <= span_of(intent, request_end(request) - 1); span++)
				intent->is_wanted[span] = true;
		}
		intent->holder = intent->step = 0;
		for (unsigned span = 0; !is_needed && span < span_count(intent); span++)
			is_needed = intent->is_wanted[span] != intent->is_announced[span];
		if (is_needed && take_step(intent))
			return;
	}
}

static void step_done(struct request *carrier)
{
	struct intent *intent = carrier->owner;

	if (carrier->status || !take_step(intent))
		run_rounds(intent, end_round(intent, carrier->status));
}

void intent_announce(struct intent *intent, struct request *request)
{
	bool is_first;

	pthread_mutex_lock(&intent->lock);
	is_first = !intent->is_in_round;
	intent->is_in_round = true;
	request->task.next = intent->waiting;
	if (!is_first)
		intent->waiting = &request->task;
	pthread_mutex_unlock(&intent->lock);
	if (is_first)
		run_rounds(intent, &request->task);
}

void intent_keep_dirty(struct intent *intent)
{
	atomic_store(&intent->stays_dirty, true);
}

bool intent_is_open(const struct intent *intent)
{
	return intent->has_dirty_headers && !atomic_load(&intent->stays_dirty);
}

void intent_adopt(struct intent *intent)
{
	for (unsigned span = 0; span < span_count(intent); span++)
		intent->is_wanted[span] = true;
}

/* The bitmap's header is durable before any bit goes, so a member that was away is never missed. */
static int withdraw_from(struct intent *intent, const struct intent_holder *holder,
			 struct error *error)
{
	struct device *device = device_of(intent, holder);

	for (unsigned i = holder->header_count; i-- > 0;) {
		if (device_write_durably(device, holder->headers[i].offset_bytes,
					 holder->headers[i].clean, INTENT_HEADER_BYTES, error) < 0)
			return -1;
	}
	for (unsigned span = 0; holder->region_bytes && span < span_count(intent); span++) {
		const struct request bits = bits_of(intent, holder, span, false);

		if (intent->is_wanted[span] && device_write(device, bits.offset_bytes, bits.data,
							    bits.length_bytes, error) < 0)
			return -1;
	}
	return holder->region_bytes ? device_flush(device, error) : 0;
}

int intent_withdraw(struct intent *intent, struct error *error)
{
	for (unsigned i = 0; i < intent->holder_count; i++) {
		if (withdraw_from(intent, &intent->holders[i], error) < 0)
			return -1;
	}
	return 0;
}
