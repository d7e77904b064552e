/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The generator's roots are 2^0, 2^1 and so on. Position p of a codeword is the coefficient of
 * x^(254 - p). Polynomials here are arrays with the constant first.
 */
#include "crypto/reed_solomon.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "crypto/galois.h"

struct polynomial {
	uint8_t terms[RS_ROOTS_MAX + 1];
};

struct reed_solomon {
	unsigned roots;
	const struct galois *field;
	/* For a message with a 1 at one position. */
	uint8_t parity_of_one[RS_SYMBOLS][RS_ROOTS_MAX];
};

/* Multiplies by 1 + factor * x. */
static void add_factor(const struct reed_solomon *code, struct polynomial *product, uint8_t factor)
{
	for (unsigned i = code->roots; i > 0; i--)
		product->terms[i] ^= code->field->products[factor][product->terms[i - 1]];
}

/* Each is a power of x modulo the generator, highest term first, and gives the next by a shift. */
static void make_parities(struct reed_solomon *code)
{
	struct polynomial reversed_generator = {{1}};
	uint8_t remainder[RS_ROOTS_MAX + 1] = {1};

	for (unsigned j = 0; j < code->roots; j++)
		add_factor(code, &reversed_generator, code->field->powers[j]);
	for (unsigned position = RS_SYMBOLS - code->roots; position-- > 0;) {
		const uint8_t *times_carry = code->field->products[remainder[0]];

		for (unsigned j = 0; j < code->roots; j++)
			remainder[j] =
				remainder[j + 1] ^ times_carry[reversed_generator.terms[j + 1]];
		memcpy(code->parity_of_one[position], remainder, code->roots);
	}
}

struct reed_solomon *reed_solomon_new(unsigned roots)
{
	struct reed_solomon *code = calloc(1, sizeof(*code));

	assert(roots >= RS_ROOTS_MIN && roots <= RS_ROOTS_MAX);
	if (!code)
		return NULL;
	code->roots = roots;
	code->field = galois_field();
	make_parities(code);
	return code;
}

void reed_solomon_add_parity(const struct reed_solomon *code, uint8_t *planes, unsigned position,
			     const uint8_t *row, size_t row_bytes)
{
	for (unsigned j = 0; j < code->roots; j++)
		code->field->add_products(planes + j * row_bytes, row, row_bytes,
					  code->field->products[code->parity_of_one[position][j]]);
}

/* What stands for a position in the decoder's polynomials, to that power. */
static uint8_t locator_of(const struct reed_solomon *code, unsigned position, unsigned power)
{
	return code->field->powers[(RS_SYMBOLS - 1 - position) * power % RS_SYMBOLS];
}

void reed_solomon_add_syndromes(const struct reed_solomon *code, uint8_t *planes, unsigned position,
				const uint8_t *row, size_t row_bytes)
{
	for (unsigned j = 0; j < code->roots; j++)
		code->field->add_products(planes + j * row_bytes, row, row_bytes,
					  code->field->products[locator_of(code, position, j)]);
}

/* One term of the product of two polynomials. */
static uint8_t product_term(const struct reed_solomon *code, const struct polynomial *a,
			    const struct polynomial *b, unsigned degree)
{
	uint8_t term = 0;

	for (unsigned i = 0; i <= degree; i++)
		term ^= code->field->products[a->terms[i]][b->terms[degree - i]];
	return term;
}

/* Berlekamp-Massey: extends the erasures' locator polynomial to all of a codeword's errors. */
static void locate_errors(const struct reed_solomon *code, const struct polynomial *syndromes,
			  unsigned erased, struct polynomial *locator)
{
	struct polynomial previous = *locator;
	unsigned length = erased, shift = 1;
	uint8_t previous_miss = 1;

	for (unsigned step = erased; step < code->roots; step++, shift++) {
		uint8_t miss = product_term(code, locator, syndromes, step);
		const uint8_t *scaled =
			code->field->products
				[code->field->products[miss][code->field->inverses[previous_miss]]];
		struct polynomial before = *locator;

		if (!miss)
			continue;
		for (unsigned i = shift; i <= code->roots; i++)
			locator->terms[i] ^= scaled[previous.terms[i - shift]];
		if (2 * length <= step + erased) {
			length = step + 1 + erased - length;
			previous = before;
			previous_miss = miss;
			shift = 0;
		}
	}
}

/* Forney's formula: the error at the position whose locator has this inverse, or 0. */
static uint8_t error_at(const struct reed_solomon *code, const struct polynomial *syndromes,
			const struct polynomial *locator, uint8_t inverse)
{
	uint8_t even_and_odd[2] = {0}, evaluator = 0, power = 1;

	for (unsigned i = 0; i <= code->roots; i++, power = code->field->products[inverse][power])
		even_and_odd[i % 2] ^= code->field->products[power][locator->terms[i]];
	if (even_and_odd[0] != even_and_odd[1])
		return 0;
	for (unsigned i = code->roots; i-- > 0;)
		evaluator = code->field->products[inverse][evaluator] ^
			    product_term(code, locator, syndromes, i);
	return code->field->products[evaluator][code->field->inverses[even_and_odd[1]]];
}

void reed_solomon_correct(const struct reed_solomon *code, const uint8_t *syndromes,
			  const struct erasures *erasures, unsigned position, uint8_t *row,
			  size_t row_bytes)
{
	const uint8_t inverse = code->field->inverses[locator_of(code, position, 1)];
	struct polynomial erased = {{1}};

	assert(erasures->count <= code->roots);
	for (unsigned i = 0; i < erasures->count; i++)
		add_factor(code, &erased, locator_of(code, erasures->positions[i], 1));
	for (size_t column = 0; column < row_bytes; column++) {
		struct polynomial own = {{0}}, locator = erased;
		uint8_t any = 0;

		for (unsigned j = 0; j < code->roots; j++) {
			own.terms[j] = syndromes[j * row_bytes + column];
			any |= own.terms[j];
		}
		if (!any)
			continue;
		locate_errors(code, &own, erasures->count, &locator);
		row[column] ^= error_at(code, &own, &locator, inverse);
	}
}
