/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "format/verity/signature.h"

#include <gnutls/abstract.h>
#include <gnutls/pkcs7.h>
#include <gnutls/x509.h>
#include <stdbool.h>
#include <string.h>

#include "util/hex.h"
#include "util/library.h"

/* Like the kernel, which may have no clock yet, this takes no notice of dates. */
#define VERIFY_FLAGS (GNUTLS_VERIFY_DISABLE_TIME_CHECKS | GNUTLS_VERIFY_DISABLE_TRUSTED_TIME_CHECKS)

/* Each costs a search of the message's certificates. */
#define SIGNERS_MAX 16

/* clang-format off */
#define FUNCTIONS(EACH) \
	EACH(gnutls_free) EACH(gnutls_pkcs7_deinit) \
	EACH(gnutls_pkcs7_get_signature_count) EACH(gnutls_pkcs7_import) \
	EACH(gnutls_pkcs7_init) EACH(gnutls_pkcs7_verify) \
	EACH(gnutls_pkcs7_verify_direct) EACH(gnutls_strerror) \
	EACH(gnutls_x509_crt_deinit) EACH(gnutls_x509_crt_list_import2) \
	EACH(gnutls_x509_trust_list_add_cas) EACH(gnutls_x509_trust_list_deinit) \
	EACH(gnutls_x509_trust_list_init) \
	EACH(gnutls_base64_decode2) EACH(gnutls_base64_encode2) \
	EACH(gnutls_pkcs7_export2) EACH(gnutls_pkcs7_sign) \
	EACH(gnutls_privkey_get_pk_algorithm) EACH(gnutls_x509_crt_get_fingerprint)
/* clang-format on */
LIBRARY_DEFINE(lib, "libgnutls.so.30", FUNCTIONS);

struct signature {
	gnutls_pkcs7_t message;
	gnutls_x509_crt_t *certificates;
	unsigned certificate_count;
	gnutls_x509_trust_list_t trusted;
};

static gnutls_x509_crt_fmt_t format_of(const struct small_file *file)
{
	return memmem(file->data, file->size_bytes, "-----BEGIN", 10) ? GNUTLS_X509_FMT_PEM
								      : GNUTLS_X509_FMT_DER;
}

static int load_certificates(struct signature *signature, const struct small_file *certificates,
			     struct error *error)
{
	int code;

	if (lib.gnutls_pkcs7_init(&signature->message) < 0 ||
	    lib.gnutls_x509_trust_list_init(&signature->trusted, 0) < 0)
		return error_no_memory(error);
	code = lib.gnutls_x509_crt_list_import2(
		&signature->certificates, &signature->certificate_count,
		&(gnutls_datum_t){certificates->data, certificates->size_bytes},
		format_of(certificates), 0);
	if (code < 0) {
		signature->certificate_count = 0;
		return error_set(error, ERROR_UNSUPPORTED, "%s holds no X.509 certificate: %s",
				 certificates->path, lib.gnutls_strerror(code));
	}
	lib.gnutls_x509_trust_list_add_cas(signature->trusted, signature->certificates,
					   signature->certificate_count, 0);
	return 0;
}

static void release(struct signature *signature)
{
	if (signature->trusted)
		lib.gnutls_x509_trust_list_deinit(signature->trusted, 0);
	for (unsigned i = 0; i < signature->certificate_count; i++)
		lib.gnutls_x509_crt_deinit(signature->certificates[i]);
	(*lib.gnutls_free)(signature->certificates);
	lib.gnutls_pkcs7_deinit(signature->message);
}

static int load_message(struct signature *signature, const struct small_file *file,
			struct error *error)
{
	const int code = lib.gnutls_pkcs7_import(signature->message,
						 &(gnutls_datum_t){file->data, file->size_bytes},
						 format_of(file));

	if (code < 0)
		return error_set(error, ERROR_DAMAGED, "%s is not a PKCS#7 signature: %s",
				 file->path, lib.gnutls_strerror(code));
	if (lib.gnutls_pkcs7_get_signature_count(signature->message) > SIGNERS_MAX)
		return error_set(error, ERROR_DAMAGED, "%s has too many signers; the limit is %d",
				 file->path, SIGNERS_MAX);
	return 0;
}

/* One signer is enough: a given certificate, or one in the message that it issued. */
static bool signs(const struct signature *signature, const gnutls_datum_t *text)
{
	for (int signer = 0; signer < lib.gnutls_pkcs7_get_signature_count(signature->message);
	     signer++) {
		for (unsigned i = 0; i < signature->certificate_count; i++) {
			if (lib.gnutls_pkcs7_verify_direct(
				    signature->message, signature->certificates[i],
				    (unsigned)signer, text, VERIFY_FLAGS) >= 0)
				return true;
		}
		if (lib.gnutls_pkcs7_verify(signature->message, signature->trusted, NULL, 0,
					    (unsigned)signer, text, VERIFY_FLAGS) >= 0)
			return true;
	}
	return false;
}

