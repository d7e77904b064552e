/* SPDX-License-Identifier: GPL-2.0-or-later */
/* liblamina, from outside. The argument is the program, which makes the images. */
#include "unit.h"

#include <errno.h>
#include <fcntl.h>
#include <gcrypt.h>
#include <limits.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <lamina/lamina.h>
#include <lamina/work.h>

#define SIZE_BYTES (4U << 20)
#define KEY "a\0key\n"
#define KEY_BYTES (sizeof(KEY) - 1)
#define RAW_KEY "0123456789abcdefghijklmnopqrstuv"
#define CHEAP "--key-file key --pbkdf pbkdf2 --pbkdf-force-iterations 1000 --offset 2048"
#define THREADS 4

static char program[PATH_MAX];
static char folder[] = "/var/tmp/lamina-library-XXXXXX";
static struct lamina_volume *volume;
static struct lamina_error *error;
static sem_t ended;

static void run(const char *script)
{
	/* NOLINTNEXTLINE(cert-env33-c): the scripts are this file's own. */
	assert_int_equal(system(script), 0);
}

/* Names and values in turn, up to a name that is NULL. */
static struct lamina_options *options_of(const char *const *words)
{
	struct lamina_options *options;

	assert_int_equal(lamina_options_create(&options, NULL), 0);
	for (; *words; words += 2) {
		if (strcmp(words[0], "key") == 0)
			assert_int_equal(
				lamina_options_set_key(options, words[1], KEY, KEY_BYTES, NULL), 0);
		else
			assert_int_equal(lamina_options_set(options, words[0], words[1], NULL), 0);
	}
	return options;
}

static int open_with(const char *image, struct lamina_options *options)
{
	char *name = image ? strdup(image) : NULL;
	int status = lamina_volume_open(name, options, &volume, &error);

	lamina_options_destroy(options);
	free(name);
	return status;
}

#define OPTIONS(...) options_of((const char *[]){__VA_ARGS__, NULL})
#define OPEN(image, ...) assert_int_equal(open_with(image, OPTIONS(__VA_ARGS__)), 0)

static void assert_refused(int status, int kind, int code, const char *cause)
{
	assert_int_equal(status, kind);
	assert_int_equal(lamina_error_kind(error), kind);
	assert_int_equal(lamina_error_errno(error), code);
	if (!strstr(lamina_error_message(error), cause))
		fail_msg("'%s' lacks '%s'", lamina_error_message(error), cause);
	lamina_error_free(error);
	error = NULL;
}

static void close_volume(void)
{
	assert_int_equal(lamina_volume_close(volume, NULL), 0);
}

static void assert_filled(uint64_t offset_bytes, size_t length_bytes, int byte)
{
	char *found = malloc(length_bytes), *expected = malloc(length_bytes);

	memset(expected, byte, length_bytes);
	assert_int_equal(lamina_volume_read(volume, found, length_bytes, offset_bytes, 0, NULL), 0);
	assert_true(memcmp(found, expected, length_bytes) == 0);
	free(found);
	free(expected);
}

static void note_status(void *context, const struct lamina_error *failure)
{
	*(int *)context = failure ? lamina_error_errno(failure) : 0;
	if (failure && lamina_error_is_verdict(failure))
		*(int *)context = -1;
	sem_post(&ended);
}

static atomic_uint secure_count;

static void *count_secure(size_t bytes)
{
	secure_count++;
	return malloc(bytes);
}

/* For what a process can do only once. A failed assertion ends the child. */
static void run_in_a_child(void (*function)(void))
{
	pid_t child = fork();
	int status;

	if (child == 0) {
		setenv("CMOCKA_TEST_ABORT", "1", 1);
		function();
		_exit(0);
	}
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
}

static void read_through_libgcrypt(void)
{
	lamina_own_libgcrypt();
	OPEN("essiv.luks", "key", "key-file");
	assert_filled(0, 4096, 0);
	close_volume();
}

static void give_libgcrypt_away(void)
{
	read_through_libgcrypt();
	assert_true(gcry_control(GCRYCTL_INITIALIZATION_FINISHED_P));
	/* Its own pool is far smaller. */
	assert_true(gcry_is_secure(gcry_malloc_secure(1 << 20)));
}

