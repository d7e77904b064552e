/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Checking a volume: what its layers find wrong. */
#pragma once

#include "volume/volume.h"

struct finding {
	const char *part;    /* What is at fault, as one of a few words that scripts can rely on. */
	const char *message; /* For people. It need not repeat the rest. */
	const char *file;    /* What the range is in. NULL: the layer's own contents. */
	uint64_t offset_bytes;
	uint64_t length_bytes; /* 0 if there is no range. */
	bool repairable;
};

struct check {
	/* Set by the caller. On its thread; the finding is only lent. */
	void (*found)(void *context, const char *layer, const struct finding *finding);
	/* Told of each volume that was found inside and could not be checked. */
	void (*skipped)(void *context, const char *message);
	void *context;
	bool repairs; /* Repair each layer that can be, before checking it. Nothing else writes. */

	/* The result. They start as zeros. */
	uint64_t findings, unrepairable;
	bool repair_helps; /* Set by a layer whose findings a repair would all remove. */
	bool verified;	   /* Whether a layer could tell more than that the volume can be read. */

	/* During a finding in a layer that --stack did not name: the --stack that opens it. */
	const char *stack;

	const char *layer; /* Private. */
};

/*
 * Checks each layer from the store upward, and stops after one that is beyond repair. If none has a
 * check of its own, it reads the whole volume. Without --stack or a repair, it goes on into the
 * volumes and partitions that it finds. Findings are no error.
 */
int volume_check(const struct volume_request *request, struct check *check, struct error *error);

struct layer;

/* For a layer whose kind has a check, and that is not open. Repairs it first, if that is asked. */
int check_one_layer(struct check *check, struct layer *layer, struct error *error);

/* For layers. */
void check_report(struct check *check, const struct finding *finding);
