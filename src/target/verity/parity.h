/* SPDX-License-Identifier: GPL-2.0-or-later */
/* An image's FEC as a whole, on all workers and in bounded memory. Not on a worker. */
#pragma once

#include "block/copy.h"
#include "target/verity/image.h"

int verity_write_parity(const struct verity_image *image, const struct copy_options *options,
			struct error *error);

/* Calls differs, in order, with each range of the FEC device that is not what it should be. */
int verity_compare_parity(const struct verity_image *image, const struct copy_options *options,
			  void (*differs)(void *context, uint64_t offset_bytes,
					  uint64_t length_bytes),
			  void *context, struct error *error);
