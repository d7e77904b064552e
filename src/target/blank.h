/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Lines that store nothing. Neither has inputs or parameters. */
#pragma once

#include "target/target.h"

/* dm-zero: it reads as zeros, and drops what is written. */
extern const struct target zero_target;

/* dm-error: everything but a flush fails with EIO. */
extern const struct target error_target;
