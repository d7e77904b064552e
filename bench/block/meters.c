/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Requests to a layer and a store that do nothing, by themselves, with meters, or with a valve. */
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>

#include "../measure.h"
#include "block/adapt.h"
#include "block/meter.h"
#include "block/valve.h"
#include "work/os.h"

#define DEPTH 32
#define REQUESTS 200000
#define ROUNDS 21
/* Two percent of a server's 4 KiB request at 300,000 a second. */
#define TARGET_NS 66

enum addition {
	NOTHING,
	METERS,
	VALVE,
	ADDITIONS
};

struct stack {
	struct engine *engine;
	struct device store, layer;
	struct device *adapted_store, *top;
	struct request *requests[DEPTH];
	unsigned unsent, unanswered;
	sem_t finished;
};

static void store_submit(struct device *device, struct request *request)
{
	request_complete(request, 0);
}

static void layer_submit(struct device *device, struct request *request)
{
	device_submit(CONTAINER_OF(device, struct stack, layer)->adapted_store,
		      request_clone(request, request_pass_up));
}

static const struct device_ops store_ops = {.kind = "store", .submit = store_submit};
static const struct device_ops layer_ops = {.kind = "layer", .submit = layer_submit};

static void send_next(struct stack *stack, struct request *request)
{
	if (!stack->unsent)
		return;
	stack->unsent--;
	device_submit(stack->top, request);
}

static void answered(struct request *request)
{
	struct stack *stack = request->owner;

	if (--stack->unanswered)
		send_next(stack, request);
	else
		sem_post(&stack->finished);
}

static void start(void *argument)
{
	struct stack *stack = argument;

	stack->unsent = stack->unanswered = REQUESTS;
	for (unsigned i = 0; i < DEPTH; i++)
		send_next(stack, stack->requests[i]);
}

static void *needed(void *pointer)
{
	if (!pointer) {
		fputs("bench-meters: out of memory\n", stderr);
		exit(1);
	}
	return pointer;
}

static void build(struct stack *stack, enum addition addition)
{
	const bool metered = addition == METERS;
	struct error error;

	stack->engine = needed(
		engine_create(&(struct engine_options){.threads = 1, .metered = metered}, &error));
	device_init(&stack->store, &store_ops, stack->engine, "", 0);
	stack->store.size_bytes = MIB;
	stack->adapted_store = needed(device_adapt(&stack->store, &error));
	device_init_on(&stack->layer, &layer_ops, stack->adapted_store, 0);
	stack->top = needed(device_adapt(&stack->layer, &error));
	if (metered)
		stack->top = needed(meter_open_client(stack->top, "", &error));
	if (addition == VALVE)
		stack->top = needed(valve_open(stack->top, &error));
	for (unsigned i = 0; i < DEPTH; i++) {
		stack->requests[i] = needed(malloc(stack->top->request_bytes));
		*stack->requests[i] =
			(struct request){.length_bytes = 4096, .done = answered, .owner = stack};
	}
	sem_init(&stack->finished, 0, 0);
}

static double time_round_ns(struct stack *stack)
{
	uint64_t start_ns = work_os_now_ns();

	engine_call(stack->engine, 0, start, stack);
	sem_wait(&stack->finished);
	return (double)(work_os_now_ns() - start_ns) / REQUESTS;
}

int main(void)
{
	static const char *const subjects[] = {
		[METERS] = "three meters add", [VALVE] = "the valve of --admin adds"};
	static struct stack stacks[ADDITIONS];
	double times_ns[ADDITIONS][ROUNDS];

	for (enum addition i = NOTHING; i < ADDITIONS; i++)
		build(&stacks[i], i);
	for (unsigned turn = 0; turn < ADDITIONS * ROUNDS; turn++)
		times_ns[turn % ADDITIONS][turn / ADDITIONS] =
			time_round_ns(&stacks[turn % ADDITIONS]);
	for (enum addition i = METERS; i < ADDITIONS; i++) {
		const double cost_ns =
			median(times_ns[i], ROUNDS) - median(times_ns[NOTHING], ROUNDS);

		printf("%s %.1f ns to a request; target %d ns: %s\n", subjects[i], cost_ns,
		       TARGET_NS, cost_ns <= TARGET_NS ? "met" : "MISSED");
	}
	return 0;
}
