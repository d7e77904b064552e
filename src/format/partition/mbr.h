/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The sector that holds an MBR partition table. */
#pragma once

#include "util/bytes.h"
#include "util/macros.h"

#define MBR_TYPE_GPT 0xee

/* An MBR, or a link in the chain of an extended partition. Numbers are little-endian. */
struct boot_record {
	uint8_t code[446];
	struct boot_entry {
		uint8_t boot_and_geometry[4];
		uint8_t type;
		uint8_t geometry[3];
		uint8_t start[4];
		uint8_t size[4];
	} entries[4];
	uint8_t magic[2];
};

static inline bool is_boot_record(const struct boot_record *record)
{
	return get_le16(record->magic) == 0xaa55;
}

static inline bool protects_gpt(const struct boot_record *record)
{
	for (size_t i = 0; i < ARRAY_LENGTH(record->entries); i++) {
		if (record->entries[i].type == MBR_TYPE_GPT)
			return true;
	}
	return false;
}
