/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The reverse of striped: one stripe's chunks of the input, end to end. */
#pragma once

#include "target/target.h"

struct unstriped_parameters {
	unsigned stripes, stripe;
	uint64_t chunk_bytes;
};

extern const struct target unstriped_target;