static void keep_libgcrypt(void)
{
	void *secret;

	gcry_check_version(NULL);
	gcry_control(GCRYCTL_DISABLE_SECMEM_WARN);
	gcry_control(GCRYCTL_INIT_SECMEM, 16384, 0);
	gcry_control(GCRYCTL_INITIALIZATION_FINISHED, 0);
	secret = gcry_malloc_secure(16000);
	read_through_libgcrypt();
	assert_true(gcry_is_secure(secret));
	gcry_free(secret);
}

static void libgcrypt_is_taken_over_only_if_nobody_has_started_it(void **state)
{
	run_in_a_child(give_libgcrypt_away);
	run_in_a_child(keep_libgcrypt);
}

/* The first to open a volume in this process, since libgcrypt can be started only once. */
static void the_process_is_left_as_it_was(void **state)
{
	struct sigaction before[NSIG] = {0}, after = {0};
	struct rlimit core_before, core_after;
	int input[2], saved_input = dup(STDIN_FILENO);
	char unread[4];

	for (int number = 1; number < NSIG; number++)
		sigaction(number, NULL, &before[number]);
	getrlimit(RLIMIT_CORE, &core_before);
	assert_int_equal(pipe(input), 0);
	assert_int_equal(write(input[1], "key\n", 4), 4);
	close(input[1]);
	dup2(input[0], STDIN_FILENO);
	close(input[0]);

	assert_refused(lamina_volume_open("disk.luks", NULL, &volume, &error), LAMINA_ERROR_USAGE,
		       EINVAL, "a passphrase is needed");
	assert_null(volume);
	OPEN("essiv.luks", "key-file", "key");
	assert_filled(0, 4096, 0);
	close_volume();

	assert_int_equal(read(STDIN_FILENO, unread, 4), 4);
	dup2(saved_input, STDIN_FILENO);
	close(saved_input);
	for (int number = 1; number < NSIG; number++) {
		if (sigaction(number, NULL, &after) == 0)
			assert_true(after.sa_handler == before[number].sa_handler);
	}
	getrlimit(RLIMIT_CORE, &core_after);
	assert_int_equal(core_after.rlim_cur, core_before.rlim_cur);
	assert_false(gcry_control(GCRYCTL_INITIALIZATION_FINISHED_P));
}

/* Its first use sets the pool up, which drops a program's privileges and may print. */
static void libgcrypts_secure_pool_is_not_used(void **state)
{
	gcry_set_allocation_handler(malloc, count_secure, NULL, realloc, free);
	OPEN("essiv.luks", "key", "key-file");
	close_volume();
	assert_int_equal(secure_count, 0);
}

static void bad_options_and_keys_get_the_programs_errors(void **state)
{
	struct lamina_options *options = OPTIONS("stack", "luks");

	assert_refused(lamina_options_set(options, "colour", "red", &error), LAMINA_ERROR_USAGE,
		       EINVAL, "unknown option");
	assert_refused(lamina_options_set(options, "--direct", NULL, &error), LAMINA_ERROR_USAGE,
		       EINVAL, "dashes");
	assert_refused(lamina_options_set(options, "threads", "0", &error), LAMINA_ERROR_USAGE,
		       EINVAL, "minimum is 1");
	assert_refused(lamina_options_set(options, "key-file", "-", &error), LAMINA_ERROR_USAGE,
		       EINVAL, "standard input");
	assert_refused(lamina_options_set_key(options, "header", "", 0, &error), LAMINA_ERROR_USAGE,
		       EINVAL, "no key from memory");
	assert_int_equal(lamina_options_set_key(options, "key-file", KEY, KEY_BYTES - 1, NULL), 0);
	assert_refused(open_with("disk.luks", options), LAMINA_ERROR_DENIED, EACCES,
		       "wrong passphrase");
	assert_refused(open_with("disk.luks", OPTIONS("key", "key-file", "keyfile-size", "2")),
		       LAMINA_ERROR_USAGE, EINVAL, "key in memory");
	assert_refused(open_with("absent", NULL), LAMINA_ERROR_UNSUPPORTED, ENOENT, "absent");
	assert_refused(open_with("disk.luks", NULL), LAMINA_ERROR_USAGE, EINVAL, "give 'key-file'");
	assert_refused(open_with(NULL, NULL), LAMINA_ERROR_USAGE, EINVAL, "image is missing");
	assert_int_equal(lamina_volume_close(NULL, NULL), 0);
}

