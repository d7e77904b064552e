/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Runs of blocks go to the widest kernel that they fill, then to narrower ones. What is left, a
 * lone block included, goes to libgcrypt, which uses the CPU's SHA instructions for one message as
 * well as they can be used.
 */
#include "crypto/block_hash.h"

#include <assert.h>
#include <strings.h>

#include "crypto/kernel_choice.h"
#include "crypto/libgcrypt.h"
#include "util/bytes.h"

#define STAGES_MAX 3
#define CHUNK_MAX_BYTES 128
/* Room for what follows a message's last whole chunk of data: the rest, a salt and the padding. */
#define EDGE_BYTES (BLOCK_HASH_SALT_MAX_BYTES + 2 * CHUNK_MAX_BYTES)
#define TRIAL_BLOCK_BYTES 512
#define LIBRARY_COST_NS_PER_KIB 1000

struct algorithm {
	const char *names[3];
	int id;
	uint32_t digest_bytes;
	enum sha_family family;
	const uint64_t *initial;
};

/* clang-format off */
static const struct algorithm algorithms[] = {
	{{"sha1", "sha-1"}, GCRY_MD_SHA1, 20, SHA_FAMILY_1,
	 sha_initial[SHA_FAMILY_1]},
	{{"sha224", "sha-224", "sha2-224"}, GCRY_MD_SHA224, 28, SHA_FAMILY_256,
	 (const uint64_t[])
	 {0xc1059ed8, 0x367cd507, 0x3070dd17, 0xf70e5939,
	  0xffc00b31, 0x68581511, 0x64f98fa7, 0xbefa4fa4}},
	{{"sha256", "sha-256", "sha2-256"}, GCRY_MD_SHA256, 32, SHA_FAMILY_256,
	 sha_initial[SHA_FAMILY_256]},
	{{"sha384", "sha-384", "sha2-384"}, GCRY_MD_SHA384, 48, SHA_FAMILY_512,
	 (const uint64_t[])
	 {0xcbbb9d5dc1059ed8, 0x629a292a367cd507, 0x9159015a3070dd17, 0x152fecd8f70e5939,
	  0x67332667ffc00b31, 0x8eb44a8768581511, 0xdb0c2e0d64f98fa7, 0x47b5481dbefa4fa4}},
	{{"sha512", "sha-512", "sha2-512"}, GCRY_MD_SHA512, 64, SHA_FAMILY_512,
	 sha_initial[SHA_FAMILY_512]},
	{{"sha512-224"}, GCRY_MD_SHA512_224, .digest_bytes = 28},
	{{"sha512-256"}, GCRY_MD_SHA512_256, .digest_bytes = 32},
	{{"sha3-224"}, GCRY_MD_SHA3_224, .digest_bytes = 28},
	{{"sha3-256"}, GCRY_MD_SHA3_256, .digest_bytes = 32},
	{{"sha3-384"}, GCRY_MD_SHA3_384, .digest_bytes = 48},
	{{"sha3-512"}, GCRY_MD_SHA3_512, .digest_bytes = 64},
	{{"shake128", "shake-128"}, GCRY_MD_SHAKE128, .digest_bytes = 16},
	{{"shake256", "shake-256"}, GCRY_MD_SHAKE256, .digest_bytes = 32},
	{{"blake2b-160"}, GCRY_MD_BLAKE2B_160, .digest_bytes = 20},
	{{"blake2b-256"}, GCRY_MD_BLAKE2B_256, .digest_bytes = 32},
	{{"blake2b-384"}, GCRY_MD_BLAKE2B_384, .digest_bytes = 48},
	{{"blake2b-512", "blake2b512"}, GCRY_MD_BLAKE2B_512, .digest_bytes = 64},
	{{"blake2s-128"}, GCRY_MD_BLAKE2S_128, .digest_bytes = 16},
	{{"blake2s-160"}, GCRY_MD_BLAKE2S_160, .digest_bytes = 20},
	{{"blake2s-224"}, GCRY_MD_BLAKE2S_224, .digest_bytes = 28},
	{{"blake2s-256", "blake2s256"}, GCRY_MD_BLAKE2S_256, .digest_bytes = 32},
	{{"ripemd160", "rmd160", "ripemd-160"}, GCRY_MD_RMD160, .digest_bytes = 20},
	{{"whirlpool", "wp512"}, GCRY_MD_WHIRLPOOL, .digest_bytes = 64},
	{{"stribog256", "streebog256"}, GCRY_MD_STRIBOG256, .digest_bytes = 32},
	{{"stribog512", "streebog512"}, GCRY_MD_STRIBOG512, .digest_bytes = 64},
	{{"sm3"}, GCRY_MD_SM3, .digest_bytes = 32},
	{{"md5"}, GCRY_MD_MD5, .digest_bytes = 16},
	{{"md4"}, GCRY_MD_MD4, .digest_bytes = 16},
};
/* clang-format on */

struct stage {
	union sha_state start; /* After the whole chunks of a leading salt. */
	const struct sha_kernel *kernel;
};

