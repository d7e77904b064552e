/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "format/tcrypt/search.h"

#include <string.h>

#include "keys/derive.h"

#define ARGON2_DEFAULT_PIM 12
#define ARGON2_LARGEST_PIM 31 /* Its memory grows up to this one, and then only its passes. */
#define BOOT_PIM_MAX 65535

enum kdf_use {
	BY_TRUECRYPT,
	BY_VERACRYPT,	   /* For any volume. */
	BY_VERACRYPT_DATA, /* For those that Windows does not start from. */
	BY_VERACRYPT_BOOT,
};

struct tcrypt_kdf {
	const char *name, *alias;
	int algorithm; /* GCRY_MD_NONE is Argon2id. */
	enum kdf_use use;
	uint32_t iterations; /* With no PIM. */
	uint32_t cost_ns;    /* Rough, for the progress: an iteration of a whole key, or a KiB. */
};

/*
 * TrueCrypt's take next to no time. VeraCrypt's default follows, and the rest by how soon they end.
 * Streebog's three chains, being last, can share the workers evenly.
 */
static const struct tcrypt_kdf kdfs[] = {
	{"ripemd160", "ripemd-160", GCRY_MD_RMD160, BY_TRUECRYPT, 2000, 900},
	{"ripemd160", "ripemd-160", GCRY_MD_RMD160, BY_TRUECRYPT, 1000, 900},
	{"sha512", "sha-512", GCRY_MD_SHA512, BY_TRUECRYPT, 1000, 1300},
	{"whirlpool", "", GCRY_MD_WHIRLPOOL, BY_TRUECRYPT, 1000, 1600},
	{"sha1", "sha-1", GCRY_MD_SHA1, BY_TRUECRYPT, 2000, 450},
	{"sha512", "sha-512", GCRY_MD_SHA512, BY_VERACRYPT, 500000, 1300},
	{"sha256", "sha-256", GCRY_MD_SHA256, BY_VERACRYPT_DATA, 500000, 300},
	{"sha256", "sha-256", GCRY_MD_SHA256, BY_VERACRYPT_BOOT, 200000, 300},
	{"argon2id", "", GCRY_MD_NONE, BY_VERACRYPT_DATA, 0, 400},
	{"blake2s-256", "", GCRY_MD_BLAKE2S_256, BY_VERACRYPT_DATA, 500000, 400},
	{"blake2s-256", "", GCRY_MD_BLAKE2S_256, BY_VERACRYPT_BOOT, 200000, 400},
	{"whirlpool", "", GCRY_MD_WHIRLPOOL, BY_VERACRYPT, 500000, 1600},
	{"ripemd160", "ripemd-160", GCRY_MD_RMD160, BY_VERACRYPT_DATA, 655331, 900},
	{"ripemd160", "ripemd-160", GCRY_MD_RMD160, BY_VERACRYPT_BOOT, 327661, 900},
	{"stribog512", "streebog512", GCRY_MD_STRIBOG512, BY_VERACRYPT_DATA, 500000, 12500},
	{"stribog512", "streebog512", GCRY_MD_STRIBOG512, BY_VERACRYPT_BOOT, 200000, 12500},
};

/* Each once, TrueCrypt's again for the second sector, and one in two parts. */
#define JOBS_MAX (2 * ARRAY_LENGTH(kdfs))

/* What a job is for. */
struct tcrypt_guess {
	const struct tcrypt_kdf *kdf;
	const uint8_t *sector;
	uint32_t iterations, memory_kib;
	uint8_t *key;
	struct secret output;	      /* The part of the key that the job derives. */
	struct tcrypt_guess *partner; /* It derives the other part, if there is one. */
	bool has_ended;
};

/* It lives in a secret. */
struct tcrypt_hunt {
	const struct tcrypt_search *search;
	struct cascade_finder *finder;
	bool has_reported;
	size_t count;
	struct derivation jobs[JOBS_MAX];
	struct tcrypt_guess guesses[JOBS_MAX];
	uint8_t keys[JOBS_MAX][CASCADE_KEY_BYTES];
	uint8_t fields[SECTOR_BYTES];
};

static bool is_wanted(const struct tcrypt_search *search, const struct tcrypt_kdf *kdf)
{
	if (search->hash && !strcasestr(kdf->name, search->hash) &&
	    !strcasestr(kdf->alias, search->hash))
		return false;
	if (kdf->use == BY_TRUECRYPT)
		return !search->pim;
	/* cryptsetup looks for the other boot keys anywhere. A hidden system has one too. */
	if (kdf->use == BY_VERACRYPT_BOOT &&
	    (search->pim > BOOT_PIM_MAX ||
	     (kdf->algorithm == GCRY_MD_STRIBOG512 && !search->is_system && !search->is_hidden)))
		return false;
	return !search->skips_veracrypt;
}

