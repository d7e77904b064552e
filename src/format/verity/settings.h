/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What verity's options and superblock say, with veritysetup's defaults. */
#pragma once

#include "format/format.h"
#include "target/verity/image.h"

extern const struct format_sealer verity_sealer;

/* The value of --salt. */
int verity_parse_salt(const char *text, struct verity_parameters *parameters, struct error *error);

/* From the options alone. The count of data blocks is 0 if it is not given, and the salt empty. */
int verity_parameters_from_options(const struct layer *layer, struct verity_parameters *parameters,
				   struct error *error);

/* The part of the image that the device below the layer comes from. */
struct verity_window {
	struct node *image;
	uint64_t start_bytes, end_bytes;
	bool is_plain; /* Only partitions and offsets lie between, so its bytes are the image's. */
};

struct verity_window verity_window_of(const struct layer *layer);

/* Where the options put a tree or FEC on the data's own device, or UINT64_MAX. */
uint64_t verity_data_limit_bytes(const struct layer *layer);

/*
 * Where the FEC starts on the tree's device, which it covers only up to there, or UINT64_MAX. The
 * partition is NULL unless the tree has one to itself.
 */
uint64_t verity_fec_offset_by_tree(const struct layer *layer, const struct node *tree_partition);

/* From the superblock, with which any options must agree, or from the options if there is none. */
int verity_read_geometry(const struct layer *layer, struct verity_image *image,
			 struct error *error);

/* All of it but the device and its layout. Without FEC, the roots are 0. */
int verity_fec_from_options(const struct layer *layer, const struct verity_geometry *geometry,
			    struct verity_fec *fec, struct error *error);

static inline bool verity_has_fec(const struct layer *layer)
{
	return layer_has(layer, "fec-device") || layer_has(layer, "fec-partition");
}

/* Whether FEC's other options are given without it. */
bool verity_lacks_fec_device(const struct layer *layer);

int verity_check_data_size(const struct verity_geometry *geometry, const struct device *data,
			   struct error *error);

bool verity_names_image(const struct layer *layer, const char *id);