/* Constant once made, but for what each user's handle points to. */
struct block_hash {
	struct stage stages[STAGES_MAX]; /* Each narrower than the one before. */
	unsigned stage_count;
	const struct algorithm *algorithm;
	size_t chunk_bytes;
	uint8_t salt[BLOCK_HASH_SALT_MAX_BYTES];
	size_t prefix_bytes, suffix_bytes; /* One is the salt's length, and the other 0. */
	unsigned users;
	gcry_md_hd_t handles[];
};

static const struct algorithm *find_algorithm(const char *name)
{
	for (size_t i = 0; i < ARRAY_LENGTH(algorithms); i++)
		for (size_t j = 0; j < ARRAY_LENGTH(algorithms[i].names); j++)
			if (algorithms[i].names[j] && !strcasecmp(algorithms[i].names[j], name))
				return &algorithms[i];
	return NULL;
}

int block_hash_algorithm(const char *name)
{
	const struct algorithm *algorithm = find_algorithm(name);

	return algorithm ? algorithm->id : GCRY_MD_NONE;
}

size_t block_hash_digest_bytes(const char *name)
{
	const struct algorithm *algorithm = find_algorithm(name);

	return algorithm ? algorithm->digest_bytes : 0;
}

static void run_library(const struct block_hash *hash, unsigned user, const uint8_t *block,
			size_t block_bytes, uint8_t *digest)
{
	const struct algorithm *algorithm = hash->algorithm;
	gcry_md_hd_t handle = hash->handles[user];

	gcry_md_reset(handle);
	gcry_md_write(handle, hash->salt, hash->prefix_bytes);
	gcry_md_write(handle, block, block_bytes);
	gcry_md_write(handle, hash->salt, hash->suffix_bytes);
	if (algorithm->id == GCRY_MD_SHAKE128 || algorithm->id == GCRY_MD_SHAKE256)
		gcry_md_extract(handle, 0, digest, algorithm->digest_bytes);
	else
		memcpy(digest, gcry_md_read(handle, 0), algorithm->digest_bytes);
}

/*
 * Hashes whole groups of the kernel's lanes, and returns how many blocks that was. Only the chunks
 * at either end are copied, to join the salt and the padding, which are the same for every group.
 */
static size_t run_stage(const struct block_hash *hash, const struct stage *stage,
			const uint8_t *blocks, size_t block_bytes, size_t count, uint8_t *digests,
			size_t slot_bytes)
{
	const struct sha_kernel *kernel = stage->kernel;
	const size_t chunk_bytes = hash->chunk_bytes, lanes = kernel->lanes;
	/* The salt's last bytes push as many of the data's out of whole chunks, into the tail. */
	const size_t shift_bytes = hash->prefix_bytes % chunk_bytes;
	const size_t end_bytes = shift_bytes + hash->suffix_bytes;
	const size_t tail_bytes = round_up(end_bytes + 1 + chunk_bytes / 8, chunk_bytes);
	uint8_t heads[SHA_LANES_MAX][CHUNK_MAX_BYTES], tails[SHA_LANES_MAX][EDGE_BYTES];
	size_t done = 0;

	for (size_t l = 0; l < lanes; l++) {
		memcpy(heads[l], hash->salt + hash->prefix_bytes - shift_bytes, shift_bytes);
		memset(tails[l], 0, tail_bytes);
		memcpy(tails[l] + shift_bytes, hash->salt, hash->suffix_bytes);
		tails[l][end_bytes] = 0x80;
		put_be64(tails[l] + tail_bytes - 8,
			 8 * (hash->prefix_bytes + block_bytes + hash->suffix_bytes));
	}
	for (; done + lanes <= count; done += lanes, blocks += lanes * block_bytes) {
		union sha_state state = stage->start;

		for (size_t l = 0; l < lanes; l++)
			memcpy(heads[l] + shift_bytes, blocks + l * block_bytes,
			       chunk_bytes - shift_bytes);
		kernel->compress(&state, heads[0], sizeof(heads[0]), 1);
		kernel->compress(&state, blocks + chunk_bytes - shift_bytes, block_bytes,
				 block_bytes / chunk_bytes - 1);
		for (size_t l = 0; l < lanes; l++)
			memcpy(tails[l], blocks + (l + 1) * block_bytes - shift_bytes, shift_bytes);
		kernel->compress(&state, tails[0], sizeof(tails[0]), tail_bytes / chunk_bytes);
		for (size_t l = 0; l < lanes; l++)
			sha_store_digest(kernel, &state, l, digests + (done + l) * slot_bytes,
					 hash->algorithm->digest_bytes);
	}
	return done;
}

