/* SPDX-License-Identifier: GPL-2.0-or-later */
/* FileVault2 on Core Storage: one crypt line. The layer's state is its metadata. */
#include <string.h>

#include "crypto/libgcrypt.h"
#include "format/fvault2/metadata.h"
#include "format/keyed.h"
#include "keys/derive.h"
#include "util/describe.h"

#define CIPHER "aes-xts-plain64"
#define HALF_BYTES ((size_t)16)
#define KEY_BYTES (2 * HALF_BYTES)

struct fvault2_unlocking {
	struct layer *layer;
	struct secret *derived, *key;
};

static const struct option_spec fvault2_options[] = {FOREIGN_OPTIONS("fvault2"), {0}};

static const struct fvault2_metadata *load_metadata(struct layer *layer, struct error *error)
{
	struct fvault2_metadata *metadata = layer->state;

	if (metadata)
		return metadata;
	metadata = layer_allocate(layer, sizeof(*metadata), error);
	if (metadata && fvault2_read_metadata(layer->lower, metadata, error) == 0)
		return layer->state = metadata;
	error_format_prefix(error, "%s", layer->lower->name);
	return NULL;
}

/* As a passphrase_trial. The result may take the place of the key. */
static int unwrap(const struct fvault2_key *wrapped, const uint8_t *key, uint8_t *result,
		  struct error *error)
{
	gcry_cipher_hd_t cipher = libgcrypt_open_cipher(
		GCRY_CIPHER_AES128, GCRY_CIPHER_MODE_AESWRAP, key, HALF_BYTES, error);
	gcry_error_t code;

	if (!cipher)
		return -1;
	code = gcry_cipher_decrypt(cipher, result, HALF_BYTES, wrapped->wrapped,
				   sizeof(wrapped->wrapped));
	gcry_cipher_close(cipher);
	return !code;
}

static int try_user(const struct fvault2_unlocking *unlocking, const struct fvault2_key *user,
		    const struct secret *passphrase, struct error *error)
{
	const struct fvault2_metadata *metadata = unlocking->layer->state;
	uint8_t *derived = unlocking->derived->bytes;
	struct derivation job = {.pbkdf2 = {GCRY_MD_SHA256, user->iterations, passphrase,
					    user->salt, sizeof(user->salt)},
				 .output = unlocking->derived};
	int opened;

	if (key_budget_spend(unlocking->layer->setup->credentials.budget, user->iterations, error) <
		    0 ||
	    derive(unlocking->layer->lower->engine->scheduler, &job, error) < 0)
		return -1;
	opened = unwrap(user, derived, derived, error);
	if (opened <= 0)
		return opened;
	opened = unwrap(&metadata->volume_key, derived, unlocking->key->bytes, error);
	return opened ? opened
		      : error_set(error, ERROR_DAMAGED,
				  "the passphrase is right, but the volume key is damaged");
}

static int try_passphrase(void *context, const struct secret *passphrase, struct error *error)
{
	const struct fvault2_unlocking *unlocking = context;
	const struct fvault2_metadata *metadata = unlocking->layer->state;
	int opened = 0;

	for (unsigned i = 0; !opened && i < metadata->user_count; i++)
		opened = try_user(unlocking, &metadata->users[i], passphrase, error);
	if (!opened)
		error_format(error, ERROR_DENIED, "the passphrase is wrong");
	return opened;
}

static int ask_key(struct layer *layer, struct secret *key, struct error *error)
{
	const struct key_request request = layer_key_request(layer);
	struct fvault2_unlocking unlocking = {layer, secret_new(HALF_BYTES, error), key};
	const int status =
		unlocking.derived ? key_unlock(&request, try_passphrase, &unlocking, error) : -1;

	secret_free(unlocking.derived);
	return status;
}

