/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "format/verity/signing_key.h"

#include <gnutls/abstract.h>
#include <string.h>

#include "keys/key_file.h"
#include "util/library.h"

/* clang-format off */
#define FUNCTIONS(EACH) \
	EACH(gnutls_privkey_deinit) EACH(gnutls_privkey_import_x509_raw) \
	EACH(gnutls_privkey_init) EACH(gnutls_strerror)
/* clang-format on */
LIBRARY_DEFINE(lib, "libgnutls.so.30", FUNCTIONS);

static void release(void *key)
{
	lib.gnutls_privkey_deinit(key);
}

static int import(gnutls_privkey_t key, const struct secret *text, struct error *error)
{
	const gnutls_datum_t datum = {text->bytes, (unsigned)text->length};
	const int code =
		lib.gnutls_privkey_import_x509_raw(key, &datum, GNUTLS_X509_FMT_PEM, NULL, 0);

	if (code >= 0)
		return 0;
	if (code == GNUTLS_E_MEMORY_ERROR)
		return error_no_memory(error);
	if (memmem(text->bytes, text->length, "ENCRYPTED", strlen("ENCRYPTED")))
		return error_set(error, ERROR_USAGE,
				 "--signing-key is encrypted; decrypt it on the way, as with "
				 "--signing-key <(openssl pkey -in FILE)");
	return error_set(error, ERROR_USAGE, "--signing-key holds no private key in PEM: %s",
			 lib.gnutls_strerror(code));
}

struct gnutls_privkey_st *signing_key_load(const struct layer *layer, struct error *error)
{
	const struct key_request request = layer_key_request(layer);
	gnutls_privkey_t key;
	struct secret *text;
	int status;

	if (lib_load(error) < 0) {
		error_format_prefix(error, "--signing-key");
		return NULL;
	}
	if (lib.gnutls_privkey_init(&key) < 0) {
		(void)error_no_memory(error);
		return NULL;
	}
	if (!arena_adopt(&layer->graph->arena, key, release, error))
		return NULL;
	text = key_file_read_passphrase(&request, layer_option(layer, "signing-key"), false, error);
	status = text ? import(key, text, error) : -1;
	secret_free(text);
	return status < 0 ? NULL : key;
}
