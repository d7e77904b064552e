/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * libgcrypt's own secure pool will not do: its size is fixed at start-up, it appears in core dumps,
 * and setting it up drops privileges and prints warnings. So each secure allocation is a secret.
 */
#include "crypto/libgcrypt.h"

#include "crypto/secret.h"

#include <assert.h>
#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <search.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

static pthread_mutex_t secrets_lock = PTHREAD_MUTEX_INITIALIZER;
static void *secrets; /* Those that libgcrypt holds, as a tsearch tree. Owner: secrets_lock. */
static atomic_bool is_left_to_host;
static bool version_fits, has_secrets; /* Constant after start_once. */

static int compare_addresses(const void *left, const void *right)
{
	uintptr_t a = (uintptr_t)((const struct secret *)left)->bytes;
	uintptr_t b = (uintptr_t)((const struct secret *)right)->bytes;

	return (a > b) - (a < b);
}

static struct secret *find_secret(const void *bytes)
{
	const struct secret wanted = {.bytes = (unsigned char *)bytes};

	/* A secret starts a page. Each HMAC frees a buffer, and should not take a lock for it. */
	if ((uintptr_t)bytes % (4 * KIB))
		return NULL;
	pthread_mutex_lock(&secrets_lock);
	struct secret **node = tfind(&wanted, &secrets, compare_addresses);
	struct secret *secret = node ? *node : NULL;
	pthread_mutex_unlock(&secrets_lock);
	return secret;
}

static void *allocate_secure(size_t length)
{
	struct error error;
	struct secret *secret = secret_new(length, &error);

	if (secret) {
		pthread_mutex_lock(&secrets_lock);
		bool added = tsearch(secret, &secrets, compare_addresses);
		pthread_mutex_unlock(&secrets_lock);
		if (added)
			return secret->bytes;
	}
	secret_free(secret);
	errno = ENOMEM;
	return NULL;
}

static int is_secure(const void *bytes)
{
	return find_secret(bytes) != NULL;
}

static void release(void *bytes)
{
	struct secret *secret = find_secret(bytes);

	if (!secret) {
		/* HMAC leaves its inner digest in an ordinary buffer. */
		if (bytes)
			explicit_bzero(bytes, malloc_usable_size(bytes));
		free(bytes);
		return;
	}
	pthread_mutex_lock(&secrets_lock);
	tdelete(secret, &secrets, compare_addresses);
	pthread_mutex_unlock(&secrets_lock);
	secret_free(secret);
}

static void *reallocate(void *bytes, size_t length)
{
	const struct secret *secret = find_secret(bytes);

	if (!secret)
		return realloc(bytes, length);

	void *moved = allocate_secure(length);

	if (moved) {
		memcpy(moved, bytes, min_u64(length, secret->length));
		release(bytes);
	}
	return moved;
}

static void start_once(void)
{
	/* Changing allocators under objects that exist already would free them wrongly. */
	has_secrets = !atomic_load(&is_left_to_host) && !gcry_control(GCRYCTL_ANY_INITIALIZATION_P);
	if (has_secrets)
		gcry_set_allocation_handler(malloc, allocate_secure, is_secure, reallocate,
					    release);
	version_fits = gcry_check_version(LIBGCRYPT_OLDEST);
	if (has_secrets)
		gcry_control(GCRYCTL_INITIALIZATION_FINISHED, 0);
}

void libgcrypt_leave_to_host(void)
{
	atomic_store(&is_left_to_host, true);
}

unsigned libgcrypt_secure(unsigned flag)
{
	return has_secrets ? flag : 0;
}

int libgcrypt_start(struct error *error)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, start_once);
	if (!version_fits)
		return error_set(error, ERROR_UNSUPPORTED,
				 "libgcrypt %s is too old; install %s or later",
				 gcry_check_version(NULL), LIBGCRYPT_OLDEST);
	return 0;
}

void libgcrypt_format_error(struct error *error, gcry_error_t code, const char *what)
{
	const bool is_memory = gcry_err_code(code) == GPG_ERR_ENOMEM;

	error_format(
		error, is_memory ? ERROR_MEMORY : ERROR_UNSUPPORTED, "%s: %s%s", what,
		gcry_strerror(code),
		!is_memory && gcry_fips_mode_active()
			? "; libgcrypt is in FIPS mode, which allows only some algorithms and keys"
			: "");
}

gcry_cipher_hd_t libgcrypt_open_cipher(int algorithm, int mode, const void *key, size_t key_bytes,
				       struct error *error)
{
	gcry_cipher_hd_t handle = NULL;
	gcry_error_t code =
		gcry_cipher_open(&handle, algorithm, mode, libgcrypt_secure(GCRY_CIPHER_SECURE));

	/* Linux takes weak DES and Blowfish keys. libgcrypt then sets one, but still says so. */
	if (!code)
		code = gcry_cipher_ctl(handle, GCRYCTL_SET_ALLOW_WEAK_KEY, NULL, 1);
	if (!code)
		code = gcry_cipher_setkey(handle, key, key_bytes);
	if (gcry_err_code(code) == GPG_ERR_WEAK_KEY && mode != GCRY_CIPHER_MODE_XTS)
		code = 0;
	if (code) {
		gcry_cipher_close(handle);
		libgcrypt_format_error(error, code, "libgcrypt cannot set up the cipher");
		return NULL;
	}
	return handle;
}

void libgcrypt_run(gcry_cipher_hd_t handle, bool encrypt, const void *iv, size_t iv_bytes,
		   void *out, const void *in, size_t length_bytes)
{
	/* No input is libgcrypt's way to say "in place". */
	const bool in_place = in == out;
	gcry_error_t code = gcry_cipher_setiv(handle, iv, iv_bytes);

	if (!code)
		code = (encrypt ? gcry_cipher_encrypt : gcry_cipher_decrypt)(
			handle, out, length_bytes, in_place ? NULL : in,
			in_place ? 0 : length_bytes);
	/* Once a handle has its key, libgcrypt fails only if it is misused. */
	assert(!code);
}
