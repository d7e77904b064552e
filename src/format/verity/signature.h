/* SPDX-License-Identifier: GPL-2.0-or-later */
/* PKCS#7 signatures. Built only if HAVE_TLS, since they come from the same library. */
#pragma once

#include "util/error.h"

struct small_file {
	const char *path;
	unsigned char *data;
	unsigned size_bytes;
};

/* Fails unless the root hash, in lower-case hex, is signed in a way that a certificate backs. */
int signature_verify(const struct small_file *file, const struct small_file *certificates,
		     const char *root_text, struct error *error);
