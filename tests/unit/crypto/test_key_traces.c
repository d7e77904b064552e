/* SPDX-License-Identifier: GPL-2.0-or-later */
/* No word of a key is left on the stack or in the registers, whence it may reach swap. */
#include "support.h"

#include "crypto/checksum.h"
#include "crypto/sector_aead.h"
#include "keys/derive.h"
#include "util/bytes.h"

#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>

#define STACK_BYTES (256 * KIB)
#define SIGNAL_STACK_BYTES (64 * KIB)

struct job {
	struct sector_cipher_spec spec;
	struct sector_cipher *cipher;
	struct sector_aead *aead;
	struct checksum *hmac;
	struct derivation derivation;
	void (*step)(struct job *job);
	unsigned char *stack;
	unsigned char text[16 * KIB];
};

static void open_cipher(struct job *job)
{
	struct error error;

	job->cipher = sector_cipher_new(&job->spec, &error);
}

static void encrypt_text(struct job *job)
{
	sector_cipher_encrypt(job->cipher, 1, 0, job->text, job->text, sizeof(job->text));
}

static void decrypt_text(struct job *job)
{
	sector_cipher_decrypt(job->cipher, 1, 0, job->text, job->text, sizeof(job->text));
}

static void open_aead(struct job *job)
{
	const struct sector_aead_spec spec = {job->spec.name, job->spec.key->length,
					      .sector_bytes = 512};
	struct error error;

	job->aead = sector_aead_new(&spec, job->spec.key, 1, &error);
}

static void seal_text(struct job *job)
{
	sector_aead_seal(job->aead, 0, 0, job->text + 4 * KIB, job->text, 4 * KIB);
}

static void open_text(struct job *job)
{
	sector_aead_open(job->aead, 0, 0, job->text, job->text + 4 * KIB, 4 * KIB);
}

static void open_hmac(struct job *job)
{
	struct error error;

	job->hmac = checksum_new("hmac(sha256)", job->spec.key, &error);
}

static void run_hmac(struct job *job)
{
	checksum_run(job->hmac, job->text, 8, job->text, 512, job->text + KIB);
}

static void derive_key(struct job *job)
{
	struct derivation derivation = job->derivation;
	struct error error;

	assert_int_equal(derive(NULL, &derivation, &error), 0);
}

static void spill_the_key(struct job *job)
{
	volatile uint32_t words[KIB];

	for (size_t i = 0; i < ARRAY_LENGTH(words); i++)
		words[i] = get_le32(job->spec.key->bytes);
}

static void do_nothing(int number)
{
}

/* A signal copies the registers to the far end of the stack, where they overwrite nothing. */
static void *take_step(void *argument)
{
	struct job *job = argument;
	stack_t before;

	secret_wipe_traces(); /* A thread starts with its parent's registers. */
	sigaltstack(&(stack_t){.ss_sp = job->stack, .ss_size = SIGNAL_STACK_BYTES}, &before);
	job->step(job);
	raise(SIGUSR1);
	sigaltstack(&before, NULL);
	return NULL;
}

static bool is_in_key(const struct secret *key, uint32_t word)
{
	for (size_t at = 0; at < key->length; at += sizeof(word))
		if (word == get_le32(key->bytes + at) || word == get_be32(key->bytes + at))
			return true;
	return false;
}