static void the_program_reads_what_the_library_wrote(void **state)
{
	static char data[300000];
	struct lamina_volume *second;

	memset(data, 'x', sizeof(data));
	OPEN("disk.luks", "key", "luks.key-file", "allow-discards", NULL);
	assert_int_equal(lamina_volume_size(volume), SIZE_BYTES);
	assert_int_equal(lamina_volume_block_size(volume), 4096);
	assert_false(lamina_volume_is_read_only(volume));
	assert_refused(lamina_volume_open("disk.luks", NULL, &second, &error), LAMINA_ERROR_BUSY,
		       EBUSY, "disk.luks");
	assert_int_equal(lamina_volume_write(volume, data, sizeof(data), 1, LAMINA_DURABLE, NULL),
			 0);
	assert_int_equal(lamina_volume_zero(volume, 200000, 4, LAMINA_KEEP_SPACE, NULL), 0);
	assert_int_equal(lamina_volume_discard(volume, SIZE_BYTES / 2, SIZE_BYTES / 2, 0, NULL), 0);
	assert_int_equal(lamina_volume_flush(volume, 0, NULL), 0);
	close_volume();
	run("\"$LAMINA\" read disk.luks --key-file key --output out && "
	    "test $(head -c 2M out | tr -cd x | wc -c) = 100000 && test $(du -k disk.luks | cut "
	    "-f1) -lt 4000");
}

static void assert_raw_key_opens(const char *image, const char *name,
				 struct lamina_options *options)
{
	assert_int_equal(lamina_options_set_key(options, name, RAW_KEY, strlen(RAW_KEY), NULL), 0);
	assert_int_equal(open_with(image, options), 0);
	assert_filled(0, 4096, 0);
	close_volume();
}

static void a_raw_key_in_memory_is_the_same_as_its_file(void **state)
{
	run("printf " RAW_KEY " >raw; head -c 4K zeros >block; set -e; "
	    "\"$LAMINA\" create plain --stack plain --key-file raw --from block "
	    "--cipher aes-xts-plain64 --key-size 256; "
	    "\"$LAMINA\" create known.luks --stack luks --volume-key-file raw --key-size 256 "
	    "--from block " CHEAP);
	assert_raw_key_opens(
		"plain", "key-file",
		OPTIONS("stack", "plain", "cipher", "aes-xts-plain64", "key-size", "256"));
	assert_raw_key_opens("known.luks", "volume-key-file", OPTIONS("stack", "luks"));
}

static void a_table_needs_no_image(void **state)
{
	run("echo 0 8 zero >table");
	OPEN(NULL, "table", "table");
	assert_filled(0, 4096, 0);
	close_volume();
}

static void a_snapshot_takes_writes_and_forgets_them(void **state)
{
	char before, written, byte;

	OPEN("disk.luks", "key", "key-file", "snapshot", NULL);
	assert_false(lamina_volume_is_read_only(volume));
	assert_int_equal(lamina_volume_read(volume, &before, 1, 0, 0, NULL), 0);
	written = (char)~before;
	assert_int_equal(lamina_volume_write(volume, &written, 1, 0, LAMINA_DURABLE, NULL), 0);
	assert_int_equal(lamina_volume_read(volume, &byte, 1, 0, 0, NULL), 0);
	assert_int_equal(byte, written);
	close_volume();
	OPEN("disk.luks", "key", "key-file", "snapshot", NULL);
	assert_int_equal(lamina_volume_read(volume, &byte, 1, 0, 0, NULL), 0);
	assert_int_equal(byte, before);
	close_volume();
}

