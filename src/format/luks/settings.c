/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "format/luks/settings.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "format/keyed.h"
#include "format/luks/integrity.h"
#include "format/luks/segment.h"
#include "keys/headroom.h"
#include "util/random.h"

/* All of these are cryptsetup's. */
#define DEFAULT_CIPHER "aes-xts-plain64"
#define DEFAULT_KEY_BITS 256
#define DEFAULT_TIME_MS 2000
#define ARGON2_DEFAULT_KIB (GIB / KIB)
#define ARGON2_MIN_KIB 32
#define ARGON2_MAX_KIB (4 * GIB / KIB)
#define NEW_LANES_MAX 4
/* Those that a cryptsetup built with OpenSSL has too. */
#define COMMON_HASHES                                                                              \
	"@(sha@(1|224|256|384|512|512-224|512-256)|sha3-@(224|256|384|512)|@(ripemd|rmd)160|"      \
	"whirlpool|"                                                                               \
	"sm3|md5|blake2b-512|blake2s-256)"

/* clang-format off */
const struct option_spec luks_options[] = {
	PASSPHRASE_OPTIONS,
	TRIES_OPTION,
	ALLOW_DISCARDS_OPTION,
	{"key-slot", "N", OPTION_IS_NUMBER, FOR_ALL, "use this keyslot only", .maximum = 31,
	 .may_be_spare = true},
	{"header", "FILE", OPTION_IS_PATH, FOR_ALL, "a detached header", .implies = true},
	{"type", "TYPE", OPTION_IS_TEXT, FOR_ALL, .help = "luks1, or luks2 as for new volumes"},
	{"volume-key-file", "FILE", OPTION_IS_KEY, FOR_ALL,
	 .help = "the volume key itself, as raw bytes"},
	{"key-size", "BITS", OPTION_IS_NUMBER, FOR_ALL,
	 "the key's size (new: 512 for XTS, else 256)", .minimum = 8, 4096, .may_be_spare = true},
	{"cipher", "CIPHER", OPTION_IS_TEXT, FOR_CREATING | ACTION_REENCRYPT,
	 .help = "the data's cipher (default: " DEFAULT_CIPHER ")"},
	{"hash", "HASH", OPTION_IS_TEXT, FOR_NEW_KEYSLOTS, .help = "for keyslots (default: sha256)"},
	{"sector-size", "BYTES", OPTION_IS_NUMBER, FOR_CREATING | ACTION_REENCRYPT,
	 "512 to 4096 (LUKS2: the largest that the contents can use)", .minimum = 512, 4096},
	{"pbkdf", "NAME", OPTION_IS_TEXT, FOR_NEW_KEYSLOTS,
	 .help = "argon2id (default), argon2i or pbkdf2"},
	{"iter-time", "MS", OPTION_IS_NUMBER, FOR_NEW_KEYSLOTS,
	 "how long unlocking should take (default: 2000)", .maximum = UINT32_MAX},
	{"pbkdf-memory", "KIB", OPTION_IS_NUMBER, FOR_NEW_KEYSLOTS,
	 "the most memory for Argon2 (default: 1048576)", .maximum = UINT32_MAX},
	{"pbkdf-parallel", "N", OPTION_IS_NUMBER, FOR_NEW_KEYSLOTS,
	 "the most threads for Argon2 (default: 4)", .maximum = UINT32_MAX},
	{"pbkdf-force-iterations", "N", OPTION_IS_NUMBER, FOR_NEW_KEYSLOTS,
	 "a fixed cost, in place of --iter-time", .minimum = 1, UINT32_MAX},
	{"label", "TEXT", OPTION_IS_TEXT, FOR_CREATING | ACTION_REENCRYPT, .help = "a name for the volume (LUKS2)"},
	{"subsystem", "TEXT", OPTION_IS_TEXT, FOR_CREATING | ACTION_REENCRYPT, .help = "a second label (LUKS2)"},
	{"uuid", "UUID", OPTION_IS_TEXT, FOR_CREATING | ACTION_REENCRYPT,
	 .help = "the volume's UUID (default: a random one)"},
	{"offset", "SECTORS", OPTION_IS_NUMBER, FOR_CREATING | ACTION_REENCRYPT,
	 "where the data starts, in units of 512 bytes", .maximum = OFFSET_MAX_SECTORS},
	{"align-payload", "SECTORS", OPTION_IS_NUMBER, FOR_CREATING,
	 "start the data at a multiple of this", .maximum = 128 * MIB / 512},
	{"luks2-metadata-size", "BYTES", OPTION_IS_BYTES, FOR_CREATING | ACTION_REENCRYPT,
	 .help = "the size of each copy of the metadata (default: 16K)"},
	{"luks2-keyslots-size", "BYTES", OPTION_IS_BYTES, FOR_CREATING | ACTION_REENCRYPT,
	 .help = "the size of the area for keyslots"},
	{"resume-only", NULL, OPTION_IS_FLAG, ACTION_REENCRYPT,
	 .help = "complete an unfinished reencryption, and begin none"},
	{"init-only", NULL, OPTION_IS_FLAG, ACTION_REENCRYPT,
	 .help = "only record the reencryption in the header"},
	{"encrypt", NULL, OPTION_IS_FLAG, ACTION_REENCRYPT,
	 .help = "encrypt plain data, with --header or the next option"},
	{"reduce-device-size", "SIZE", OPTION_IS_BYTES, ACTION_REENCRYPT,
	 .help = "give up this much of the end, for a header (try 32M)"},
	{"device-size", "SIZE", OPTION_IS_BYTES, ACTION_REENCRYPT,
	 .help = "rewrite only this much, and give up the data after it"},
	{"decrypt", NULL, OPTION_IS_FLAG, ACTION_REENCRYPT,
	 .help = "leave plain data, and the header in --header"},
	{"keep-key", NULL, OPTION_IS_FLAG, ACTION_REENCRYPT,
	 .help = "change only the cipher or the sector size"},
	{"resilience", "KIND", OPTION_IS_TEXT, ACTION_REENCRYPT,
	 .help = "against a crash: checksum (default), journal or none"},
	{"resilience-hash", "HASH", OPTION_IS_TEXT, ACTION_REENCRYPT,
	 .help = "for those checksums (default: sha256)"},
	{"hotzone-size", "SIZE", OPTION_IS_BYTES, ACTION_REENCRYPT,
	 "the most to rewrite in one step (default: 64M)", .minimum = 512},
	{"force-offline-reencrypt", NULL, OPTION_IS_FLAG, .actions = ACTION_REENCRYPT},
	{"integrity", "ALGORITHM", OPTION_IS_TEXT, FOR_CREATING,
	 .help = "detect changes: hmac-sha256, hmac-sha512, aead or poly1305"},
	{"integrity-no-wipe", NULL, OPTION_IS_FLAG, FOR_CREATING,
	 .help = "write no tags, so a sector fails until it is written"},
	INTEGRITY_NO_JOURNAL_OPTION,
	{"master-key-file", "FILE", OPTION_IS_PATH,
	 .help = "is now spelled --volume-key-file, as in cryptsetup"},
	{0},
};
/* clang-format on */

