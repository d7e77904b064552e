/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "format/luks/keys.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "format/luks/ask.h"
#include "format/luks/edit.h"
#include "format/luks/report.h"
#include "format/luks/settings.h"
#include "util/describe.h"
#include "util/random.h"

/* systemd's form: 256 random bits in letters that most keyboards agree on, in groups of eight. */
#define RECOVERY_KEY_BYTES 32
#define RECOVERY_LETTERS "cbdefghijklnrtuv"
#define RECOVERY_GROUP_BYTES 4
#define RECOVERY_TOKEN "systemd-recovery"

/* A set of keyslots has a bit for each. Twins are further keyslots that one passphrase opens. */
static uint32_t bit_of(int slot)
{
	return UINT32_C(1) << slot;
}

static bool describe_twins(struct json_object *object, uint32_t twins)
{
	struct json_object *list = describe_array(object, "also_removed");

	for (; list && twins; twins &= twins - 1) {
		if (!describe_element(list, json_object_new_int(__builtin_ctz(twins))))
			return false;
	}
	return list != NULL;
}

static int record(const struct layer *layer, const struct luks_header *header, const char *done,
		  int slot, uint32_t twins, struct error *error)
{
	struct json_object *object = json_object_new_object();

	return setup_record(layer->setup, NULL, object,
			    object && describe_text(object, "image", header->device->name) &&
				    describe_text(object, "done", done) &&
				    (slot == LUKS_ANY_SLOT
					     ? describe_text(object, "slot", NULL)
					     : describe_number(object, "slot", (uint64_t)slot)) &&
				    (!twins || describe_twins(object, twins)),
			    error);
}

static int list_keys(struct layer *layer, struct luks_header *header, struct error *error)
{
	static const char *const lists[] = {"keyslots", "tokens"};
	struct json_object *all = json_object_new_object();
	int status = all && luks_report_keys(header, all) ? 0 : error_no_memory(error);

	for (size_t i = 0; status == 0 && i < ARRAY_LENGTH(lists); i++) {
		struct json_object *items = json_object_object_get(all, lists[i]);

		status = setup_record_list(layer->setup, lists[i], error);
		for (size_t j = 0; status == 0 && j < json_object_array_length(items); j++)
			status = setup_record(layer->setup, lists[i],
					      json_object_get(json_object_array_get_idx(items, j)),
					      true, error);
	}
	json_object_put(all);
	return status;
}

static int slot_of(struct option_value value)
{
	return value.text ? (int)value.number : LUKS_ANY_SLOT;
}

static int prove(struct layer *layer, const struct luks_header *header, int slot,
		 bool needs_passphrase, struct luks_proof *proof, struct error *error)
{
	if (luks_prove(layer, header, slot, needs_passphrase, proof, error) < 0)
		return error_prefix(error, "%s", header->device->name);
	return 0;
}

static int test_key(struct layer *layer, struct luks_header *header, int slot, struct error *error)
{
	struct luks_proof proof;

	if (prove(layer, header, slot, false, &proof, error) < 0)
		return -1;
	return record(layer, header, "tested", proof.slot, 0, error);
}

static int read_cost(const struct layer *layer, const struct luks_header *header,
		     struct luks_cost *cost, struct error *error)
{
	const char *hash = layer_option(layer, "hash").text;

	if (header->version == 1 && hash &&
	    strncasecmp(hash, header->luks1.hash, LUKS_NAME_BYTES) != 0)
		return error_set(error, ERROR_USAGE,
				 "all keyslots of LUKS1 have the header's hash; leave out --hash");
	return luks_read_cost(layer, header->version == 1, cost, error);
}