/* The second half is a hash of the first and of the family's UUID, so a given key tests itself. */
static int complete_key(const struct fvault2_metadata *metadata, struct secret *key, bool is_given,
			struct error *error)
{
	struct secret *scratch = secret_new(2 * KEY_BYTES, error);
	int status = 0;

	if (!scratch)
		return -1;
	memcpy(mempcpy(scratch->bytes, key->bytes, HALF_BYTES), metadata->family_uuid,
	       sizeof(uuid_t));
	gcry_md_hash_buffer(GCRY_MD_SHA256, scratch->bytes + KEY_BYTES, scratch->bytes, KEY_BYTES);
	if (is_given &&
	    memcmp(key->bytes + HALF_BYTES, scratch->bytes + KEY_BYTES, HALF_BYTES) != 0)
		status = error_set(error, ERROR_DENIED,
				   "the volume key is wrong; --volume-key-file takes its 32 raw "
				   "bytes, not hex");
	memcpy(key->bytes + HALF_BYTES, scratch->bytes + KEY_BYTES, HALF_BYTES);
	secret_free(scratch);
	secret_wipe_deep_traces();
	return status;
}

static int unlock(struct layer *layer, struct error *error)
{
	const bool is_given = !layer->skips_key && layer_has(layer, "volume-key-file");
	struct secret *key;

	if (layer->key)
		return 0;
	key = is_given ? layer_read_key(layer, "volume-key-file", KEY_BYTES, error)
		       : secret_new(KEY_BYTES, error);
	if (key && !layer->skips_key &&
	    ((!is_given && ask_key(layer, key, error) < 0) ||
	     complete_key(layer->state, key, is_given, error) < 0)) {
		secret_free(key);
		return error_prefix(error, "%s", layer->lower->name);
	}
	return keyed_keep(layer, key, error);
}

static struct node *fvault2_open(struct layer *layer, struct error *error)
{
	const struct fvault2_metadata *metadata = load_metadata(layer, error);
	struct keyed_range range = {{.cipher = CIPHER}, .sector_bytes = SECTOR_BYTES};
	char uuid[UUID_STR_LEN];
	struct node *node;

	if (!metadata)
		return NULL;
	range.offset_bytes = metadata->offset_bytes;
	range.size_bytes = metadata->size_bytes;
	if (keyed_fit_input(layer, range.offset_bytes, &range.size_bytes, error) < 0 ||
	    unlock(layer, error) < 0)
		return NULL;
	node = keyed_add_line(layer, &range, error);
	if (!node)
		return NULL;
	uuid_unparse_lower(metadata->physical_uuid, uuid);
	node->unwritable = "Lamina only reads FileVault2";
	node->identity = node->table_name =
		arena_print(&layer->graph->arena, error, "fvault2-%s", uuid);
	return node->identity ? node : NULL;
}

/* A key that is given is tried. */
static int fvault2_describe(struct layer *layer, struct json_object *object, struct error *error)
{
	const struct fvault2_metadata *metadata = load_metadata(layer, error);
	char uuid[UUID_STR_LEN];

	if (!metadata)
		return -1;
	uuid_unparse_lower(metadata->physical_uuid, uuid);
	if (!describe_text(object, "uuid", uuid) || !describe_text(object, "cipher", CIPHER) ||
	    !describe_number(object, "key_bits", 8 * KEY_BYTES) ||
	    !describe_number(object, "offset_bytes", metadata->offset_bytes) ||
	    !describe_number(object, "size_bytes", metadata->size_bytes) ||
	    !describe_number(object, "passphrases", metadata->user_count))
		return error_no_memory(error);
	return key_is_given(&layer->options) ? unlock(layer, error) : 0;
}

const struct format fvault2_format = {
	.name = "fvault2",
	.options = fvault2_options,
	.types = (const char *const[]){"fvault2", NULL},
	.signatures = (const char *const[]){"cs_fvault2", NULL},
	.signature_title = "FileVault2 header",
	.open = fvault2_open,
	.describe = fvault2_describe,
};
