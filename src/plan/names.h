/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The names of the volumes that a search finds. A part has its own, such as partition=2 or vg/root;
 * an image has its path; and what a layer wraps has the layer's. Any of them can have its parent's
 * name and a comma in front.
 */
#pragma once

#include "plan/search.h"

/*
 * If the text is one of its names, or its PARTLABEL= or PARTUUID=, gives the volume that the text
 * begins with: itself, or one that it lies in. Otherwise NULL. It needs no look inside.
 */
const struct found *found_name_start(const struct found *found, const char *text);

/* Whether the text could be the name of something inside it, with its own name in front. */
bool found_begins_name(const struct found *found, const char *text);

/* Whether the text is of the form LABEL= or UUID=. */
bool name_is_of_contents(const char *text);
bool found_has_contents_named(const struct found *found, const char *text);

/*
 * Whether it lies inside a part of the layer that other is a part of. A guest may have written it,
 * so it never takes a name away from other.
 */
bool found_is_inside_group_of(const struct found *found, const struct found *other);

/* Sets each volume's name: the shortest that fits it alone, or else the one from its image on. */
int search_name_all(struct search *search, bool in_full, struct error *error);
