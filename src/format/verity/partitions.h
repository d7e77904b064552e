/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The partitions of one disk that hold the parts of a verity volume. */
#pragma once

#include "format/verity/root_hash.h"

/* The open partition that an option such as hash-partition names. It must have been given. */
struct node *verity_open_partition(const struct layer *layer, const char *id, struct error *error);

/* Whether the options leave it to a partition table to say where the tree is. */
bool verity_takes_disk(const struct layer *layer);

/*
 * If verity_takes_disk. Sets the open partition that has the tree, if there is one, and the pair,
 * if it is one. A layer whose input is a whole disk gets the data's partition in its place.
 */
int verity_find_partitions(struct layer *layer, struct node **tree, const struct verity_pair **pair,
			   struct error *error);

/* A format's claim. */
int verity_claim(struct setup *setup, struct node *node, const char **data_argument,
		 struct error *error);