/* A random key needs no slow derivation, so it gets the least unless a cost is asked for. */
static int read_recovery_cost(const struct layer *layer, const struct luks_header *header,
			      struct luks_cost *cost, struct error *error)
{
	for (unsigned i = 0; i < layer->options.count; i++) {
		const char *name = layer->options.settings[i].spec->name;

		if (strncmp(name, "pbkdf", strlen("pbkdf")) == 0 ||
		    strcmp(name, "iter-time") == 0 || strcmp(name, "hash") == 0)
			return read_cost(layer, header, cost, error);
	}
	*cost = (struct luks_cost){
		.kdf = {LUKS_KDF_PBKDF2, "sha512", .iterations = LUKS_PBKDF2_ITERATIONS_MIN}};
	return 0;
}

static struct secret *make_recovery_key(struct error *error)
{
	struct secret *bits = secret_new(RECOVERY_KEY_BYTES, error);
	struct secret *text = bits && random_fill(bits->bytes, bits->length, error) == 0
				      ? secret_new(3 * bits->length, error)
				      : NULL;
	size_t length = 0;

	for (size_t i = 0; text && i < bits->length; i++) {
		if (i && i % RECOVERY_GROUP_BYTES == 0)
			text->bytes[length++] = '-';
		text->bytes[length++] = (unsigned char)RECOVERY_LETTERS[bits->bytes[i] >> 4];
		text->bytes[length++] = (unsigned char)RECOVERY_LETTERS[bits->bytes[i] & 0xf];
	}
	if (text)
		text->length = length;
	secret_free(bits);
	return text;
}

static int add_recovery_token(struct luks_header *header, int slot, struct error *error)
{
	for (int number = 0; number < LUKS2_TOKENS; number++) {
		if (!luks_json_entry(header->json, "tokens", number))
			return luks_metadata_add_token(header->json, number, RECOVERY_TOKEN, slot)
				       ? 0
				       : error_no_memory(error);
	}
	return error_set(error, ERROR_USAGE,
			 "%s has no room for the recovery key's token: all %d are in use",
			 header->device->name, LUKS2_TOKENS);
}

static const struct secret *read_new_passphrase(struct layer *layer, struct error *error)
{
	const struct key_request request = layer_key_request(layer);

	return graph_keep_key(layer->graph,
			      key_read_further(&request, &layer->setup->options, error), error);
}

/* As in cryptsetup, --key-slot is the new keyslot, unless --new-key-slot is there to say that. */
static int add_key(struct layer *layer, struct luks_header *header, int slot, struct error *error)
{
	const struct options *options = &layer->setup->options;
	const struct hooks *hooks = &layer->setup->hooks;
	const bool is_recovery = option_given(options, "recovery-key");
	const int named = slot_of(option(options, "new-key-slot"));
	int number = named == LUKS_ANY_SLOT ? slot : named;
	const struct secret *passphrase;
	struct luks_proof proof;
	struct luks_cost cost;

	if (is_recovery && option_given(options, "new-keyfile"))
		return error_set(error, ERROR_USAGE,
				 "give --new-keyfile or --recovery-key, not both");
	if (number == LUKS_ANY_SLOT)
		number = luks_free_keyslot(header);
	if (number < 0)
		return error_set(error, ERROR_USAGE,
				 "all %d keyslots of %s are in use; remove one first",
				 luks_header_keyslots(header), header->device->name);
	if (luks_json_entry(header->json, "keyslots", number))
		return error_set(error, ERROR_USAGE,
				 "keyslot %d of %s is in use; name a free one, or none", number,
				 header->device->name);
	if ((is_recovery ? read_recovery_cost : read_cost)(layer, header, &cost, error) < 0 ||
	    prove(layer, header, named == LUKS_ANY_SLOT ? LUKS_ANY_SLOT : slot, false, &proof,
		  error) < 0)
		return -1;
	passphrase = is_recovery ? graph_keep_key(layer->graph, make_recovery_key(error), error)
				 : read_new_passphrase(layer, error);
	if (!passphrase ||
	    luks_add_keyslot(header, number, 0, &cost, passphrase, proof.key, error) < 0 ||
	    (is_recovery && header->version == 2 &&
	     add_recovery_token(header, number, error) < 0) ||
	    luks_header_commit(header, error) < 0)
		return -1;
	if (is_recovery && hooks->record_secret &&
	    hooks->record_secret(hooks->context, "recovery_key", passphrase, error) < 0)
		return -1;
	return record(layer, header, "added", number, 0, error);
}

