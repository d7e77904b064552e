/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Windows Vista keeps no copy of the file system's boot sector, so it is served from memory. */
#pragma once

#include "target/target.h"

/* The line's parameters are its bytes, at most 4096. Linux has no such target. */
extern const struct target bitlk_boot_target;
