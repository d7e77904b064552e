/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "format/bitlk/unlock.h"

#include "crypto/libgcrypt.h"
#include "format/bitlk/secrets.h"
#include "util/bytes.h"

#define NONCE_BYTES 12
#define TAG_BYTES 16
#define UNSEALED_HEADER_BYTES 12
#define STRETCH_HEADER_BYTES 4
#define SALT_BYTES 16
#define STRETCH_ROUNDS (1 << 20)
#define PASSWORD_MAX_BYTES 4096

/* What SHA-256 is applied to in each round. */
struct bitlk_stretch {
	uint8_t last[BITLK_KEY_BYTES], first[BITLK_KEY_BYTES], salt[SALT_BYTES], round[8];
};

/* Lives in a secret. */
struct bitlk_unlocking {
	const struct bitlk_metadata *metadata;
	struct key_budget *budget;
	struct secret *master;
	struct bitlk_stretch stretch;
	uint8_t digest[BITLK_KEY_BYTES], recovery[BITLK_RECOVERY_BYTES];
};

const char *bitlk_protection_name(unsigned protection)
{
	switch (protection) {
	case BITLK_CLEAR_KEY:
		return "clear key";
	case BITLK_STARTUP_KEY:
		return "startup key";
	case BITLK_RECOVERY_PASSWORD:
		return "recovery password";
	case BITLK_SMART_CARD:
		return "smart card";
	case BITLK_PASSWORD:
		return "password";
	default:
		return protection & BITLK_TPM ? "TPM" : "unknown";
	}
}

static bool has(const struct bitlk_metadata *metadata, unsigned protection)
{
	for (unsigned i = 0; i < metadata->protector_count; i++) {
		if (metadata->protectors[i].protection == protection)
			return true;
	}
	return false;
}

/* AES-CCM. Gives 1 and the contents, or 0 if the key is wrong or they are too short. */
static int unseal(struct bitlk_bytes sealed, const uint8_t *key, size_t least_bytes,
		  struct secret **contents, struct error *error)
{
	const struct bitlk_bytes text = bitlk_skip(sealed, NONCE_BYTES + TAG_BYTES);
	uint64_t lengths[] = {text.length, 0, TAG_BYTES};
	gcry_cipher_hd_t cipher;
	struct secret *plain;
	bool is_right;

	if (!key || text.length < UNSEALED_HEADER_BYTES + least_bytes)
		return 0;
	cipher = libgcrypt_open_cipher(GCRY_CIPHER_AES256, GCRY_CIPHER_MODE_CCM, key,
				       BITLK_KEY_BYTES, error);
	if (!cipher)
		return -1;
	plain = secret_new(text.length, error);
	is_right =
		plain && !gcry_cipher_setiv(cipher, sealed.start, NONCE_BYTES) &&
		!gcry_cipher_ctl(cipher, GCRYCTL_SET_CCM_LENGTHS, lengths, sizeof(lengths)) &&
		!gcry_cipher_decrypt(cipher, plain->bytes, text.length, text.start, text.length) &&
		!gcry_cipher_checktag(cipher, sealed.start + NONCE_BYTES, TAG_BYTES);
	gcry_cipher_close(cipher);
	if (!is_right) {
		const int status = plain ? 0 : -1;

		secret_free(plain);
		return status;
	}
	plain->length -= UNSEALED_HEADER_BYTES;
	memmove(plain->bytes, plain->bytes + UNSEALED_HEADER_BYTES, plain->length);
	*contents = plain;
	return 1;
}

/* From stretch.first and the protector's salt. NULL if it has none. */
static const uint8_t *stretch_key(struct bitlk_unlocking *unlocking, struct bitlk_bytes entries)
{
	const struct bitlk_bytes salt =
		bitlk_skip(bitlk_find(entries, BITLK_STRETCH), STRETCH_HEADER_BYTES);
	struct bitlk_stretch *stretch = &unlocking->stretch;

	if (salt.length < SALT_BYTES)
		return NULL;
	memset(stretch->last, 0, sizeof(stretch->last));
	memcpy(stretch->salt, salt.start, SALT_BYTES);
	for (uint64_t round = 0; round < STRETCH_ROUNDS; round++) {
		put_le64(stretch->round, round);
		gcry_md_hash_buffer(GCRY_MD_SHA256, unlocking->digest, stretch, sizeof(*stretch));
		memcpy(stretch->last, unlocking->digest, sizeof(stretch->last));
	}
	return stretch->last;
}

