/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What the readers share. */
#include "format/container/header.h"

#include <stdlib.h>
#include <string.h>

#include "block/blocking.h"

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
