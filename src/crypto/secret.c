/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "crypto/secret.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#ifdef __x86_64__
#include "crypto/x86/registers.h"
#endif

static atomic_bool lock_failed;

void *secret_map(size_t length, struct error *error)
{
	void *bytes =
		mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (bytes == MAP_FAILED) {
		error_format_errno(error, errno, "cannot allocate %zu bytes for a key", length);
		return NULL;
	}
	/* Not MADV_WIPEONFORK: a child should fault, not go on to encrypt with a key of zeros. */
	if (madvise(bytes, length, MADV_DONTDUMP) || madvise(bytes, length, MADV_DONTFORK)) {
		error_format_errno(error, errno, "cannot keep a key out of core dumps");
		munmap(bytes, length);
		return NULL;
	}
	return bytes;
}

struct secret *secret_new(size_t length, struct error *error)
{
	struct secret *secret = length <= PTRDIFF_MAX ? malloc(sizeof(*secret)) : NULL;

	if (!secret) {
		(void)error_no_memory(error);
		return NULL;
	}
	secret->length = length;
	secret->mapped_bytes = round_up(max_u64(length, 1), (uint64_t)sysconf(_SC_PAGESIZE));
	secret->bytes = secret_map(secret->mapped_bytes, error);
	if (!secret->bytes) {
		free(secret);
		return NULL;
	}
	if (mlock(secret->bytes, secret->mapped_bytes))
		atomic_store(&lock_failed, true);
	return secret;
}

void secret_free(struct secret *secret)
{
	if (!secret)
		return;
	explicit_bzero(secret->bytes, secret->mapped_bytes);
	munmap(secret->bytes, secret->mapped_bytes);
	free(secret);
}

static void release(void *secret)
{
	secret_free(secret);
}

struct secret *secret_keep(struct arena *arena, struct secret *secret, struct error *error)
{
	return arena_adopt(arena, secret, release, error);
}

struct secret *secret_read(int fd, const char *name, size_t most_bytes, bool one_line,
			   struct error *error)
{
	struct secret *secret = secret_new(min_u64(4 * KIB, most_bytes + 1), error);
	size_t used = 0;

	while (secret && used < most_bytes) {
		ssize_t got;

		if (used + 1 == secret->length) {
			struct secret *larger =
				secret_new(min_u64(2 * used, most_bytes) + 1, error);

			if (larger)
				memcpy(larger->bytes, secret->bytes, used);
			secret_free(secret);
			secret = larger;
			continue;
		}
		/* A line is read byte by byte: what follows it belongs to the next reader. */
		got = TEMP_FAILURE_RETRY(
			read(fd, secret->bytes + used, one_line ? 1 : secret->length - used - 1));
		if (got < 0) {
			error_format_errno(error, errno, "cannot read %s", name);
			secret_free(secret);
			return NULL;
		}
		used += (size_t)got;
		if (got == 0 || (one_line && secret->bytes[used - 1] == '\n'))
			break;
	}
	if (secret)
		secret->length = used;
	return secret;
}

bool secret_all_locked(void)
{
	return !atomic_load(&lock_failed);
}

/* GCC has this from version 11, and Clang from 15. */
#if __has_attribute(zero_call_used_regs)
__attribute__((zero_call_used_regs("all")))
#endif
__attribute__((noinline)) void
secret_wipe_traces(void)
{
	/* Not inlined, so that this lies over the frames of the caller's earlier calls. */
	unsigned char stack[16 * KIB];

	explicit_bzero(stack, sizeof(stack));
#ifdef __x86_64__
	/* There glibc's memcpy uses registers of which the compiler knows nothing. */
	if (__builtin_cpu_supports("avx512vl"))
		x86_wipe_avx512_registers();
#endif
}

__attribute__((noinline)) void secret_wipe_deep_traces(void)
{
	unsigned char stack[16 * KIB];

	secret_wipe_traces();
	explicit_bzero(stack, sizeof(stack));
}
