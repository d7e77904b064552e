/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What `info` and `check` say about a LUKS header. */
#pragma once

#include "format/luks/header.h"

struct check;

/* Adds members to the object. The device is the one that holds the data. */
int luks_report(const struct luks_header *header, struct device *device, struct json_object *object,
		struct error *error);

/* Only "keyslots" and "tokens". False if memory ran out. */
bool luks_report_keys(const struct luks_header *header, struct json_object *object);

/* Whether a check would find fault with that keyslot: 1, 0 or -1. */
int luks_keyslot_is_damaged(const struct luks_header *header, int number, struct error *error);

/* Hands check_report what is wrong with the copies and the keyslots, as far as no key is needed. */
int luks_report_damage(const struct luks_header *header, struct check *check, struct error *error);

/* Warns if one of LUKS2's copies could not be used. */
void luks_warn_of_flaw(const struct luks_header *header);
