/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The kernel's device: making one, or finding the one that a dead server left. */
#pragma once

#include "export/ublk/control.h"
#include "export/ublk/server.h"

#define UBLK_QUEUE_DEPTH 128
#define UBLK_PAYLOAD_MAX_BYTES (512 * KIB)

struct ublk_disk {
	uint32_t number;
	unsigned queue_count;
	uint32_t sector_bytes; /* A recovered disk keeps its own. */
	bool is_recovered;
	char path[32];
};

/* On success the kernel waits for every queue to fetch, and the disk is the caller's to remove. */
int ublk_disk_obtain(struct ublk_disk *disk, struct ublk_control *control,
		     const struct ublk_server_options *options, struct error *error);

/* The character device, which carries the requests. Returns -1 with errno set on failure. */
int ublk_disk_open_channel(uint32_t number);
