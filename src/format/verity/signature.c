/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "format/verity/signature.h"

#include <gnutls/pkcs7.h>
#include <gnutls/x509.h>
#include <stdbool.h>
#include <string.h>

#include "util/library.h"

/* Like the kernel, which may have no clock yet, this takes no notice of dates. */
#define VERIFY_FLAGS (GNUTLS_VERIFY_DISABLE_TIME_CHECKS | GNUTLS_VERIFY_DISABLE_TRUSTED_TIME_CHECKS)

/* clang-format off */
#define FUNCTIONS(EACH) \
	EACH(gnutls_free) EACH(gnutls_pkcs7_deinit) \
	EACH(gnutls_pkcs7_get_signature_count) EACH(gnutls_pkcs7_import) \
	EACH(gnutls_pkcs7_init) EACH(gnutls_pkcs7_verify) \
	EACH(gnutls_pkcs7_verify_direct) EACH(gnutls_strerror) \
	EACH(gnutls_x509_crt_deinit) EACH(gnutls_x509_crt_list_import2) \
	EACH(gnutls_x509_trust_list_add_cas) EACH(gnutls_x509_trust_list_deinit) \
	EACH(gnutls_x509_trust_list_init)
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

static int load(struct signature *signature, const struct small_file *file,
		const struct small_file *certificates, struct error *error)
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
	code = lib.gnutls_pkcs7_import(signature->message,
				       &(gnutls_datum_t){file->data, file->size_bytes},
				       format_of(file));
	if (code < 0)
		return error_set(error, ERROR_DAMAGED, "%s is not a PKCS#7 signature: %s",
				 file->path, lib.gnutls_strerror(code));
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
	status = load(&signature, file, certificates, error);
	if (status == 0 && !signs(&signature, &text))
		status = error_set(error, ERROR_DAMAGED,
				   "%s is not a signature by %s of this root hash, in lower-case "
				   "hex with no newline",
				   file->path, certificates->path);
	if (signature.trusted)
		lib.gnutls_x509_trust_list_deinit(signature.trusted, 0);
	for (unsigned i = 0; i < signature.certificate_count; i++)
		lib.gnutls_x509_crt_deinit(signature.certificates[i]);
	(*lib.gnutls_free)(signature.certificates);
	lib.gnutls_pkcs7_deinit(signature.message);
	return status;
}
