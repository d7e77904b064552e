/* SPDX-License-Identifier: GPL-2.0-or-later */
/* dm-linear: a range of another device. It has one input, and no parameters. */
#pragma once

#include "target/target.h"

extern const struct target linear_target;
