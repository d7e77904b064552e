/* SPDX-License-Identifier: GPL-2.0-or-later */
/* From the names of images to the disks in them: pipes, compression and containers. */
#pragma once

#include "plan/plan.h"

/* The store for that image. A pipe or a compressed file is unpacked now, and the rest not opened.
 */
struct node *images_add(struct plan *plan, unsigned index, bool read_only, struct error *error);

/* Whether the images may turn out to be the pieces of one. */
bool images_may_join(const struct plan *plan);

/*
 * Leaves one base for each container that is split. Then, unless --stack says what the layers are,
 * replaces each base that is a container by its disk.
 */
int images_open_containers(struct plan *plan, struct error *error);

/* The words of --stack that lead to the base, or NULL if it is the image as it is. */
const char *images_stack(const struct plan *plan, unsigned index);

/*
 * For a first base that is not the image as it is, and holds contents of that format. An error if
 * it is writable, and nothing that the user gave calls for that layer.
 */
int images_check_entering(const struct plan *plan, const struct format *format,
			  const struct contents *contents, struct error *error);
