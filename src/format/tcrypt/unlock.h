/* SPDX-License-Identifier: GPL-2.0-or-later */
/* From a layer's options, passphrases and key files to a header. */
#pragma once

#include "format/format.h"
#include "format/tcrypt/header.h"

/* The header that the options ask for, from the device that holds the headers. */
int tcrypt_unlock(struct layer *layer, struct device *device, struct tcrypt_header *header,
		  struct error *error);

/* The hidden volume's header, by --protect-hidden and its companions. */
int tcrypt_unlock_protected(struct layer *layer, struct device *device,
			    struct tcrypt_header *header, struct error *error);
