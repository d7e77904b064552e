/* SPDX-License-Identifier: GPL-2.0-or-later */
/* dm-integrity volumes that were closed, or left with a journal or a bitmap. An input damages one.
 */
#include <stdlib.h>
#include <string.h>

#include "block/adapt.h"
#include "block/blocking.h"
#include "crypto/secret.h"
#include "disk.h"
#include "target/integrity/integrity.h"
#include "target/integrity/journal.h"

#define BLOCKS 32
#define SIZE_BYTES ((uint64_t)BLOCKS * SECTOR_BYTES)
#define TAG_BYTES 200 /* It makes for small sections. */

enum {
	CLOSED,
	JOURNAL,
	BITMAP,
	KEYED_JOURNAL,
	DISK_COUNT
};

static struct fuzz_disk *disks[DISK_COUNT];
static uint8_t versions[2][BLOCKS][SECTOR_BYTES];
static struct integrity_journal_keys keys; /* Of the disk at hand. */

static void choose_keys(uint64_t disk)
{
	static uint8_t bytes[16] = {1};
	static const struct secret key = {bytes, .length = sizeof(bytes)};

	keys = (struct integrity_journal_keys){0};
	if (disk == KEYED_JOURNAL)
		keys = (struct integrity_journal_keys){"hmac(sha256)", "ctr(aes)", &key, &key};
}

static struct device *open_volume(struct device *lower, enum integrity_mode mode,
				  const struct integrity_layout *new_layout, struct error *error)
{
	struct integrity_parameters parameters = {mode, "crc32c", TAG_BYTES, .journal_keys = keys,
						  .new_layout = new_layout};
	const struct line line = {&integrity_target,
				  SIZE_BYTES,
				  &parameters,
				  .inputs = &(struct line_input){.device = lower},
				  1,
				  SECTOR_BYTES};

	return device_adapt(
		line.target->open(&line, &(struct target_context){.engine = fuzz_engine()}, error),
		error);
}

static struct fuzz_disk *make_closed(void)
{
	struct integrity_layout layout = {
		INTEGRITY_FIXED_PADDING,   SECTOR_BYTES, TAG_BYTES, 4, 4, 2, SIZE_BYTES,
		.tagged_bytes = SIZE_BYTES};
	struct integrity_journal journal = {.layout = &layout};
	struct fuzz_disk *disk;
	struct device *volume;
	struct error error;

	if (keys.mac)
		layout.flags |= INTEGRITY_JOURNAL_MAC;
	integrity_layout_derive(&layout);
	fuzz_expect(integrity_seal_attach(&layout, &keys, &error), &error);
	disk = fuzz_disk_create(integrity_extent_bytes(&layout) / SECTOR_BYTES, SECTOR_BYTES);
	journal.device = fuzz_disk_present(disk, false, false);
	fuzz_expect(integrity_journal_format(&journal, &error), &error);
	free(journal.buffer);
	fuzz_expect(integrity_layout_store(&layout, journal.device, 0, &error), &error);
	integrity_seal_detach(&layout);
	volume = open_volume(journal.device, INTEGRITY_DIRECT, &layout, &error);
	fuzz_expect(volume ? device_write(volume, 0, versions[0], SIZE_BYTES, &error) : -1, &error);
	fuzz_expect(device_close(volume, &error), &error);
	return disk;
}

static struct fuzz_disk *make_crashed(enum integrity_mode mode)
{
	struct fuzz_disk *disk = make_closed(), *crashed;
	struct error error;
	struct device *volume =
		open_volume(fuzz_disk_present(disk, false, false), mode, NULL, &error);

	fuzz_expect(volume ? device_write(volume, 0, versions[1], SIZE_BYTES / 2, &error) : -1,
		    &error);
	/* The second waits for the first one's blocks to be in their places. */
	fuzz_expect(device_flush(volume, &error), &error);
	fuzz_expect(device_flush(volume, &error), &error);
	crashed = fuzz_disk_freeze(disk);
	fuzz_expect(device_close(volume, &error), &error);
	fuzz_disk_destroy(disk);
	return crashed;
}

void fuzz_set_up(void)
{
	for (unsigned i = 0; i < 2 * BLOCKS; i++)
		memset(versions[i / BLOCKS][i % BLOCKS], (int)i + 1, SECTOR_BYTES);
	disks[CLOSED] = make_closed();
	disks[JOURNAL] = make_crashed(INTEGRITY_JOURNAL);
	disks[BITMAP] = make_crashed(INTEGRITY_BITMAP);
	choose_keys(KEYED_JOURNAL);
	disks[KEYED_JOURNAL] = make_crashed(INTEGRITY_JOURNAL);
}

void fuzz_make_seeds(void)
{
	for (unsigned i = 0; i < 3 * DISK_COUNT; i++) {
		/* The superblock, the first entry or the bitmap, and the first mark. */
		fuzz_put_number(i % DISK_COUNT, 1);
		fuzz_disk_put_damage(disks[i % DISK_COUNT], i < DISK_COUNT ? 0 : 8,
				     i < 2 * DISK_COUNT ? 0 : SECTOR_BYTES - 8,
				     i < 2 * DISK_COUNT ? 40 : 8);
		fuzz_end_seed();
	}
}

/* Whatever passes verification was once written there. */
static void read_all(struct device *volume, bool is_verified)
{
	uint8_t block[SECTOR_BYTES];
	struct error error = {0};

	for (uint64_t i = 0; i < BLOCKS; i++) {
		if (device_read(volume, i * SECTOR_BYTES, block, SECTOR_BYTES, &error) < 0)
			fuzz_check_error(&error);
		else if (is_verified)
			assert(memcmp(block, versions[0][i], SECTOR_BYTES) == 0 ||
			       memcmp(block, versions[1][i], SECTOR_BYTES) == 0);
	}
}

void fuzz_run(struct fuzz_input *input)
{
	const uint64_t which = fuzz_take_number(input, 1) % DISK_COUNT;
	struct fuzz_disk *disk = fuzz_disk_copy(disks[which]);
	struct integrity_layout layout = {0};
	struct error error = {0};

	choose_keys(which);
	fuzz_disk_damage(disk, input);
	for (unsigned writes = 0; writes < 2; writes++) {
		struct device *lower = fuzz_disk_present(disk, !writes, false);
		struct device *volume = NULL;

		if (writes || integrity_layout_load(&layout, lower, 0, &error) == 0)
			volume = open_volume(lower, INTEGRITY_JOURNAL, NULL, &error);
		if (volume)
			read_all(volume, !(layout.flags &
					   (INTEGRITY_RECALCULATING | INTEGRITY_DIRTY_BITMAP)));
		if (!volume || device_close(volume, &error) < 0)
			fuzz_check_error(&error);
		assert(writes || !disk->changes);
	}
	fuzz_disk_destroy(disk);
}
