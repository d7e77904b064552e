/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Adding a hash tree, FEC, a vbmeta and a footer to an image. */
#pragma once

#include "format/format.h"

extern const struct format_sealer avb_sealer;
