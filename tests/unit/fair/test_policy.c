/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The policy between simulated clients and a simulated store, on a virtual clock. */
#include "export/fair/policy.h"
#include "unit.h"
#include "util/macros.h"

#define USERS_MAX 3
#define SERVERS_MAX 64
#define PIECE_BYTES (128 * KIB)

/* It keeps that many requests out, and takes a moment to replace each. */
struct user {
	struct fair_terms terms;
	unsigned depth;
	uint64_t bytes;
	uint64_t start_ns;

	unsigned queued;
	uint64_t done;
};

/* A piece that is in the store, or a request that its client is about to send. */
struct event {
	uint64_t at_ns, started_ns;
	unsigned user;
	bool is_arrival;
};

struct world {
	struct user users[USERS_MAX];
	unsigned servers; /* Pieces that the store works on at once. The rest queue in it. */
	uint64_t service_ns;

	struct fair_account accounts[USERS_MAX];
	struct fair_policy policy;
	uint64_t free_at_ns[SERVERS_MAX];
	struct event events[1024];
	unsigned event_count, deepest;
	uint64_t now_ns, retry_ns, retries;
};

#define THINK_NS (30 * NS_PER_US)
#define ORIGIN_NS (1000 * NS_PER_S)

static struct user user(unsigned weight, enum fair_class class, unsigned depth, uint64_t bytes)
{
	return (struct user){
		.terms = {.weight = weight, .class = class}, .depth = depth, .bytes = bytes};
}

static struct fair_piece piece_of(const struct user *user)
{
	return (struct fair_piece){REQUEST_READ, user->bytes, .moves_data = true, .is_first = true};
}

static void add_event(struct world *world, unsigned user, uint64_t at_ns, bool is_arrival)
{
	assert_true(world->event_count < ARRAY_LENGTH(world->events));
	world->events[world->event_count++] =
		(struct event){at_ns, world->now_ns, user, is_arrival};
}

static void offer(struct world *world, unsigned index)
{
	const struct fair_piece piece = piece_of(&world->users[index]);

	if (world->users[index].queued && !world->accounts[index].is_waiting)
		fair_policy_offer(&world->policy, &world->accounts[index], &piece, world->now_ns);
}

static void dispatch(struct world *world)
{
	struct fair_account *account;

	while ((account = fair_policy_start(&world->policy, world->now_ns, &world->retry_ns))) {
		unsigned index = (unsigned)(account - world->accounts);
		uint64_t *soonest = world->free_at_ns;

		for (unsigned i = 1; i < world->servers; i++) {
			if (world->free_at_ns[i] < *soonest)
				soonest = &world->free_at_ns[i];
		}
		*soonest = max_u64(*soonest, world->now_ns) + world->service_ns;
		add_event(world, index, *soonest, false);
		world->deepest = (unsigned)max_u64(world->deepest, world->policy.depth.in_flight);
		world->users[index].queued--;
		offer(world, index);
	}
	assert_true(world->retry_ns > world->now_ns);
}

static void happen(struct world *world, struct event event)
{
	struct user *user = &world->users[event.user];
	const struct fair_piece piece = piece_of(user);

	if (event.is_arrival) {
		user->queued++;
		offer(world, event.user);
		return;
	}
	fair_policy_end(&world->policy, &world->accounts[event.user], &piece,
			world->now_ns - event.started_ns, world->now_ns);
	user->done++;
	add_event(world, event.user, world->now_ns + THINK_NS, true);
}

static void begin(struct world *world)
{
	world->now_ns = ORIGIN_NS;
	world->retry_ns = FAIR_NEVER;
	fair_policy_init(&world->policy, world->accounts, USERS_MAX);
	for (unsigned i = 0; i < USERS_MAX; i++) {
		const struct user *each = &world->users[i];

		world->accounts[i].terms =
			each->depth ? each->terms : user(100, FAIR_BEST_EFFORT, 0, 0).terms;
		for (unsigned j = 0; j < each->depth; j++)
			add_event(world, i, ORIGIN_NS + each->start_ns, true);
	}
}

