/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "crypto/checksum.h"

#include <isa-l/crc.h>
#include <stdio.h>
#include <xxhash.h>

#include "crypto/block_hash.h"
#include "crypto/libgcrypt.h"
#include "util/bytes.h"
#include "util/crc32c.h"
#include "util/library.h"

#define XXHASH_FUNCTIONS(EACH) EACH(XXH64)
LIBRARY_DEFINE(libxxhash, "libxxhash.so.0", XXHASH_FUNCTIONS);

#define PAD_MAX_BYTES 128

enum checksum_kind {
	CHECKSUM_CRC32C,
	CHECKSUM_CRC32,
	CHECKSUM_XXHASH64,
	CHECKSUM_HASH,
	CHECKSUM_HMAC,
};

struct checksum {
	enum checksum_kind kind;
	size_t bytes;
	int algorithm; /* libgcrypt's. */
	/* An HMAC is made of two hashes here, since libgcrypt's own allocates for each message. */
	size_t pad_bytes;
	struct secret *pads; /* The inner, and then the outer. */
};

/* A hash's block. 0 for those that have no HMAC here. */
static size_t pad_bytes_of(int algorithm)
{
	switch (algorithm) {
	case GCRY_MD_MD5:
	case GCRY_MD_RMD160:
	case GCRY_MD_SHA1:
	case GCRY_MD_SHA224:
	case GCRY_MD_SHA256:
	case GCRY_MD_SM3:
		return 64;
	case GCRY_MD_SHA384:
	case GCRY_MD_SHA512:
		return PAD_MAX_BYTES;
	default:
		return 0;
	}
}

static struct checksum identify(const char *name)
{
	const int algorithm = block_hash_algorithm(name);
	struct checksum hmac = {.kind = CHECKSUM_HMAC};
	char hash[32];
	int end = 0;

	if (strcmp(name, "crc32c") == 0)
		return (struct checksum){CHECKSUM_CRC32C, .bytes = 4};
	if (strcmp(name, "crc32") == 0)
		return (struct checksum){CHECKSUM_CRC32, .bytes = 4};
	if (strcmp(name, "xxhash64") == 0)
		return (struct checksum){CHECKSUM_XXHASH64, .bytes = 8};
	/* SHAKE has no digest of a fixed length. */
	if (algorithm == GCRY_MD_SHAKE128 || algorithm == GCRY_MD_SHAKE256)
		return (struct checksum){CHECKSUM_HASH, .bytes = 0};
	if (sscanf(name, "hmac(%31[^)])%n", hash, &end) != 1 || !end || name[end])
		return (struct checksum){CHECKSUM_HASH, block_hash_digest_bytes(name),
					 .algorithm = algorithm};
	hmac.algorithm = block_hash_algorithm(hash);
	hmac.pad_bytes = pad_bytes_of(hmac.algorithm);
	hmac.bytes = hmac.pad_bytes ? block_hash_digest_bytes(hash) : 0;
	return hmac;
}

size_t checksum_bytes(const char *name)
{
	return identify(name).bytes;
}

bool checksum_needs_key(const char *name)
{
	return identify(name).kind == CHECKSUM_HMAC;
}

static int make_pads(struct checksum *checksum, const struct secret *key, struct error *error)
{
	uint8_t *pads;

	checksum->pads = secret_new(2 * checksum->pad_bytes, error);
	if (!checksum->pads)
		return -1;
	pads = checksum->pads->bytes;
	if (key->length > checksum->pad_bytes)
		gcry_md_hash_buffer(checksum->algorithm, pads, key->bytes, key->length);
	else
		memcpy(pads, key->bytes, key->length);
	for (size_t i = 0; i < checksum->pad_bytes; i++) {
		pads[checksum->pad_bytes + i] = pads[i] ^ 0x5c;
		pads[i] ^= 0x36;
	}
	secret_wipe_traces();
	return 0;
}

