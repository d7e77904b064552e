/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The binary structures on a physical volume: its label, and the headers of its metadata areas. */
#pragma once

#include "util/error.h"

/* The label is in one of the first four sectors. */
#define LVM_LABEL_ZONE_BYTES 2048
#define LVM_AREA_HEADER_BYTES 512
#define LVM_AREAS_MAX 2

/* With its dashes, as LVM shows it. */
struct lvm_uuid {
	char text[39];
};

struct lvm_label {
	struct lvm_uuid uuid;
	unsigned area_count;
	struct lvm_span {
		uint64_t offset_bytes, size_bytes;
	} areas[LVM_AREAS_MAX];
};

/* Where an area has its current text. That can run over its end, and go on after the header. */
struct lvm_ring {
	uint64_t size_bytes;
	uint64_t text_offset_bytes; /* From the start of the area. */
	uint64_t text_bytes;	    /* 0 if the area is empty, or marked to be ignored. */
	uint32_t checksum;
};

uint32_t lvm_checksum(const void *data, size_t bytes);

/* Dashes are passed over. False if it is no UUID. */
bool lvm_uuid_parse(const char *text, size_t length, struct lvm_uuid *uuid);

/* ERROR_UNSUPPORTED if there is none. */
int lvm_label_decode(const uint8_t zone[LVM_LABEL_ZONE_BYTES], struct lvm_label *label,
		     struct error *error);

int lvm_ring_decode(const uint8_t header[LVM_AREA_HEADER_BYTES], uint64_t area_offset_bytes,
		    struct lvm_ring *ring, struct error *error);