static void bad_requests_are_refused_and_empty_ones_are_not(void **state)
{
	char byte = 0;
	int code = -1;

	OPEN("disk.luks", "key", "key-file", "read-only", NULL);
	assert_true(lamina_volume_is_read_only(volume));
	assert_refused(lamina_volume_read(volume, &byte, 1, SIZE_BYTES, 0, &error),
		       LAMINA_ERROR_USAGE, EINVAL, "of disk.luks, which has only 4194304");
	assert_refused(lamina_volume_read(volume, &byte, 2, UINT64_MAX, 0, &error),
		       LAMINA_ERROR_USAGE, EINVAL, "has only");
	assert_refused(lamina_volume_read(volume, NULL, 1, 0, 0, &error), LAMINA_ERROR_USAGE,
		       EINVAL, "buffer");
	assert_refused(lamina_volume_flush(volume, LAMINA_DURABLE, &error), LAMINA_ERROR_USAGE,
		       EINVAL, "flags");
	assert_refused(lamina_volume_start_flush(volume, 0, NULL, NULL, &error), LAMINA_ERROR_USAGE,
		       EINVAL, "function");
	assert_refused(lamina_volume_write(volume, &byte, 1, 0, 0, &error), LAMINA_ERROR_DENIED,
		       EROFS, "read-only");
	assert_refused(lamina_volume_start_zero(volume, 1, 0, 0, note_status, &code, &error),
		       LAMINA_ERROR_DENIED, EROFS, "read-only");
	assert_refused(lamina_volume_start_discard(volume, 1, 0, 0, note_status, &code, &error),
		       LAMINA_ERROR_DENIED, EROFS, "read-only");
	assert_int_equal(lamina_volume_read(volume, NULL, 0, SIZE_BYTES, 0, NULL), 0);
	assert_int_equal(lamina_volume_flush(volume, 0, NULL), 0);
	close_volume();
	assert_int_equal(code, -1);
}

static void try_to_wait(void *context, const struct lamina_error *failure)
{
	struct lamina_error **errors = context;
	struct lamina_workers *workers;
	struct lamina_volume *other;

	lamina_volume_flush(volume, 0, &errors[0]);
	lamina_volume_close(volume, &errors[1]);
	lamina_volume_open("disk.luks", NULL, &other, &errors[2]);
	lamina_workers_create(1, 0, &workers, &errors[3]);
	sem_post(&ended);
}

static void a_completion_cannot_wait(void **state)
{
	struct lamina_error *errors[4] = {0};

	OPEN("disk.luks", "key", "key-file");
	assert_int_equal(lamina_volume_start_flush(volume, 0, try_to_wait, errors, NULL), 0);
	sem_wait(&ended);
	for (int i = 0; i < 4; i++) {
		error = errors[i];
		assert_refused(LAMINA_ERROR_USAGE, LAMINA_ERROR_USAGE, EDEADLK, "cannot wait");
	}
	assert_filled(0, 1, 0);
	close_volume();
}

static void count_warning(void *context, const char *message)
{
	if (lamina_volume_open("absent", NULL, &(struct lamina_volume *){0}, NULL) ==
	    LAMINA_ERROR_USAGE)
		atomic_fetch_add((atomic_int *)context, 1);
}

static void damage_gives_zeros_and_an_error_or_else_a_warning(void **state)
{
	static char data[8192], zeros[sizeof(data)];
	struct lamina_options *options;
	atomic_int warnings = 0;
	int code = 0;

	run("yes | head -c 64K >data; \"$LAMINA\" create data --stack verity --hash-device tree "
	    ">root && "
	    "printf n | dd of=data bs=1 seek=5000 conv=notrunc status=none");
	OPEN("data", "hash-device", "tree", "root-hash-file", "root");
	assert_refused(lamina_volume_read(volume, data, sizeof(data), 0, 0, &error),
		       LAMINA_ERROR_DAMAGED, EBADMSG, "8192 bytes at offset 0 of data");
	assert_memory_equal(data, zeros, sizeof(data));
	assert_int_equal(
		lamina_volume_start_read(volume, data, 1, 5000, 0, note_status, &code, NULL), 0);
	sem_wait(&ended);
	assert_int_equal(code, EBADMSG);
	close_volume();

	options =
		OPTIONS("hash-device", "tree", "root-hash-file", "root", "ignore-corruption", NULL);
	lamina_options_on_warning(options, count_warning, &warnings);
	assert_int_equal(open_with("data", options), 0);
	assert_filled(5000, 1, 'n');
	close_volume();
	assert_true(warnings > 0);
}

/* Neighbouring ranges share sectors, so the threads contend for them. */
#define SHARE_BYTES 10001U

struct writer {
	pthread_t thread;
	unsigned index;
	int failures;
};

static void *write_and_check(void *argument)
{
	struct writer *writer = argument;
	uint64_t offset_bytes = (uint64_t)writer->index * SHARE_BYTES;
	char data[SHARE_BYTES], found[SHARE_BYTES];

	for (int round = 0; round < 50; round++) {
		memset(data, round + (int)writer->index, sizeof(data));
		writer->failures +=
			lamina_volume_write(volume, data, sizeof(data), offset_bytes, 0, NULL) ||
			lamina_volume_read(volume, found, sizeof(found), offset_bytes, 0, NULL) ||
			memcmp(data, found, sizeof(data)) != 0;
	}
	return NULL;
}

