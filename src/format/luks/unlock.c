/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "format/luks/unlock.h"

#include <stdlib.h>
#include <string.h>

#include "block/blocking.h"

static int list_slots(struct luks_unlocking *unlocking, int chosen, struct error *error)
{
	const int lowest = chosen == LUKS_EVERY_SLOT ? LUKS_PRIORITY_IGNORE : LUKS_PRIORITY_NORMAL;
	struct json_object *json = unlocking->header->json;

	if (chosen >= 0) {
		unlocking->slots[unlocking->slot_count++] = chosen;
		if (luks_metadata_is_bound(json, chosen))
			return 0;
		return error_set(error, ERROR_DENIED,
				 "keyslot %d is %s, so no passphrase gets the volume key from it; "
				 "'lamina info' lists the keyslots",
				 chosen,
				 luks_json_entry(json, "keyslots", chosen) ? "unbound" : "empty");
	}
	for (int priority = LUKS_PRIORITY_PREFER; priority >= lowest; priority--) {
		for (int slot = 0; slot < LUKS2_KEYSLOTS; slot++) {
			if ((int)luks_metadata_priority(json, slot) == priority &&
			    luks_metadata_is_bound(json, slot))
				unlocking->slots[unlocking->slot_count++] = slot;
		}
	}
	if (unlocking->slot_count == 0)
		return error_set(error, ERROR_DENIED,
				 "every keyslot is empty or marked to be ignored; name one with "
				 "--key-slot, or give a backup with --header");
	return 0;
}

int luks_unlock_prepare(struct luks_unlocking *unlocking, const struct luks_header *header,
			int segment_number, int slot, struct error *error)
{
	struct luks_keyslot parsed;

	*unlocking = (struct luks_unlocking){.header = header};
	if (luks_metadata_digest(header->json, "segments", segment_number, &unlocking->digest,
				 error) < 0 ||
	    list_slots(unlocking, slot, error) < 0)
		return -1;
	/* Backwards, so that the error that is left is the first slot's. */
	for (unsigned i = unlocking->slot_count; i-- > 0;) {
		if (luks_metadata_keyslot(header->json, unlocking->slots[i], &parsed, error) == 0)
			return 0;
	}
	return -1;
}

void luks_unlock_narrow(struct luks_unlocking *unlocking, struct json_object *entry)
{
	unsigned kept = 0;

	for (unsigned i = 0; i < unlocking->slot_count; i++) {
		if (luks_json_lists(entry, "keyslots", unlocking->slots[i]))
			unlocking->slots[kept++] = unlocking->slots[i];
	}
	unlocking->slot_count = kept;
}

static int check_material(const struct luks_header *header, const struct luks_keyslot *slot,
			  struct error *error)
{
	if (device_contains(header->device, slot->offset_bytes,
			    luks_material_bytes(slot->key_bytes)))
		return 0;
	return error_set(error, ERROR_DAMAGED, "it is cut short by the end of %s",
			 header->device->name);
}

uint8_t *luks_read_material(const struct luks_header *header, const struct luks_keyslot *slot,
			    struct error *error)
{
	size_t length = luks_material_bytes(slot->key_bytes);
	uint8_t *material = malloc(length);

	if (!material)
		(void)error_no_memory(error);
	else if (check_material(header, slot, error) == 0 &&
		 device_read(header->device, slot->offset_bytes, material, length, error) == 0)
		return material;
	free(material);
	return NULL;
}

/* One keyslot's part in a try. Its job derives the slot's key, and then the digest of what that
 * opens. */
struct luks_attempt {
	int number;
	struct luks_keyslot slot;
	struct secret *secrets; /* Holds the next three. */
	struct secret slot_key, key, digest;
	struct error error; /* Of kind ERROR_NONE, unless it is not known whether it opens. */
};

static int pay(struct key_budget *budget, const struct luks_keyslot *slot, struct error *error)
{
	return key_budget_spend(budget,
				luks_kdf_steps(&slot->kdf, slot->cipher_key_bytes) +
					luks_material_bytes(slot->key_bytes) /
						LUKS_DIGEST_MIN_BYTES +
					luks_digest_steps(&slot->digest),
				error);
}

static int start_attempt(const struct luks_unlocking *unlocking, struct luks_attempt *attempt,
			 struct derivation *job, const struct secret *passphrase, size_t key_bytes)
{
	const struct luks_header *header = unlocking->header;
	const struct luks_keyslot *slot = &attempt->slot;
	struct error *error = &attempt->error;

