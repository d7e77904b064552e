/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "format/luks/reencryption/keys.h"

#include <string.h>

#include "format/keyed.h"
#include "format/luks/ask.h"
#include "format/luks/segment.h"
#include "format/luks/token.h"

/* Two keys, three segments and a keyslot. */
#define STATEMENT_MAX_BYTES (2 * LUKS_KEY_MAX_BYTES + 4 * (LUKS_CIPHER_BYTES + 64))

static void put(struct secret *statement, const void *bytes, size_t length)
{
	memcpy(statement->bytes + statement->length, bytes, length);
	statement->length += length;
}

static void put_text(struct secret *statement, const char *text)
{
	put(statement, text, strlen(text));
}

/* Big-endian. */
static void put_number(struct secret *statement, uint64_t number, unsigned bytes)
{
	while (bytes-- > 0)
		statement->bytes[statement->length++] = (uint8_t)(number >> 8 * bytes);
}

static void put_segment(struct secret *statement, const struct luks_segment *segment)
{
	put_text(statement, segment->cipher[0] ? "crypt" : "linear");
	put_number(statement, segment->offset_bytes, 8);
	if (segment->size_bytes)
		put_number(statement, segment->size_bytes, 8);
	else
		put_text(statement, "dynamic");
	if (!segment->cipher[0])
		return;
	put_number(statement, 0, 8); /* The IV's offset. */
	put_text(statement, segment->cipher);
	put_number(statement, segment->sector_bytes, 4);
}

struct secret *luks_reencryption_statement(const struct luks_reencryption *state,
					   const struct luks_keys *keys, struct error *error)
{
	struct secret *statement = secret_new(STATEMENT_MAX_BYTES, error);
	struct luks_segment moved = state->forms[LUKS_OLD];

	if (!statement)
		return NULL;
	statement->length = 0;
	put_text(statement, "v");
	put_number(statement, '0' + state->version, 1);
	if (keys->of[LUKS_OLD])
		put(statement, keys->of[LUKS_OLD]->bytes, keys->of[LUKS_OLD]->length);
	if (keys->of[LUKS_NEW] && state->digests[LUKS_NEW] != state->digests[LUKS_OLD])
		put(statement, keys->of[LUKS_NEW]->bytes, keys->of[LUKS_NEW]->length);
	put_text(statement, luks_mode_names[state->mode]);
	put_text(statement, state->is_backward ? "backward" : "forward");
	put_text(statement, luks_reencryption_area_type(state));
	put_number(statement, state->area_offset_bytes, 8);
	put_number(statement, state->area_bytes, 8);
	if (state->resilience == LUKS_RESILIENCE_CHECKSUM) {
		put_text(statement, state->hash);
		put_number(statement, state->block_bytes, 4);
	}
	if (state->shift_bytes)
		put_number(statement, state->shift_bytes, 8);
	put_segment(statement, &state->forms[LUKS_OLD]);
	put_segment(statement, &state->forms[LUKS_NEW]);
	moved.offset_bytes = state->moved_offset_bytes;
	moved.size_bytes = state->moved_bytes;
	if (state->moved_bytes)
		put_segment(statement, &moved);
	return statement;
}

static int verify(const struct luks_reencryption *state, const struct luks_keys *keys,
		  struct key_budget *budget, struct error *error)
{
	struct luks_digest digest;
	struct secret *statement;
	int matches;

	if (luks_metadata_digest(state->header->json, "keyslots", state->keyslot, &digest, error) <
	    0)
		return error_prefix(error, "an unfinished reencryption");
	statement = luks_reencryption_statement(state, keys, error);
	matches = statement ? luks_digest_matches(&digest, statement, budget, error) : -1;
	secret_free(statement);
	if (matches == 0)
		return error_set(error, ERROR_DAMAGED,
				 "the parameters of an unfinished reencryption do not match their "
				 "digest; someone who lacks the key has changed the header");
	return matches < 0 ? -1 : 0;
}

struct reencryption_trial {
	const struct layer *layer;
	struct luks_unlocking unlockings[2];
	struct secret *keys[2]; /* Those that differ. */
	unsigned count;
};

/* Leaves the keyslots of that form. --key-slot can name only one, of either. */
static int prepare(const struct layer *layer, const struct luks_reencryption *state,
		   enum luks_form form, struct luks_unlocking *unlocking, struct error *error)
{
	int slot = luks_named_slot(layer);