int tcrypt_check_search(const struct tcrypt_search *search, struct error *error)
{
	if (search->pim && search->skips_veracrypt)
		return error_set(error, ERROR_USAGE,
				 "only VeraCrypt has a PIM; leave out --disable-veracrypt");
	for (size_t i = 0; i < ARRAY_LENGTH(kdfs); i++) {
		if (is_wanted(search, &kdfs[i]))
			return 0;
	}
	return error_set(error, ERROR_USAGE, "the hash '%s' is none of %s", search->hash,
			 search->skips_veracrypt
				 ? "TrueCrypt's: ripemd160, sha512, whirlpool and sha1"
				 : "VeraCrypt's: sha512, sha256, argon2id, blake2s, whirlpool, "
				   "ripemd160 and streebog");
}

static void set_costs(struct tcrypt_guess *guess, uint32_t pim)
{
	const struct tcrypt_kdf *kdf = guess->kdf;

	if (kdf->algorithm == GCRY_MD_NONE) {
		const uint32_t level = pim ? pim : ARGON2_DEFAULT_PIM;
		const uint32_t capped = (uint32_t)min_u64(level, ARGON2_LARGEST_PIM);

		guess->memory_kib = (capped + 1) * 32 * 1024;
		guess->iterations = 3 + (capped - 1) / 3 + (level - capped);
	} else if (!pim) {
		guess->iterations = kdf->iterations;
	} else {
		guess->iterations = kdf->use == BY_VERACRYPT_BOOT ? pim * 2048 : 15000 + pim * 1000;
	}
}

static void add_guess(struct tcrypt_hunt *hunt, const struct tcrypt_kdf *kdf, const uint8_t *sector,
		      const struct secret *passphrase)
{
	struct tcrypt_guess *guess = &hunt->guesses[hunt->count];
	struct derivation *job = &hunt->jobs[hunt->count];
	uint8_t *key = hunt->keys[hunt->count++];

	*guess = (struct tcrypt_guess){kdf, sector, .key = key,
				       .output = {.bytes = key, .length = CASCADE_KEY_BYTES}};
	set_costs(guess, hunt->search->pim);
	job->output = &guess->output;
	if (guess->memory_kib)
		job->argon2 =
			(struct argon2_spec){ARGON2_ID,
					     guess->iterations,
					     guess->memory_kib,
					     .lanes = 1,
					     .passphrase = {passphrase->bytes, passphrase->length},
					     .salt = {sector, TCRYPT_SALT_BYTES},
					     .output_bytes = CASCADE_KEY_BYTES};
	else
		job->pbkdf2 = (struct pbkdf2_spec){kdf->algorithm, guess->iterations, passphrase,
						   sector, TCRYPT_SALT_BYTES};
	if (kdf->algorithm != GCRY_MD_SHA512 || kdf->use == BY_TRUECRYPT)
		return;
	/* Most volumes have this hash and a single cipher, which needs only the first digest. */
	hunt->count++;
	guess[1] = guess[0];
	guess[0].partner = &guess[1];
	guess[1].partner = &guess[0];
	guess[0].output.length = CASCADE_SINGLE_KEY_BYTES;
	guess[1].output.bytes += CASCADE_SINGLE_KEY_BYTES;
	guess[1].output.length -= CASCADE_SINGLE_KEY_BYTES;
	job[1] = (struct derivation){job->pbkdf2, .output = &guess[1].output, .skipped_digests = 1};
}

/* Argon2's work grows with the square of the PIM, and soon exceeds that of all the others. */
static bool comes_late(const struct tcrypt_search *search, const struct tcrypt_kdf *kdf)
{
	return kdf->use == (search->is_system ? BY_VERACRYPT_DATA : BY_VERACRYPT_BOOT) ||
	       (kdf->algorithm == GCRY_MD_NONE && search->pim > ARGON2_DEFAULT_PIM);
}

static void add_guesses(struct tcrypt_hunt *hunt, const struct secret *passphrase)
{
	const struct tcrypt_search *search = hunt->search;

	for (int pass = 0; pass < 2; pass++) {
		for (const struct tcrypt_kdf *kdf = kdfs; kdf < kdfs + ARRAY_LENGTH(kdfs); kdf++) {
			if (!is_wanted(search, kdf) || comes_late(search, kdf) != pass)
				continue;
			if (search->has_sector[0])
				add_guess(hunt, kdf, search->sectors[0], passphrase);
			if (search->has_sector[1] && kdf->use == BY_TRUECRYPT)
				add_guess(hunt, kdf, search->sectors[1], passphrase);
		}
	}
}

