/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Prints the MiB/s at which one CPU verifies and decrypts 4 KiB sectors that are in its cache. */
#include <stdio.h>

#include "../measure.h"
#include "crypto/sector_aead.h"

#define RUN_BYTES (128 * KIB)
#define SECONDS 1.0

/* CIPHER KEY_BYTES */
int main(int count, char **arguments)
{
	static uint8_t plain[RUN_BYTES], sealed[2 * RUN_BYTES], key_bytes[128];
	struct secret key = {key_bytes, .length = count == 3 ? strtoul(arguments[2], NULL, 10) : 0};
	struct error error = {.message = "give a cipher, and its key's size in bytes"};
	struct sector_aead *aead = NULL;
	double start, seconds;
	uint64_t runs = 0;
	int status;

	for (size_t i = 0; i < sizeof(key_bytes); i++)
		key_bytes[i] = (uint8_t)i;
	if (key.length && key.length <= sizeof(key_bytes))
		aead = sector_aead_new(
			&(struct sector_aead_spec){arguments[1], key.length, .sector_bytes = 4096},
			&key, 1, &error);
	if (!aead) {
		fprintf(stderr, "%s\n", error.message);
		return 1;
	}
	status = sector_aead_seal(aead, 0, 0, sealed, plain, RUN_BYTES);
	start = seconds_on(CLOCK_MONOTONIC);
	do {
		status |= sector_aead_open(aead, 0, 0, plain, sealed, RUN_BYTES);
		runs++;
		seconds = seconds_on(CLOCK_MONOTONIC) - start;
	} while (seconds < SECONDS);
	printf("%.1f\n", (double)(runs * RUN_BYTES) / (double)MIB / seconds);
	sector_aead_free(aead);
	return status != 0;
}
