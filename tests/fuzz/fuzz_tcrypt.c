/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The header of TrueCrypt and VeraCrypt, which whoever knows the passphrase can fill at will. An
 * input is a device's size, a partition's start, the decrypted fields, and the text of --cipher.
 */
#include <isa-l/crc.h>
#include <stdlib.h>

#include "crypto/libgcrypt.h"
#include "format/tcrypt/header.h"
#include "fuzz.h"
#include "target/target.h"
#include "util/bytes.h"
#include "util/size.h"

#define KEYS_OFFSET (TCRYPT_FIELDS_BYTES - TCRYPT_KEYS_BYTES)

void fuzz_set_up(void)
{
	struct error error = {0};

	fuzz_expect(libgcrypt_start(&error), &error);
}

static void seed(uint8_t version, uint64_t hidden_bytes, uint64_t area_bytes)
{
	uint8_t fields[TCRYPT_FIELDS_BYTES] = {'V', 'E', 'R', 'A', 0, version};

	put_be64(fields + 28, hidden_bytes);
	put_be64(fields + 36, 512 * KIB);
	put_be64(fields + 44, 128 * KIB);
	put_be64(fields + 52, area_bytes);
	fuzz_put_number(MIB, 8);
	fuzz_put_number(256 * KIB, 8);
	fuzz_put(fields, sizeof(fields));
	fuzz_put_text("serpent-Twofish-xts-plain64");
	fuzz_end_seed();
}

void fuzz_make_seeds(void)
{
	for (uint8_t version = 2; version <= 5; version++) {
		seed(version, 0, 512 * KIB);
		seed(version, 64 * KIB, 256 * KIB);
	}
}

static void check_layout(int status, const struct tcrypt_layout *layout, struct error *error)
{
	if (status < 0) {
		fuzz_check_error(error);
		return;
	}
	assert(layout->size_bytes && layout->encrypted_bytes <= layout->size_bytes);
	assert((layout->offset_bytes | layout->size_bytes | layout->encrypted_bytes) %
		       SECTOR_BYTES ==
	       0);
	assert(layout->offset_bytes + layout->size_bytes > layout->offset_bytes);
}

void fuzz_run(struct fuzz_input *input)
{
	const uint64_t device_bytes = fuzz_take_number(input, 8) % SIZE_LIMIT_BYTES;
	const uint64_t start_bytes = fuzz_take_number(input, 8) % SIZE_LIMIT_BYTES;
	struct tcrypt_header header = {.cascade = &(const struct cascade){.mode = CASCADE_XTS}};
	uint8_t fields[TCRYPT_FIELDS_BYTES];
	struct tcrypt_layout layout;
	struct error error = {0};
	unsigned ciphers;
	char *text;

	fuzz_take(input, fields, sizeof(fields));
	text = fuzz_take_text(input);
	if (cascade_parse_ciphers(text, &ciphers, &error) < 0)
		fuzz_check_error(&error);
	free(text);

	put_be32(fields + 8, crc32_gzip_refl(0, fields + KEYS_OFFSET, TCRYPT_KEYS_BYTES));
	put_be32(fields + KEYS_OFFSET - 4, crc32_gzip_refl(0, fields, KEYS_OFFSET - 4));
	if (!tcrypt_has_signature(fields))
		return;
	if (tcrypt_decode(fields, &header, &error) < 0) {
		fuzz_check_error(&error);
		return;
	}
	for (int is_hidden = 0; is_hidden < 2; is_hidden++) {
		const int status =
			tcrypt_lay_out(&header, is_hidden, device_bytes, &layout, &error);

		check_layout(status, &layout, &error);
		assert(status < 0 || layout.offset_bytes >= SECTOR_BYTES);
	}
	check_layout(tcrypt_lay_out_system(&header, start_bytes, device_bytes, &layout, &error),
		     &layout, &error);
}