int luks_chosen_version(const struct layer *layer, struct error *error)
{
	const char *text = layer_option(layer, "type").text;

	if (!text || strcmp(text, "luks") == 0)
		return 0;
	if (strcmp(text, "luks1") != 0 && strcmp(text, "luks2") != 0)
		return error_set(error, ERROR_USAGE, "--type %s contradicts --stack luks", text);
	return strcmp(text, "luks1") == 0 ? 1 : 2;
}

int luks_check_named_slot(const struct layer *layer, bool luks1, struct error *error)
{
	if (luks1 && layer_option(layer, "key-slot").number >= LUKS1_KEYSLOTS)
		return error_set(error, ERROR_USAGE, "--key-slot: LUKS1 has keyslots 0 to %d",
				 LUKS1_KEYSLOTS - 1);
	return 0;
}

static int check_options(const struct layer *layer, bool luks1, struct error *error)
{
	static const char *const labels[] = {"label", "subsystem"};
	static const char *const luks2_only[] = {"label", "subsystem", "luks2-metadata-size",
						 "luks2-keyslots-size", "integrity"};
	uint64_t sector_bytes = layer_option(layer, "sector-size").number;
	uint64_t copy_bytes = layer_option(layer, "luks2-metadata-size").number;
	uint64_t keyslots_bytes = layer_option(layer, "luks2-keyslots-size").number;

	for (size_t i = 0; luks1 && i < ARRAY_LENGTH(luks2_only); i++) {
		if (layer_has(layer, luks2_only[i]))
			return error_set(error, ERROR_USAGE, "--%s needs --type luks2",
					 luks2_only[i]);
	}
	for (size_t i = 0; i < ARRAY_LENGTH(labels); i++) {
		if (layer_option(layer, labels[i]).text &&
		    strlen(layer_option(layer, labels[i]).text) >= LUKS_LABEL_BYTES)
			return error_set(error, ERROR_USAGE, "--%s is longer than %d bytes",
					 labels[i], LUKS_LABEL_BYTES - 1);
	}
	if (sector_bytes & (sector_bytes - 1))
		return error_set(error, ERROR_USAGE,
				 "--sector-size must be 512, 1024, 2048 or 4096");
	if (luks1 && sector_bytes > LUKS_UNIT_BYTES)
		return error_set(error, ERROR_USAGE, "--sector-size above 512 needs --type luks2");
	if (layer_option(layer, "offset").number % 8 ||
	    layer_option(layer, "align-payload").number % 8)
		return error_set(error, ERROR_USAGE,
				 "--offset and --align-payload must be multiples of 8 sectors");
	if (luks1 && layer_option(layer, "offset").number > UINT32_MAX)
		return error_set(error, ERROR_USAGE, "an --offset of 2 TiB needs --type luks2");
	if (layer_has(layer, "offset") && layer_has(layer, "align-payload"))
		return error_set(error, ERROR_USAGE, "give --offset or --align-payload, not both");
	if ((copy_bytes && !luks2_is_copy_size(copy_bytes)) ||
	    keyslots_bytes % LUKS_ALIGNMENT_BYTES || keyslots_bytes > LUKS2_KEYSLOTS_MAX_BYTES)
		return error_set(error, ERROR_USAGE,
				 "--luks2-metadata-size must be a power of two from 16K to 4M, and "
				 "--luks2-keyslots-size a multiple of 4K up to 128M");
	return luks_check_named_slot(layer, luks1, error);
}

