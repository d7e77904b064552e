/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "format/plain/key.h"

#include <stdio.h>
#include <string.h>

#include "crypto/block_hash.h"
#include "crypto/libgcrypt.h"
#include "util/size.h"

/* What --hash NAME[:BYTES] says. */
struct recipe {
	char name[32];
	bool copies;	      /* The name is "plain": the passphrase is not hashed. */
	bool has_length;      /* Then a passphrase that is copied may not be shorter. */
	uint64_t taken_bytes; /* The rest of the key is zeros. */
};

static int parse_recipe(const char *text, size_t key_bytes, struct recipe *recipe,
			struct error *error)
{
	const char *colon = strchr(text, ':');

	*recipe = (struct recipe){.has_length = colon, .taken_bytes = key_bytes};
	snprintf(recipe->name, sizeof(recipe->name), "%.*s", (int)strcspn(text, ":"), text);
	recipe->copies = strcmp(recipe->name, "plain") == 0;
	if (!recipe->copies && !block_hash_digest_bytes(recipe->name))
		return error_set(error, ERROR_UNSUPPORTED, "--hash %s is not supported", text);
	if (colon && (size_parse_number(colon + 1, &recipe->taken_bytes, error) < 0 ||
		      recipe->taken_bytes == 0 || recipe->taken_bytes > key_bytes))
		return error_set(error, ERROR_USAGE,
				 "--hash %s: the length must be from 1 to the key's %zu bytes",
				 text, key_bytes);
	return 0;
}

/* The digests of the passphrase, of "A" and the passphrase, of "AA" and the passphrase, ... */
static int hash_passphrase(const struct recipe *recipe, const struct secret *passphrase,
			   struct secret *key, struct error *error)
{
	size_t digest_bytes = block_hash_digest_bytes(recipe->name);
	gcry_md_hd_t hash;
	gcry_error_t code;

	if (libgcrypt_start(error) < 0)
		return -1;
	code = gcry_md_open(&hash, block_hash_algorithm(recipe->name),
			    libgcrypt_secure(GCRY_MD_FLAG_SECURE));
	if (code)
		return libgcrypt_error(error, code, recipe->name);
	for (size_t at = 0; !code && at < recipe->taken_bytes; at += digest_bytes) {
		size_t length = min_u64(digest_bytes, recipe->taken_bytes - at);

		gcry_md_reset(hash);
		for (size_t round = 0; round < at / digest_bytes; round++)
			gcry_md_write(hash, "A", 1);
		gcry_md_write(hash, passphrase->bytes, passphrase->length);
		/* SHAKE has no digest of a fixed length. */
		if (gcry_md_get_algo_dlen(gcry_md_get_algo(hash)))
			memcpy(key->bytes + at, gcry_md_read(hash, 0), length);
		else
			code = gcry_md_extract(hash, 0, key->bytes + at, length);
	}
	gcry_md_close(hash);
	return code ? libgcrypt_error(error, code, recipe->name) : 0;
}

static int make_key(const struct recipe *recipe, const struct secret *passphrase,
		    struct secret *key, struct error *error)
{
	if (!recipe->copies)
		return hash_passphrase(recipe, passphrase, key, error);
	if (recipe->has_length && passphrase->length < recipe->taken_bytes)
		return error_set(error, ERROR_USAGE,
				 "the passphrase is shorter than the length in --hash");
	memcpy(key->bytes, passphrase->bytes, min_u64(passphrase->length, recipe->taken_bytes));
	return 0;
}

static struct secret *key_from_passphrase(const struct layer *layer, size_t key_bytes, bool is_new,
					  struct error *error)
{
	const char *hash = layer_option(layer, "hash").text;
	bool has_file = layer_has(layer, "key-file");
	const struct key_request request = layer_key_request(layer);
	struct secret *passphrase;
	struct recipe recipe;
	struct secret *key;

	/* cryptsetup's default has changed, and a wrong guess would go unnoticed. */
	if (!hash) {
		error_format(error, ERROR_USAGE,
			     "a passphrase that is typed or on standard input needs --hash: "
			     "cryptsetup's default is sha256, or ripemd160 before 2.7, and --hash "
			     "plain takes it as the raw key, as --key-file FILE does");
		return NULL;
	}
	if (parse_recipe(hash, key_bytes, &recipe, error) < 0)
		return NULL;
	if (has_file && strcmp(hash, "plain") == 0 && !key_is_typed(&request))
		return layer_read_key(layer, "key-file", key_bytes, error);
	passphrase = key_read_passphrase(&request, is_new, error);
	key = passphrase ? secret_new(key_bytes, error) : NULL;
	if (key && make_key(&recipe, passphrase, key, error) < 0) {
		secret_free(key);
		key = NULL;
	}
	secret_free(passphrase);
	return key;
}

struct secret *plain_key_read(const struct layer *layer, size_t key_bytes, bool is_new,
			      struct error *error)
{
	const char *path = layer_option(layer, "key-file").text;
	const char *hash = layer_option(layer, "hash").text;
	uint64_t size_bytes = layer_option(layer, "keyfile-size").number;
	struct secret *key;

	if (!path || strcmp(path, "-") == 0)
		return key_from_passphrase(layer, key_bytes, is_new, error);
	key = layer_read_key(layer, "key-file", key_bytes, error);
	if (key && hash && strcmp(hash, "plain") != 0)
		engine_warn(layer->graph->context.engine,
			    "--hash is ignored, as in cryptsetup: a key file is the raw key");
	if (key && size_bytes && size_bytes != key_bytes)
		engine_warn(layer->graph->context.engine,
			    "--keyfile-size is ignored, as in cryptsetup: --key-size says how much "
			    "of the file is the key");
	return key;
}
