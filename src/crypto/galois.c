/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "crypto/galois.h"

#include <pthread.h>

#include "crypto/kernel_choice.h"
#include "crypto/xor.h"
#ifdef __x86_64__
#include "crypto/x86/hash_kernels.h"
#endif

#define FIELD_POLYNOMIAL 0x11d

static struct galois the_field;

static void add_products(uint8_t *sums, const uint8_t *data, size_t length_bytes,
			 const uint8_t products[256])
{
	for (size_t i = 0; i < length_bytes; i++)
		sums[i] ^= products[data[i]];
}

static void make_field(void)
{
	struct galois *field = &the_field;
	unsigned power = 1;

	field->add_products = add_products;
#ifdef __x86_64__
	if (!kernels_portable() && x86_has_avx2())
		field->add_products = x86_add_products;
#endif
	for (unsigned i = 0; i < GALOIS_ORDER; i++) {
		field->powers[i] = (uint8_t)power;
		power = power << 1 ^ (power & 0x80 ? FIELD_POLYNOMIAL : 0);
	}
	for (unsigned i = 0; i < GALOIS_ORDER; i++) {
		field->inverses[field->powers[i]] =
			field->powers[(GALOIS_ORDER - i) % GALOIS_ORDER];
		for (unsigned j = 0; j < GALOIS_ORDER; j++)
			field->products[field->powers[i]][field->powers[j]] =
				field->powers[(i + j) % GALOIS_ORDER];
	}
}

const struct galois *galois_field(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, make_field);
	return &the_field;
}

void galois_add(const struct galois *field, uint8_t *sums, const uint8_t *data, size_t length_bytes,
		uint8_t factor)
{
	if (factor == 1)
		xor_two(sums, sums, data, length_bytes);
	else
		field->add_products(sums, data, length_bytes, field->products[factor]);
}