static void *open_and_close(void *argument)
{
	struct writer *writer = argument;
	struct lamina_options *options;
	struct lamina_volume *own = NULL;

	writer->failures = lamina_options_create(&options, NULL) ||
			   lamina_options_set(options, "read-only", NULL, NULL) ||
			   lamina_options_set(options, "key-file", "key", NULL) ||
			   lamina_volume_open("disk.luks", options, &own, NULL) ||
			   lamina_volume_close(own, NULL);
	lamina_options_destroy(options);
	return NULL;
}

static void run_threads(void *(*function)(void *))
{
	struct writer writers[THREADS] = {0};

	for (unsigned i = 0; i < THREADS; i++) {
		writers[i].index = i;
		assert_int_equal(pthread_create(&writers[i].thread, NULL, function, &writers[i]),
				 0);
	}
	for (unsigned i = 0; i < THREADS; i++) {
		pthread_join(writers[i].thread, NULL);
		assert_int_equal(writers[i].failures, 0);
	}
}

static void threads_share_a_volume_or_open_their_own(void **state)
{
	OPEN("disk.luks", "key", "key-file", "threads", "3");
	run_threads(write_and_check);
	close_volume();
	run_threads(open_and_close);
}

static void count_success(void *context, const struct lamina_error *failure)
{
	atomic_fetch_add((atomic_uint *)context, !failure);
}

static void read_until_refused(void *context, const struct lamina_error *failure)
{
	static char byte;

	lamina_volume_start_read(volume, &byte, 1, 0, 0, read_until_refused, context, context);
}

/* VDO keeps writes in memory until a flush. There are more than go to the device at once. */
static void close_waits_for_what_is_in_flight_and_flushes(void **state)
{
	static char block[4096];
	const unsigned count = 2000;
	atomic_uint successes = 0;

	memset(block, 'v', sizeof(block));
	run("\"$LAMINA\" create disk.vdo --stack vdo --size 1T --physical-size 3G");
	OPEN("disk.vdo", "memory", "4M");
	assert_int_equal(lamina_volume_discard(volume, 16ULL << 30, 0, 0, NULL), 0);
	read_until_refused(&error, NULL);
	for (uint64_t i = 0; i < count; i++)
		assert_int_equal(lamina_volume_start_write(volume, block, sizeof(block),
							   i * sizeof(block), 0, count_success,
							   &successes, NULL),
				 0);
	close_volume();
	assert_int_equal(successes, count);
	assert_refused(LAMINA_ERROR_BUSY, LAMINA_ERROR_BUSY, ESHUTDOWN, "being closed");
	OPEN("disk.vdo", "read-only", NULL);
	assert_filled(0, count * sizeof(block), 'v');
	close_volume();
}

#define RELAY_COUNT 64
#define RELAY_BYTES 10001U

static struct lamina_volume *destination;

struct relay {
	uint64_t offset_bytes;
	int code;
	char data[RELAY_BYTES];
};

static void pass_on(void *context, const struct lamina_error *failure)
{
	struct relay *relay = context;

	if (failure ||
	    lamina_volume_start_write(destination, relay->data, RELAY_BYTES, relay->offset_bytes, 0,
				      note_status, &relay->code, NULL))
		sem_post(&ended);
}

static void *open_destination(void *options)
{
	lamina_volume_open("essiv.luks", options, &destination, NULL);
	return NULL;
}