static int choose_cipher(const struct layer *layer, bool luks1, const struct luks_segment *old,
			 struct luks_segment *choice, struct error *error)
{
	const char *given = layer_option(layer, "cipher").text;
	const char *cipher = given ? given : old->cipher;
	uint64_t key_bits = layer_option(layer, "key-size").number;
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
	if (key_bits == 0 && (!given || strcmp(choice->cipher, old->cipher) == 0))
		key_bits = 8 * old->key_bytes;
	if (key_bits == 0)
		key_bits = strstr(choice->cipher, is_capi ? "xts(" : "-xts-") ? 2 * DEFAULT_KEY_BITS
									      : DEFAULT_KEY_BITS;
	choice->key_bytes = key_bits / 8;
	if (luks_integrity_choose(layer, choice, error) < 0)
		return -1;
	return luks_cipher_check(choice, error);
}

static uint32_t number_or(struct option_value value, uint32_t fallback)
{
	return value.number ? (uint32_t)value.number : fallback;
}

bool luks_hash_is_common(const char *name)
{
	return fnmatch(COMMON_HASHES, name, FNM_EXTMATCH) == 0;
}

static int choose_kdf(const struct layer *layer, bool luks1, struct luks_kdf *kdf,
		      struct error *error)
{
	const char *name = layer_option(layer, "pbkdf").text;
	const char *hash = layer_option(layer, "hash").text;