/* Counts anew what each user gets done in that time. */
static void run(struct world *world, uint64_t duration_ns)
{
	uint64_t end_ns;

	if (!world->now_ns)
		begin(world);
	end_ns = world->now_ns + duration_ns;
	world->deepest = 0;
	for (unsigned i = 0; i < USERS_MAX; i++)
		world->users[i].done = 0;
	for (;;) {
		struct event *next = NULL;

		for (unsigned i = 0; i < world->event_count; i++) {
			if (world->events[i].at_ns < (next ? next->at_ns : world->retry_ns))
				next = &world->events[i];
		}
		world->now_ns = min_u64(end_ns, next ? next->at_ns : world->retry_ns);
		if (world->now_ns == end_ns)
			return;
		if (next) {
			struct event event = *next;

			*next = world->events[--world->event_count];
			happen(world, event);
		} else {
			world->retries++;
		}
		dispatch(world);
	}
}

#define assert_near(value, expected, percent)                                                      \
	assert_in_range(value, (expected) * (100 - (percent)) / 100,                               \
			(expected) * (100 + (percent)) / 100)

static uint64_t bytes_of(const struct world *world, unsigned index)
{
	return world->users[index].done * world->users[index].bytes;
}

static void test_weights_hold_at_any_depth_on_any_slow_store(void **state)
{
	static const unsigned depths[] = {1, 2, 8, 32}, servers[] = {1, 4, 64};
	static const uint64_t services_ns[] = {500 * NS_PER_US, 10 * NS_PER_MS};

	for (size_t i = 0; i < 24; i++) {
		struct world world = {.servers = servers[i % 3], .service_ns = services_ns[i / 12]};

		for (unsigned j = 0; j < USERS_MAX; j++)
			world.users[j] = user(100U << j, FAIR_BEST_EFFORT, depths[i / 3 % 4], 4096);
		run(&world, 20 * world.service_ns);
		run(&world, (world.servers == 1 ? 1000 : 300) * world.service_ns);
		assert_near(2 * world.users[0].done, world.users[1].done, 5);
		assert_near(4 * world.users[0].done, world.users[2].done, 5);
	}
}

static void test_bytes_are_shared_and_not_requests(void **state)
{
	struct world world = {.users = {user(100, FAIR_BEST_EFFORT, 32, 16 * KIB),
					user(100, FAIR_BEST_EFFORT, 32, PIECE_BYTES)},
			      .servers = 1,
			      .service_ns = NS_PER_MS};

	run(&world, 2 * NS_PER_S);
	assert_near(bytes_of(&world, 0), bytes_of(&world, 1), 5);
	assert_near(world.users[0].done + world.users[1].done, 2000, 1);
}

static void test_a_latecomer_is_owed_nothing_for_its_absence(void **state)
{
	struct world world = {.users = {user(100, FAIR_BEST_EFFORT, 8, 4096),
					user(100, FAIR_BEST_EFFORT, 8, 4096)},
			      .servers = 1,
			      .service_ns = NS_PER_MS};

	world.users[1].start_ns = 5 * NS_PER_S;
	run(&world, 5 * NS_PER_S);
	run(&world, NS_PER_S);
	assert_near(world.users[0].done, 500, 5);
}

static void test_depth_fills_a_wide_store_and_keeps_a_narrow_one_short(void **state)
{
	for (unsigned servers = 1; servers <= SERVERS_MAX; servers *= 8) {
		struct world world = {.users = {user(100, FAIR_BEST_EFFORT, 200, PIECE_BYTES),
						user(100, FAIR_BEST_EFFORT, 200, PIECE_BYTES)},
				      .servers = servers,
				      .service_ns = 2 * NS_PER_MS};

		run(&world, 600 * NS_PER_MS);
		run(&world, 200 * NS_PER_MS);
		assert_near(world.users[0].done + world.users[1].done, 100 * servers, 3);
		assert_in_range(world.deepest, servers, 3 * servers + 3);
	}
}

