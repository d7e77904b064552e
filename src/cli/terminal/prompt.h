/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Asking for a passphrase at the terminal. */
#pragma once

#include <lamina/lamina.h>

/* Standard input is a terminal. */
lamina_prompt_function prompt_passphrase;