static bool leaves_traces(struct job *job, void (*step)(struct job *job))
{
	uint32_t *stack =
		mmap(NULL, STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	pthread_attr_t attributes;
	pthread_t thread;
	bool found = false;

	job->step = step;
	job->stack = (unsigned char *)stack;
	assert_int_equal(pthread_attr_init(&attributes), 0);
	assert_int_equal(pthread_attr_setstack(&attributes, stack, STACK_BYTES), 0);
	assert_int_equal(pthread_create(&thread, &attributes, take_step, job), 0);
	assert_int_equal(pthread_join(thread, NULL), 0);
	pthread_attr_destroy(&attributes);
	for (size_t i = 0; i < STACK_BYTES / sizeof(*stack); i++)
		found |= stack[i] && is_in_key(job->spec.key, stack[i]);
	munmap(stack, STACK_BYTES);
	return found;
}

static void no_cipher_leaves_its_key_behind(void **state)
{
	static const struct {
		const char *name;
		size_t key_bytes;
	} ciphers[] = {
		{"aes-xts-plain64", 64},     {"aes-cbc-essiv:sha256", 32},
		{"aes-lrw-benbi", 48},	     {"serpent-xts-plain64", 64},
		{"twofish-xts-plain64", 64}, {"twofish-xts-plain64", 48},
		{"aes-ctr-plain64", 32},     {"camellia-xts-plain64", 64},
		{"cast5-cbc-plain", 16},     {"blowfish-cbc-essiv:md5", 56},
		{"des3_ede-ecb", 24},	     {"xchacha12,aes-adiantum-plain64", 32},
	};
	static struct job job;

#if !__has_attribute(zero_call_used_regs)
	print_message("this compiler cannot wipe registers\n");
	skip();
#endif
	sigaction(SIGUSR1, &(struct sigaction){.sa_handler = do_nothing, .sa_flags = SA_ONSTACK},
		  NULL);
	for (size_t i = 0; i < ARRAY_LENGTH(ciphers); i++) {
		struct secret *key = random_key(ciphers[i].key_bytes, (unsigned short[3]){1});

		job.spec = (struct sector_cipher_spec){ciphers[i].name, key, 512, false, 2};
		if (i == 0)
			assert_true(leaves_traces(&job, spill_the_key));
		if (leaves_traces(&job, open_cipher))
			fail_msg("opening %s leaves traces", ciphers[i].name);
		assert_non_null(job.cipher);
		if (leaves_traces(&job, encrypt_text) || leaves_traces(&job, decrypt_text))
			fail_msg("using %s leaves traces", ciphers[i].name);
		sector_cipher_free(job.cipher);
		secret_free(key);
	}
}

static void no_authenticated_cipher_leaves_its_key_behind(void **state)
{
	static const struct {
		const char *name;
		size_t key_bytes;
	} ciphers[] = {
		{"capi:gcm(aes)-random", 32},
		{"capi:rfc4309(ccm(aes))-random", 35},
		{"capi:rfc7539(chacha20,poly1305)-random", 32},
		{"capi:aegis128-random", 16},
		{"capi:authenc(hmac(sha256),xts(aes))-plain64", 96},
		{"capi:authenc(hmac(sha512),xts(aes))-random", 128},
		{"capi:authenc(hmac(sha256),cbc(aes))-essiv:sha256", 64},
	};
	static struct job job;

#if !__has_attribute(zero_call_used_regs)
	skip();
#endif
	for (size_t i = 0; i < ARRAY_LENGTH(ciphers); i++) {
		struct secret *key = random_key(ciphers[i].key_bytes, (unsigned short[3]){4});

		job.spec = (struct sector_cipher_spec){ciphers[i].name, .key = key};
		if (leaves_traces(&job, open_aead))
			fail_msg("opening %s leaves traces", ciphers[i].name);
		assert_non_null(job.aead);
		if (leaves_traces(&job, seal_text) || leaves_traces(&job, open_text))
			fail_msg("using %s leaves traces", ciphers[i].name);
		sector_aead_free(job.aead);
		secret_free(key);
	}
}

/* A key that is longer than the hash's block is hashed first. */
static void no_hmac_leaves_its_key_behind(void **state)
{
	static struct job job;

#if !__has_attribute(zero_call_used_regs)
	skip();
#endif
	for (size_t bytes = 32; bytes <= 96; bytes += 64) {
		struct secret *key = random_key(bytes, (unsigned short[3]){5});

		job.spec.key = key;
		if (leaves_traces(&job, open_hmac))
			fail_msg("a key of %zu bytes leaves traces", bytes);
		assert_non_null(job.hmac);
		/* The inner pad, and then the outer. */
		for (unsigned pad = 0; pad < 2; pad++) {
			for (size_t i = 0; i < bytes; i++)
				key->bytes[i] ^= pad ? 0x36 ^ 0x5c : 0x36;
			assert_false(leaves_traces(&job, run_hmac));
		}
		checksum_free(job.hmac);
		secret_free(key);
	}
}

static void no_derivation_leaves_its_passphrase_or_key_behind(void **state)
{
	static const uint8_t salt[32];
	static struct job job;
	struct secret *passphrase = random_key(32, (unsigned short[3]){2});
	struct secret *key = random_key(64, (unsigned short[3]){3});
	const struct derivation derivations[] = {
		{.pbkdf2 = {GCRY_MD_SHA1, 3, passphrase, salt, sizeof(salt)}},
		{.pbkdf2 = {GCRY_MD_SHA256, 3, passphrase, salt, sizeof(salt)}},
		{.pbkdf2 = {GCRY_MD_SHA512, 3, passphrase, salt, sizeof(salt)}},
		{.argon2 = {ARGON2_ID,
			    2,
			    32,
			    2,
			    {passphrase->bytes, passphrase->length},
			    {salt, sizeof(salt)},
			    .output_bytes = key->length}},
	};

#if !__has_attribute(zero_call_used_regs)
	skip();
#endif
	for (size_t i = 0; i < 2 * ARRAY_LENGTH(derivations); i++) {
		job.derivation = derivations[i / 2];
		job.derivation.output = key;
		job.spec.key = i % 2 ? key : passphrase;
		if (leaves_traces(&job, derive_key))
			fail_msg("derivation %zu leaves its %s", i / 2,
				 i % 2 ? "key" : "passphrase");
	}
	secret_free(passphrase);
	secret_free(key);
}

static void nor_does_the_portable_code(void **state)
{
	no_cipher_leaves_its_key_behind(state);
	no_authenticated_cipher_leaves_its_key_behind(state);
	no_derivation_leaves_its_passphrase_or_key_behind(state);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup(no_cipher_leaves_its_key_behind, use_any_kernel),
		cmocka_unit_test(no_authenticated_cipher_leaves_its_key_behind),
		cmocka_unit_test(no_hmac_leaves_its_key_behind),
		cmocka_unit_test(no_derivation_leaves_its_passphrase_or_key_behind),
		cmocka_unit_test_setup(nor_does_the_portable_code, use_portable_code),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
