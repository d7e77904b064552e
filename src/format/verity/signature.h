/* SPDX-License-Identifier: GPL-2.0-or-later */
/* PKCS#7 signatures. Built only if HAVE_TLS, since they come from the same library. */
#pragma once

#include "util/arena.h"

struct gnutls_privkey_st;

struct small_file {
	const char *path;
	unsigned char *data;
	unsigned size_bytes;
};

/* Fails unless the root hash, in lower-case hex, is signed in a way that a certificate backs. */
int signature_verify(const struct small_file *file, const struct small_file *certificates,
		     const char *root_text, struct error *error);

/* Sets the file's data, in the arena. */
int signature_from_base64(struct arena *arena, const char *text, struct small_file *file,
			  struct error *error);

/* All in the arena. */
struct new_signature {
	struct small_file der;
	char *base64;
	char *fingerprint; /* The SHA-256 of the signer's certificate, in hex. */
};

/* As the kernel wants it: detached, with no attributes. One of the certificates is the key's. */
int signature_make(struct arena *arena, struct gnutls_privkey_st *key,
		   const struct small_file *certificates, const char *root_text,
		   struct new_signature *result, struct error *error);
