/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The private key with which a new volume is signed. */
#pragma once

#include "format/format.h"

/* For the options of a format that signs. */
/* clang-format off */
#define SIGNING_KEY_OPTION \
	{"signing-key", "FILE", OPTION_IS_KEY, FOR_CREATING, \
	 .help = "a private key in PEM, to sign with"}
/* clang-format on */

/*
 * Reads the layer's --signing-key, which must have been given. The result is a gnutls_privkey_t,
 * and lasts as long as the graph. Built only if HAVE_TLS.
 */
struct gnutls_privkey_st *signing_key_load(const struct layer *layer, struct error *error);
