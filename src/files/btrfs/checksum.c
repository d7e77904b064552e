/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The four kinds of checksum. */
#include <xxhash.h>

#include "crypto/libgcrypt.h"
#include "files/btrfs/btrfs.h"
#include "util/bytes.h"
#include "util/crc32c.h"
#include "util/library.h"

#define XXHASH_FUNCTIONS(EACH) EACH(XXH64)
LIBRARY_DEFINE(libxxhash, "libxxhash.so.0", XXHASH_FUNCTIONS);

static void compute_crc32c(const uint8_t *bytes, size_t length_bytes, uint8_t *sum)
{
	put_le32(sum, ~crc32c(UINT32_MAX, bytes, length_bytes));
}

static void compute_xxhash(const uint8_t *bytes, size_t length_bytes, uint8_t *sum)
{
	put_le64(sum, libxxhash.XXH64(bytes, length_bytes, 0));
}

static void compute_sha256(const uint8_t *bytes, size_t length_bytes, uint8_t *sum)
{
	gcry_md_hash_buffer(GCRY_MD_SHA256, sum, bytes, length_bytes);
}

static void compute_blake2b(const uint8_t *bytes, size_t length_bytes, uint8_t *sum)
{
	gcry_md_hash_buffer(GCRY_MD_BLAKE2B_256, sum, bytes, length_bytes);
}

static int prepare_blake2b(struct error *error)
{
	gcry_error_t code;

	if (libgcrypt_start(error))
		return -1;
	code = gcry_md_test_algo(GCRY_MD_BLAKE2B_256); /* FIPS mode forbids it. */
	return code ? libgcrypt_error(error, code, "BLAKE2b") : 0;
}

static const struct btrfs_checksum checksums[] = {
	{4, NULL, compute_crc32c},
	{8, libxxhash_load, compute_xxhash},
	{32, libgcrypt_start, compute_sha256},
	{32, prepare_blake2b, compute_blake2b},
};

int btrfs_choose_checksum(struct btrfs *btrfs, unsigned type, struct error *error)
{
	if (type >= ARRAY_LENGTH(checksums))
		return file_system_refuse(error, "the unknown btrfs checksum type %u", type);
	btrfs->checksum = &checksums[type];
	return btrfs->checksum->prepare ? btrfs->checksum->prepare(error) : 0;
}

bool btrfs_checksum_holds(const struct btrfs *btrfs, const uint8_t *bytes, size_t length_bytes,
			  const uint8_t *sum)
{
	uint8_t actual[BTRFS_CHECKSUM_MAX_BYTES];

	if (btrfs->fs.options.skip_checksums)
		return true;
	btrfs->checksum->compute(bytes, length_bytes, actual);
	return !memcmp(actual, sum, btrfs->checksum->bytes);
}
