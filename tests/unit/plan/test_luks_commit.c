/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Adding a keyslot to a volume that is in use, with the power cut at any point. */
#include "../unit.h"

#include <stdlib.h>
#include <string.h>

#include "../block/memory_device.h"
#include "format/luks/layout.h"
#include "format/luks/unlock.h"
#include "util/describe.h"

#define DISK_BYTES (768 * KIB)
#define KEY_BYTES 16
#define NEW_SLOT 6 /* In LUKS1 it spans two sectors. */
#define FLUSHES_MAX 4
#define CUTS_BETWEEN_FLUSHES 16
#define NO_DAMAGE (-1)

static const struct luks_cost cost = {.kdf = {LUKS_KDF_PBKDF2, "sha256", .iterations = 1}};
static const struct secret old_passphrase = {.bytes = (unsigned char[]){"old"}, .length = 3};
static const struct secret new_passphrase = {.bytes = (unsigned char[]){"new"}, .length = 3};
static const struct secret key = {.bytes = (unsigned char[]){"the volume's key"},
				  .length = KEY_BYTES};

/* The disk before the commit, and at each of its flushes. */
static unsigned char durable[1 + FLUSHES_MAX][DISK_BYTES];
static unsigned flushes;
static const struct device_ops *memory_ops;

static void record_flushes(struct device *device, struct request *request)
{
	if (request->op == REQUEST_FLUSH && flushes < FLUSHES_MAX)
		memcpy(durable[++flushes],
		       CONTAINER_OF(device, struct memory_device, device)->bytes, DISK_BYTES);
	memory_ops->submit(device, request);
}

static struct luks_header *load(struct memory_device *disk)
{
	struct error error;
	struct luks_header *header = luks_header_load(disk->adapted, &error);

	if (!header)
		fail_msg("%s", error.message);
	return header;
}

static bool opens(const struct luks_header *header, const struct secret *passphrase)
{
	struct secret found = {.bytes = (unsigned char[KEY_BYTES]){0}, .length = KEY_BYTES};
	struct luks_unlocking unlocking;
	struct error error;

	assert_int_equal(luks_unlock_prepare(&unlocking, header, 0, LUKS_ANY_SLOT, &error), 0);
	return luks_unlock_try(&unlocking, passphrase, &found, &error) > 0 &&
	       memcmp(found.bytes, key.bytes, KEY_BYTES) == 0;
}

static void make_volume(struct memory_device *disk, unsigned version)
{
	const struct luks_parameters parameters = {
		.version = version,
		.segment = {"aes-cbc-plain64", KEY_BYTES, 512, .offset_bytes = 640 * KIB},
		.cost = cost};
	struct error error;
	struct luks_header *header = luks_header_make(&parameters, &key, &error);

	assert_non_null(header);
	header->device = disk->adapted;
	assert_true(describe_text(header->json, "unknown", "kept"));
	assert_int_equal(luks_add_keyslot(header, 0, 0, &cost, &old_passphrase, &key, &error), 0);
	assert_int_equal(luks_header_commit(header, &error), 0);
	luks_header_free(header);
}

static void add_keyslot(struct memory_device *disk)
{
	struct luks_header *header = load(disk);
	struct device_ops recording = *disk->device.ops;
	struct error error;

	recording.submit = record_flushes;
	memory_ops = disk->device.ops;
	disk->device.ops = &recording;
	memcpy(durable[flushes = 0], disk->bytes, DISK_BYTES);
	assert_int_equal(
		luks_add_keyslot(header, NEW_SLOT, 0, &cost, &new_passphrase, &key, &error), 0);
	assert_int_equal(luks_header_commit(header, &error), 0);
	disk->device.ops = memory_ops;
	assert_true(memcmp(durable[flushes], disk->bytes, DISK_BYTES) == 0);
	luks_header_free(header);
}

static void check_result(struct memory_device *disk, unsigned version)
{
	const uint64_t start = version == 1 ? KIB : 2 * LUKS2_COPY_MIN_BYTES;
	struct luks_header *header = load(disk);
	struct luks_keyslot slot;
	struct error error;
	uint64_t end;

	assert_true(opens(header, &new_passphrase));
	assert_int_equal(header->flaw.kind, ERROR_NONE);
	assert_true(version == 1 || luks_json_is(header->json, "unknown", "kept"));
	assert_int_equal(luks_metadata_keyslot(header->json, NEW_SLOT, &slot, &error), 0);
	end = slot.offset_bytes + luks_material_bytes(KEY_BYTES);
	assert_true(memcmp(disk->bytes + start, durable[0] + start, slot.offset_bytes - start) ==
		    0);
	assert_true(memcmp(disk->bytes + end, durable[0] + end, DISK_BYTES - end) == 0);
	luks_header_free(header);
}

static void sweep(struct engine *engine, unsigned version, int damaged_copy)
{
	struct memory_device *disk = memory_device_open(engine, DISK_BYTES, DISK_BYTES, 512);
	uint64_t seed = 1;
	struct error error;

	make_volume(disk, version);
	if (damaged_copy != NO_DAMAGE)
		disk->bytes[(uint64_t)damaged_copy * LUKS2_COPY_MIN_BYTES + 5000] ^= 1;
	add_keyslot(disk);
	check_result(disk, version);
	for (unsigned cut = 0; cut < flushes * CUTS_BETWEEN_FLUSHES; cut++) {
		struct luks_header *header;

		/* Any of the sectors that were written since the last flush may have arrived. */
		for (uint64_t at = 0; at < DISK_BYTES; at += 512)
			memcpy(disk->bytes + at,
			       durable[cut / CUTS_BETWEEN_FLUSHES +
				       (next_random(&seed) >> 20 & 1)] +
				       at,
			       512);
		header = load(disk);
		assert_true(opens(header, &old_passphrase));
		if (version == 2 && luks_json_entry(header->json, "keyslots", NEW_SLOT))
			assert_true(opens(header, &new_passphrase));
		luks_header_free(header);
	}
	assert_int_equal(device_close(disk->adapted, &error), 0);
}

static void test_luks1_keeps_the_old_key(void **engine)
{
	sweep(*engine, 1, NO_DAMAGE);
}

static void test_luks2_has_the_old_metadata_or_the_new(void **engine)
{
	sweep(*engine, 2, NO_DAMAGE);
}

static void test_the_only_sound_copy_is_written_last(void **engine)
{
	sweep(*engine, 2, 0);
	sweep(*engine, 2, 1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_luks1_keeps_the_old_key),
		cmocka_unit_test(test_luks2_has_the_old_metadata_or_the_new),
		cmocka_unit_test(test_the_only_sound_copy_is_written_last),
	};

	return cmocka_run_group_tests(tests, engine_set_up, engine_tear_down);
}