	/* A passphrase whose keyslots are marked to be ignored has one for each key. */
	if (slot != LUKS_ANY_SLOT && !luks_json_lists(state->digests[form], "keyslots", slot))
		slot = LUKS_EVERY_SLOT;
	if (luks_unlock_prepare(unlocking, state->header, state->segment_numbers[form], slot,
				error) < 0)
		return -1;
	luks_unlock_narrow(unlocking, state->digests[form]);
	unlocking->budget = layer->setup->credentials.budget;
	if (!unlocking->slot_count)
		return error_set(error, ERROR_DENIED,
				 "every keyslot of one key is marked to be ignored; name one with "
				 "--key-slot");
	return 0;
}

static int try_passphrase(void *context, const struct secret *passphrase, struct error *error)
{
	const struct reencryption_trial *trial = context;

	for (unsigned i = 0; i < trial->count; i++) {
		int opened =
			luks_unlock_try(&trial->unlockings[i], passphrase, trial->keys[i], error);

		if (opened == 0)
			error_format(error, ERROR_DENIED, "wrong passphrase: it opens %s",
				     i ? "the reencryption's old key, but not its new one"
				       : "no keyslot");
		if (opened <= 0)
			return opened;
	}
	return 1;
}

static bool try_tokens(void *context)
{
	const struct reencryption_trial *trial = context;

	return luks_offer_tokens(trial->layer, trial->unlockings, try_passphrase, context);
}

static int read_volume_key(const struct layer *layer, const struct reencryption_trial *trial,
			   struct error *error)
{
	struct secret *key;

	if (trial->count > 1)
		return error_set(error, ERROR_USAGE,
				 "an unfinished reencryption has two volume keys; give a "
				 "passphrase in place of --volume-key-file");
	key = luks_read_volume_key(layer, &trial->unlockings[0].digest, trial->keys[0]->length,
				   error);
	if (!key)
		return -1;
	memcpy(trial->keys[0]->bytes, key->bytes, key->length);
	secret_free(key);
	return 0;
}

static int ask(const struct layer *layer, struct reencryption_trial *trial, struct error *error)
{
	const struct key_request request = layer_key_request(layer);

	/* To reencrypt, that option names the new key. */
	if (layer_has(layer, "volume-key-file") && layer->setup->action != ACTION_REENCRYPT)
		return read_volume_key(layer, trial, error);
	return key_unlock_with_tokens(&request, try_passphrase, try_tokens, trial, error);
}

/* The layer's key is these keys end to end, so that nobody is asked twice. */
static int recall_or_ask(struct layer *layer, struct reencryption_trial *trial, struct error *error)
{
	const size_t bytes =
		trial->keys[0]->length + (trial->count > 1 ? trial->keys[1]->length : 0);
	const bool is_known = layer->key && layer->key->length == bytes;

	if (!is_known && (ask(layer, trial, error) < 0 ||
			  keyed_keep(layer, secret_new(bytes, error), error) < 0))
		return -1;
	for (size_t i = 0, at = 0; i < trial->count; at += trial->keys[i++]->length) {
		if (is_known)
			memcpy(trial->keys[i]->bytes, layer->key->bytes + at,
			       trial->keys[i]->length);
		else
			memcpy(layer->key->bytes + at, trial->keys[i]->bytes,
			       trial->keys[i]->length);
	}
	return 0;
}

int luks_reencryption_unlock(struct layer *layer, const struct luks_reencryption *state,
			     struct luks_keys *keys, struct error *error)
{
	/* cryptsetup then removes the old keyslots, before it removes the reencryption. */
	const bool is_done = luks_reencryption_is_done(state);
	struct reencryption_trial trial = {.layer = layer};

	*keys = (struct luks_keys){0};
	for (enum luks_form form = is_done ? LUKS_NEW : LUKS_OLD; form <= LUKS_NEW; form++) {
		if (!state->digests[form])
			continue;
		if (luks_cipher_check(&state->forms[form], error) < 0)
			return -1;
		if (trial.count && state->digests[LUKS_NEW] == state->digests[LUKS_OLD]) {
			keys->of[form] = keys->of[LUKS_OLD];
			continue;
		}
		keys->of[form] = graph_keep_key(
			layer->graph, secret_new(state->forms[form].key_bytes, error), error);
		if (!keys->of[form] ||
		    (!layer->skips_key &&
		     prepare(layer, state, form, &trial.unlockings[trial.count], error) < 0))
			return -1;
		trial.keys[trial.count++] = keys->of[form];
	}
	if (layer->skips_key || !trial.count)
		return 0;
	if (recall_or_ask(layer, &trial, error) < 0)
		return -1;
	return is_done ? 0 : verify(state, keys, layer->setup->credentials.budget, error);
}
