/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The names of the volumes that a search finds. A part has its own, such as partition=2 or vg/root;
 * an image has its path; and what a layer wraps has the layer's. Any of them can have its parent's
 * name and a comma in front.
 */
#pragma once

#include "plan/search.h"

/* Whether the text is one of its names, or its PARTLABEL= or PARTUUID=. That needs no look inside.
 */
bool found_has_name(const struct found *found, const char *text);

/* Whether the text is of the form LABEL= or UUID=, and whether it then fits the volume's contents.
 */
bool name_is_of_contents(const char *text);
bool found_has_contents_named(const struct found *found, const char *text);

/*
 * Whether it lies inside a part of the layer that other is a part of. A guest may have written it,
 * so it never takes a name away from other.
 */
bool found_is_inside_group_of(const struct found *found, const struct found *other);

/* Sets each volume's name to the shortest that fits it alone. */
int search_name_all(struct search *search, struct error *error);