struct checksum *checksum_new(const char *name, const struct secret *key, struct error *error)
{
	const struct checksum found = identify(name);
	struct checksum *checksum;

	if (libgcrypt_start(error) < 0 ||
	    (found.kind == CHECKSUM_XXHASH64 && libxxhash_load(error) < 0))
		return NULL;
	if (!found.bytes || (found.algorithm && gcry_md_test_algo(found.algorithm))) {
		error_format(
			error, ERROR_UNSUPPORTED, "the algorithm %.64s is not supported%s", name,
			found.bytes && gcry_fips_mode_active() ? " while libgcrypt is in FIPS mode"
							       : "");
		return NULL;
	}
	checksum = malloc(sizeof(*checksum));
	if (!checksum) {
		(void)error_no_memory(error);
		return NULL;
	}
	*checksum = found;
	if (found.kind != CHECKSUM_HMAC || make_pads(checksum, key, error) == 0)
		return checksum;
	free(checksum);
	return NULL;
}

void checksum_free(struct checksum *checksum)
{
	if (checksum)
		secret_free(checksum->pads);
	free(checksum);
}

static gcry_buffer_t part_of(const void *bytes, size_t length_bytes)
{
	return (gcry_buffer_t){.len = length_bytes, .data = (void *)bytes};
}

static void run_hmac(const struct checksum *checksum, gcry_buffer_t prefix, gcry_buffer_t sector,
		     uint8_t *result)
{
	const uint8_t *pads = checksum->pads->bytes;
	uint8_t digest[CHECKSUM_MAX_BYTES];
	const gcry_buffer_t inner[] = {part_of(pads, checksum->pad_bytes), prefix, sector};
	const gcry_buffer_t outer[] = {part_of(pads + checksum->pad_bytes, checksum->pad_bytes),
				       part_of(digest, checksum->bytes)};

	gcry_md_hash_buffers(checksum->algorithm, 0, digest, inner, ARRAY_LENGTH(inner));
	gcry_md_hash_buffers(checksum->algorithm, 0, result, outer, ARRAY_LENGTH(outer));
}

static uint64_t run_xxhash(gcry_buffer_t prefix, gcry_buffer_t sector)
{
	uint8_t joined[CHECKSUM_PREFIX_MAX_BYTES + CHECKSUM_SECTOR_MAX_BYTES];

	memcpy(mempcpy(joined, prefix.data, prefix.len), sector.data, sector.len);
	return libxxhash.XXH64(joined, prefix.len + sector.len, 0);
}

size_t checksum_run(const struct checksum *checksum, const void *prefix, size_t prefix_bytes,
		    const void *sector, size_t sector_bytes, uint8_t *result)
{
	const gcry_buffer_t parts[] = {part_of(prefix, prefix_bytes),
				       part_of(sector, sector_bytes)};

	switch (checksum->kind) {
	case CHECKSUM_CRC32C:
		put_le32(result, ~crc32c(crc32c(~0U, prefix, prefix_bytes), sector, sector_bytes));
		break;
	case CHECKSUM_CRC32: /* Linux's starts at 0, and inverts nothing. */
		put_le32(result, ~crc32_gzip_refl(crc32_gzip_refl(~0U, prefix, prefix_bytes),
						  sector, sector_bytes));
		break;
	case CHECKSUM_XXHASH64:
		put_le64(result, run_xxhash(parts[0], parts[1]));
		break;
	case CHECKSUM_HASH:
		gcry_md_hash_buffers(checksum->algorithm, 0, result, parts, ARRAY_LENGTH(parts));
		break;
	case CHECKSUM_HMAC:
		run_hmac(checksum, parts[0], parts[1], result);
		break;
	}
	return checksum->bytes;
}

uint32_t checksum_cost_ns_per_kib(const struct checksum *checksum)
{
	return checksum->algorithm ? 1000 : 100;
}
