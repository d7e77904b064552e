/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Bytes, or an array, that grow at the end. */
#pragma once

#include "util/error.h"

/* Empty when zeroed. Growing may move the data. */
struct buffer {
	void *data;
	size_t bytes, room_bytes;
};

/* Returns the new part, uninitialised. */
void *buffer_extend(struct buffer *buffer, size_t bytes, struct error *error);
int buffer_append(struct buffer *buffer, const void *data, size_t bytes, struct error *error);

/* Leaves it empty. */
void buffer_release(struct buffer *buffer);
