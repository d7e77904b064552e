/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "format/avb/key.h"

#include "crypto/libgcrypt.h"
#include "util/bytes.h"

#define KEY_HEADER_BYTES 8

static const uint8_t the_exponent[] = {1, 0, 1};

static bool is_modulus(struct avb_bytes number)
{
	return (number.length == 256 || number.length == 512 ||
		number.length == AVB_MODULUS_MAX_BYTES) &&
	       (number.at[0] & 0x80) && (number.at[number.length - 1] & 1);
}

size_t avb_key_modulus_bytes(struct avb_bytes key)
{
	const size_t bytes = key.length > KEY_HEADER_BYTES ? get_be32(key.at) / 8 : 0;

	return bytes && key.length == KEY_HEADER_BYTES + 2 * bytes &&
			       is_modulus((struct avb_bytes){key.at + KEY_HEADER_BYTES, bytes})
		       ? bytes
		       : 0;
}

static struct avb_bytes without_leading_zeros(struct avb_bytes number)
{
	while (number.length && !number.at[0])
		number = (struct avb_bytes){number.at + 1, number.length - 1};
	return number;
}

/* Modulo 2^32. An odd number is its own inverse in three bits, and each step doubles those. */
static uint32_t invert(uint32_t odd)
{
	uint32_t inverse = odd;

	for (int step = 0; step < 4; step++)
		inverse *= 2 - odd * inverse;
	return inverse;
}

/* The square of the next power of two, modulo the modulus. The result starts as zeros. */
static int put_square(struct avb_bytes modulus, uint8_t *result, struct error *error)
{
	gcry_mpi_t number = NULL, square = gcry_mpi_new(0);
	gcry_error_t code =
		gcry_mpi_scan(&number, GCRYMPI_FMT_USG, modulus.at, modulus.length, NULL);

	if (!code) {
		size_t bytes;

		gcry_mpi_set_bit(square, (unsigned)(2 * 8 * modulus.length));
		gcry_mpi_mod(square, square, number);
		bytes = (gcry_mpi_get_nbits(square) + 7) / 8;
		code = gcry_mpi_print(GCRYMPI_FMT_USG, result + modulus.length - bytes, bytes, NULL,
				      square);
	}
	gcry_mpi_release(square);
	gcry_mpi_release(number);
	return code ? libgcrypt_error(error, code, "cannot convert the key") : 0;
}

int avb_key_make(struct avb_bytes modulus, struct avb_bytes exponent, struct arena *arena,
		 struct avb_bytes *key, struct error *error)
{
	uint8_t *bytes, *at;

	modulus = without_leading_zeros(modulus);
	if (!is_modulus(modulus) ||
	    !avb_bytes_equal(without_leading_zeros(exponent),
			     (struct avb_bytes){the_exponent, sizeof(the_exponent)}))
		return error_set(error, ERROR_USAGE,
				 "AVB takes only RSA keys of 2048, 4096 or 8192 bits, with the "
				 "exponent 65537; 'openssl genrsa 4096' makes one");
	bytes = arena_allocate(arena, 1, KEY_HEADER_BYTES + 2 * modulus.length, error);
	if (!bytes || libgcrypt_start(error) < 0)
		return -1;
	*key = (struct avb_bytes){bytes, KEY_HEADER_BYTES + 2 * modulus.length};
	at = put_be32(bytes, (uint32_t)(8 * modulus.length));
	at = put_be32(at, -invert(get_be32(modulus.at + modulus.length - 4)));
	return put_square(modulus, mempcpy(at, modulus.at, modulus.length), error);
}

int avb_key_verify(struct avb_bytes key, const char *hash, struct avb_bytes digest,
		   struct avb_bytes signature, struct error *error)
{
	gcry_sexp_t public = NULL, data = NULL, value = NULL;
	gcry_error_t code;

	if (!signature.length || signature.length != avb_key_modulus_bytes(key))
		return 0;
	code = gcry_sexp_build(&public, NULL, "(public-key(rsa(n %b)(e %b)))",
			       (int)signature.length, key.at + KEY_HEADER_BYTES,
			       (int)sizeof(the_exponent), the_exponent);
	if (!code)
		code = gcry_sexp_build(&data, NULL, "(data(flags pkcs1)(hash %s %b))", hash,
				       (int)digest.length, digest.at);
	if (!code)
		code = gcry_sexp_build(&value, NULL, "(sig-val(rsa(s %b)))", (int)signature.length,
				       signature.at);
	if (!code)
		code = gcry_pk_verify(value, data, public);
	gcry_sexp_release(value);
	gcry_sexp_release(data);
	gcry_sexp_release(public);
	if (code && gcry_err_code(code) != GPG_ERR_BAD_SIGNATURE)
		return libgcrypt_error(error, code, "cannot verify the signature");
	return !code;
}