	if (luks_metadata_keyslot(header->json, attempt->number, &attempt->slot, error) < 0)
		return -1;
	if (slot->key_bytes != key_bytes)
		return error_set(error, ERROR_DAMAGED,
				 "keyslot %d is damaged: its key has the wrong size",
				 attempt->number);
	if (check_material(header, slot, error) == 0 && pay(unlocking->budget, slot, error) == 0)
		attempt->secrets = secret_new(
			slot->cipher_key_bytes + key_bytes + slot->digest.value_bytes, error);
	if (attempt->secrets) {
		uint8_t *bytes = attempt->secrets->bytes;

		attempt->slot_key =
			(struct secret){.bytes = bytes, .length = slot->cipher_key_bytes};
		bytes += slot->cipher_key_bytes;
		attempt->key = (struct secret){.bytes = bytes, .length = key_bytes};
		attempt->digest = (struct secret){.bytes = bytes + key_bytes,
						  .length = slot->digest.value_bytes};
		if (luks_kdf_plan(job, &slot->kdf, passphrase, &attempt->slot_key, error) == 0)
			return 0;
	}
	return error_prefix(error, "keyslot %d", attempt->number);
}

static int start_digest(const struct luks_header *header, struct luks_attempt *attempt,
			struct derivation *job, struct error *error)
{
	const struct luks_keyslot *slot = &attempt->slot;
	uint8_t *material = luks_read_material(header, slot, error);
	int status = material ? luks_keyslot_open(slot, &attempt->slot_key, material, &attempt->key,
						  error)
			      : -1;

	free(material);
	return status < 0 ? -1
			  : luks_kdf_plan(job, &slot->digest.kdf, &attempt->key, &attempt->digest,
					  error);
}

static bool is_digest(const struct luks_digest *digest, const struct secret *value)
{
	return digest->value_bytes == value->length &&
	       memcmp(digest->value, value->bytes, value->length) == 0;
}

/* When its job has ended. 1 if it has found the segment's key, 0 if not or not yet, or -1. */
static int continue_attempt(const struct luks_unlocking *unlocking, struct luks_attempt *attempt,
			    struct derivation *job, struct error *error)
{
	int opened;

	if (job->error.kind) {
		*error = job->error;
		if (unlocking->budget && job->argon2.memory_kib && error->kind == ERROR_MEMORY)
			unlocking->budget->lacks_memory = true;
		return error_prefix(error, "keyslot %d", attempt->number);
	}
	if (job->output == &attempt->slot_key)
		return start_digest(unlocking->header, attempt, job, error) < 0
			       ? error_prefix(error, "keyslot %d", attempt->number)
			       : 0;
	if (!is_digest(&attempt->slot.digest, &attempt->digest))
		return 0;
	/* The slot's digest is the segment's, if cryptsetup made the header. */
	if (is_digest(&unlocking->digest, &attempt->digest))
		return 1;
	opened = luks_digest_matches(&unlocking->digest, &attempt->key, unlocking->budget, error);
	if (opened == 0)
		return error_set(error, ERROR_DENIED, "keyslot %d does not hold the volume key",
				 attempt->number);
	return opened;
}

static int run_attempts(const struct luks_unlocking *unlocking, struct luks_attempt *attempts,
			struct derivation *jobs, const struct secret *passphrase,
			struct secret *key)
{
	struct lamina_scheduler *scheduler = unlocking->header->device->engine->scheduler;
	const unsigned count = unlocking->slot_count;
	struct derivation *job;
	int opened = 0;

	for (unsigned i = 0; i < count; i++) {
		attempts[i].number = unlocking->slots[i];
		if (start_attempt(unlocking, &attempts[i], &jobs[i], passphrase, key->length) == 0)
			attempts[i].error.kind = ERROR_NONE;
	}
	while (opened <= 0 && (job = derive_next(scheduler, jobs, count))) {
		struct luks_attempt *attempt = &attempts[job - jobs];
		struct error error;

		opened = continue_attempt(unlocking, attempt, job, &error);
		if (opened < 0)
			attempt->error = error;
		if (opened > 0)
			memcpy(key->bytes, attempt->key.bytes, key->length);
		if (opened > 0 && unlocking->opened_slot)
			*unlocking->opened_slot = attempt->number;
	}
	derive_abandon(scheduler, jobs, count);
	for (unsigned i = 0; i < count; i++)
		secret_free(attempts[i].secrets);
	secret_wipe_traces();
	return opened > 0;
}

int luks_unlock_try(const struct luks_unlocking *unlocking, const struct secret *passphrase,
		    struct secret *key, struct error *error)
{
	const unsigned count = unlocking->slot_count;
	struct luks_attempt *attempts = calloc(count, sizeof(*attempts));
	struct derivation *jobs = calloc(count, sizeof(*jobs));
	int result = attempts && jobs ? run_attempts(unlocking, attempts, jobs, passphrase, key)
				      : error_no_memory(error);

	for (unsigned i = 0; result == 0 && i < count; i++) {
		if (!attempts[i].error.kind)
			continue;
		*error = attempts[i].error;
		result = count > 1 ? error_prefix(error, "the passphrase opens no other keyslot")
				   : -1;
	}
	free(attempts);
	free(jobs);
	return result;
}
