/* SPDX-License-Identifier: GPL-2.0-or-later */
/* How much more memory the process can fill before the kernel kills something. */
#pragma once

#include <stdint.h>

enum headroom_kind {
	HEADROOM_RAM,
	HEADROOM_RAM_AND_SWAP, /* The machine's swap, whatever a cgroup may use of it. */
};

/*
 * The least of what the machine and each enclosing cgroup has left, counting cache that can be
 * dropped. UINT64_MAX if nothing says. /proc and /sys are looked for under root, which is "" except
 * in tests.
 */
uint64_t headroom_bytes(const char *root, enum headroom_kind kind);
