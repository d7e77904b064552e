/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The refusals that follow from what the probe finds. Each returns 0 or -1. */
#pragma once

#include "format/probe/probe.h"

/* Always: says what the device holds in place of what was wanted ("LUKS header", or NULL). */
int refuse_contents(const char *name, const struct contents *contents, const char *wanted,
		    struct error *error);

/* The same, for an image that no layer opens unless it is named. */
int refuse_unopened(struct device *image, const struct contents *contents, struct error *error);

/* The same, for a device in which no LUKS header was found. */
int refuse_missing_luks(struct device *device, struct error *error);

/* If that value of cryptsetup's --type is a format that Lamina does not open. */
int refuse_foreign_type(const char *type, struct error *error);

/*
 * If writing to the range would destroy a volume: one that the device holds, or one in a partition
 * of it. The range may reach past the end.
 */
int refuse_overwriting(struct device *device, uint64_t offset_bytes, uint64_t length_bytes,
		       struct error *error);

struct span {
	uint64_t start_bytes, end_bytes;
};

/* The same for several ranges, which are in order and lie within the device. */
int refuse_overwriting_spans(struct device *device, const struct span *spans, size_t count,
			     struct error *error);

/* If the device holds a volume other than the one whose detached header is given. */
int refuse_other_header(struct device *device, struct device *header, struct error *error);

/*
 * If a device that was opened as that word of --stack holds a LUKS or VDO volume, so that either of
 * the two may be meant.
 */
int refuse_inner_volume(struct device *device, const char *word, struct error *error);

/* If Linux could not use the contents, which come from name, on such sectors. 0 is any size. */
int refuse_sector_size(const char *name, const struct contents *contents, uint32_t sector_bytes,
		       const char *remedy, struct error *error);