static int refuse_old_mode(const struct cascade *cascade, struct error *error)
{
	return error_set(error, ERROR_UNSUPPORTED,
			 "the passphrase is right, but %s in %s is not supported; TrueCrypt 7.1a "
			 "can copy the files out",
			 cascade_name(cascade).text,
			 cascade->mode == CASCADE_CBC
				 ? "the CBC mode of TrueCrypt before 4.1"
				 : "LRW mode with blocks of 64 bits, which Linux lacks too,");
}

/* As tcrypt_search, for a guess whose job has just ended. */
static int try_guess(struct tcrypt_hunt *hunt, struct tcrypt_guess *guess,
		     struct tcrypt_header *header, struct error *error)
{
	const uint8_t *fields = guess->sector + TCRYPT_SALT_BYTES;
	size_t key_bytes = CASCADE_KEY_BYTES;
	const struct cascade *cascade;

	guess->has_ended = true;
	if (guess->partner && !guess->partner->has_ended)
		key_bytes = guess < guess->partner ? CASCADE_SINGLE_KEY_BYTES : 0;
	cascade = cascade_find(hunt->finder, guess->key, key_bytes, fields, tcrypt_has_signature);
	if (!cascade)
		return 0;
	if (cascade->mode != CASCADE_XTS && cascade->mode != CASCADE_LRW)
		return refuse_old_mode(cascade, error);
	header->cascade = cascade;
	header->hash = guess->kdf->name;
	header->iterations = guess->iterations;
	header->memory_kib = guess->memory_kib;
	memcpy(hunt->fields, fields, TCRYPT_FIELDS_BYTES);
	if (cascade_decrypt(cascade, guess->key, hunt->fields, error) < 0)
		return -1;
	return tcrypt_decode(hunt->fields, header, error) < 0 ? -1 : 1;
}

/* The share is of the whole search, which the right passphrase cuts short. */
static int report(struct tcrypt_hunt *hunt, struct error *error)
{
	const struct hooks *hooks = hunt->search->hooks;
	double done = 0, total = 1;

	for (size_t i = 0; i < hunt->count; i++) {
		const struct tcrypt_guess *guess = &hunt->guesses[i];
		const double cost = (double)guess->kdf->cost_ns * guess->iterations *
				    (double)(max_u64(guess->memory_kib, 1) * guess->output.length);

		done += cost * derive_share_done(&hunt->jobs[i]);
		total += cost;
	}
	hunt->has_reported = hooks->progress;
	if (!hooks->progress ||
	    hooks->progress(hooks->context, (uint64_t)(done / total * (DERIVE_PROGRESS_TOTAL - 1)),
			    DERIVE_PROGRESS_TOTAL))
		return 0;
	return error_set(error, ERROR_CANCELLED, "cancelled");
}

/* A job that fails, as Argon2 does for lack of memory, matters only if no other opens the header.
 */
static int run_jobs(struct tcrypt_hunt *hunt, struct tcrypt_header *header, struct error *error)
{
	const struct error *failure = NULL;
	struct derivation *job;
	int opened = 0;

	while (!opened && derive_awhile(hunt->search->scheduler, hunt->jobs, hunt->count, &job)) {
		if (!job)
			opened = report(hunt, error);
		else if (job->error.kind)
			failure = &job->error;
		else
			opened = try_guess(hunt, &hunt->guesses[job - hunt->jobs], header, error);
	}
	if (opened || !failure)
		return opened;
	*error = *failure;
	return error_prefix(error, "the passphrase is wrong, or needs a derivation that failed");
}

int tcrypt_search(const struct tcrypt_search *search, const struct secret *passphrase,
		  struct tcrypt_header *header, struct error *error)
{
	struct secret *memory =
		libgcrypt_start(error) < 0 ? NULL : secret_new(sizeof(struct tcrypt_hunt), error);
	struct tcrypt_hunt *hunt = memory ? (void *)memory->bytes : NULL;
	int opened;

	if (!hunt)
		return -1;
	hunt->search = search;
	hunt->finder = cascade_finder_new(search->ciphers, error);
	add_guesses(hunt, passphrase);
	opened = hunt->finder ? run_jobs(hunt, header, error) : -1;
	derive_abandon(search->scheduler, hunt->jobs, hunt->count);
	if (hunt->has_reported &&
	    !search->hooks->progress(search->hooks->context, DERIVE_PROGRESS_TOTAL,
				     DERIVE_PROGRESS_TOTAL))
		opened = error_set(error, ERROR_CANCELLED, "cancelled");
	cascade_finder_free(hunt->finder);
	secret_free(memory);
	secret_wipe_traces();
	return opened;
}
