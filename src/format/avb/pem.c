/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The parts of key.h that need GnuTLS. */
#include <gnutls/abstract.h>

#include "format/avb/key.h"
#include "util/library.h"

/* clang-format off */
#define FUNCTIONS(EACH) \
	EACH(gnutls_free) EACH(gnutls_privkey_deinit) EACH(gnutls_privkey_import_x509_raw) \
	EACH(gnutls_privkey_init) EACH(gnutls_privkey_sign_hash) EACH(gnutls_pubkey_deinit) \
	EACH(gnutls_pubkey_export_rsa_raw) EACH(gnutls_pubkey_import) \
	EACH(gnutls_pubkey_import_privkey) EACH(gnutls_pubkey_import_x509_raw) \
	EACH(gnutls_pubkey_init) EACH(gnutls_strerror)
/* clang-format on */
/* The header makes a call of this name, which is that of a variable. */
#undef gnutls_free
LIBRARY_DEFINE(lib, "libgnutls.so.30", FUNCTIONS);

static int refuse(int code, const char *what, struct error *error)
{
	if (code == GNUTLS_E_MEMORY_ERROR)
		return error_no_memory(error);
	return error_set(error, ERROR_USAGE, "%s: %s", what, lib.gnutls_strerror(code));
}

/* A key that is not RSA leaves the numbers empty. */
static int convert(gnutls_pubkey_t public, struct arena *arena, struct avb_bytes *key,
		   struct error *error)
{
	gnutls_datum_t modulus = {0}, exponent = {0};
	int status;

	if (lib.gnutls_pubkey_export_rsa_raw(public, &modulus, &exponent) == GNUTLS_E_MEMORY_ERROR)
		return error_no_memory(error);
	status = avb_key_make((struct avb_bytes){modulus.data, modulus.size},
			      (struct avb_bytes){exponent.data, exponent.size}, arena, key, error);
	(*lib.gnutls_free)(modulus.data);
	(*lib.gnutls_free)(exponent.data);
	return status;
}

int avb_key_of_signer(gnutls_privkey_t signer, struct arena *arena, struct avb_bytes *key,
		      struct error *error)
{
	gnutls_pubkey_t public;
	int status;

	if (lib_load(error) < 0)
		return -1;
	if (lib.gnutls_pubkey_init(&public) < 0)
		return error_no_memory(error);
	status = lib.gnutls_pubkey_import_privkey(public, signer, 0, 0);
	status = status < 0 ? refuse(status, "it has no public key", error)
			    : convert(public, arena, key, error);
	lib.gnutls_pubkey_deinit(public);
	return status;
}

static int from_private(const gnutls_datum_t *text, struct arena *arena, struct avb_bytes *key,
			struct error *error)
{
	gnutls_privkey_t signer;
	int status;

	if (lib.gnutls_privkey_init(&signer) < 0)
		return error_no_memory(error);
	status = lib.gnutls_privkey_import_x509_raw(signer, text, GNUTLS_X509_FMT_PEM, NULL, 0);
	status = status < 0 ? refuse(status, "its private key cannot be read", error)
			    : avb_key_of_signer(signer, arena, key, error);
	lib.gnutls_privkey_deinit(signer);
	return status;
}

static bool has(struct avb_bytes text, const char *words)
{
	return memmem(text.at, text.length, words, strlen(words));
}

int avb_key_from_pem(struct avb_bytes text, struct arena *arena, struct avb_bytes *key,
		     struct error *error)
{
	const gnutls_datum_t datum = {(unsigned char *)text.at, (unsigned)text.length};
	gnutls_pubkey_t public;
	int status;

	if (lib_load(error) < 0)
		return -1;
	if (has(text, "PRIVATE KEY-----"))
		return from_private(&datum, arena, key, error);
	if (lib.gnutls_pubkey_init(&public) < 0)
		return error_no_memory(error);
	status = has(text, "CERTIFICATE-----")
			 ? lib.gnutls_pubkey_import_x509_raw(public, &datum, GNUTLS_X509_FMT_PEM, 0)
			 : lib.gnutls_pubkey_import(public, &datum, GNUTLS_X509_FMT_PEM);
	status = status < 0 ? refuse(status, "it holds no key in AVB's form or in PEM", error)
			    : convert(public, arena, key, error);
	lib.gnutls_pubkey_deinit(public);
	return status;
}

int avb_sign(gnutls_privkey_t signer, struct avb_bytes digest, uint8_t *signature,
	     size_t signature_bytes, struct error *error)
{
	const gnutls_datum_t hash = {(unsigned char *)digest.at, (unsigned)digest.length};
	gnutls_datum_t made = {0};
	int status;

	if (lib_load(error) < 0)
		return -1;
	status = lib.gnutls_privkey_sign_hash(signer, GNUTLS_DIG_SHA256, 0, &hash, &made);
	if (status >= 0 && made.size != signature_bytes)
		status = GNUTLS_E_PK_SIGN_FAILED;
	if (status >= 0)
		memcpy(signature, made.data, made.size);
	(*lib.gnutls_free)(made.data);
	return status < 0 ? refuse(status, "--signing-key cannot sign", error) : 0;
}
