/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "volume/luks/settings.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "volume/headroom.h"
#include "volume/luks/segment.h"
#include "volume/luks/unlock.h"
#include "volume/passphrase.h"

/* All of these are cryptsetup's. */
#define DEFAULT_CIPHER "aes-xts-plain64"
#define DEFAULT_KEY_BITS 256
#define DEFAULT_TIME_MS 2000
#define DEFAULT_TRIES 3
#define ARGON2_DEFAULT_KIB (GIB / KIB)
#define ARGON2_MIN_KIB 32
#define ARGON2_MAX_KIB (4 * GIB / KIB)
#define ARGON2_LANES_MAX 4
/* Those that a cryptsetup built with OpenSSL has too. */
#define COMMON_HASHES                                                                              \
	"@(sha@(1|224|256|384|512|512-224|512-256)|sha3-@(224|256|384|512)|@(ripemd|rmd)160|"      \
	"whirlpool|"                                                                               \
	"sm3|md5|blake2b-512|blake2s-256)"

int luks_chosen_version(const struct layer *layer, struct error *error)
{
	const char *text = layer->options[OPTION_TYPE].text;

	if (!text || strcmp(text, "luks") == 0)
		return 0;
	if (strcmp(text, "luks1") != 0 && strcmp(text, "luks2") != 0)
		return error_set(error, ERROR_USAGE, "--type %s contradicts --stack luks", text);
	return strcmp(text, "luks1") == 0 ? 1 : 2;
}

static int check_slot(const struct layer *layer, bool luks1, struct error *error)
{
	if (luks1 && layer->options[OPTION_KEY_SLOT].number >= LUKS1_KEYSLOTS)
		return error_set(error, ERROR_USAGE, "--key-slot: LUKS1 has keyslots 0 to %d",
				 LUKS1_KEYSLOTS - 1);
	return 0;
}

static int check_options(const struct layer *layer, bool luks1, struct error *error)
{
	static const enum option_id labels[] = {OPTION_LABEL, OPTION_SUBSYSTEM};
	static const enum option_id luks2_only[] = {OPTION_LABEL, OPTION_SUBSYSTEM,
						    OPTION_LUKS2_METADATA_SIZE,
						    OPTION_LUKS2_KEYSLOTS_SIZE};
	const struct option_value *options = layer->options;
	uint64_t sector_bytes = options[OPTION_SECTOR_SIZE].number;
	uint64_t copy_bytes = options[OPTION_LUKS2_METADATA_SIZE].number;
	uint64_t keyslots_bytes = options[OPTION_LUKS2_KEYSLOTS_SIZE].number;

	for (size_t i = 0; luks1 && i < ARRAY_LENGTH(luks2_only); i++) {
		if (option_given(options[luks2_only[i]]))
			return error_set(error, ERROR_USAGE, "--%s needs --type luks2",
					 option_specs[luks2_only[i]].name);
	}
	for (size_t i = 0; i < ARRAY_LENGTH(labels); i++) {
		if (options[labels[i]].text && strlen(options[labels[i]].text) >= LUKS_LABEL_BYTES)
			return error_set(error, ERROR_USAGE, "--%s is longer than %d bytes",
					 option_specs[labels[i]].name, LUKS_LABEL_BYTES - 1);
	}
	if (sector_bytes & (sector_bytes - 1))
		return error_set(error, ERROR_USAGE,
				 "--sector-size must be 512, 1024, 2048 or 4096");
	if (luks1 && sector_bytes > LUKS_UNIT_BYTES)
		return error_set(error, ERROR_USAGE, "--sector-size above 512 needs --type luks2");
	if (options[OPTION_OFFSET].number % 8 || options[OPTION_ALIGN_PAYLOAD].number % 8)
		return error_set(error, ERROR_USAGE,
				 "--offset and --align-payload must be multiples of 8 sectors");
	if (luks1 && options[OPTION_OFFSET].number > UINT32_MAX)
		return error_set(error, ERROR_USAGE, "an --offset of 2 TiB needs --type luks2");
	if (option_given(options[OPTION_OFFSET]) && option_given(options[OPTION_ALIGN_PAYLOAD]))
		return error_set(error, ERROR_USAGE, "give --offset or --align-payload, not both");
	if (option_given(options[OPTION_ITER_TIME]) &&
	    option_given(options[OPTION_PBKDF_FORCE_ITERATIONS]))
		return error_set(error, ERROR_USAGE,
				 "give --iter-time or --pbkdf-force-iterations, not both");
	if ((copy_bytes && !luks2_is_copy_size(copy_bytes)) ||
	    keyslots_bytes % LUKS_ALIGNMENT_BYTES || keyslots_bytes > LUKS2_KEYSLOTS_MAX_BYTES)
		return error_set(error, ERROR_USAGE,
				 "--luks2-metadata-size must be a power of two from 16K to 4M, and "
				 "--luks2-keyslots-size a multiple of 4K up to 128M");
	return check_slot(layer, luks1, error);
}

