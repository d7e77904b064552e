/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The library's whole jobs, and workers that volumes share, through the public calls alone. */
#include "unit.h"

#include <errno.h>
#include <glob.h>
#include <lamina/lamina.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MEBIBYTE (UINT64_C(1) << 20)

static char folder[] = "/var/tmp/lamina-XXXXXX";
static char records[16384];
static struct lamina_error *error;

/* Names and values in turn, and then NULL. */
static struct lamina_options *options_of(const char *const *words)
{
	struct lamina_options *options;

	assert_int_equal(lamina_options_create(&options, NULL), 0);
	for (; *words; words += 2) {
		if (strcmp(words[0], "key") == 0)
			assert_int_equal(lamina_options_set_key(options, "key-file", words[1],
								strlen(words[1]), NULL),
					 0);
		else
			assert_int_equal(lamina_options_set(options, words[0], words[1], NULL), 0);
	}
	return options;
}

#define OPTIONS(...) options_of((const char *[]){__VA_ARGS__, NULL})
#define NEW_LUKS                                                                                   \
	"stack", "luks", "pbkdf", "pbkdf2", "pbkdf-force-iterations", "1000", "offset", "2048"

static bool keep_record(void *context, const char *list, const char *json)
{
	snprintf(records + strlen(records), sizeof(records) - strlen(records), "%s=%s\n",
		 list ? list : "", json ? json : "");
	return true;
}

static int run(lamina_job_function *job, const char *image, struct lamina_options *options)
{
	int status;

	records[0] = '\0';
	lamina_error_free(error);
	error = NULL;
	status = job(image, options, keep_record, NULL, &error);
	lamina_options_destroy(options);
	return status;
}

static void assert_recorded(const char *text)
{
	if (!strstr(records, text))
		fail_msg("%s lacks %s", records, text);
}

static void write_file(const char *name, long offset_bytes, const char *text, uint64_t size_bytes)
{
	FILE *file = fopen(name, access(name, F_OK) ? "we" : "r+e");

	assert_non_null(file);
	assert_int_equal(fseek(file, offset_bytes, SEEK_SET), 0);
	fputs(text, file);
	assert_int_equal(fclose(file), 0);
	assert_true(!size_bytes || truncate(name, (off_t)size_bytes) == 0);
}

static void keys_in_memory_are_added_and_removed_and_a_backup_brings_them_back(void **state)
{
	struct lamina_options *adding =
		OPTIONS("key", "a", "pbkdf", "pbkdf2", "pbkdf-force-iterations", "1000");

	assert_int_equal(run(lamina_create, "keyed", OPTIONS(NEW_LUKS, "key", "a", "size", "1M")),
			 0);
	assert_int_equal(run(lamina_header_backup, "keyed", OPTIONS("header-backup-file", "saved")),
			 0);
	assert_int_equal(run(lamina_key_add, "keyed", OPTIONS("key", "a")), LAMINA_ERROR_USAGE);
	assert_non_null(strstr(lamina_error_message(error), "give 'new-keyfile'"));
	assert_int_equal(lamina_options_set_key(adding, "new-keyfile", "b", 1, NULL), 0);
	assert_int_equal(run(lamina_key_add, "keyed", adding), 0);
	assert_recorded("\"slot\":1");
	assert_int_equal(run(lamina_key_remove, "keyed", OPTIONS("key", "a")), 0);
	assert_int_equal(run(lamina_key_list, "keyed", NULL), 0);
	assert_recorded("keyslots=\nkeyslots={\"slot\":1,");
	assert_int_equal(run(lamina_key_test, "keyed", OPTIONS("key", "a")), LAMINA_ERROR_DENIED);
	assert_int_equal(
		run(lamina_header_restore, "keyed", OPTIONS("header-backup-file", "saved")), 0);
	assert_int_equal(run(lamina_key_test, "keyed", OPTIONS("key", "a")), 0);
}

static void a_volume_is_made_examined_grown_and_copied(void **state)
{
	char text[6] = "";
	FILE *copy;

	write_file("plain", 0, "hello", MEBIBYTE);
	assert_int_equal(run(lamina_create, "disk",
			     OPTIONS(NEW_LUKS, "key", "a", "from", "plain", "label", "x")),
			 0);
	assert_recorded("={\"image\":\"disk\",\"size_bytes\":1048576}");
	assert_int_equal(run(lamina_probe, "disk", NULL), 0);
	assert_recorded("\"type\":\"crypto_LUKS\"");
	assert_recorded("\"label\":\"x\"");
	assert_int_equal(run(lamina_resize, "disk", OPTIONS("size", "2M")), 0);
	assert_recorded("grown={\"image\":\"disk\",\"layer\":\"luks\",\"size_bytes\":2097152}");
	assert_int_equal(run(lamina_describe, "disk", NULL), 0);
	assert_recorded("={\"image\":\"disk\",\"image_bytes\":3145728,\"size_bytes\":2097152}");
	assert_recorded("layers={\"layer\":\"luks\"");
	assert_int_equal(run(lamina_table, "disk", NULL), 0);
	assert_recorded(": 0 4096 crypt aes-xts-plain64 00000000");
	assert_int_equal(run(lamina_check, "disk", OPTIONS("key", "a")), 0);
	assert_recorded("\"status\":\"clean\"");

	write_file("plain", 0, "j", 1);
	assert_int_equal(run(lamina_copy_in, "disk", OPTIONS("key", "a", "input", "plain")), 0);
	assert_int_equal(run(lamina_copy_out, "disk", OPTIONS("key", "a")), LAMINA_ERROR_USAGE);
	assert_string_equal(lamina_error_message(error), "'output' is missing");
	assert_int_equal(run(lamina_copy_out, "disk", OPTIONS("key", "a", "output", "copy")), 0);
	copy = fopen("copy", "re");
	assert_non_null(fgets(text, sizeof(text), copy));
	assert_string_equal(text, "jello");
	fclose(copy);
}

