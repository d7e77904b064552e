/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "files/buffer.h"

#include <stdlib.h>
#include <string.h>

void *buffer_extend(struct buffer *buffer, size_t bytes, struct error *error)
{
	if (!buffer->data || bytes > buffer->room_bytes - buffer->bytes) {
		size_t room_bytes = buffer->bytes + buffer->bytes / 2 + bytes + 64;
		void *data = realloc(buffer->data, room_bytes);

		if (!data) {
			error_no_memory(error);
			return NULL;
		}
		buffer->data = data;
		buffer->room_bytes = room_bytes;
	}
	buffer->bytes += bytes;
	return (char *)buffer->data + buffer->bytes - bytes;
}

int buffer_append(struct buffer *buffer, const void *data, size_t bytes, struct error *error)
{
	void *end = buffer_extend(buffer, bytes, error);

	if (end && bytes)
		memcpy(end, data, bytes);
	return end ? 0 : -1;
}

void buffer_release(struct buffer *buffer)
{
	free(buffer->data);
	*buffer = (struct buffer){0};
}
