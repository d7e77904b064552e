/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "format/luks/access.h"

#include <unistd.h>

#include "format/keyed.h"
#include "format/luks/ask.h"
#include "format/luks/report.h"
#include "format/luks/token.h"

/* During a reencryption there are two keys: the old and the new. */
#define KEYS_MAX 2

struct proving {
	struct layer *layer;
	struct luks_proof *proof;
	int slot;
	struct luks_unlocking unlockings[KEYS_MAX];
	struct secret *keys[KEYS_MAX];
	unsigned count;
};

/* Adds the segment's key to those that are looked for, with the keyslots that hold it. */
static int add_key(struct proving *proving, const struct luks_header *header, int segment_number,
		   struct error *error)
{
	struct json_object *digest =
		luks_metadata_digest_of(header->json, "segments", segment_number);
	struct luks_unlocking *unlocking = &proving->unlockings[proving->count];
	struct luks_segment segment;

	if (luks_unlock_prepare(unlocking, header, segment_number, proving->slot, error) < 0)
		return -1;
	luks_unlock_narrow(unlocking, digest);
	unlocking->opened_slot = &proving->proof->slot;
	luks_header_segment(header, segment_number, &segment);
	if (!unlocking->slot_count)
		return 0;
	if (segment.key_bytes > LUKS_KEY_MAX_BYTES)
		return error_set(error, ERROR_DAMAGED, "a keyslot's key has the wrong size");
	proving->keys[proving->count] =
		graph_keep_key(proving->layer->graph, secret_new(segment.key_bytes, error), error);
	return proving->keys[proving->count++] ? 0 : -1;
}

static int add_keys(struct proving *proving, const struct luks_header *header, struct error *error)
{
	struct json_object *seen[KEYS_MAX] = {0};

	for (int i = 0, count = 0; count < KEYS_MAX && luks_json_entry(header->json, "segments", i);
	     i++) {
		struct json_object *digest = luks_metadata_digest_of(header->json, "segments", i);

		if (!digest || digest == seen[0])
			continue;
		seen[count++] = digest;
		if (add_key(proving, header, i, error) < 0)
			return -1;
	}
	return proving->count ? 0
			      : error_set(error, ERROR_DENIED, "no keyslot holds the volume key");
}

static int try_passphrase(void *context, const struct secret *passphrase, struct error *error)
{
	const struct proving *proving = context;
	int result = 0;

	for (unsigned i = 0; result <= 0 && i < proving->count; i++) {
		const int opened = luks_unlock_try(&proving->unlockings[i], passphrase,
						   proving->keys[i], error);

		result = opened ? opened : result;
		proving->proof->key = proving->keys[i];
	}
	if (result > 0)
		proving->proof->passphrase = passphrase;
	if (result == 0)
		luks_refuse_passphrase(proving->slot, error);
	return result;
}

static bool try_tokens(void *context)
{
	const struct proving *proving = context;

	for (unsigned i = 0; i < proving->count; i++) {
		proving->proof->key = proving->keys[i];
		if (luks_try_tokens(proving->layer, &proving->unlockings[i], proving->keys[i]))
			return true;
	}
	return false;
}

int luks_prove(struct layer *layer, const struct luks_header *header, int slot,
	       bool needs_passphrase, struct luks_proof *proof, struct error *error)
{
	struct key_request request = layer_key_request(layer);
	struct proving proving = {layer, proof, .slot = slot};

	request.picks_key = needs_passphrase && slot == LUKS_ANY_SLOT;
	*proof = (struct luks_proof){.slot = LUKS_ANY_SLOT};
	if (layer_has(layer, "volume-key-file") && needs_passphrase)
		return error_set(error, ERROR_USAGE,
				 "--volume-key-file does not say which keyslot is meant; give its "
				 "passphrase, or --key-slot");
	if (layer_has(layer, "volume-key-file")) {
		proof->key =
			graph_keep_key(layer->graph, luks_ask_key(layer, header, error), error);
		return proof->key ? 0 : -1;
	}
	if (add_keys(&proving, header, error) < 0)
		return -1;
	return key_unlock_with_tokens(&request, try_passphrase,
				      needs_passphrase ? NULL : try_tokens, &proving, error);
}

/* Leaves out the keyslots that are known to open, and those whose damage lets nothing open them. */
static int list_untried(struct luks_unlocking *unlocking, uint32_t known, struct error *error)
{
	const struct luks_header *header = unlocking->header;
	struct json_object *digest = luks_metadata_digest_of(header->json, "segments", 0);

	unlocking->slot_count = 0;
	for (int slot = 0; slot < luks_header_keyslots(header); slot++) {
		int is_damaged;

		if (known >> slot & 1 || !luks_json_lists(digest, "keyslots", slot))
			continue;
		is_damaged = luks_keyslot_is_damaged(header, slot, error);
		if (is_damaged < 0)
			return -1;
		if (!is_damaged || error->kind != ERROR_DAMAGED)
			unlocking->slots[unlocking->slot_count++] = slot;
	}
	return 0;
}

int luks_find_opened(const struct luks_header *header, const struct luks_proof *proof,
		     uint32_t *slots, struct error *error)
{
	struct luks_unlocking unlocking;
	int slot = proof->slot, opened = 1;
	struct secret *key;

	*slots = UINT32_C(1) << slot;
	if (luks_unlock_prepare(&unlocking, header, 0, slot, error) < 0)
		return -1;
	unlocking.opened_slot = &slot;
	key = secret_new(proof->key->length, error);
	if (!key)
		return -1;
	while (opened > 0) {
		*slots |= UINT32_C(1) << slot;
		opened = list_untried(&unlocking, *slots, error);
		if (opened == 0 && unlocking.slot_count)
			opened = luks_unlock_try(&unlocking, proof->passphrase, key, error);
	}
	secret_free(key);
	return opened;
}

bool luks_writes_header(const struct layer *layer)
{
	const char *path = layer_option(layer, "header").text;

	if (layer->is_edited)
		return layer->setup->action & FOR_REWRITING;
	/* A header that is kept read-only must not stop the repair of another layer. */
	return option_given(&layer->setup->options, "repair") &&
	       (!store_is_path(path) || access(path, W_OK) == 0);
}

int luks_guard_commit(const struct luks_header *header, struct error *error)
{
	struct contents contents;

	if (header->device->read_only)
		return error_set(error, ERROR_DENIED, "%s is read-only", header->device->name);
	if (!header->flaw.kind || !header->primary_is_flawed || header->flaw.kind == ERROR_IO)
		return 0;
	if (probe_device(header->device, &contents, error) < 0)
		return -1;
	if (contents.class == CONTENTS_UNKNOWN || contents_are(&contents, TYPE_LUKS))
		return 0;
	return error_set(
		error, ERROR_USAGE,
		"%s now holds %s, which mending the LUKS2 header behind it would destroy; if "
		"that is meant, use 'lamina header backup' and 'lamina header restore --force'",
		header->device->name, contents.title);
}
