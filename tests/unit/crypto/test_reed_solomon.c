/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "crypto/reed_solomon.h"

#include "crypto/galois.h"
#include "support.h"

#include <string.h>

#define ROW_BYTES 64

static unsigned short seed[3] = {4, 5, 6};

static void encode(const struct reed_solomon *code, unsigned roots,
		   uint8_t rows[RS_SYMBOLS][ROW_BYTES])
{
	uint8_t planes[RS_ROOTS_MAX * ROW_BYTES] = {0};

	for (unsigned i = 0; i < RS_SYMBOLS - roots; i++)
		reed_solomon_add_parity(code, planes, i, rows[i], ROW_BYTES);
	memcpy(&rows[RS_SYMBOLS - roots], planes, (size_t)roots * ROW_BYTES);
}

/* Ruins that many rows, of which the first few are known, and gets each of them back. */
static void ruin_and_restore(const struct reed_solomon *code, uint8_t good[RS_SYMBOLS][ROW_BYTES],
			     unsigned known, unsigned ruined)
{
	uint8_t rows[RS_SYMBOLS][ROW_BYTES], syndromes[RS_ROOTS_MAX * ROW_BYTES] = {0};
	struct erasures erasures = {.count = known};
	unsigned start = (unsigned)nrand48(seed) % RS_SYMBOLS;

	memcpy(rows, good, sizeof(rows));
	for (unsigned i = 0; i < ruined; i++) {
		erasures.positions[i] = (uint8_t)((start + 7 * i) % RS_SYMBOLS);
		fill_random(rows[erasures.positions[i]], ROW_BYTES, seed);
	}
	for (unsigned i = 0; i < RS_SYMBOLS; i++)
		reed_solomon_add_syndromes(code, syndromes, i, rows[i], ROW_BYTES);
	/* One row more, which is sound and must stay so. */
	for (unsigned i = 0; i <= ruined; i++) {
		unsigned position = (start + 7 * i) % RS_SYMBOLS;

		reed_solomon_correct(code, syndromes, &erasures, position, rows[position],
				     ROW_BYTES);
	}
	assert_memory_equal(rows, good, sizeof(rows));
}

static void every_mix_of_errors_and_erasures_within_the_roots_is_corrected(void **state)
{
	for (unsigned roots = RS_ROOTS_MIN; roots <= RS_ROOTS_MAX; roots += roots < 8 ? 1 : 8) {
		struct reed_solomon *code = reed_solomon_new(roots);
		uint8_t rows[RS_SYMBOLS][ROW_BYTES];

		fill_random((uint8_t *)rows, sizeof(rows), seed);
		encode(code, roots, rows);
		for (unsigned known = 0; known <= roots; known++)
			ruin_and_restore(code, rows, known, known + (roots - known) / 2);
		free(code);
	}
}

static void the_chosen_kernel_agrees_with_the_table_for_every_product(void **state)
{
	const struct galois *field = galois_field();
	uint8_t data[256], before[sizeof(data)], sums[sizeof(data)];

	for (size_t i = 0; i < sizeof(data); i++)
		data[i] = (uint8_t)i;
	fill_random(before, sizeof(before), seed);
	for (unsigned factor = 0; factor < 256; factor++) {
		memcpy(sums, before, sizeof(sums));
		galois_add(field, sums, data, sizeof(data), (uint8_t)factor);
		for (size_t i = 0; i < sizeof(data); i++)
			assert_int_equal(sums[i], before[i] ^ field->products[factor][i]);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_mix_of_errors_and_erasures_within_the_roots_is_corrected),
		cmocka_unit_test(the_chosen_kernel_agrees_with_the_table_for_every_product),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