static int check_in_use(const struct luks_header *header, int slot, struct error *error)
{
	if (slot == LUKS_ANY_SLOT || luks_json_entry(header->json, "keyslots", slot))
		return 0;
	return error_set(error, ERROR_USAGE,
			 "keyslot %d of %s is empty; 'lamina key list' shows those in use", slot,
			 header->device->name);
}

/* Of the keyslots that the passphrase opens, gives the one that is tried first, and its twins. */
static int find_twins(const struct luks_header *header, const struct luks_proof *proof, int *slot,
		      uint32_t *twins, struct error *error)
{
	if (luks_find_opened(header, proof, twins, error) < 0)
		return error_prefix(error,
				    "%s: cannot tell which keyslots the passphrase opens; give "
				    "--key-slot %d to work on that one alone",
				    header->device->name, proof->slot);
	*slot = __builtin_ctz(*twins);
	for (int other = *slot + 1; other < luks_header_keyslots(header); other++) {
		if ((*twins & bit_of(other)) && luks_metadata_priority(header->json, other) >
							luks_metadata_priority(header->json, *slot))
			*slot = other;
	}
	*twins &= ~bit_of(*slot);
	return 0;
}

/* They go first, so that after a power cut the same command and passphrase finish the job. */
static int remove_twins(struct luks_header *header, uint32_t twins, struct error *error)
{
	for (; twins; twins &= twins - 1) {
		if (luks_remove_keyslot(header, __builtin_ctz(twins), error) < 0)
			return -1;
	}
	return 0;
}

/* With --key-slot no other keyslot is touched, even if it can be told to have that passphrase. */
static void warn_of_twins(const struct luks_header *header, const struct luks_proof *proof)
{
	uint32_t twins;

	luks_find_opened(header, proof, &twins, &(struct error){0});
	for (twins &= ~bit_of(proof->slot); twins; twins &= twins - 1)
		engine_warn(header->device->engine,
			    "the old passphrase still opens keyslot %d of %s; 'lamina key remove' "
			    "removes it",
			    __builtin_ctz(twins), header->device->name);
}

static int check_room(const struct layer *layer, const struct luks_header *header, int slot,
		      struct error *error)
{
	if (luks_has_spare_room(header, slot) || setup_is_forced(layer->setup))
		return 0;
	return error_set(error, ERROR_USAGE,
			 "%s has no room for the new key beside the old, so a power cut could lose "
			 "both; remove another key first, or back up the header and give --force",
			 header->device->name);
}

static int change_key(struct layer *layer, struct luks_header *header, int slot,
		      struct error *error)
{
	const bool is_named = slot != LUKS_ANY_SLOT;
	struct luks_new_keyslot new;
	struct luks_proof proof;
	uint32_t twins = 0;

	if (check_in_use(header, slot, error) < 0 ||
	    read_cost(layer, header, &new.cost, error) < 0 ||
	    prove(layer, header, slot, !is_named || !layer_has(layer, "volume-key-file"), &proof,
		  error) < 0 ||
	    (!is_named && find_twins(header, &proof, &slot, &twins, error) < 0))
		return -1;
	if (!luks_metadata_is_bound(header->json, slot))
		return error_set(error, ERROR_USAGE,
				 "keyslot %d is unbound: it does not hold the volume key", slot);
	/* Removing a twin makes room. */
	if (!twins && check_room(layer, header, slot, error) < 0)
		return -1;
	new.key = proof.key;
	new.passphrase = read_new_passphrase(layer, error);
	if (!new.passphrase || remove_twins(header, twins, error) < 0 ||
	    check_room(layer, header, slot, error) < 0 ||
	    luks_replace_keyslot(header, slot, &new, error) < 0)
		return -1;
	if (is_named && proof.passphrase)
		warn_of_twins(header, &proof);
	return record(layer, header, "changed", slot, twins, error);
}

