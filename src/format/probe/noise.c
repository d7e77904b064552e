/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "format/probe/noise.h"

#include "block/blocking.h"
#include "target/target.h"

/* Noise has 221 different values, give or take 4.5. Text and machine code have far fewer. */
#define LEAST_VALUES 170

bool sector_looks_random(const uint8_t *sector)
{
	bool is_seen[UINT8_MAX + 1] = {0};
	unsigned values = 0;

	for (size_t i = 0; i < SECTOR_BYTES; i++) {
		values += !is_seen[sector[i]];
		is_seen[sector[i]] = true;
	}
	return values >= LEAST_VALUES && values < sizeof(is_seen);
}

bool device_looks_random(struct device *device)
{
	uint8_t sector[SECTOR_BYTES];
	struct error ignored;

	return device->size_bytes > sizeof(sector) &&
	       device_read(device, 0, sector, sizeof(sector), &ignored) == 0 &&
	       sector_looks_random(sector);
}
