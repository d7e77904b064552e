/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * libgcrypt deriving VeraCrypt's header keys one after another, as the peer of Lamina's search.
 * Each argument is HASH:ITERATIONS or argon2id:PASSES:KIB. Prints the CPU time of each.
 */
#include <gcrypt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static const char passphrase[] = "benchmark";
static const unsigned char salt[64] = {1};
static unsigned char key[192];

static gcry_error_t derive_argon2(unsigned long passes, unsigned long memory_kib)
{
#if GCRYPT_VERSION_NUMBER >= 0x010a00
	const unsigned long parameters[] = {sizeof(key), passes, memory_kib, 1};
	gcry_kdf_hd_t handle;
	gcry_error_t code =
		gcry_kdf_open(&handle, GCRY_KDF_ARGON2, GCRY_KDF_ARGON2ID, parameters, 4,
			      passphrase, strlen(passphrase), salt, sizeof(salt), NULL, 0, NULL, 0);

	if (code)
		return code;
	code = gcry_kdf_compute(handle, NULL);
	if (!code)
		code = gcry_kdf_final(handle, sizeof(key), key);
	gcry_kdf_close(handle);
	return code;
#else
	return gcry_error(GPG_ERR_NOT_SUPPORTED);
#endif
}

static gcry_error_t derive(char *words)
{
	const char *name = strsep(&words, ":");
	const unsigned long cost = words ? strtoul(strsep(&words, ":"), NULL, 10) : 0;

	if (words)
		return derive_argon2(cost, strtoul(words, NULL, 10));
	return gcry_kdf_derive(passphrase, strlen(passphrase), GCRY_KDF_PBKDF2,
			       gcry_md_map_name(name), salt, sizeof(salt), cost, sizeof(key), key);
}

int main(int count, char **arguments)
{
	gcry_check_version(NULL);
	for (int i = 1; i < count; i++) {
		const clock_t start = clock();
		const gcry_error_t code = derive(arguments[i]);

		if (code) {
			fprintf(stderr, "%s: %s\n", arguments[i], gcry_strerror(code));
			return 1;
		}
		printf("%-12s %6.3f s\n", arguments[i], (double)(clock() - start) / CLOCKS_PER_SEC);
	}
	return 0;
}