static void findings_come_as_records_and_fail_the_check(void **state)
{
	write_file("data", 0, "data", MEBIBYTE);
	assert_int_equal(
		run(lamina_create, "data",
		    OPTIONS("stack", "verity", "hash-device", "tree", "root-hash-file", "root")),
		0);
	assert_recorded("\"root_hash\":\"");
	write_file("data", 8192, "damage", 0);
	assert_int_equal(
		run(lamina_check, "data", OPTIONS("hash-device", "tree", "root-hash-file", "root")),
		LAMINA_ERROR_DAMAGED);
	assert_recorded("\"file\":\"data\",\"offset_bytes\":8192,\"length_bytes\":4096");
	assert_recorded("\"status\":\"damaged\"");
	assert_true(lamina_error_is_verdict(error));
}

static bool cancel(void *calls, uint64_t done_bytes, uint64_t total_bytes)
{
	assert_int_equal(total_bytes, 64 * MEBIBYTE);
	return ++*(int *)calls < 1;
}

static bool cancel_search(void *context, uint64_t done_bytes, uint64_t total_bytes)
{
	assert_int_equal(total_bytes, 0);
	return false;
}

static void progress_cancels_and_leaves_no_file(void **state)
{
	struct lamina_options *options = OPTIONS(NEW_LUKS, "key", "a", "from", "large");
	int calls = 0;

	write_file("large", 0, "large", 64 * MEBIBYTE);
	lamina_options_on_progress(options, cancel, &calls);
	assert_int_equal(run(lamina_create, "cancelled", options), LAMINA_ERROR_CANCELLED);
	assert_int_equal(lamina_error_errno(error), ECANCELED);
	assert_false(lamina_error_is_verdict(error));
	assert_int_equal(calls, 1);
	assert_int_not_equal(access("cancelled", F_OK), 0);

	options = OPTIONS("threads", "1");
	lamina_options_on_progress(options, cancel_search, NULL);
	assert_int_equal(run(lamina_scan, "large", options), LAMINA_ERROR_CANCELLED);
}

static const char *type_in(void *asked, const char *name, bool is_repeat, char *buffer,
			   size_t *length_bytes)
{
	assert_string_equal(name, "typed");
	assert_int_equal(is_repeat, (*(int *)asked)++);
	*length_bytes = (size_t)snprintf(buffer, *length_bytes, "secret");
	return NULL;
}

static void a_prompt_stands_in_for_a_key(void **state)
{
	struct lamina_options *options = OPTIONS(NEW_LUKS, "size", "1M");
	int asked = 0;

	lamina_options_on_prompt(options, type_in, &asked);
	assert_int_equal(run(lamina_create, "typed", options), 0);
	assert_int_equal(asked, 2);
	assert_int_equal(run(lamina_describe, "typed", OPTIONS("key", "secret")), 0);
}

static size_t count_matches(const char *pattern)
{
	glob_t found = {0};
	size_t count = glob(pattern, 0, NULL, &found) == 0 ? found.gl_pathc : 0;

	globfree(&found);
	return count;
}

static void volumes_share_workers_and_report_holes(void **state)
{
	struct lamina_options *options = OPTIONS("stack", "raw", "read-only", NULL);
	struct lamina_volume *volumes[20];
	struct lamina_workers *workers;
	uint64_t length_bytes;
	unsigned flags;
	size_t threads;

	write_file("sparse", MEBIBYTE, "data", 2 * MEBIBYTE);
	assert_int_equal(lamina_workers_create(3, 0, &workers, NULL), 0);
	threads = count_matches("/proc/self/task/*");
	lamina_options_use_workers(options, workers);
	for (size_t i = 0; i < 20; i++)
		assert_int_equal(lamina_volume_open("sparse", options, &volumes[i], NULL), 0);
	assert_int_equal(count_matches("/proc/self/task/*"), threads);
	lamina_options_destroy(options);
	lamina_workers_destroy(workers);

	assert_int_equal(
		lamina_volume_extent(volumes[0], 2 * MEBIBYTE, 0, &length_bytes, &flags, NULL), 0);
	assert_int_equal(length_bytes, MEBIBYTE);
	assert_int_equal(flags, LAMINA_EXTENT_HOLE | LAMINA_EXTENT_ZERO);
	assert_int_equal(lamina_volume_extent(volumes[1], 4, MEBIBYTE, &length_bytes, &flags, NULL),
			 0);
	assert_int_equal(length_bytes, 4);
	assert_int_equal(flags, 0);
	for (size_t i = 0; i < 20; i++)
		assert_int_equal(lamina_volume_close(volumes[i], NULL), 0);
}

static int enter_folder(void **state)
{
	return !mkdtemp(folder) || chdir(folder);
}

static int remove_folder(void **state)
{
	glob_t found = {0};

	lamina_error_free(error);
	glob("*", 0, NULL, &found);
	for (size_t i = 0; i < found.gl_pathc; i++)
		unlink(found.gl_pathv[i]);
	globfree(&found);
	return rmdir(folder);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_volume_is_made_examined_grown_and_copied),
		cmocka_unit_test(
			keys_in_memory_are_added_and_removed_and_a_backup_brings_them_back),
		cmocka_unit_test(findings_come_as_records_and_fail_the_check),
		cmocka_unit_test(progress_cancels_and_leaves_no_file),
		cmocka_unit_test(a_prompt_stands_in_for_a_key),
		cmocka_unit_test(volumes_share_workers_and_report_holes),
	};

	return cmocka_run_group_tests(tests, enter_folder, remove_folder);
}
