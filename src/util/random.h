/* SPDX-License-Identifier: GPL-2.0-or-later */
#pragma once

#include <stddef.h>

#include "util/error.h"

/* From the kernel's generator, so good for keys. */
int random_fill(void *bytes, size_t length, struct error *error);
