/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Sectors of AES-GCM on the kernel, against libgcrypt. */
#include "support.h"

#include <errno.h>
#include <string.h>

#include "crypto/gcm.h"
#include "crypto/sector_aead.h"

#define TEXT_BYTES (8 * KIB)

static struct sector_aead *open_aead(const struct sector_aead_spec *spec, const struct secret *key)
{
	struct error error;
	struct sector_aead *aead = sector_aead_new(spec, key, 1, &error);

	if (!aead)
		fail_msg("%s", error.message);
	return aead;
}

static void expect_to_open(struct sector_aead *sealer, struct sector_aead *opener,
			   const struct sector_aead_spec *spec, unsigned short seed[3])
{
	static uint8_t plain[TEXT_BYTES], sealed[2 * TEXT_BYTES], opened[TEXT_BYTES];
	const uint64_t sector = (uint64_t)nrand48(seed) << 20;
	const size_t tags_bytes = TEXT_BYTES / spec->sector_bytes * spec->tag_bytes;

	fill_random(plain, sizeof(plain), seed);
	assert_int_equal(sector_aead_seal(sealer, 0, sector, sealed, plain, TEXT_BYTES), 0);
	assert_int_equal(sector_aead_open(opener, 0, sector, opened, sealed, TEXT_BYTES), 0);
	assert_memory_equal(opened, plain, TEXT_BYTES);
	assert_int_equal(sector_aead_open(opener, 0, sector + 8, opened, sealed, TEXT_BYTES),
			 -EBADMSG);
	for (unsigned i = 0; i < 16; i++) {
		const size_t at = i % 2 ? (size_t)nrand48(seed) % TEXT_BYTES
					: TEXT_BYTES + (size_t)nrand48(seed) % tags_bytes;

		sealed[at] ^= (uint8_t)(1U << i / 2);
		assert_int_equal(sector_aead_open(opener, 0, sector, opened, sealed, TEXT_BYTES),
				 -EBADMSG);
		sealed[at] ^= (uint8_t)(1U << i / 2);
	}
}

static void each_opens_what_the_other_seals(void **state)
{
	const struct gcm_kernel *kernel = gcm_choose_kernel();
	unsigned short seed[3] = {1};

	if (!kernel) {
		print_message("this CPU has no kernel for GCM\n");
		skip();
		return;
	}
	for (unsigned i = 0; i < 48; i++) {
		const bool is_random = i < 24;
		const struct sector_aead_spec spec = {
			.name = is_random ? "capi:gcm(aes)-random" : "capi:gcm(aes)-plain64",
			.key_bytes = 16 + 8 * (i % 3),
			.tag_bytes = is_random ? 28 : 16,
			.sector_bytes = 512U << i % 4,
		};
		struct secret *key = random_key(spec.key_bytes, seed);
		struct sector_aead *fast, *portable;

		use_portable_code(state);
		portable = open_aead(&spec, key);
		use_any_kernel(state);
		fast = open_aead(&spec, key);
		/* A kernel that failed its trial would only be slow, and nobody would notice. */
		assert_int_equal(sector_aead_cost_ns_per_kib(fast), kernel->cost_ns_per_kib);
		assert_int_not_equal(sector_aead_cost_ns_per_kib(portable),
				     kernel->cost_ns_per_kib);
		expect_to_open(fast, portable, &spec, seed);
		expect_to_open(portable, fast, &spec, seed);
		sector_aead_free(fast);
		sector_aead_free(portable);
		secret_free(key);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup(each_opens_what_the_other_seals, use_any_kernel),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