/* Tries each protector of one kind, as a passphrase_trial does. Only a startup key is passed. */
static int try_protectors(struct bitlk_unlocking *unlocking, unsigned protection,
			  const uint8_t *key, struct error *error)
{
	int opened = 0;

	for (unsigned i = 0; !opened && i < unlocking->metadata->protector_count; i++) {
		const struct bitlk_protector *protector = &unlocking->metadata->protectors[i];

		if (protector->protection != protection)
			continue;
		if (protection == BITLK_CLEAR_KEY) {
			key = bitlk_find_key(protector->entries);
		} else if (protection != BITLK_STARTUP_KEY) {
			if (key_budget_spend(unlocking->budget, STRETCH_ROUNDS, error) < 0)
				return -1;
			key = stretch_key(unlocking, protector->entries);
		}
		opened = unseal(bitlk_find(protector->entries, BITLK_SEALED), key, BITLK_KEY_BYTES,
				&unlocking->master, error);
	}
	return opened;
}

static int try_utf16(struct bitlk_unlocking *unlocking, const uint8_t *password, size_t bytes,
		     struct error *error)
{
	gcry_md_hash_buffer(GCRY_MD_SHA256, unlocking->digest, password, bytes);
	gcry_md_hash_buffer(GCRY_MD_SHA256, unlocking->stretch.first, unlocking->digest,
			    sizeof(unlocking->digest));
	return try_protectors(unlocking, BITLK_PASSWORD, NULL, error);
}

/* As it is, and then without what an editor adds: a byte order mark and line endings. */
static int try_password(struct bitlk_unlocking *unlocking, struct bitlk_bytes text,
			struct error *error)
{
	struct secret *encoded = NULL;
	size_t start = 0, end;
	int opened = 0;

	if (text.length < 2 || get_le16(text.start) != 0xfeff) {
		encoded = bitlk_encode_password(text, error);
		if (!encoded)
			return error->kind == ERROR_DENIED ? 0 : -1;
		text = (struct bitlk_bytes){encoded->bytes, encoded->length};
		opened = try_utf16(unlocking, text.start, text.length, error);
	}
	if (text.length >= 2 && get_le16(text.start) == 0xfeff)
		start = 2;
	end = round_down(text.length, 2);
	while (end > start &&
	       (get_le16(text.start + end - 2) == '\n' || get_le16(text.start + end - 2) == '\r'))
		end -= 2;
	if (!opened && end - start < text.length)
		opened = try_utf16(unlocking, text.start + start, end - start, error);
	secret_free(encoded);
	return opened;
}

/* For a volume that has no password. */
static void say_what_opens(const struct bitlk_metadata *metadata, struct error *error)
{
	const char *remedy = "it has no recovery password, so give --volume-key-file";
	const char *hardware = NULL;

	for (unsigned i = 0; i < metadata->protector_count; i++) {
		const unsigned protection = metadata->protectors[i].protection;

		if (protection & BITLK_TPM || protection == BITLK_SMART_CARD)
			hardware = bitlk_protection_name(protection);
	}
	if (has(metadata, BITLK_RECOVERY_PASSWORD))
		remedy = "give its recovery password of 48 digits";
	else if (has(metadata, BITLK_STARTUP_KEY))
		remedy = "give its startup key, a .BEK file, with --key-file";
	if (hardware)
		error_format(error, ERROR_DENIED,
			     "it is protected by a %s, which only Windows can use; %s", hardware,
			     remedy);
	else
		error_format(error, ERROR_DENIED, "it has no password; %s", remedy);
}