static int choose_cipher(const struct layer *layer, bool luks1, struct luks_segment *choice,
			 struct error *error)
{
	const char *given = layer->options[OPTION_CIPHER].text;
	const char *cipher = given ? given : DEFAULT_CIPHER;
	uint64_t key_bits = layer->options[OPTION_KEY_SIZE].number;
	size_t name_length = strcspn(cipher, "-");
	const char *mode = cipher[name_length] ? cipher + name_length + 1 : "plain";
	bool is_capi = strncmp(cipher, "capi:", strlen("capi:")) == 0;

	if (is_capi && (luks1 || !cipher[name_length] || strchr(mode, ')')))
		return error_set(
			error, ERROR_UNSUPPORTED,
			"cryptsetup could not open a %s header for %s; spell the cipher as "
			"CIPHER-MODE-IV",
			luks1 ? "LUKS1" : "LUKS2", cipher);
	/* To cryptsetup, "aes" and "aes-plain" are short for "aes-cbc-plain". */
	if (!is_capi && strcmp(mode, "plain") == 0)
		mode = "cbc-plain";
	if (name_length >= LUKS_NAME_BYTES || strlen(mode) >= LUKS_NAME_BYTES)
		return error_set(error, ERROR_UNSUPPORTED,
				 "the cipher %s is not supported: it is too long for a header",
				 cipher);
	snprintf(choice->cipher, sizeof(choice->cipher), "%.*s-%s", (int)name_length, cipher, mode);

	if (key_bits % 8)
		return error_set(error, ERROR_USAGE, "--key-size is in bits: a multiple of 8");
	if (key_bits == 0)
		key_bits = strstr(choice->cipher, is_capi ? "xts(" : "-xts-") ? 2 * DEFAULT_KEY_BITS
									      : DEFAULT_KEY_BITS;
	choice->key_bytes = key_bits / 8;
	return luks_cipher_check(choice, error);
}

static uint32_t number_or(struct option_value value, uint32_t fallback)
{
	return value.number ? (uint32_t)value.number : fallback;
}

static int choose_kdf(const struct layer *layer, bool luks1, struct luks_kdf *kdf,
		      struct error *error)
{
	const char *name = layer->options[OPTION_PBKDF].text;
	const char *hash = layer->options[OPTION_HASH].text;

	snprintf(kdf->hash, sizeof(kdf->hash), "%s", hash ? hash : "sha256");
	for (char *letter = kdf->hash; *letter; letter++)
		*letter = (char)tolower((unsigned char)*letter);
	if (fnmatch(COMMON_HASHES, kdf->hash, FNM_EXTMATCH) != 0)
		return error_set(
			error, ERROR_USAGE,
			"--hash %s is not supported for a new volume; try sha256 or sha512",
			kdf->hash);
	kdf->type = luks1 && !name ? LUKS_KDF_PBKDF2 : LUKS_KDF_ARGON2ID;
	for (; name && strcasecmp(name, luks_kdf_names[kdf->type]) != 0; kdf->type--) {
		if (kdf->type == LUKS_KDF_PBKDF2)
			return error_set(error, ERROR_USAGE,
					 "--pbkdf %s is none of argon2id, argon2i and pbkdf2",
					 name);
	}
	if (luks1 && kdf->type != LUKS_KDF_PBKDF2)
		return error_set(error, ERROR_USAGE, "LUKS1 has only --pbkdf pbkdf2");
	return 0;
}

