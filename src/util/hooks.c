/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "util/hooks.h"

#include <inttypes.h>

int hooks_salvage_start(const struct hooks *hooks, uint64_t whole_bytes, struct error *error)
{
	const struct error cause = *error;

	error_format(error, cause.kind, "%s; %s the first %" PRIu64 " bytes", cause.message,
		     hooks->damaged ? "going on with" : "'lamina read --salvage' gives",
		     whole_bytes);
	if (!hooks->damaged)
		return -1;
	hooks->damaged(hooks->damage_context, error->message);
	return 0;
}
