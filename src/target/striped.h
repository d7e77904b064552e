/* SPDX-License-Identifier: GPL-2.0-or-later */
/* dm-stripe: chunks that are dealt out to the inputs in turn. The line is whole rows of them. */
#pragma once

#include "target/target.h"

struct striped_parameters {
	uint64_t chunk_bytes;
};

extern const struct target striped_target;