static int choose_cost(const struct layer *layer, struct luks_cost *cost, struct error *error)
{
	const struct option_value *options = layer->options;
	const uint64_t machine_kib =
		(uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE) / KIB;
	struct luks_kdf *kdf = &cost->kdf;
	const bool is_pbkdf2 = kdf->type == LUKS_KDF_PBKDF2;
	const uint32_t least = is_pbkdf2 ? LUKS_PBKDF2_ITERATIONS_MIN : LUKS_ARGON2_PASSES_MIN;

	kdf->iterations = number_or(options[OPTION_PBKDF_FORCE_ITERATIONS], 0);
	cost->time_ms = kdf->iterations ? 0 : number_or(options[OPTION_ITER_TIME], DEFAULT_TIME_MS);
	if (kdf->iterations && kdf->iterations < least)
		return error_set(error, ERROR_USAGE,
				 "--pbkdf-force-iterations is too low for %s; the minimum is %u",
				 luks_kdf_names[kdf->type], least);
	if (is_pbkdf2 && (option_given(options[OPTION_PBKDF_MEMORY]) ||
			  option_given(options[OPTION_PBKDF_PARALLEL])))
		return error_set(error, ERROR_USAGE,
				 "--pbkdf-memory and --pbkdf-parallel are for Argon2, not PBKDF2");
	if (is_pbkdf2)
		return 0;
	kdf->memory_kib =
		number_or(options[OPTION_PBKDF_MEMORY],
			  (uint32_t)min_u64(ARGON2_DEFAULT_KIB, headroom_bytes("") / 2 / KIB));
	if (kdf->memory_kib < ARGON2_MIN_KIB || kdf->memory_kib > ARGON2_MAX_KIB)
		return error_set(error, ERROR_USAGE, "--pbkdf-memory must be from %d to %u KiB",
				 ARGON2_MIN_KIB, (unsigned)ARGON2_MAX_KIB);
	kdf->memory_kib = (uint32_t)min_u64(kdf->memory_kib, machine_kib / 2);
	kdf->lanes = (uint32_t)min_u64(
		number_or(options[OPTION_PBKDF_PARALLEL], ARGON2_LANES_MAX),
		min_u64(ARGON2_LANES_MAX, (uint64_t)sysconf(_SC_NPROCESSORS_ONLN)));
	return luks_check_memory(kdf->memory_kib, error);
}

int luks_read_parameters(const struct layer *layer, uint32_t sector_bytes,
			 struct luks_parameters *parameters, struct error *error)
{
	const struct option_value *options = layer->options;
	const int version = luks_chosen_version(layer, error);
	const bool luks1 = version == 1;

	*parameters = (struct luks_parameters){
		.version = luks1 ? 1 : 2,
		.segment.sector_bytes = number_or(options[OPTION_SECTOR_SIZE], sector_bytes),
		.segment.offset_bytes = options[OPTION_OFFSET].number * LUKS_UNIT_BYTES,
		.uuid = options[OPTION_UUID].text,
		.label = options[OPTION_LABEL].text,
		.subsystem = options[OPTION_SUBSYSTEM].text,
		.is_detached = option_given(options[OPTION_HEADER]),
		.alignment_bytes = options[OPTION_ALIGN_PAYLOAD].number * LUKS_UNIT_BYTES,
		.copy_bytes = options[OPTION_LUKS2_METADATA_SIZE].number,
		.keyslots_bytes = options[OPTION_LUKS2_KEYSLOTS_SIZE].number,
	};
	if (version < 0 || check_options(layer, luks1, error) < 0 ||
	    choose_cipher(layer, luks1, &parameters->segment, error) < 0 ||
	    choose_kdf(layer, luks1, &parameters->cost.kdf, error) < 0)
		return -1;
	return choose_cost(layer, &parameters->cost, error);
}

