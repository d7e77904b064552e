/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The key of a plain volume, by the rules of 'cryptsetup open --type plain'. */
#pragma once

#include "crypto/secret.h"
#include "format/format.h"

struct secret *plain_key_read(const struct layer *layer, size_t key_bytes, bool is_new,
			      struct error *error);
