/* SPDX-License-Identifier: GPL-2.0-or-later */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "block/adapt.h"
#include "block/copy.h"
#include "block/memory_device.h"
#include "store/file.h"
#include "unit.h"

/* Not a whole number of chunks or slots. */
#define SIZE_BYTES (3 * MIB + 1536)
/* More than once round a stream's buffers. */
#define LONG_BYTES (9 * MIB + 1536)

static const struct copy_options plainly;

static void close_both(struct memory_device *a, struct memory_device *b)
{
	struct error error;

	assert_int_equal(device_close(a->adapted, &error), 0);
	assert_int_equal(device_close(b->adapted, &error), 0);
}

static bool note_progress(void *context, uint64_t done_bytes)
{
	*(uint64_t *)context = done_bytes;
	return true;
}

static bool ask_to_stop(void *context, uint64_t done_bytes)
{
	return false;
}

static void copy_fills_the_start_of_a_device_with_larger_blocks(void **state)
{
	struct memory_device *from = memory_device_open(*state, SIZE_BYTES, SIZE_BYTES, 512);
	struct memory_device *to = memory_device_open(*state, 4 * MIB, 4 * MIB, 4096);
	unsigned char after = to->bytes[SIZE_BYTES];
	uint64_t done_bytes = 0;
	const struct copy_options options = {.progress = note_progress, .context = &done_bytes};
	struct error error;

	assert_int_equal(copy_device(from->adapted, to->adapted, &options, &error), 0);
	assert_int_equal(memcmp(from->bytes, to->bytes, SIZE_BYTES), 0);
	assert_int_equal(to->bytes[SIZE_BYTES], after);
	assert_int_equal(done_bytes, SIZE_BYTES);
	close_both(from, to);
}

static void hole_of_any_size_is_skipped_but_zeros_are_not(void **state)
{
	struct memory_device *from = memory_device_open(*state, UINT64_C(1) << 50, MIB, 512);
	struct memory_device *to = memory_device_open(*state, UINT64_C(1) << 51, MIB, 512);
	const struct copy_options options = {.skip = COPY_SKIP_HOLES};
	struct error error;

	memset(from->bytes, 0, MIB / 2);
	assert_int_equal(copy_device(from->adapted, to->adapted, &options, &error), 0);
	assert_int_equal(memcmp(from->bytes, to->bytes, MIB), 0);
	/* Of 2^33 chunks. How many ask while the end of the hole is being found is up to chance. */
	assert_in_range(atomic_load(&from->counts[REQUEST_EXTENT]), 1, 1 << 24);
	close_both(from, to);
}

static void holes_of_a_sparse_file_are_zeroed_at_once_or_else_written(void **state)
{
	const struct file_store_options writable = {0};
	struct memory_device *small = memory_device_open(*state, SIZE_BYTES, MIB, 512);
	struct memory_device *slow = memory_device_open(*state, SIZE_BYTES, SIZE_BYTES, 512);
	struct memory_device *vast = memory_device_open(*state, UINT64_C(1) << 40, MIB, 512);
	int fd = memfd_create("copy", 0);
	struct error error;
	struct device *file;
	char byte = 1;

	assert_int_equal(pwrite(fd, &byte, 1, (off_t)vast->adapted->size_bytes - 1), 1);
	file = device_adapt(file_store_on(*state, fd, "file", &writable, &error), &error);
	assert_int_equal(copy_device(vast->adapted, file, &plainly, &error), 0);
	assert_int_equal(pread(fd, &byte, 1, (off_t)file->size_bytes - 1), 1);
	assert_int_equal(byte, 0);
	assert_int_equal(atomic_load(&vast->counts[REQUEST_READ]), MIB / DEVICE_PIECE_BYTES);

	assert_int_equal(copy_device(small->adapted, slow->adapted, &plainly, &error), 0);
	assert_int_equal(memcmp(small->bytes, slow->bytes, MIB), 0);
	for (size_t i = MIB; i < SIZE_BYTES; i++)
		assert_int_equal(slow->bytes[i], 0);
	close(fd);
	assert_int_equal(device_close(file, &error), 0);
	assert_int_equal(device_close(vast->adapted, &error), 0);
	close_both(small, slow);
}

static void copy_stops_when_asked(void **state)
{
	struct memory_device *from = memory_device_open(*state, SIZE_BYTES, SIZE_BYTES, 512);
	struct memory_device *to = memory_device_open(*state, SIZE_BYTES, SIZE_BYTES, 512);
	const struct copy_options stopping = {.progress = ask_to_stop};
	struct error error;

	assert_int_equal(copy_device(from->adapted, to->adapted, &stopping, &error), -1);
	assert_non_null(strstr(error.message, "interrupted"));
	close_both(from, to);
}

