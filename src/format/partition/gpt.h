/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Giving partitions new UUIDs, in both copies of a GPT. Nothing else of the table changes. */
#pragma once

#include "format/partition/table.h"

#define GPT_MAGIC "EFI PART"
#define GPT_SECTOR_MAX_BYTES 4096
#define GPT_ENTRIES_MAX_BYTES (4 * MIB)

/* Numbers are little-endian. */
struct gpt_header {
	char magic[8];
	uint8_t revision[4];
	uint8_t header_bytes[4];
	uint8_t checksum[4];
	uint8_t reserved[4];
	uint8_t own_sector[8];
	uint8_t alternate_sector[8];
	uint8_t first_usable_sector[8];
	uint8_t last_usable_sector[8];
	uint8_t disk_uuid[16];
	uint8_t entries_sector[8];
	uint8_t entry_count[4];
	uint8_t entry_bytes[4];
	uint8_t entries_checksum[4];
};

struct gpt_change {
	const struct partition *partition; /* Of the device's table. */
	uint8_t uuid[16];		   /* In the order of its text. */
};

/* Whether gpt_set_uuids could make the changes. It writes nothing. */
int gpt_check_editable(struct device *device, uint32_t sector_bytes,
		       const struct gpt_change *changes, size_t count, struct error *error);

/* Durably. At every moment one copy is sound, and has either all of the changes or none. */
int gpt_set_uuids(struct device *device, uint32_t sector_bytes, const struct gpt_change *changes,
		  size_t count, struct error *error);
