/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "export/control/terms.h"

const char *const op_names[SAMPLE_OPS] = {
	[REQUEST_READ] = "read",       [REQUEST_WRITE] = "write", [REQUEST_FLUSH] = "flush",
	[REQUEST_DISCARD] = "discard", [REQUEST_ZERO] = "zero",	  [REQUEST_EXTENT] = "extent",
};

const char *const role_names[METER_ROLES] = {
	[METER_CLIENT] = "client",
	[METER_LAYER] = "layer",
	[METER_STORE] = "store",
};

const char *const latency_names[LATENCY_PARTS] = {
	[LATENCY_WHOLE] = "latency",
	[LATENCY_WAITING] = "waiting",
	[LATENCY_WORKING] = "working",
};

const struct figure_term figure_terms[FIGURE_COUNT] = {
	[FIGURE_CACHE_BYTES] = {"cache_bytes", "Size of verity's cached hash blocks.", false},
	[FIGURE_CACHE_HITS] = {"cache_hits", "Look-ups of digests that verity's cache answered.",
			       true},
	[FIGURE_CACHE_MISSES] = {"cache_misses", "Look-ups that had to read the hash tree.", true},
	[FIGURE_REPAIRED_BLOCKS] = {"repaired_blocks", "Reads of a block that FEC made good.",
				    true},
	[FIGURE_FAILED_BLOCKS] = {"failed_blocks", "Reads of a block that failed verification.",
				  true},
	[FIGURE_PHYSICAL_BYTES] = {"physical_bytes", "VDO's physical size.", false},
	[FIGURE_LOGICAL_USED_BYTES] = {"logical_used_bytes", "What clients have stored in VDO.",
				       false},
	[FIGURE_DATA_USED_BYTES] = {"data_used_bytes", "Space that VDO's data takes.", false},
	[FIGURE_OVERHEAD_BYTES] = {"overhead_bytes", "Space that VDO's metadata and index take.",
				   false},
	[FIGURE_FREE_BYTES] = {"free_bytes", "Physical space that VDO has left.", false},
	[FIGURE_SAVED_BYTES] = {"saved_bytes",
				"Space saved by deduplication, compression and zeros.", false},
};
