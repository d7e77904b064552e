/* SPDX-License-Identifier: GPL-2.0-or-later */
#pragma once

#include "format/format.h"

extern const struct format md_format;
