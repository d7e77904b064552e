/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Getting a token's passphrase from one of libcryptsetup's plug-ins. */
#pragma once

#include "format/luks/header.h"

struct luks_plugin_request {
	const struct luks_header *header;
	int token;
	const char *type; /* Names the plug-in, so it must never be the header's own text. */
	const struct secret *pin; /* Optional. */
	void *parameters;	  /* Optional, and of the plug-in's own type. */
};

/* After a failure, needs_pin says whether a PIN, or another one, could help. */
struct secret *luks_plugin_open(const struct luks_plugin_request *request, bool *needs_pin,
				struct error *error);
