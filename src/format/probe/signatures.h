/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * For the probe: what it recognises without libblkid. That library knows no containers, knows some
 * formats only by structures far inside them, and is too slow to load for every volume.
 */
#pragma once

#include "format/probe/probe.h"

/* The two ends of a device. What it lacks, or could not be read, is zeros. */
struct ends {
	uint64_t size_bytes;
	const uint8_t *head; /* At least ENDS_HEAD_MIN_BYTES, and then a NUL. */
	size_t head_bytes;
	const uint8_t *tail; /* Ends where the device does. */
	size_t tail_bytes;
};

#define ENDS_HEAD_MIN_BYTES (8 * KIB)

/* Each fills the contents afresh if it finds something, and else leaves them. */
bool signature_at_start(const struct ends *ends, struct contents *contents);
bool signature_at_end(const struct ends *ends, bool has_table, struct contents *contents);
/* Those that libblkid can miss. */
bool signature_of_file_system(const struct ends *ends, struct contents *contents);
/* This one needs 12 KiB of the head. */
bool signature_of_second_super(const struct ends *ends, struct contents *contents);

/* Whether it ends with a sound footer that gives its very size. */
bool signature_of_fixed_vhd(const struct ends *ends);

/* Fills the contents for a volume of which only LUKS2's second header is left. */
void contents_of_second_luks(const uint8_t *header, struct contents *contents);

/* Fills the contents for a type, given libblkid's USAGE, and its BLOCK_SIZE or 0. */
void contents_init(struct contents *contents, const char *type, const char *usage,
		   uint64_t block_bytes);