static void test_a_light_client_waits_behind_few_pieces_of_a_flood(void **state)
{
	struct world world = {.users = {user(100, FAIR_BEST_EFFORT, 256, PIECE_BYTES),
					user(100, FAIR_BEST_EFFORT, 1, 4096)},
			      .servers = 1,
			      .service_ns = NS_PER_MS};

	run(&world, 500 * NS_PER_MS);
	run(&world, NS_PER_S);
	assert_in_range(world.users[1].done, 1000 / 6, 1000);
}

/* By bytes alone, the flood would get one piece for every 64 of the other's requests. */
static void test_waiting_for_a_light_client_leaves_another_its_share_of_time(void **state)
{
	struct world world = {.users = {user(50, FAIR_BEST_EFFORT, 16, PIECE_BYTES),
					user(100, FAIR_BEST_EFFORT, 1, 4096)},
			      .servers = 64,
			      .service_ns = NS_PER_MS};

	run(&world, NS_PER_S);
	run(&world, NS_PER_S);
	assert_in_range(world.users[0].done, 16 * 1000 / 4, 16 * 1000 / 2);
}

static void test_nobody_is_waited_for_with_equal_weights_or_a_quick_store(void **state)
{
	struct world equal = {.users = {user(100, FAIR_BEST_EFFORT, 16, 4096),
					user(100, FAIR_BEST_EFFORT, 1, 4096)},
			      .servers = 64,
			      .service_ns = NS_PER_MS};
	struct world quick = equal;

	quick.users[1].terms.weight = 1000;
	quick.service_ns = 70 * NS_PER_US;
	run(&equal, NS_PER_S);
	run(&quick, NS_PER_S / 10);
	assert_near(equal.users[0].done, 16 * 970, 3);
	assert_near(quick.users[0].done, 16 * 1000, 3);
}

static void test_classes_go_in_order_with_a_trickle_for_the_lower(void **state)
{
	for (enum fair_class class = FAIR_REAL_TIME; class < FAIR_IDLE; class ++) {
		struct world world = {
			.users = {user(1, class, 32, 4096), user(1000, class + 1, 32, 4096)},
			.servers = 1,
			.service_ns = NS_PER_MS};

		run(&world, 100 * NS_PER_MS);
		run(&world, 2 * NS_PER_S);
		assert_in_range(world.users[1].done, 9, 11);
		assert_near(world.users[0].done, 1990, 1);
	}
}

static void test_the_trickle_is_for_each_client_whatever_its_weight(void **state)
{
	for (enum fair_class class = FAIR_BEST_EFFORT; class <= FAIR_IDLE; class ++) {
		struct world world = {.users = {user(1000, class, 32, 4096),
						user(1, class, 32, 4096),
						user(100, FAIR_REAL_TIME, 32, 4096)},
				      .servers = 1,
				      .service_ns = NS_PER_MS};

		run(&world, 100 * NS_PER_MS);
		run(&world, 2 * NS_PER_S);
		assert_in_range(world.users[0].done, 9, 11);
		assert_in_range(world.users[1].done, 9, 11);
	}
}

static void test_idle_class_stays_out_between_the_requests_of_another(void **state)
{
	struct world world = {.users = {user(100, FAIR_BEST_EFFORT, 1, 4096),
					user(100, FAIR_IDLE, 32, PIECE_BYTES)},
			      .servers = 4,
			      .service_ns = NS_PER_MS};

	world.users[0].start_ns = NS_PER_S;
	run(&world, NS_PER_S);
	assert_near(world.users[1].done, 4000, 1);
	run(&world, 100 * NS_PER_MS);
	run(&world, NS_PER_S);
	assert_in_range(world.users[1].done, 4, 6);
}

