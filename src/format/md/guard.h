/* SPDX-License-Identifier: GPL-2.0-or-later */
/* A write inside one member of an array changes no other, and no superblock tells of it. */
#pragma once

#include "block/device.h"

/* An error if the device is a member of an array of that level or higher. Linear is -1. */
int md_refuse_member(struct device *device, int least_level, struct error *error);
