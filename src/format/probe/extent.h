/* SPDX-License-Identifier: GPL-2.0-or-later */
/* How much of its device a file system takes. libblkid tells that of only a few. */
#pragma once

#include "format/probe/probe.h"

/* For contents that the probe has found at the device's start. 0 if it is not known. */
int probe_extent(struct device *device, const struct contents *contents, uint64_t *size_bytes,
		 struct error *error);
/* The same, from the first 66 KiB of the device. */
uint64_t probe_extent_in(const uint8_t *head, const struct contents *contents);
