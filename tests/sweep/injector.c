/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Linked into a copy of the program, with the linker's --wrap, to fail one of Lamina's own calls.
 * What libraries do inside themselves is left alone, and the sanitizers still see everything.
 *
 *   FAULT=allocation:N  the Nth call for memory, a thread or a descriptor fails
 *   FAULT=io:N          the Nth call on a file's contents or name fails with EIO
 *   FAULT=full:N        from the Nth of those on, all that take space fail with ENOSPC
 *   FAULT=kill:N        the process is killed at the Nth of those
 *   FAULT_LOG=FILE      gets a line for each such call: its kind, and where it was called from
 *
 * A failure that loses data unless it is heeded also prints "injector: must fail", followed by
 * "at OFFSET" if it is a write that has one.
 *
 * io_uring's reads and writes count too. The file store sends few there for a local file, so with
 * FAULT_NFS=1 every file seems to be on NFS, and it sends them all.
 */
#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <json.h>
#include <liburing.h>

#include "util/macros.h"
#include "work/loop.h"

enum fault {
	FAULT_NONE,
	FAULT_ALLOCATION,
	FAULT_IO,
	FAULT_FULL,
	FAULT_KILL
};

/* Constant once main has begun. */
static enum fault fault;
static unsigned long fault_at;
static int log_fd = -1;
static dev_t memfd_device;
static bool feigns_nfs;

static atomic_ulong allocations, transfers;

extern const char __executable_start[], __etext[];

__attribute__((constructor)) static void read_plan(void)
{
	static const char *const names[] = {"none:", "allocation:", "io:", "full:", "kill:"};
	const char *plan = getenv("FAULT");
	const char *log = getenv("FAULT_LOG");
	int memfd = (int)syscall(SYS_memfd_create, "probe", 0);
	struct stat file;

	for (enum fault each = FAULT_NONE; plan && each <= FAULT_KILL; each++) {
		if (strncmp(plan, names[each], strlen(names[each])) == 0) {
			fault = each;
			fault_at = strtoul(plan + strlen(names[each]), NULL, 10);
		}
	}
	if (fstat(memfd, &file) == 0)
		memfd_device = file.st_dev;
	close(memfd);
	feigns_nfs = getenv("FAULT_NFS");
	if (log)
		log_fd = open(log, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644);
}

static bool is_ours(const char *address)
{
	return address >= __executable_start && address < __etext;
}

/* The place is a digest of the nearest callers, the same in every run of this executable. */
static void log_call(const char *kind)
{
	void *frames[6];
	unsigned long place = 0;
	int count = log_fd < 0 ? 0 : backtrace(frames, 6);

	for (int i = 0; i < count; i++) {
		if (is_ours(frames[i]))
			place = place * 1000003 + (uintptr_t)frames[i] -
				(uintptr_t)__executable_start;
	}
	if (count)
		dprintf(log_fd, "%s %lx\n", kind, place);
}

static bool allocation_fails(void)
{
	log_call("allocation");
	if (++allocations != fault_at || fault != FAULT_ALLOCATION)
		return false;
	errno = ENOMEM;
	return true;
}

static bool io_fails(bool takes_space)
{
	unsigned long number = ++transfers;

	log_call("io");
	if (fault == FAULT_KILL && number >= fault_at)
		kill(getpid(), SIGKILL);
	if (fault == FAULT_IO && number == fault_at)
		errno = EIO;
	else if (fault == FAULT_FULL && number >= fault_at && takes_space)
		errno = ENOSPC;
	else
		return false;
	return true;
}

int __real_fstatfs64(int fd, struct statfs *system);
int __wrap_fstatfs64(int fd, struct statfs *system);

int __wrap_fstatfs64(int fd, struct statfs *system)
{
	int result = __real_fstatfs64(fd, system);

	if (result == 0 && feigns_nfs && system->f_type != PROC_SUPER_MAGIC)
		system->f_type = NFS_SUPER_MAGIC;
	return result;
}