static void test_limits_hold_and_leave_the_rest_to_lower_classes(void **state)
{
	struct world world = {.users = {user(1000, FAIR_REAL_TIME, 8, 4096),
					user(1000, FAIR_BEST_EFFORT, 8, PIECE_BYTES),
					user(1, FAIR_IDLE, 8, 4096)},
			      .servers = 1,
			      .service_ns = NS_PER_MS};

	world.users[0].terms.iops = 100;
	world.users[1].terms.bytes_per_s = 10 * MIB;
	run(&world, 2 * NS_PER_S);
	assert_near(world.users[0].done, 200, 2);
	assert_near(bytes_of(&world, 1), 20 * MIB, 2);
	assert_near(world.users[2].done, 2000 - 200 - 160, 2);
}

static void test_a_limit_is_not_polled_and_ends_when_lifted(void **state)
{
	struct world world = {.users = {user(100, FAIR_BEST_EFFORT, 8, 4096)},
			      .servers = 1,
			      .service_ns = NS_PER_MS};

	world.users[0].terms.bytes_per_s = 1;
	run(&world, 10000 * NS_PER_S);
	assert_int_equal(world.users[0].done, 3);
	assert_int_equal(world.retries, 2);
	world.policy.is_lifted = true;
	dispatch(&world);
	run(&world, 100 * NS_PER_MS);
	assert_near(world.users[0].done, 100, 2);
}

static void test_a_drain_passes_limits_and_classes_and_is_paid_for(void **state)
{
	struct world world = {
		.users = {user(1, FAIR_IDLE, 8, 4096), user(1000, FAIR_REAL_TIME, 32, 4096)},
		.servers = 1,
		.service_ns = NS_PER_MS};

	world.users[0].terms.iops = 1;
	run(&world, NS_PER_S);
	world.accounts[0].drains = 1;
	run(&world, NS_PER_S);
	assert_near(world.users[0].done, 1000, 2);
	assert_in_range(world.users[1].done, 4, 20);
	world.accounts[0].drains = 0;
	run(&world, 100 * NS_PER_MS);
	run(&world, 3 * NS_PER_S);
	assert_int_equal(world.users[0].done, 0);
	assert_near((world.accounts[0].repaid_ns - ORIGIN_NS) / NS_PER_S, 1000, 2);
}

static void test_shares_hold_while_the_count_of_service_wraps(void **state)
{
	struct world world = {.users = {user(100, FAIR_BEST_EFFORT, 8, 4096),
					user(300, FAIR_BEST_EFFORT, 8, 4096)},
			      .servers = 1,
			      .service_ns = NS_PER_MS};

	begin(&world);
	for (unsigned i = 0; i < USERS_MAX; i++)
		world.accounts[i].service = UINT64_MAX - MIB;
	run(&world, NS_PER_S);
	assert_near(world.users[0].done, 250, 5);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_weights_hold_at_any_depth_on_any_slow_store),
		cmocka_unit_test(test_bytes_are_shared_and_not_requests),
		cmocka_unit_test(test_a_latecomer_is_owed_nothing_for_its_absence),
		cmocka_unit_test(test_depth_fills_a_wide_store_and_keeps_a_narrow_one_short),
		cmocka_unit_test(test_a_light_client_waits_behind_few_pieces_of_a_flood),
		cmocka_unit_test(test_waiting_for_a_light_client_leaves_another_its_share_of_time),
		cmocka_unit_test(test_nobody_is_waited_for_with_equal_weights_or_a_quick_store),
		cmocka_unit_test(test_classes_go_in_order_with_a_trickle_for_the_lower),
		cmocka_unit_test(test_the_trickle_is_for_each_client_whatever_its_weight),
		cmocka_unit_test(test_idle_class_stays_out_between_the_requests_of_another),
		cmocka_unit_test(test_limits_hold_and_leave_the_rest_to_lower_classes),
		cmocka_unit_test(test_a_limit_is_not_polled_and_ends_when_lifted),
		cmocka_unit_test(test_a_drain_passes_limits_and_classes_and_is_paid_for),
		cmocka_unit_test(test_shares_hold_while_the_count_of_service_wraps),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
