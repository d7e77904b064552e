/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * For formats: a range that cannot hold data. It reads as zeros, as dm-zero does. But where that
 * would drop a write, this fails it with -EPERM, unless it is all zeros. No table can name it.
 */
#pragma once

#include "target/target.h"

extern const struct target reserved_target;