/* Sockets and pipes have tests of their own, /proc holds no data, and a memfd is memory. */
static bool file_io_fails(int fd, bool takes_space)
{
	struct stat file;
	struct statfs system;

	if (fstat(fd, &file) < 0 || !S_ISREG(file.st_mode) ||
	    (fstatfs(fd, &system) == 0 && system.f_type == PROC_SUPER_MAGIC))
		return false;
	if (file.st_dev == memfd_device)
		return takes_space && allocation_fails();
	return io_fails(takes_space);
}

static bool is_grave(bool fails)
{
	int code = errno;

	if (fails)
		dprintf(STDERR_FILENO, "injector: must fail\n");
	errno = code;
	return fails;
}

static bool write_fails(int fd, uint64_t offset_bytes)
{
	bool fails = file_io_fails(fd, true);
	int code = errno;

	if (fails)
		dprintf(STDERR_FILENO, "injector: must fail at %" PRIu64 "\n", offset_bytes);
	errno = code;
	return fails;
}

/* Takes the place of a request in a ring, and gives its owner an error. */
struct stand_in {
	struct work_ring_op op;
	struct work_ring_op *original;
	int code;
};

void *__real_malloc(size_t a);

static void stand_in_completed(struct work_ring_op *op, int result)
{
	struct stand_in stand_in = *CONTAINER_OF(op, struct stand_in, op);

	free(op);
	stand_in.original->completed(stand_in.original, -stand_in.code);
}

static void spoil(struct io_uring_sqe *entry, int code)
{
	struct stand_in *stand_in = __real_malloc(sizeof(*stand_in));

	*stand_in = (struct stand_in){.op.completed = stand_in_completed, .code = code};
	memcpy((void *)&stand_in->original, &entry->user_data, sizeof(void *));
	io_uring_prep_nop(entry);
	io_uring_sqe_set_data(entry, &stand_in->op);
}

/* Goes through the entries that the kernel is about to be given. The submission itself succeeds. */
static bool spoil_some(struct io_uring *ring)
{
	for (unsigned i = ring->sq.sqe_head; i != ring->sq.sqe_tail; i++) {
		struct io_uring_sqe *entry = &ring->sq.sqes[i & ring->sq.ring_mask];

		if ((entry->opcode == IORING_OP_READ && file_io_fails(entry->fd, false)) ||
		    (entry->opcode == IORING_OP_WRITE && write_fails(entry->fd, entry->off)))
			spoil(entry, errno);
	}
	return false;
}

#define WRAP(type, name, parameters, arguments, fails, failure)                                    \
	type __real_##name parameters;                                                             \
	type __wrap_##name parameters;                                                             \
	type __wrap_##name parameters                                                              \
	{                                                                                          \
		return (fails) ? (failure) : __real_##name arguments;                              \
	}

/* libgcrypt calls malloc through a pointer that Lamina gave it. */
#define ALLOCATES(type, name, parameters, arguments, failure)                                      \
	WRAP(type, name, parameters, arguments,                                                    \
	     is_ours(__builtin_return_address(0)) && allocation_fails(), failure)

// clang-format off
ALLOCATES(void *, malloc, (size_t a), (a), NULL)
ALLOCATES(void *, calloc, (size_t a, size_t b), (a, b), NULL)
ALLOCATES(void *, realloc, (void *a, size_t b), (a, b), NULL)
ALLOCATES(void *, reallocarray, (void *a, size_t b, size_t c), (a, b, c), NULL)
ALLOCATES(void *, aligned_alloc, (size_t a, size_t b), (a, b), NULL)
ALLOCATES(char *, strdup, (const char *a), (a), NULL)
ALLOCATES(char *, strndup, (const char *a, size_t b), (a, b), NULL)
ALLOCATES(FILE *, open_memstream, (char **a, size_t *b), (a, b), NULL)
ALLOCATES(void *, mmap64, (void *a, size_t b, int c, int d, int e, off_t f), (a, b, c, d, e, f),
	  MAP_FAILED)
