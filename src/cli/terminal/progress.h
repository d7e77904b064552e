/* SPDX-License-Identifier: GPL-2.0-or-later */
/* A progress bar with speed and time left, drawn only if standard error is a terminal. */
#pragma once

#include <lamina/lamina.h>

/* Draws a bar for each pass. */
lamina_progress_function progress_show;