/* A keyslot that is unbound or damaged opens nothing, and so does not count. */
static int guard_last_key(const struct luks_header *header, int slot, uint32_t twins,
			  struct error *error)
{
	struct json_object *digest = luks_metadata_digest_of(header->json, "segments", 0);

	if (!luks_json_lists(digest, "keyslots", slot))
		return 0;
	for (int other = 0; other < luks_header_keyslots(header); other++) {
		const int is_useless = other == slot || (twins & bit_of(other)) ||
						       !luks_json_lists(digest, "keyslots", other)
					       ? 1
					       : luks_keyslot_is_damaged(header, other, error);

		if (is_useless <= 0)
			return is_useless;
	}
	if (twins)
		return error_set(error, ERROR_USAGE,
				 "this passphrase is the last that opens %s, whose data is lost "
				 "without it; add another key first, or give --force",
				 header->device->name);
	return error_set(error, ERROR_USAGE,
			 "keyslot %d is the last that opens %s, whose data is lost without it; add "
			 "another key first, or give --force",
			 slot, header->device->name);
}

/* Any key may remove a keyslot that is named. Otherwise the passphrase says which. */
static int remove_key(struct layer *layer, struct luks_header *header, int slot,
		      struct error *error)
{
	struct luks_proof proof;
	uint32_t twins = 0;

	if (check_in_use(header, slot, error) < 0 ||
	    prove(layer, header, LUKS_ANY_SLOT, slot == LUKS_ANY_SLOT, &proof, error) < 0 ||
	    (slot == LUKS_ANY_SLOT && find_twins(header, &proof, &slot, &twins, error) < 0))
		return -1;
	if ((!setup_is_forced(layer->setup) && guard_last_key(header, slot, twins, error) < 0) ||
	    remove_twins(header, twins, error) < 0 || luks_remove_keyslot(header, slot, error) < 0)
		return -1;
	return record(layer, header, "removed", slot, twins, error);
}

static int check_changeable(const struct luks_header *header, struct error *error)
{
	const char *required = luks_json_listed(header->json, "config.requirements.mandatory", "*");

	if (required && strstr(required, "reencrypt"))
		return error_set(error, ERROR_UNSUPPORTED,
				 "%s: reencryption is unfinished; complete it before changing keys",
				 header->device->name);
	if (required)
		return error_set(error, ERROR_UNSUPPORTED,
				 "%s: the header requires '%.64s', which is not supported",
				 header->device->name, required);
	if (json_object_object_length(luks_json_member(header->json, "segments")) != 1)
		return error_set(
			error, ERROR_UNSUPPORTED,
			"%s: the data is in several segments, whose keys cannot be changed",
			header->device->name);
	return luks_guard_commit(header, error);
}

int luks_edit_keys(struct layer *layer, struct luks_header *header, struct error *error)
{
	const enum action action = layer->setup->action;
	const int slot = luks_named_slot(layer);
	const int count = luks_header_keyslots(header);

	if (slot >= count || slot_of(option(&layer->setup->options, "new-key-slot")) >= count)
		return error_set(error, ERROR_USAGE, "LUKS%u has keyslots 0 to %d", header->version,
				 count - 1);
	if (action == ACTION_KEY_LIST)
		return list_keys(layer, header, error);
	if (action == ACTION_KEY_TEST)
		return test_key(layer, header, slot, error);
	if (check_changeable(header, error) < 0)
		return -1;
	if (action == ACTION_KEY_ADD)
		return add_key(layer, header, slot, error);
	return (action == ACTION_KEY_CHANGE ? change_key : remove_key)(layer, header, slot, error);
}
