/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Writing files' data to a descriptor. Any thread. Each call returns 0 or an errno. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* All of it, with write(2). */
int write_fully(int fd, const void *data, size_t length_bytes);

/* All of it, with pwrite(2). */
int write_at(int fd, const uint8_t *data, size_t length_bytes, uint64_t offset_bytes);

/* Makes what was written durable, if the descriptor is a file or a block device. */
int write_flush(int fd);
