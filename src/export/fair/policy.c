/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "export/fair/policy.h"

#include <assert.h>

#include "util/macros.h"

#define DEPTH_LEAST 4
/* The depth is not cut for a client that has had the store to itself for this long. */
#define ALONE_NS (10 * NS_PER_S)
#define BUSY_RETRY_NS (3 * NS_PER_MS)

/* A turn keeps a client's neighbouring pieces together, and bounds the unfairness of that. */
#define TURN_PIECES 8
#define TURN_NS (4 * NS_PER_MS)

#define COST_LEAST_BYTES (4 * KIB)
#define SPACE_COST_MOST_BYTES (128 * KIB)
/* A client that falls behind, by pausing or by its limits, can make up this many pieces. */
#define CREDIT_PIECES 16
/* And this much time at its limits, so that a late timer costs it nothing. */
#define BURST_NS (20 * NS_PER_MS)

#define IDLE_WAIT_NS (8 * NS_PER_MS)
/* On a quicker store, waiting for a client would cost the others more than it gained. */
#define SLOW_STORE_NS (250 * NS_PER_US)
#define HELD_MOST_NS (125 * NS_PER_MS)
#define HELD_AGAIN_NS (100 * NS_PER_MS)
#define TRICKLE_NS (200 * NS_PER_MS)

/* It declares its first argument. NOLINTBEGIN(bugprone-macro-parentheses) */
#define FOR_EACH_ACCOUNT(account, policy)                                                          \
	for (struct fair_account *account = (policy)->accounts;                                    \
	     account < (policy)->accounts + (policy)->count; account++)
/* NOLINTEND(bugprone-macro-parentheses) */

void fair_policy_init(struct fair_policy *policy, struct fair_account *accounts, unsigned count)
{
	*policy = (struct fair_policy){
		.accounts = accounts,
		.count = count,
		.depth = {.least = DEPTH_LEAST, .most = FAIR_DEPTH_MAX},
	};
}

static bool is_behind(uint64_t service, uint64_t other_service)
{
	return (int64_t)(service - other_service) < 0;
}

static bool is_active(const struct fair_policy *policy, const struct fair_account *account,
		      uint64_t within_ns)
{
	return account->is_waiting || account->in_flight ||
	       (account->ended_ns && policy->now_ns < account->ended_ns + within_ns);
}

/* When its limits allow the piece that waits, or else any piece. */
static uint64_t due_ns(const struct fair_account *account)
{
	bool counts = !account->is_waiting || account->next.is_first;
	bool moves_data = !account->is_waiting || account->next.moves_data;

	return max_u64(counts ? account->request_due_ns : 0,
		       moves_data ? account->bytes_due_ns : 0);
}

/* Until when the client is likely to want the store, if it is given that long to ask again. */
static uint64_t expected_until_ns(const struct fair_policy *policy,
				  const struct fair_account *account, uint64_t wait_ns)
{
	if (due_ns(account) > policy->now_ns || !is_active(policy, account, wait_ns))
		return 0;
	return (account->is_waiting || account->in_flight ? policy->now_ns : account->ended_ns) +
	       wait_ns;
}

static uint64_t rivals_weight(const struct fair_policy *policy, const struct fair_account *account)
{
	uint64_t weight = 0;

	FOR_EACH_ACCOUNT(other, policy) {
		if (other != account && other->terms.class == account->terms.class &&
		    is_active(policy, other, IDLE_WAIT_NS))
			weight += other->terms.weight;
	}
	return weight;
}

/*
 * Sharing by bytes with a client that moves few would leave the store unused. So a client is held
 * only while it still has the store for its weight's share of the time.
 */
static void pass_time(struct fair_policy *policy, uint64_t now_ns)
{
	uint64_t passed_ns = now_ns - policy->now_ns;

	assert(now_ns >= policy->now_ns);
	if (!passed_ns)
		return;
	FOR_EACH_ACCOUNT(account, policy) {
		if (account->in_flight && account->held_ns)
			account->held_ns -=
				min_u64(account->held_ns, min_u64(passed_ns, NS_PER_S) *
								  rivals_weight(policy, account) /
								  account->terms.weight);
		else if (!account->in_flight && account->is_held)
			account->held_ns = min_u64(account->held_ns + passed_ns, HELD_MOST_NS);
		if (account->held_ns == HELD_MOST_NS || account->held_ns <= HELD_AGAIN_NS)
			account->is_excused = account->held_ns == HELD_MOST_NS;
	}
	policy->now_ns = now_ns;
}