ALLOCATES(int, memfd_create, (const char *a, unsigned b), (a, b), -1)
ALLOCATES(int, eventfd, (unsigned a, int b), (a, b), -1)
ALLOCATES(int, timerfd_create, (int a, int b), (a, b), -1)
ALLOCATES(int, epoll_create1, (int a), (a), -1)
ALLOCATES(int, pthread_create, (pthread_t *a, const pthread_attr_t *b, void *(*c)(void *), void *d),
	  (a, b, c, d), EAGAIN)
ALLOCATES(json_object *, json_object_new_object, (void), (), NULL)
ALLOCATES(json_object *, json_object_new_array, (void), (), NULL)
ALLOCATES(json_object *, json_object_new_string, (const char *a), (a), NULL)
ALLOCATES(json_object *, json_object_new_uint64, (uint64_t a), (a), NULL)
ALLOCATES(json_object *, json_object_new_boolean, (json_bool a), (a), NULL)
ALLOCATES(int, json_object_array_add, (json_object *a, json_object *b), (a, b), -1)
ALLOCATES(int, json_object_object_add, (json_object *a, const char *b, json_object *c), (a, b, c),
	  -1)
ALLOCATES(const char *, json_object_to_json_string_ext, (json_object *a, int b), (a, b), NULL)

WRAP(ssize_t, read, (int a, void *b, size_t c), (a, b, c), file_io_fails(a, false), -1)
WRAP(ssize_t, write, (int a, const void *b, size_t c), (a, b, c),
     is_grave(file_io_fails(a, true)), -1)
WRAP(ssize_t, pread64, (int a, void *b, size_t c, off_t d), (a, b, c, d),
     file_io_fails(a, false), -1)
WRAP(ssize_t, preadv64v2, (int a, const struct iovec *b, int c, off_t d, int e), (a, b, c, d, e),
     file_io_fails(a, false), -1)
WRAP(ssize_t, pwrite64, (int a, const void *b, size_t c, off_t d), (a, b, c, d),
     write_fails(a, (uint64_t)d), -1)
WRAP(int, fallocate64, (int a, int b, off_t c, off_t d), (a, b, c, d),
     file_io_fails(a, !(b & FALLOC_FL_PUNCH_HOLE)), -1)
WRAP(int, ftruncate64, (int a, off_t b), (a, b), file_io_fails(a, false), -1)
WRAP(int, fdatasync, (int a), (a), is_grave(io_fails(false)), -1)
WRAP(int, fsync, (int a), (a), is_grave(io_fails(false)), -1)
WRAP(int, syncfs, (int a), (a), is_grave(io_fails(false)), -1)
WRAP(int, renameat2, (int a, const char *b, int c, const char *d, unsigned e), (a, b, c, d, e),
     io_fails(true), -1)
WRAP(int, linkat, (int a, const char *b, int c, const char *d, int e), (a, b, c, d, e),
     io_fails(true), -1)
WRAP(int, rename, (const char *a, const char *b), (a, b), io_fails(true), -1)

WRAP(int, io_uring_submit, (struct io_uring *a), (a), spoil_some(a), -1)
WRAP(int, io_uring_submit_and_get_events, (struct io_uring *a), (a), spoil_some(a), -1)
WRAP(int, io_uring_submit_and_wait, (struct io_uring *a, unsigned b), (a, b), spoil_some(a), -1)
WRAP(int, io_uring_submit_and_wait_timeout,
     (struct io_uring *a, struct io_uring_cqe **b, unsigned c, struct __kernel_timespec *d,
      sigset_t *e), (a, b, c, d, e), spoil_some(a), -1)
// clang-format on

__attribute__((format(printf, 2, 3))) int __wrap_asprintf(char **text, const char *format, ...);

int __wrap_asprintf(char **text, const char *format, ...)
{
	va_list arguments;
	int length;

	if (allocation_fails())
		return -1;
	va_start(arguments, format);
	length = vasprintf(text, format, arguments);
	va_end(arguments);
	return length;
}