static void only_whole_blocks_of_zeros_are_skipped(void **state)
{
	struct memory_device *from = memory_device_open(*state, SIZE_BYTES, SIZE_BYTES, 512);
	struct memory_device *to = memory_device_open(*state, SIZE_BYTES, SIZE_BYTES, 1);
	const struct copy_options options = {.skip = COPY_SKIP_ZEROS};
	struct error error;

	memset(from->bytes, 0, SIZE_BYTES);
	memset(to->bytes, 0, SIZE_BYTES);
	from->bytes[4095] = from->bytes[8192] = from->bytes[SIZE_BYTES - 1] = 1;
	assert_int_equal(copy_device(from->adapted, to->adapted, &options, &error), 0);
	assert_int_equal(memcmp(from->bytes, to->bytes, SIZE_BYTES), 0);
	assert_int_equal(atomic_load(&to->counts[REQUEST_WRITE]), 3);
	close_both(from, to);
}

static void failed_copy_names_the_operation_and_the_place(void **state)
{
	struct memory_device *from = memory_device_open(*state, SIZE_BYTES, SIZE_BYTES, 512);
	struct memory_device *to = memory_device_open(*state, SIZE_BYTES, SIZE_BYTES, 512);
	struct error error;

	to->bad_offset_bytes = MIB;
	assert_int_equal(copy_device(from->adapted, to->adapted, &plainly, &error), -1);
	assert_int_equal(error.kind, ERROR_IO);
	assert_non_null(strstr(error.message, "cannot write 131072 bytes at offset 1048576"));
	from->bad_offset_bytes = 0;
	to->bad_offset_bytes = UINT64_MAX;
	assert_int_equal(copy_device(from->adapted, to->adapted, &plainly, &error), -1);
	assert_non_null(strstr(error.message, "cannot read 131072 bytes at offset 0"));
	close_both(from, to);
}

static void stream_carries_a_device_out_and_in(void **state)
{
	struct memory_device *from = memory_device_open(*state, LONG_BYTES, LONG_BYTES, 512);
	struct memory_device *to = memory_device_open(*state, 10 * MIB, 10 * MIB, 4096);
	int fd = memfd_create("stream", 0);
	uint64_t copied_bytes;
	struct error error;

	assert_int_equal(copy_to_stream(from->adapted, fd, "out", &plainly, &error), 0);
	assert_int_equal(lseek(fd, 0, SEEK_CUR), LONG_BYTES);
	lseek(fd, 0, SEEK_SET);
	assert_int_equal(copy_from_stream(fd, "in", to->adapted, &plainly, &copied_bytes, &error),
			 0);
	assert_int_equal(memcmp(from->bytes, to->bytes, LONG_BYTES), 0);
	assert_int_equal(copied_bytes, LONG_BYTES);
	close(fd);
	close_both(from, to);
}

static void stream_one_byte_too_long_is_an_error(void **state)
{
	struct memory_device *exact = memory_device_open(*state, MIB, MIB, 512);
	struct memory_device *small = memory_device_open(*state, MIB - 1, MIB - 1, 1);
	int fd = memfd_create("stream", 0);
	uint64_t copied_bytes;
	struct error error;

	assert_int_equal(ftruncate(fd, MIB), 0);
	assert_int_equal(
		copy_from_stream(fd, "in", exact->adapted, &plainly, &copied_bytes, &error), 0);
	lseek(fd, 0, SEEK_SET);
	assert_int_equal(
		copy_from_stream(fd, "in", small->adapted, &plainly, &copied_bytes, &error), -1);
	assert_non_null(strstr(error.message, "in is larger than memory"));
	close(fd);
	close_both(exact, small);
}

static void stream_ends_before_a_failed_read_or_when_asked(void **state)
{
	struct memory_device *from = memory_device_open(*state, SIZE_BYTES, SIZE_BYTES, 512);
	const struct copy_options stopping = {.progress = ask_to_stop};
	int fd = memfd_create("stream", 0);
	struct error error;

	from->bad_offset_bytes = MIB;
	assert_int_equal(copy_to_stream(from->adapted, fd, "out", &plainly, &error), -1);
	assert_int_equal(lseek(fd, 0, SEEK_CUR), MIB);
	assert_int_equal(copy_to_stream(from->adapted, fd, "out", &stopping, &error), -1);
	assert_non_null(strstr(error.message, "interrupted"));
	close(fd);
	assert_int_equal(device_close(from->adapted, &error), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(copy_fills_the_start_of_a_device_with_larger_blocks),
		cmocka_unit_test(hole_of_any_size_is_skipped_but_zeros_are_not),
		cmocka_unit_test(holes_of_a_sparse_file_are_zeroed_at_once_or_else_written),
		cmocka_unit_test(copy_stops_when_asked),
		cmocka_unit_test(only_whole_blocks_of_zeros_are_skipped),
		cmocka_unit_test(failed_copy_names_the_operation_and_the_place),
		cmocka_unit_test(stream_carries_a_device_out_and_in),
		cmocka_unit_test(stream_one_byte_too_long_is_an_error),
		cmocka_unit_test(stream_ends_before_a_failed_read_or_when_asked),
	};

	return cmocka_run_group_tests(tests, engine_set_up, engine_tear_down);
}
