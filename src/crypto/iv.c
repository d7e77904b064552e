/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "crypto/iv.h"

#include "util/bytes.h"

#include <gcrypt.h>

static uint64_t number(struct iv_series series, size_t i)
{
	return (series.first + i * series.step) >> series.shift;
}

static void fill_plain(unsigned char *ivs, size_t count, struct iv_series series)
{
	for (size_t i = 0; i < count; i++)
		put_le32(ivs + i * series.iv_bytes, (uint32_t)number(series, i));
}

static void fill_plain64(unsigned char *ivs, size_t count, struct iv_series series)
{
	for (size_t i = 0; i < count; i++)
		put_le64(ivs + i * series.iv_bytes, number(series, i));
}

static void fill_plain64be(unsigned char *ivs, size_t count, struct iv_series series)
{
	for (size_t i = 0; i < count; i++)
		put_be64(ivs + (i + 1) * series.iv_bytes - 8, number(series, i));
}

/* Counts blocks from 1. Linux takes a sector for 512 bytes here, even with iv_large_sectors. */
static void fill_benbi(unsigned char *ivs, size_t count, struct iv_series series)
{
	const uint64_t blocks = 512 / series.block_bytes;

	for (size_t i = 0; i < count; i++)
		put_be64(ivs + (i + 1) * series.iv_bytes - 8, number(series, i) * blocks + 1);
}

static void fill_null(unsigned char *ivs, size_t count, struct iv_series series)
{
	memset(ivs, 0, count * series.iv_bytes);
}

/* Linux multiplies by the sector's size, even if the number counts units of 512 bytes. */
static void fill_byte_offset(unsigned char *ivs, size_t count, struct iv_series series)
{
	for (size_t i = 0; i < count; i++)
		put_le64(ivs + i * series.iv_bytes, number(series, i) * series.step * 512);
}

const struct iv_generator iv_byte_offset = {"eboiv", fill_byte_offset};

const struct iv_generator iv_generators[] = {
	{"plain", fill_plain}, {"plain64", fill_plain64}, {"plain64be", fill_plain64be},
	{"benbi", fill_benbi}, {"null", fill_null},	  {0},
};

/* Linux's others are checksums, or have digests longer than any cipher's key. */
const struct iv_hash iv_hashes[] = {
	{"md4", GCRY_MD_MD4, 16},
	{"md5", GCRY_MD_MD5, 16},
	{"rmd160", GCRY_MD_RMD160, 20},
	{"sha1", GCRY_MD_SHA1, 20},
	{"sha224", GCRY_MD_SHA224, 28},
	{"sha256", GCRY_MD_SHA256, 32},
	{"sha384", GCRY_MD_SHA384, 48},
	{"sha3-224", GCRY_MD_SHA3_224, 28},
	{"sha3-256", GCRY_MD_SHA3_256, 32},
	{"sha3-384", GCRY_MD_SHA3_384, 48},
	{"blake2b-160", GCRY_MD_BLAKE2B_160, 20},
	{"blake2b-256", GCRY_MD_BLAKE2B_256, 32},
	{"blake2b-384", GCRY_MD_BLAKE2B_384, 48},
	{"wp256", GCRY_MD_WHIRLPOOL, 32},
	{"wp384", GCRY_MD_WHIRLPOOL, 48},
	{"streebog256", GCRY_MD_STRIBOG256, 32},
	{"sm3", GCRY_MD_SM3, 32},
	{0},
};
