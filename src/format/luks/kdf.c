/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "format/luks/kdf.h"

#include <inttypes.h>
#include <strings.h>

#include "crypto/block_hash.h"

const char *const luks_kdf_names[] = {"pbkdf2", "argon2i", "argon2id"};

bool luks_hash_is_flawed(const char *name)
{
	return strcasecmp(name, "whirlpool_gcryptbug") == 0;
}

int luks_hash_find(const char *name, struct error *error)
{
	int algorithm = luks_hash_is_flawed(name) ? GCRY_MD_WHIRLPOOL : block_hash_algorithm(name);

	if (libgcrypt_start(error) < 0)
		return -1;
	/* A cryptsetup that is built with libgcrypt takes any of its names. */
	if (!algorithm)
		algorithm = gcry_md_map_name(name);
	if (!algorithm || gcry_md_test_algo(algorithm) ||
	    gcry_md_get_algo_dlen(algorithm) < LUKS_DIGEST_MIN_BYTES)
		return error_set(error, ERROR_UNSUPPORTED, "the hash '%s' is not supported%s", name,
				 gcry_fips_mode_active() ? " while libgcrypt is in FIPS mode" : "");
	return algorithm;
}

int luks_kdf_check(const struct luks_kdf *kdf, struct error *error)
{
	if (kdf->iterations == 0)
		return error_set(error, ERROR_DAMAGED, "the key derivation has no iterations");
	if (kdf->type == LUKS_KDF_PBKDF2)
		return luks_hash_find(kdf->hash, error) < 0 ? -1 : 0;
	if (kdf->lanes == 0 || kdf->lanes > ARGON2_LANES_MAX ||
	    kdf->lanes > kdf->memory_kib / ARGON2_LANE_MIN_KIB)
		return error_set(error, ERROR_DAMAGED,
				 "Argon2 cannot have %" PRIu32 " lanes in %" PRIu32 " KiB",
				 kdf->lanes, kdf->memory_kib);
	return 0;
}

uint64_t luks_kdf_steps(const struct luks_kdf *kdf, size_t output_bytes)
{
	struct error ignored;
	size_t digest_bytes;
	int algorithm;

	/* Beyond the limit all are alike, and a sum of them must not wrap. */
	if (kdf->type != LUKS_KDF_PBKDF2)
		return min_u64((uint64_t)kdf->iterations * kdf->memory_kib, 2 * KEY_STEPS_MAX);
	algorithm = luks_hash_find(kdf->hash, &ignored);
	digest_bytes = algorithm < 0 ? LUKS_DIGEST_MIN_BYTES : gcry_md_get_algo_dlen(algorithm);
	return kdf->iterations * (uint64_t)((output_bytes + digest_bytes - 1) / digest_bytes);
}

int luks_kdf_plan(struct derivation *job, const struct luks_kdf *kdf, const struct secret *input,
		  struct secret *output, struct error *error)
{
	int algorithm;

	*job = (struct derivation){0};
	if (kdf->type == LUKS_KDF_PBKDF2) {
		algorithm = luks_hash_find(kdf->hash, error);
		if (algorithm < 0)
			return -1;
		job->pbkdf2 = (struct pbkdf2_spec){algorithm, kdf->iterations, input, kdf->salt,
						   sizeof(kdf->salt)};
	} else {
		job->argon2 = (struct argon2_spec){
			.type = kdf->type == LUKS_KDF_ARGON2I ? ARGON2_I : ARGON2_ID,
			.passes = kdf->iterations,
			.memory_kib = kdf->memory_kib,
			.lanes = kdf->lanes,
			.passphrase = {input->bytes, input->length},
			.salt = {kdf->salt, sizeof(kdf->salt)},
			.output_bytes = output->length,
		};
	}
	job->output = output;
	return 0;
}

int luks_kdf_derive(struct lamina_scheduler *scheduler, const struct luks_kdf *kdf,
		    const struct secret *input, struct secret *output, struct error *error)
{
	struct derivation job;

	return luks_kdf_plan(&job, kdf, input, output, error) < 0 ? -1
								  : derive(scheduler, &job, error);
}
