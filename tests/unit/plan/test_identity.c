/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What a table's open volume says of itself, as to a server that takes over from a dead one. */
#include "unit.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "library/private.h"
#include "store/store.h"
#include "vdo/small_volume.h"

#define CRYPT "crypt aes-cbc-plain 0123456789abcdef0123456789abcdef"

static const char *const names[] = {"a", "b", "v", "table"};
static char folder[] = "/tmp/lamina-XXXXXX";

static int make_files(void **state)
{
	if (!mkdtemp(folder) || chdir(folder))
		return -1;
	for (size_t i = 0; i < ARRAY_LENGTH(names); i++) {
		if (close(creat(names[i], 0600)) || truncate(names[i], 64 * KIB))
			return -1;
	}
	return 0;
}

static int remove_files(void **state)
{
	for (size_t i = 0; i < ARRAY_LENGTH(names); i++)
		unlink(names[i]);
	return rmdir(folder);
}

static struct lamina_volume *open_table(const char *text)
{
	FILE *file = fopen("table", "we");
	struct lamina_options *options;
	struct lamina_volume *volume;
	struct lamina_error *error;

	assert_non_null(file);
	fputs(text, file);
	assert_int_equal(fclose(file), 0);
	assert_int_equal(lamina_options_create(&options, NULL), 0);
	assert_int_equal(lamina_options_set(options, "table", "table", NULL), 0);
	if (lamina_volume_open(NULL, options, &volume, &error))
		fail_msg("%s: %s", text, lamina_error_message(error));
	lamina_options_destroy(options);
	return volume;
}

static struct served_volume identify(const char *text)
{
	struct lamina_volume *volume = open_table(text);
	const struct served_volume served = *library_serve(volume);

	assert_false(served.caches_writes);
	assert_int_equal(lamina_volume_close(volume, NULL), 0);
	return served;
}

static void test_spelling_and_tuning_do_not_count(void **state)
{
	struct served_volume one = identify("x: 0 8 linear a 0\ny: 0 8 " CRYPT " 0 x 0");
	struct served_volume other =
		identify("0 8 " CRYPT " 0 lv 0 1 no_read_workqueue\nlv:  0 8 LINEAR ./a 0");

	assert_int_equal(one.image_mark, other.image_mark);
	assert_int_equal(one.contents_mark, other.contents_mark);
}

static void test_files_and_mappings_do(void **state)
{
	static const char *const texts[] = {
		"0 16 striped 2 4 a 0 b 0", "0 16 striped 2 8 a 0 b 0", "0 16 striped 2 4 a 0 b 1",
		"0 16 " CRYPT " 0 a 0",	    "0 16 " CRYPT " 8 a 0",	"0 16 linear a 0",
	};
	struct served_volume identities[ARRAY_LENGTH(texts)];

	for (size_t i = 0; i < ARRAY_LENGTH(texts); i++) {
		identities[i] = identify(texts[i]);
		for (size_t j = 0; j < i; j++)
			assert_int_not_equal(identities[i].contents_mark,
					     identities[j].contents_mark);
	}
	assert_int_not_equal(identify("0 16 striped 2 4 b 0 a 0").image_mark,
			     identities[0].image_mark);
}

static void format_vdo(const char *name, const struct vdo_layout *layout)
{
	struct error error;
	struct engine *engine = engine_create(&(struct engine_options){.threads = 1}, &error);
	struct vdo_disk disk = {0};

	assert_non_null(engine);
	assert_int_equal(truncate(name, (off_t)(layout->physical_blocks * VDO_BLOCK_BYTES)), 0);
	disk.device = store_open(engine, name, &(struct store_options){0}, &error);
	assert_non_null(disk.device);
	vdo_layout_plan(layout, &disk);
	assert_int_equal(vdo_layout_write(&disk, &error), 0);
	assert_int_equal(vdo_layout_publish(&disk, &error), 0);
	assert_int_equal(device_close(disk.device, &error), 0);
	engine_destroy(engine);
}

/* Else an export that survives its server would lose writes that it had acknowledged. */
static void test_vdo_line_caches_writes_however_deep(void **state)
{
	const struct vdo_layout layout = small_layout(8, 1);
	struct lamina_volume *volume;
	char text[200];

	format_vdo("v", &layout);
	snprintf(text, sizeof(text),
		 "low: 0 64 vdo V4 v %" PRIu64 " 4096 128 16\n0 8 linear a 0\n8 8 " CRYPT
		 " 0 low 0",
		 layout.physical_blocks);
	volume = open_table(text);
	assert_true(library_serve(volume)->caches_writes);
	assert_int_equal(lamina_volume_close(volume, NULL), 0);
}

static uint32_t request_bytes_of(const char *text)
{
	struct lamina_volume *volume = open_table(text);
	uint32_t bytes = library_serve(volume)->device->request_bytes;

	assert_int_equal(lamina_volume_close(volume, NULL), 0);
	return bytes;
}

#define DEEP "x: 0 16 " CRYPT " 0 b 0\ny: 0 16 " CRYPT " 0 x 0\nz: 0 16 " CRYPT " 0 y 0\n"

/* Else a read could hold the buffer of a shared pool that its own repair waits for. */
static void test_verity_line_counts_as_above_its_fec_device(void **state)
{
	assert_true(request_bytes_of(DEEP "0 8 verity 1 a a 4096 4096 1 1 md5 "
					  "11111111111111111111111111111111 - 6 "
					  "use_fec_from_device z fec_roots 2 fec_blocks 1") >
		    request_bytes_of(DEEP));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_spelling_and_tuning_do_not_count),
		cmocka_unit_test(test_files_and_mappings_do),
		cmocka_unit_test(test_vdo_line_caches_writes_however_deep),
		cmocka_unit_test(test_verity_line_counts_as_above_its_fec_device),
	};

	return cmocka_run_group_tests(tests, make_files, remove_files);
}