/* The idle wait: until when the client stands back for one of more weight that is behind it. */
static uint64_t held_until_ns(const struct fair_policy *policy, const struct fair_account *account)
{
	uint64_t until_ns = 0;

	FOR_EACH_ACCOUNT(other, policy) {
		uint64_t wait_ns = min_u64(2 * other->latency_ns, IDLE_WAIT_NS);

		if (other->terms.class == account->terms.class &&
		    other->terms.weight > account->terms.weight && !other->is_waiting &&
		    other->latency_ns >= SLOW_STORE_NS &&
		    is_behind(other->service, account->service))
			until_ns = max_u64(until_ns, expected_until_ns(policy, other, wait_ns));
	}
	return account->is_excused ? 0 : until_ns;
}

/* Until when a higher class keeps the client out. Best effort may keep one piece in flight. */
static uint64_t outranked_until_ns(const struct fair_policy *policy,
				   const struct fair_account *account)
{
	bool yields = account->terms.class == FAIR_IDLE;
	uint64_t until_ns = 0;

	FOR_EACH_ACCOUNT(other, policy) {
		if (other->terms.class < account->terms.class)
			until_ns =
				max_u64(until_ns, expected_until_ns(policy, other, IDLE_WAIT_NS));
		yields |= other->terms.class == account->terms.class && other->in_flight;
	}
	return yields ? until_ns : 0;
}

/* When a waiting client may compete for the store, as things stand. */
static uint64_t ready_ns(const struct fair_policy *policy, struct fair_account *account)
{
	uint64_t until_ns;

	account->is_held = false;
	if (policy->is_lifted || account->drains)
		return 0;
	if (due_ns(account) > policy->now_ns)
		return due_ns(account);
	until_ns = outranked_until_ns(policy, account);
	if (until_ns > policy->now_ns)
		return min_u64(until_ns, account->passed_since_ns + TRICKLE_NS);
	until_ns = held_until_ns(policy, account);
	account->is_held = until_ns > policy->now_ns;
	return until_ns;
}

static bool is_starved(const struct fair_policy *policy, const struct fair_account *account)
{
	return !account->in_flight && policy->now_ns >= account->passed_since_ns + TRICKLE_NS;
}

/* Its class, or ahead of them all. */
static int rank_of(const struct fair_account *account)
{
	return account->drains ? -1 : (int)account->terms.class;
}

/* Ranks go in order, but for a trickle. Within one, whoever has had the least goes first. */
static bool goes_before(const struct fair_policy *policy, const struct fair_account *account,
			const struct fair_account *other)
{
	if (rank_of(account) == rank_of(other))
		return is_behind(account->service, other->service);
	if (rank_of(account) < rank_of(other))
		return !is_starved(policy, other);
	return is_starved(policy, account);
}

static bool is_alone(const struct fair_policy *policy, const struct fair_account *account)
{
	FOR_EACH_ACCOUNT(other, policy) {
		if (other != account && (other->terms.class < account->terms.class ||
					 is_active(policy, other, ALONE_NS)))
			return false;
	}
	return true;
}

/* A client with nothing in flight need not wait for room, which keeps a light one quick. */
static bool has_room(const struct fair_policy *policy, const struct fair_account *account)
{
	if (!account->in_flight || !depth_is_full(&policy->depth))
		return true;
	return policy->depth.in_flight < FAIR_DEPTH_MAX &&
	       (policy->is_lifted || is_alone(policy, account));
}

static void spend(uint64_t *due_at_ns, uint64_t amount, uint64_t per_second, uint64_t now_ns)
{
	if (per_second)
		*due_at_ns = max_u64(*due_at_ns, now_ns - min_u64(now_ns, BURST_NS)) +
			     amount * NS_PER_S / per_second;
}