static int try_secret(void *context, const struct secret *secret, struct error *error)
{
	struct bitlk_unlocking *unlocking = context;
	const struct bitlk_bytes given = {secret->bytes, secret->length};
	const uint8_t *startup_key = bitlk_parse_startup_key(given);
	const int mistyped = bitlk_parse_recovery_password(given, unlocking->recovery);
	int opened = 0;

	if (startup_key) {
		error_format(error, ERROR_DENIED, "the startup key is not this volume's");
		return try_protectors(unlocking, BITLK_STARTUP_KEY, startup_key, error);
	}
	if (mistyped == 0) {
		error_format(error, ERROR_DENIED, "the recovery password is not this volume's");
		gcry_md_hash_buffer(GCRY_MD_SHA256, unlocking->stretch.first, unlocking->recovery,
				    sizeof(unlocking->recovery));
		opened = try_protectors(unlocking, BITLK_RECOVERY_PASSWORD, NULL, error);
	} else if (mistyped > 0) {
		error_format(error, ERROR_DENIED, "group %d of the recovery password is mistyped",
			     mistyped);
	} else if (has(unlocking->metadata, BITLK_PASSWORD)) {
		error_format(error, ERROR_DENIED, "the password is wrong");
	} else {
		say_what_opens(unlocking->metadata, error);
	}
	/* A password may look like a recovery password. */
	if (opened || given.length > PASSWORD_MAX_BYTES ||
	    !has(unlocking->metadata, BITLK_PASSWORD))
		return opened;
	return try_password(unlocking, given, error);
}

static int find_master_key(struct layer *layer, struct bitlk_unlocking *unlocking,
			   struct error *error)
{
	const struct bitlk_metadata *metadata = unlocking->metadata;
	const int opened = try_protectors(unlocking, BITLK_CLEAR_KEY, NULL, error);
	struct key_request request = layer_key_request(layer);

	if (opened)
		return opened > 0 ? 0 : -1;
	request.ignores_line_ending = true;
	if (!has(metadata, BITLK_PASSWORD)) {
		say_what_opens(metadata, error);
		if (!has(metadata, BITLK_RECOVERY_PASSWORD) && !has(metadata, BITLK_STARTUP_KEY))
			return -1;
		if (!key_is_given(&layer->options))
			engine_warn(layer->lower->engine, "%s: %s", request.name, error->message);
	}
	return key_unlock(&request, try_secret, unlocking, error);
}

/*
 * The metadata's hash is sealed too, so that nobody without a key can mark sectors as plain. Gives
 * 1 if a copy has the right one.
 */
static int verify_metadata(struct bitlk_unlocking *unlocking, struct error *error)
{
	const struct bitlk_metadata *metadata = unlocking->metadata;
	int status = 0;

	gcry_md_hash_buffer(GCRY_MD_SHA256, unlocking->digest, metadata->hashed.start,
			    metadata->hashed.length);
	for (size_t i = 0; status == 0 && i < BITLK_COPIES; i++) {
		struct secret *hash = NULL;

		status = unseal(metadata->sealed_hashes[i], unlocking->master->bytes,
				BITLK_KEY_BYTES, &hash, error);
		if (hash)
			status = memcmp(hash->bytes, unlocking->digest, BITLK_KEY_BYTES) == 0;
		secret_free(hash);
	}
	return status;
}

static struct secret *unseal_volume_key(struct bitlk_unlocking *unlocking, struct error *error)
{
	const struct bitlk_metadata *metadata = unlocking->metadata;
	const size_t key_bytes = metadata->cipher->key_bytes;
	const bool is_split = metadata->cipher->has_diffuser;
	int status = verify_metadata(unlocking, error);
	struct secret *key = NULL;

	if (status > 0)
		status = unseal(metadata->sealed_key, unlocking->master->bytes,
				is_split ? 64 : key_bytes, &key, error);
	if (!key && status >= 0)
		error_format(error, ERROR_DAMAGED,
			     "the key is right, but the BitLocker metadata has been altered");
	/* Elephant's two keys have 32 bytes of room each, whatever their size. */
	if (key && is_split)
		memmove(key->bytes + key_bytes / 2, key->bytes + 32, key_bytes / 2);
	if (key)
		key->length = key_bytes;
	return key;
}

struct secret *bitlk_unlock(struct layer *layer, const struct bitlk_metadata *metadata,
			    struct error *error)
{
	struct secret *memory =
		libgcrypt_start(error) ? NULL : secret_new(sizeof(struct bitlk_unlocking), error);
	struct bitlk_unlocking *unlocking;
	struct secret *key = NULL;

	if (!memory)
		return NULL;
	unlocking = (void *)memory->bytes;
	unlocking->metadata = metadata;
	unlocking->budget = layer->setup->credentials.budget;
	if (find_master_key(layer, unlocking, error) == 0 && unlocking->master)
		key = unseal_volume_key(unlocking, error);
	secret_free(unlocking->master);
	secret_free(memory);
	secret_wipe_deep_traces();
	return key;
}
