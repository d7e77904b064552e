/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Verifying a whole image, and saying what is wrong with it. */
#pragma once

#include "block/copy.h"
#include "target/verity/image.h"

enum verity_fault_kind {
	VERITY_FAULT_DATA,
	VERITY_FAULT_UNVERIFIED, /* Data below a part of the tree that is lost. */
	VERITY_FAULT_ONLY_BLOCK, /* With no tree, nothing tells bad data from a wrong root hash. */
	VERITY_FAULT_TREE,
	VERITY_FAULT_TOP,	/* Agrees with neither the root hash nor what is below it. */
	VERITY_FAULT_TRUNCATED, /* A sound hash block with digests beyond the end of the data. */
	VERITY_FAULT_ROOT,	/* The range is that of the top of the tree. */
	VERITY_FAULT_PARITY,
	VERITY_FAULT_KINDS
};

struct verity_fault {
	enum verity_fault_kind kind;
	const struct device *device;
	uint64_t offset_bytes, length_bytes;
	bool repairable; /* By FEC. */
	bool unreadable; /* Reading it failed, so what it holds is not known. */
};

struct verity_audit_options {
	bool ignore_zero_blocks;
	const struct copy_options *progress;
	/* Faults that touch and are alike come as one. Those of a kind on a level come in order. */
	void (*report)(void *context, const struct verity_fault *fault);
	void *context;
};

/* Not on a worker. Damage is not an error. */
int verity_audit(const struct verity_image *image, const struct verity_audit_options *options,
		 struct error *error);
