/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What the readers share, and that of VHD, which needs only a header. */
#include "format/container/header.h"

#include <stdlib.h>

#include "block/blocking.h"
#include "format/probe/probe.h"
#include "util/bytes.h"

#define VHD_DYNAMIC 3
#define VHD_DIFFERENCING 4

int container_fetch(struct device *file, uint64_t offset_bytes, void *to, size_t length_bytes,
		    struct error *error)
{
	const size_t count = offset_bytes < file->size_bytes
				     ? min_u64(length_bytes, file->size_bytes - offset_bytes)
				     : 0;

	memset((char *)to + count, 0, length_bytes - count);
	return count ? device_read(file, offset_bytes, to, count, error) : 0;
}

uint8_t *container_load(struct device *file, uint64_t offset_bytes, size_t length_bytes,
			struct error *error)
{
	uint8_t *bytes = calloc(1, length_bytes + 1);

	if (!bytes)
		(void)error_no_memory(error);
	else if (container_fetch(file, offset_bytes, bytes, length_bytes, error) == 0)
		return bytes;
	free(bytes);
	return NULL;
}

/* A fixed disk starts with its guest's bytes, so its footer is believed before any header. */
int vhd_read(struct device *file, struct arena *arena, struct container *container,
	     struct error *error)
{
	uint8_t footer[VHD_FOOTER_BYTES];

	if (container_fetch(file, file->size_bytes - sizeof(footer), footer, sizeof(footer),
			    error) < 0)
		return -1;
	container->size_bytes = vhd_fixed_bytes(footer);
	container->is_flat = container->size_bytes;
	if (container->is_flat)
		return container->size_bytes > file->size_bytes - sizeof(footer)
			       ? container_refuse_damage(file, CUT_SHORT, error)
			       : 0;
	if (container_fetch(file, 0, footer, sizeof(footer), error) < 0)
		return -1;
	if (memcmp(footer, "conectix", 8) != 0)
		return container_refuse_missing(file, "sound VHD", error);
	/* QEMU would read zeros in place of the parent's data. */
	if (get_be32(footer + 60) == VHD_DIFFERENCING)
		return container_refuse_differencing(file, "VHD", error);
	if (get_be32(footer + 60) != VHD_DYNAMIC)
		return container_refuse_damage(file, "its VHD header has an unknown type", error);
	container->size_bytes = get_be64(footer + 48);
	return 0;
}
