/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Whose piece goes to the store next, by the rules in docs/design/exports.md. This is only
 * arithmetic: it holds no request, reads no clock and takes no lock. The times that it is given
 * never go back.
 */
#pragma once

#include "block/depth.h"

#define FAIR_WEIGHT_DEFAULT 100
#define FAIR_WEIGHT_MAX 1000
/* Pieces in flight, of all clients. Each client may have one more. */
#define FAIR_DEPTH_MAX 256
#define FAIR_NEVER UINT64_MAX

/* In the order of service. */
enum fair_class {
	FAIR_REAL_TIME,
	FAIR_BEST_EFFORT,
	FAIR_IDLE
};

struct fair_terms {
	unsigned weight; /* 1 to FAIR_WEIGHT_MAX. */
	enum fair_class class;
	uint64_t iops;	      /* 0: no limit. */
	uint64_t bytes_per_s; /* 0: no limit. */
};

/* A request, or a part of one. */
struct fair_piece {
	enum request_op op;
	uint64_t length_bytes;
	bool moves_data; /* Otherwise its length says little about its cost. */
	bool is_first;	 /* Of its request. */
};

/* A client's standing. All but the terms start zeroed. Most are the policy's to change. */
struct fair_account {
	struct fair_terms terms;
	unsigned drains;    /* Set by the owner. While there are any it goes first, into debt. */
	uint64_t repaid_ns; /* When its limits will have caught up with its last drain. */

	bool is_waiting;
	struct fair_piece next;	  /* While it waits. */
	uint64_t passed_since_ns; /* When it began to wait, or was last served. */
	unsigned in_flight;

	uint64_t service; /* Bytes over weight, on its class's scale. It may wrap. */
	uint64_t last_charge;
	uint64_t request_due_ns, bytes_due_ns; /* When its limits allow the next one. */

	uint64_t ended_ns;   /* When its last piece did, or 0. */
	uint64_t latency_ns; /* A moving mean. */
	bool is_held;	     /* For a client of more weight, which has nothing waiting. */
	bool is_excused;     /* It has been held for more than its share of the time. */
	uint64_t held_ns;    /* How much more. */
};

struct fair_policy {
	struct fair_account *accounts;
	unsigned count;
	bool is_lifted; /* Set by the owner: from now on nobody is held back. */

	struct depth depth;
	struct depth_records records;
	struct fair_account *current; /* Whose turn it is. */
	unsigned budget;	      /* The pieces that are left of that turn. */
	uint64_t turn_end_ns;
	uint64_t now_ns;
};

void fair_policy_init(struct fair_policy *policy, struct fair_account *accounts, unsigned count);

/* The client, which had no piece waiting, has this one. */
void fair_policy_offer(struct fair_policy *policy, struct fair_account *account,
		       const struct fair_piece *piece, uint64_t now_ns);

/* The client's waiting piece is no longer wanted. */
void fair_policy_withdraw(struct fair_account *account);

/*
 * Returns the client whose waiting piece is in flight from now on. With NULL, retry_ns is when to
 * ask again unless an offer or an end comes first: FAIR_NEVER if nobody waits.
 */
struct fair_account *fair_policy_start(struct fair_policy *policy, uint64_t now_ns,
				       uint64_t *retry_ns);

/* latency_ns is 0 for a piece that failed. */
void fair_policy_end(struct fair_policy *policy, struct fair_account *account,
		     const struct fair_piece *piece, uint64_t latency_ns, uint64_t now_ns);