struct secret *luks_new_key(const struct layer *layer, size_t key_bytes, struct error *error)
{
	struct secret *key;

	if (option_given(layer->options[OPTION_VOLUME_KEY_FILE]))
		return passphrase_read_key(layer, OPTION_VOLUME_KEY_FILE, key_bytes, error);
	key = secret_new(key_bytes, error);
	if (key && luks_random(key->bytes, key_bytes, error) == 0)
		return key;
	secret_free(key);
	return NULL;
}

static void refuse_passphrase(const struct layer *layer, const struct secret *passphrase,
			      struct error *error)
{
	int last = passphrase->length ? passphrase->bytes[passphrase->length - 1] : 0;
	const char *hint = "";

	if (last == '\n')
		hint = "; the key file ends with a newline, which counts as part of the passphrase";
	else if (last == '\r')
		hint = "; it ends with a carriage return, which counts as part of it";
	else if (option_given(layer->options[OPTION_KEY_FILE]) && !passphrase_is_typed(layer))
		hint = "; a key file must match byte for byte, and this one has no trailing "
		       "newline";
	if (option_given(layer->options[OPTION_KEY_SLOT]))
		error_format(error, ERROR_DENIED, "wrong passphrase for keyslot %s%s",
			     layer->options[OPTION_KEY_SLOT].text, hint);
	else
		error_format(error, ERROR_DENIED, "wrong passphrase: it opens no keyslot%s", hint);
}

static int ask_and_try(const struct layer *layer, const struct luks_unlocking *unlocking,
		       struct secret *key, struct error *error)
{
	uint64_t tries = layer->options[OPTION_TRIES].number;

	if (!passphrase_is_typed(layer))
		tries = 1;
	else if (tries == 0)
		tries = DEFAULT_TRIES;
	for (;;) {
		struct secret *passphrase = passphrase_read(layer, false, error);
		int opened = passphrase ? luks_unlock_try(unlocking, passphrase, key, error) : -1;

		if (opened == 0)
			refuse_passphrase(layer, passphrase, error);
		secret_free(passphrase);
		if (opened != 0 || --tries == 0)
			return opened > 0 ? 0 : -1;
		engine_warn(layer->lower->engine, "%s", error->message);
	}
}

static struct secret *read_volume_key(const struct layer *layer, const struct luks_digest *digest,
				      size_t key_bytes, struct error *error)
{
	struct secret *key = passphrase_read_key(layer, OPTION_VOLUME_KEY_FILE, key_bytes, error);
	int matches = key ? luks_digest_matches(digest, key, error) : -1;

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
	uint64_t key_bits = layer->options[OPTION_KEY_SIZE].number;

	if (!key_bits)
		return 0;
	if (!option_given(layer->options[OPTION_VOLUME_KEY_FILE]))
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
	const struct option_value slot = layer->options[OPTION_KEY_SLOT];
	struct luks_unlocking unlocking;
	struct luks_segment segment;
	struct secret *key;

	luks_header_segment(header, 0, &segment);
	if (apply_key_size(layer, &segment, error) < 0 || luks_cipher_check(&segment, error) < 0 ||
	    check_slot(layer, header->version == 1, error) < 0)
		return NULL;
	if (option_given(layer->options[OPTION_VOLUME_KEY_FILE]))
		return luks_metadata_digest(header->json, "segments", 0, &unlocking.digest, error) <
				       0
			       ? NULL
			       : read_volume_key(layer, &unlocking.digest, segment.key_bytes,
						 error);
	if (luks_unlock_prepare(&unlocking, header, 0,
				option_given(slot) ? (int)slot.number : LUKS_ANY_SLOT, error) < 0)
		return NULL;
	key = secret_new(segment.key_bytes, error);
	if (key && ask_and_try(layer, &unlocking, key, error) == 0)
		return key;
	secret_free(key);
	return NULL;
}