	snprintf(kdf->hash, sizeof(kdf->hash), "%s", hash ? hash : "sha256");
	for (char *letter = kdf->hash; *letter; letter++)
		*letter = (char)tolower((unsigned char)*letter);
	if (!luks_hash_is_common(kdf->hash))
		return error_set(
			error, ERROR_USAGE,
			"--hash %s is not supported for a new keyslot; try sha256 or sha512",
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
	const uint64_t machine_kib =
		(uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE) / KIB;
	struct luks_kdf *kdf = &cost->kdf;
	const bool is_pbkdf2 = kdf->type == LUKS_KDF_PBKDF2;
	const uint32_t least = is_pbkdf2 ? LUKS_PBKDF2_ITERATIONS_MIN : LUKS_ARGON2_PASSES_MIN;

	kdf->iterations = number_or(layer_option(layer, "pbkdf-force-iterations"), 0);
	cost->time_ms =
		kdf->iterations ? 0 : number_or(layer_option(layer, "iter-time"), DEFAULT_TIME_MS);
	if (kdf->iterations && kdf->iterations < least)
		return error_set(error, ERROR_USAGE,
				 "--pbkdf-force-iterations is too low for %s; the minimum is %u",
				 luks_kdf_names[kdf->type], least);
	if (is_pbkdf2 && (layer_has(layer, "pbkdf-memory") || layer_has(layer, "pbkdf-parallel")))
		return error_set(error, ERROR_USAGE,
				 "--pbkdf-memory and --pbkdf-parallel are for Argon2, not PBKDF2");
	if (is_pbkdf2)
		return 0;
	kdf->memory_kib =
		number_or(layer_option(layer, "pbkdf-memory"),
			  (uint32_t)min_u64(ARGON2_DEFAULT_KIB,
					    headroom_bytes("", HEADROOM_RAM_AND_SWAP) / 2 / KIB));
	if (kdf->memory_kib < ARGON2_MIN_KIB || kdf->memory_kib > ARGON2_MAX_KIB)
		return error_set(error, ERROR_USAGE, "--pbkdf-memory must be from %d to %u KiB",
				 ARGON2_MIN_KIB, (unsigned)ARGON2_MAX_KIB);
	kdf->memory_kib = (uint32_t)min_u64(kdf->memory_kib, machine_kib / 2);
	kdf->lanes = (uint32_t)min_u64(
		number_or(layer_option(layer, "pbkdf-parallel"), NEW_LANES_MAX), NEW_LANES_MAX);
	/* As in cryptsetup since 2.7, a fixed cost does not depend on this machine's CPUs. */
	if (!kdf->iterations)
		kdf->lanes = (uint32_t)min_u64(kdf->lanes, (uint64_t)sysconf(_SC_NPROCESSORS_ONLN));
	return derive_check_memory(kdf->memory_kib, error);
}

int luks_read_cost(const struct layer *layer, bool luks1, struct luks_cost *cost,
		   struct error *error)
{
	*cost = (struct luks_cost){.scheduler = layer->graph->context.engine->scheduler};
	if (layer_has(layer, "iter-time") && layer_has(layer, "pbkdf-force-iterations"))
		return error_set(error, ERROR_USAGE,
				 "give --iter-time or --pbkdf-force-iterations, not both");
	return choose_kdf(layer, luks1, &cost->kdf, error) < 0 ? -1
							       : choose_cost(layer, cost, error);
}

int luks_read_changes(const struct layer *layer, const struct luks_segment *old,
		      struct luks_parameters *parameters, struct error *error)
{
	const int version = luks_chosen_version(layer, error);
	const bool luks1 = version == 1;

	*parameters = (struct luks_parameters){
		.version = luks1 ? 1 : 2,
		.segment.sector_bytes =
			number_or(layer_option(layer, "sector-size"), old->sector_bytes),
		.segment.offset_bytes = layer_option(layer, "offset").number * LUKS_UNIT_BYTES,
		.uuid = layer_option(layer, "uuid").text,
		.label = layer_option(layer, "label").text,
		.subsystem = layer_option(layer, "subsystem").text,
		.is_detached = layer_has(layer, "header"),
		.alignment_bytes = layer_option(layer, "align-payload").number * LUKS_UNIT_BYTES,
		.copy_bytes = layer_option(layer, "luks2-metadata-size").number,
		.keyslots_bytes = layer_option(layer, "luks2-keyslots-size").number,
	};
	if (version < 0 || check_options(layer, luks1, error) < 0 ||
	    choose_cipher(layer, luks1, old, &parameters->segment, error) < 0)
		return -1;
	return luks_read_cost(layer, luks1, &parameters->cost, error);
}

int luks_read_parameters(const struct layer *layer, uint32_t sector_bytes,
			 struct luks_parameters *parameters, struct error *error)
{
	const struct luks_segment defaults = {DEFAULT_CIPHER, .sector_bytes = sector_bytes};

	return luks_read_changes(layer, &defaults, parameters, error);
}

struct secret *luks_new_key(const struct layer *layer, size_t key_bytes, struct error *error)
{
	struct secret *key;

	if (layer_has(layer, "volume-key-file"))
		return layer_read_key(layer, "volume-key-file", key_bytes, error);
	key = secret_new(key_bytes, error);
	if (key && random_fill(key->bytes, key_bytes, error) == 0)
		return key;
	secret_free(key);
	return NULL;
}
