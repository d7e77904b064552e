/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Examines a host's own dm-crypt, dm-verity and dm-vdo for five known causes of slowness. */
#pragma once

#include <json.h>

#include "util/error.h"

/*
 * Returns the document that docs/reference/doctor.md describes. With replay, it is about the
 * recording in that folder. With record, what is read is copied to that new folder. Call it before
 * any thread is started: it forks.
 */
struct json_object *doctor_examine(const char *replay, const char *record, struct error *error);
