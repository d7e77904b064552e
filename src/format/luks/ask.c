/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "format/luks/ask.h"

#include "format/luks/segment.h"
#include "format/luks/settings.h"
#include "format/luks/token.h"

struct cipher_trial {
	const struct layer *layer;
	struct luks_unlocking unlocking;
	struct secret *key;
};

int luks_named_slot(const struct layer *layer)
{
	const struct option_value slot = layer_option(layer, "key-slot");

	/* Below a header that is edited, the keyslot that is named is that header's. */
	if (!slot.text || (layer->setup->action & FOR_EDITING && !layer->is_edited))
		return LUKS_ANY_SLOT;
	return (int)slot.number;
}

void luks_refuse_passphrase(int slot, struct error *error)
{
	if (slot == LUKS_ANY_SLOT)
		error_format(error, ERROR_DENIED, "wrong passphrase: it opens no keyslot");
	else
		error_format(error, ERROR_DENIED, "wrong passphrase for keyslot %d", slot);
}

static int try_passphrase(void *context, const struct secret *passphrase, struct error *error)
{
	const struct cipher_trial *trial = context;
	const int opened = luks_unlock_try(&trial->unlocking, passphrase, trial->key, error);

	if (opened == 0)
		luks_refuse_passphrase(luks_named_slot(trial->layer), error);
	return opened;
}

static bool try_tokens(void *context)
{
	const struct cipher_trial *trial = context;

	return luks_try_tokens(trial->layer, &trial->unlocking, trial->key);
}

struct secret *luks_read_volume_key(const struct layer *layer, const struct luks_digest *digest,
				    size_t key_bytes, struct error *error)
{
	struct secret *key = layer_read_key(layer, "volume-key-file", key_bytes, error);
	int matches =
		key ? luks_digest_matches(digest, key, layer->setup->credentials.budget, error)
		    : -1;

	if (matches > 0)
		return key;
	if (matches == 0)
		error_format(error, ERROR_DENIED,
			     "wrong volume key: it does not match the header's digest; "
			     "--volume-key-file takes the key's %zu raw bytes, not hex",
			     key_bytes);
	secret_free(key);
	return NULL;
}

/* A LUKS2 header knows the key's size only from its keyslots. */
static int apply_key_size(const struct layer *layer, struct luks_segment *segment,
			  struct error *error)
{
	uint64_t key_bits = layer_option(layer, "key-size").number;

	if (!key_bits)
		return 0;
	if (!layer_has(layer, "volume-key-file"))
		return error_set(error, ERROR_USAGE,
				 "--key-size is used only when creating a LUKS volume, or with "
				 "--volume-key-file; leave it out");
	if (key_bits % 8)
		return error_set(error, ERROR_USAGE, "--key-size is in bits: a multiple of 8");
	if (segment->key_bytes && segment->key_bytes != key_bits / 8)
		return error_set(error, ERROR_USAGE,
				 "the header says that the key has %zu bits; leave out --key-size",
				 8 * segment->key_bytes);
	segment->key_bytes = key_bits / 8;
	return 0;
}

struct secret *luks_ask_key(const struct layer *layer, const struct luks_header *header,
			    struct error *error)
{
	const struct key_request request = layer_key_request(layer);
	struct cipher_trial trial = {.layer = layer};
	struct luks_segment segment;
	struct luks_digest digest;

	luks_header_segment(header, 0, &segment);
	if (apply_key_size(layer, &segment, error) < 0 || luks_cipher_check(&segment, error) < 0 ||
	    luks_check_named_slot(layer, header->version == 1, error) < 0)
		return NULL;
	if (layer->skips_key)
		return secret_new(segment.key_bytes, error);
	if (layer_has(layer, "volume-key-file"))
		return luks_metadata_digest(header->json, "segments", 0, &digest, error) < 0
			       ? NULL
			       : luks_read_volume_key(layer, &digest, segment.key_bytes, error);
	if (luks_unlock_prepare(&trial.unlocking, header, 0, luks_named_slot(layer), error) < 0)
		return NULL;
	trial.unlocking.budget = request.credentials->budget;
	trial.key = secret_new(segment.key_bytes, error);
	if (trial.key &&
	    key_unlock_with_tokens(&request, try_passphrase, try_tokens, &trial, error) == 0)
		return trial.key;
	secret_free(trial.key);
	return NULL;
}