int signature_verify(const struct small_file *file, const struct small_file *certificates,
		     const char *root_text, struct error *error)
{
	const gnutls_datum_t text = {(unsigned char *)root_text, (unsigned)strlen(root_text)};
	struct signature signature = {0};
	int status;

	if (lib_load(error) < 0)
		return error_prefix(error, "--root-hash-signature");
	status = load_certificates(&signature, certificates, error);
	if (status == 0)
		status = load_message(&signature, file, error);
	if (status == 0 && !signs(&signature, &text))
		status = error_set(error, ERROR_DAMAGED,
				   "%s is not a signature by %s of this root hash, in lower-case "
				   "hex with no newline",
				   file->path, certificates->path);
	release(&signature);
	return status;
}

/* Moves what the library has allocated into the arena, with a NUL after it. */
static unsigned char *keep(struct arena *arena, gnutls_datum_t datum, struct error *error)
{
	unsigned char *copy = arena_allocate(arena, 1, (size_t)datum.size + 1, error);

	if (copy && datum.size)
		memcpy(copy, datum.data, datum.size);
	(*lib.gnutls_free)(datum.data);
	return copy;
}

int signature_from_base64(struct arena *arena, const char *text, struct small_file *file,
			  struct error *error)
{
	gnutls_datum_t bytes;
	int code;

	if (lib_load(error) < 0)
		return error_prefix(error, "--root-hash-certificate");
	code = lib.gnutls_base64_decode2(
		&(gnutls_datum_t){(unsigned char *)text, (unsigned)strlen(text)}, &bytes);
	if (code == GNUTLS_E_MEMORY_ERROR)
		return error_no_memory(error);
	if (code < 0)
		return error_set(error, ERROR_DAMAGED, "the signature in %s is not base64",
				 file->path);
	file->size_bytes = bytes.size;
	file->data = keep(arena, bytes, error);
	return file->data ? 0 : -1;
}

static int export(struct arena *arena, gnutls_pkcs7_t message, gnutls_x509_crt_t certificate,
		  struct new_signature *result, struct error *error)
{
	uint8_t digest[32];
	gnutls_datum_t der, base64;

	if (lib.gnutls_x509_crt_get_fingerprint(certificate, GNUTLS_DIG_SHA256, digest,
						&(size_t){sizeof(digest)}) < 0 ||
	    lib.gnutls_pkcs7_export2(message, GNUTLS_X509_FMT_DER, &der) < 0)
		return error_no_memory(error);
	der.data = keep(arena, der, error);
	if (!der.data || lib.gnutls_base64_encode2(&der, &base64) < 0)
		return error_no_memory(error);
	result->der = (struct small_file){"the new signature", der.data, der.size};
	result->base64 = (char *)keep(arena, base64, error);
	result->fingerprint =
		arena_print(arena, error, "%s", hex_encode(digest, sizeof(digest)).text);
	return result->base64 && result->fingerprint ? 0 : -1;
}

/* 1 if the certificate is the key's, 0 if not, or -1. */
static int sign_as(struct arena *arena, gnutls_privkey_t key, gnutls_x509_crt_t certificate,
		   const gnutls_datum_t *text, struct new_signature *result, struct error *error)
{
	gnutls_pkcs7_t message;
	int status = 0;

	if (lib.gnutls_pkcs7_init(&message) < 0)
		return error_no_memory(error);
	if (lib.gnutls_pkcs7_sign(message, certificate, key, text, NULL, NULL, GNUTLS_DIG_SHA256,
				  0) >= 0 &&
	    lib.gnutls_pkcs7_verify_direct(message, certificate, 0, text, VERIFY_FLAGS) >= 0)
		status = export(arena, message, certificate, result, error) < 0 ? -1 : 1;
	lib.gnutls_pkcs7_deinit(message);
	return status;
}

int signature_make(struct arena *arena, struct gnutls_privkey_st *key,
		   const struct small_file *certificates, const char *root_text,
		   struct new_signature *result, struct error *error)
{
	const gnutls_datum_t text = {(unsigned char *)root_text, (unsigned)strlen(root_text)};
	struct signature signature = {0};
	int algorithm, status;

	if (lib_load(error) < 0)
		return error_prefix(error, "--signing-key");
	algorithm = lib.gnutls_privkey_get_pk_algorithm(key, NULL);
	if (algorithm != GNUTLS_PK_RSA && algorithm != GNUTLS_PK_ECDSA)
		return error_set(error, ERROR_USAGE,
				 "--signing-key must be RSA or ECDSA, which the kernel can verify");
	status = load_certificates(&signature, certificates, error);
	for (unsigned i = 0; status == 0 && i < signature.certificate_count; i++)
		status = sign_as(arena, key, signature.certificates[i], &text, result, error);
	release(&signature);
	if (status == 0)
		return error_set(error, ERROR_USAGE, "%s has no certificate of --signing-key",
				 certificates->path);
	return status < 0 ? -1 : 0;
}
