/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "block/pass.h"

static bool relay(void *context, uint64_t done_bytes)
{
	const struct pass *pass = context;
	const uint64_t total_bytes = pass->total_bytes;

	return !pass->hooks->progress ||
	       pass->hooks->progress(pass->hooks->context,
				     total_bytes ? min_u64(done_bytes, total_bytes) : done_bytes,
				     total_bytes);
}

void pass_init(struct pass *pass, const struct hooks *hooks, uint64_t total_bytes)
{
	*pass = (struct pass){{.progress = relay, .context = pass}, hooks, total_bytes};
}