/* The source has more workers, and is gone first. So is the thread that opened the destination. */
static void completions_copy_from_one_volume_to_another(void **state)
{
	static struct relay relays[RELAY_COUNT];
	static char data[RELAY_COUNT * RELAY_BYTES];
	struct lamina_options *options = OPTIONS("key", "key-file", "threads", "2", "direct", NULL);
	pthread_t opener;

	assert_int_equal(pthread_create(&opener, NULL, open_destination, options), 0);
	pthread_join(opener, NULL);
	lamina_options_destroy(options);
	assert_non_null(destination);
	OPEN("disk.luks", "key", "key-file", "threads", "5");
	memset(data, 'r', sizeof(data));
	assert_int_equal(lamina_volume_write(volume, data, sizeof(data), 0, 0, NULL), 0);
	for (uint64_t i = 0; i < RELAY_COUNT; i++) {
		relays[i] = (struct relay){.offset_bytes = i * RELAY_BYTES, .code = -1};
		assert_int_equal(lamina_volume_start_read(volume, relays[i].data, RELAY_BYTES,
							  i * RELAY_BYTES, 0, pass_on, &relays[i],
							  NULL),
				 0);
	}
	close_volume();
	assert_int_equal(lamina_volume_close(destination, NULL), 0);
	for (unsigned i = 0; i < RELAY_COUNT; i++) {
		assert_int_equal(sem_trywait(&ended), 0);
		assert_int_equal(relays[i].code, 0);
	}
	OPEN("essiv.luks", "key", "key-file");
	assert_filled(0, sizeof(data), 'r');
	assert_filled(sizeof(data), 4096, 0);
	close_volume();
}

struct follow_up {
	struct lamina_work work;
	struct lamina_queue *queue;
	int status;
};

static void flush_in_an_item(struct lamina_work *work)
{
	((struct follow_up *)work)->status = lamina_volume_flush(volume, 0, NULL);
	sem_post(&ended);
}

static void queue_item(void *context, const struct lamina_error *failure)
{
	struct follow_up *follow_up = context;

	lamina_work_queue(follow_up->queue, &follow_up->work);
}

static void a_completion_can_hand_over_to_liblamina_work(void **state)
{
	const struct lamina_queue_options blocking = {.flags = LAMINA_QUEUE_BLOCKING};
	struct follow_up follow_up = {.status = -1};
	struct lamina_scheduler *scheduler;

	assert_int_equal(lamina_scheduler_create(NULL, &scheduler), 0);
	assert_int_equal(lamina_queue_create(scheduler, &blocking, &follow_up.queue), 0);
	lamina_work_init(&follow_up.work, flush_in_an_item);
	OPEN("disk.luks", "key", "key-file");
	assert_int_equal(lamina_volume_start_zero(volume, 10, 0, 0, queue_item, &follow_up, NULL),
			 0);
	sem_wait(&ended);
	assert_int_equal(follow_up.status, 0);
	close_volume();
	lamina_queue_destroy(follow_up.queue);
	lamina_scheduler_destroy(scheduler);
}

static int make_images(void **state)
{
	if (!mkdtemp(folder) || chdir(folder) || setenv("LAMINA", program, 1) ||
	    sem_init(&ended, 0, 0))
		return -1;
	run("printf 'a\\000key\\n' >key; "
	    "truncate -s 4M zeros; set -e; "
	    "\"$LAMINA\" create disk.luks --stack luks --from zeros --sector-size 4096 " CHEAP "; "
	    "\"$LAMINA\" create essiv.luks --stack luks --from zeros --cipher "
	    "aes-cbc-essiv:sha256 " CHEAP);
	return 0;
}

static int remove_images(void **state)
{
	char script[sizeof(folder) + 16];

	snprintf(script, sizeof(script), "rm -r %s", folder);
	run(script);
	return 0;
}

int main(int count, char **words)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(libgcrypt_is_taken_over_only_if_nobody_has_started_it),
		cmocka_unit_test(the_process_is_left_as_it_was),
		cmocka_unit_test(libgcrypts_secure_pool_is_not_used),
		cmocka_unit_test(bad_options_and_keys_get_the_programs_errors),
		cmocka_unit_test(the_program_reads_what_the_library_wrote),
		cmocka_unit_test(a_raw_key_in_memory_is_the_same_as_its_file),
		cmocka_unit_test(a_table_needs_no_image),
		cmocka_unit_test(bad_requests_are_refused_and_empty_ones_are_not),
		cmocka_unit_test(a_snapshot_takes_writes_and_forgets_them),
		cmocka_unit_test(a_completion_cannot_wait),
		cmocka_unit_test(damage_gives_zeros_and_an_error_or_else_a_warning),
		cmocka_unit_test(threads_share_a_volume_or_open_their_own),
		cmocka_unit_test(close_waits_for_what_is_in_flight_and_flushes),
		cmocka_unit_test(completions_copy_from_one_volume_to_another),
		cmocka_unit_test(a_completion_can_hand_over_to_liblamina_work),
	};

	if (count != 2 || !realpath(words[1], program))
		return 1;
	return cmocka_run_group_tests(tests, make_images, remove_images);
}
