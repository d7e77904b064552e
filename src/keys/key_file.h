/* SPDX-License-Identifier: GPL-2.0-or-later */
#pragma once

#include "keys/credentials.h"

/* As key_read_passphrase, for one value of --key-file, which need not be given. */
struct secret *key_file_read_passphrase(const struct key_request *request,
					struct option_value value, bool is_new,
					struct error *error);

/* The start of the file that the value names, or all of it if that is shorter. */
struct secret *key_file_read_start(const struct key_request *request, struct option_value value,
				   size_t most_bytes, struct error *error);
