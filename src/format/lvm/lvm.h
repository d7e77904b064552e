/* SPDX-License-Identifier: GPL-2.0-or-later */
/* lvm=VG/LV: a logical volume. See docs/reference/lvm.md. */
#pragma once

#include "format/format.h"

extern const struct format lvm_format;