void block_hash_run(const struct block_hash *hash, unsigned user, const void *blocks,
		    size_t block_bytes, size_t count, uint8_t *digests, size_t slot_bytes)
{
	const uint8_t *bytes = blocks;
	size_t done = 0;

	for (const struct stage *stage = hash->stages; stage < hash->stages + hash->stage_count;
	     stage++)
		if (count - done >= stage->kernel->lanes)
			done += run_stage(hash, stage, bytes + done * block_bytes, block_bytes,
					  count - done, digests + done * slot_bytes, slot_bytes);
	for (; done < count; done++)
		run_library(hash, user, bytes + done * block_bytes, block_bytes,
			    digests + done * slot_bytes);
}

/* A kernel may first meet a CPU, an emulator or a compiler on a user's machine. */
static bool agrees_with_library(const struct block_hash *hash, const struct stage *stage)
{
	uint8_t blocks[SHA_LANES_MAX * TRIAL_BLOCK_BYTES];
	uint8_t actual[SHA_LANES_MAX][BLOCK_HASH_DIGEST_MAX_BYTES];
	uint8_t expected[BLOCK_HASH_DIGEST_MAX_BYTES];
	size_t count;

	for (size_t i = 0; i < sizeof(blocks); i++)
		blocks[i] = (uint8_t)(i % 251);
	count = run_stage(hash, stage, blocks, TRIAL_BLOCK_BYTES, stage->kernel->lanes, actual[0],
			  sizeof(actual[0]));
	for (size_t l = 0; l < count; l++) {
		run_library(hash, 0, blocks + l * TRIAL_BLOCK_BYTES, TRIAL_BLOCK_BYTES, expected);
		if (memcmp(actual[l], expected, hash->algorithm->digest_bytes) != 0)
			return false;
	}
	return true;
}

static void try_kernel(struct block_hash *hash, const struct sha_kernel *kernel)
{
	const struct algorithm *algorithm = hash->algorithm;
	struct stage *stage = &hash->stages[hash->stage_count];

	if (kernel->family != algorithm->family || !kernel->runs_here() ||
	    (hash->stage_count && kernel->lanes >= stage[-1].kernel->lanes))
		return;
	stage->kernel = kernel;
	for (size_t i = 0; i < SHA_STATE_WORDS * kernel->lanes; i++) {
		if (algorithm->family == SHA_FAMILY_512)
			stage->start.wide[i] = algorithm->initial[i / kernel->lanes];
		else
			stage->start.narrow[i] = (uint32_t)algorithm->initial[i / kernel->lanes];
	}
	kernel->compress(&stage->start, hash->salt, 0, hash->prefix_bytes / hash->chunk_bytes);
	if (agrees_with_library(hash, stage))
		hash->stage_count++;
}

static int open_handles(struct block_hash *hash, unsigned users, struct error *error)
{
	for (; hash->users < users; hash->users++) {
		gcry_error_t code =
			gcry_md_open(&hash->handles[hash->users], hash->algorithm->id, 0);

		if (code)
			return libgcrypt_error(error, code, "libgcrypt cannot set up the hash");
	}
	return 0;
}

struct block_hash *block_hash_new_among(const struct block_hash_spec *spec,
					const struct sha_kernel *const *kernels,
					struct error *error)
{
	const struct algorithm *algorithm = find_algorithm(spec->name);
	const size_t alignment = _Alignof(struct block_hash);
	struct block_hash *hash;

	assert(algorithm && spec->salt_bytes <= BLOCK_HASH_SALT_MAX_BYTES && spec->users > 0);
	if (libgcrypt_start(error))
		return NULL;
	hash = aligned_alloc(
		alignment, round_up(sizeof(*hash) + spec->users * sizeof(gcry_md_hd_t), alignment));
	if (!hash) {
		(void)error_no_memory(error);
		return NULL;
	}
	*hash = (struct block_hash){
		.algorithm = algorithm,
		.chunk_bytes = algorithm->family == SHA_FAMILY_512 ? 128 : 64,
		.prefix_bytes = spec->salt_last ? 0 : spec->salt_bytes,
		.suffix_bytes = spec->salt_last ? spec->salt_bytes : 0,
	};
	memcpy(hash->salt, spec->salt, spec->salt_bytes);
	if (open_handles(hash, spec->users, error)) {
		block_hash_free(hash);
		return NULL;
	}
	for (; *kernels && hash->stage_count < STAGES_MAX; kernels++)
		try_kernel(hash, *kernels);
	return hash;
}

struct block_hash *block_hash_new(const struct block_hash_spec *spec, struct error *error)
{
	static const struct sha_kernel *const no_kernels[] = {NULL};

	return block_hash_new_among(spec, kernels_portable() ? no_kernels : sha_kernels, error);
}

void block_hash_free(struct block_hash *hash)
{
	for (unsigned i = 0; hash && i < hash->users; i++)
		gcry_md_close(hash->handles[i]);
	free(hash);
}

uint32_t block_hash_cost_ns_per_kib(const struct block_hash *hash)
{
	return hash->stage_count ? hash->stages[0].kernel->cost_ns_per_kib
				 : LIBRARY_COST_NS_PER_KIB;
}

const char *block_hash_kernel(const struct block_hash *hash)
{
	return hash->stage_count ? hash->stages[0].kernel->name : "libgcrypt";
}