static void charge(struct fair_policy *policy, struct fair_account *account)
{
	const struct fair_piece *piece = &account->next;
	uint64_t cost_bytes = piece->length_bytes;

	if (!piece->moves_data)
		cost_bytes = piece->op == REQUEST_EXTENT
				     ? 0
				     : min_u64(cost_bytes, SPACE_COST_MOST_BYTES);
	account->last_charge =
		max_u64(cost_bytes, COST_LEAST_BYTES) * FAIR_WEIGHT_MAX / account->terms.weight;
	account->service += account->last_charge;
	if (piece->is_first)
		spend(&account->request_due_ns, 1, account->terms.iops, policy->now_ns);
	if (piece->moves_data)
		spend(&account->bytes_due_ns, piece->length_bytes, account->terms.bytes_per_s,
		      policy->now_ns);
}

/* first has had the least of those who could start. Whoever has had less still loses the rest. */
static void advance_class(struct fair_policy *policy, const struct fair_account *first)
{
	FOR_EACH_ACCOUNT(account, policy) {
		uint64_t least = first->service - CREDIT_PIECES * account->last_charge;

		if (account->terms.class == first->terms.class &&
		    is_behind(account->service, least))
			account->service = least;
	}
}

static void start(struct fair_policy *policy, struct fair_account *account, bool continues_turn)
{
	if (!continues_turn) {
		policy->current = account;
		policy->budget = TURN_PIECES;
		policy->turn_end_ns = policy->now_ns + TURN_NS;
	}
	policy->budget--;
	policy->depth.in_flight++;
	charge(policy, account);
	if (account->drains)
		account->repaid_ns = max_u64(account->request_due_ns, account->bytes_due_ns);
	account->in_flight++;
	account->is_waiting = false;
}

struct fair_account *fair_policy_start(struct fair_policy *policy, uint64_t now_ns,
				       uint64_t *retry_ns)
{
	struct fair_account *first = NULL, *chosen;
	bool continues_turn = false;

	pass_time(policy, now_ns);
	*retry_ns = FAIR_NEVER;
	FOR_EACH_ACCOUNT(account, policy) {
		uint64_t at_ns = account->is_waiting ? ready_ns(policy, account) : FAIR_NEVER;

		if (at_ns > now_ns) {
			*retry_ns = min_u64(*retry_ns, at_ns);
			continue;
		}
		if (!first || goes_before(policy, account, first))
			first = account;
		continues_turn |= account == policy->current;
	}
	if (!first)
		return NULL;
	continues_turn = continues_turn && policy->budget && now_ns < policy->turn_end_ns &&
			 first->in_flight && rank_of(first) == rank_of(policy->current);
	chosen = continues_turn ? policy->current : first;
	if (!has_room(policy, chosen)) {
		*retry_ns = min_u64(*retry_ns, now_ns + BUSY_RETRY_NS);
		return NULL;
	}
	advance_class(policy, first);
	start(policy, chosen, continues_turn);
	return chosen;
}

void fair_policy_offer(struct fair_policy *policy, struct fair_account *account,
		       const struct fair_piece *piece, uint64_t now_ns)
{
	assert(!account->is_waiting);
	pass_time(policy, now_ns);
	account->is_waiting = true;
	account->next = *piece;
	account->passed_since_ns = now_ns;
}

void fair_policy_withdraw(struct fair_account *account)
{
	account->is_waiting = account->is_held = false;
}

void fair_policy_end(struct fair_policy *policy, struct fair_account *account,
		     const struct fair_piece *piece, uint64_t latency_ns, uint64_t now_ns)
{
	pass_time(policy, now_ns);
	if (latency_ns) {
		depth_record(&policy->records, piece->op, piece->length_bytes, latency_ns);
		depth_adjust(&policy->depth, 1,
			     depth_is_late(&policy->records, piece->op, piece->length_bytes,
					   latency_ns));
		account->latency_ns = account->latency_ns
					      ? (7 * account->latency_ns + latency_ns) / 8
					      : latency_ns;
	}
	policy->depth.in_flight--;
	account->in_flight--;
	account->ended_ns = now_ns;
}
