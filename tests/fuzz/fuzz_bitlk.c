/* SPDX-License-Identifier: GPL-2.0-or-later */
/* BitLocker's metadata, maps, logs and key files. An input is a key file, and damage to a disk. */
#include <stdlib.h>
#include <zlib.h>

#include "crypto/sector_cipher.h"
#include "disk.h"
#include "format/bitlk/layout.h"
#include "format/bitlk/secrets.h"
#include "util/bytes.h"

#define BLOCK_BYTES UINT64_C(4096)
#define BLOCKS 64
#define LOG_BLOCK 3
#define COPY_BLOCK 4
#define INDEX_BLOCK 1
#define MAP_BLOCK 2
#define BOOT_BLOCK 60
#define HASHED_BYTES 208
#define INDEX_BYTES 64
#define PART_BYTES UINT64_C(64) /* Of the map's header, and of each of its records. */
#define LOG_HEADER_BYTES UINT64_C(32)
#define SAMPLES_BYTES UINT64_C(512)
#define ENTRY_BYTES (SAMPLES_BYTES + 2 * LOG_HEADER_BYTES)

static struct fuzz_disk *original;
static struct sector_cipher *cipher;

static void put_checksum(uint8_t *piece, size_t bytes, size_t offset)
{
	put_le32(piece + offset, 0);
	put_le32(piece + offset, (uint32_t)crc32_z(0, piece, bytes));
}

/* So that damage gets past them. */
static void put_checksums(struct fuzz_disk *disk)
{
	uint8_t *copy = fuzz_disk_edit(disk, COPY_BLOCK);
	uint8_t *map = fuzz_disk_edit(disk, MAP_BLOCK);

	put_le32(copy + HASHED_BYTES + 4, (uint32_t)crc32_z(0, copy, HASHED_BYTES));
	put_checksum(fuzz_disk_edit(disk, INDEX_BLOCK), INDEX_BYTES, 36);
	for (size_t i = 0; i < 3; i++)
		put_checksum(map + i * PART_BYTES, PART_BYTES, i ? 32 : 56);
	for (size_t i = 0; i < 2; i++) {
		uint8_t *entry =
			fuzz_disk_edit(disk, LOG_BLOCK) + LOG_HEADER_BYTES + i * ENTRY_BYTES;

		put_le32(entry + 24, (uint32_t)crc32_z(0, entry + LOG_HEADER_BYTES, SAMPLES_BYTES));
		put_le32(entry + 28, (uint32_t)crc32_z(0, entry, 28));
	}
}

static uint8_t *put_entry(uint8_t *to, uint16_t bytes, uint16_t role, uint16_t type)
{
	return put_le16(put_le16(put_le16(put_le16(to, bytes), role), type), 1);
}

/* Its second entry names the second chunk. */
static void put_log(uint8_t *log)
{
	memcpy(log, "OLRDHEVF2", 10);
	for (size_t i = 0; i < 2; i++) {
		uint8_t *entry = log + LOG_HEADER_BYTES + i * ENTRY_BYTES;

		put_le64(put_le64(put_le32(entry, LOG_HEADER_BYTES), i), i * 4 * BLOCK_BYTES);
		put_le32(entry + 20, SAMPLES_BYTES);
		entry[LOG_HEADER_BYTES] = 1;
	}
}

static void put_maps(uint8_t *index, uint8_t *map)
{
	put_le16((uint8_t *)mempcpy(index, "FVE-EOW", 8) + 2, INDEX_BYTES);
	put_le32(index + 20, 4 * BLOCK_BYTES);
	put_le32(put_le32(index + 24, 2 * (LOG_HEADER_BYTES + ENTRY_BYTES)), ENTRY_BYTES);
	put_le32(index + 32, 1);
	put_le64(index + 56, MAP_BLOCK * BLOCK_BYTES);
	put_le32((uint8_t *)mempcpy(map, "FVE-EOWBM", 10) + 2, 3 * PART_BYTES);
	put_le64(put_le64(map + 28, BLOCKS * BLOCK_BYTES), LOG_BLOCK * BLOCK_BYTES);
	for (size_t i = 1; i <= 2; i++) {
		uint8_t *record = map + i * PART_BYTES;

		put_le32(map + 40 + 4 * i, (uint32_t)(i * PART_BYTES));
		put_le32(put_le32((uint8_t *)mempcpy(record, "FVE-EOWBR", 10) + 2, PART_BYTES), 16);
		put_le16(record + 36, 0x5a5a);
	}
}

void fuzz_set_up(void)
{
	uint8_t *boot, *copy, key[16] = {1};
	struct error error;

	cipher = sector_cipher_new(
		&(struct sector_cipher_spec){"aes-cbc-eboiv",
					     &(struct secret){key, .length = sizeof(key)},
					     SECTOR_BYTES, .contexts = 1},
		&error);
	fuzz_expect(cipher ? 0 : -1, &error);
	original = fuzz_disk_create(BLOCKS, BLOCK_BYTES);
	boot = fuzz_disk_edit(original, 0);
	copy = fuzz_disk_edit(original, COPY_BLOCK);
	put_le16(mempcpy(boot + 3, "-FVE-FS-", 8), SECTOR_BYTES);
	put_le64(put_le64(boot + 160, UINT64_C(0x4d0edd8092a84d3b)), UINT64_C(0xd8ae4e28e3b14e9e));
	put_le64(boot + 200, INDEX_BLOCK * BLOCK_BYTES);
	put_le16(put_le16(mempcpy(copy, "-FVE-FS-", 8), HASHED_BYTES / 16), 2);
	put_le64(put_le16(put_le16(copy + 12, 4), 4), BLOCKS * BLOCK_BYTES);
	put_le32(copy + 28, 16);
	for (size_t i = 0; i < BITLK_COPIES; i++) {
		put_le64(boot + 176 + 8 * i, COPY_BLOCK * BLOCK_BYTES + i * BITLK_COPY_BYTES);
		put_le64(copy + 32 + 8 * i, COPY_BLOCK * BLOCK_BYTES + i * BITLK_COPY_BYTES);
	}
	put_le32(put_le64(copy + 56, BOOT_BLOCK * BLOCK_BYTES), HASHED_BYTES - 64);
	put_le16(copy + 100, 0x8004);
	put_entry(put_entry(copy + 112, 80, 2, BITLK_PROTECTOR) + 28, 44, 0, BITLK_KEY);
	put_le32(put_entry(copy + 192, 16, 7, BITLK_TEXT), 0xdd12d83d);
	put_maps(fuzz_disk_edit(original, INDEX_BLOCK), fuzz_disk_edit(original, MAP_BLOCK));
	put_log(fuzz_disk_edit(original, LOG_BLOCK));
	put_checksums(original);
}

static void seed(const void *key, size_t key_bytes, uint64_t block)
{
	fuzz_put_number(key_bytes, 1);
	fuzz_put(key, key_bytes);
	fuzz_disk_put_damage(original, block, 0, HASHED_BYTES + 8);
	fuzz_end_seed();
}

void fuzz_make_seeds(void)
{
	uint8_t file[124] = {[8] = 48};

	put_entry(put_entry(file + 48, 76, 6, BITLK_EXTERNAL_KEY) + 24, 44, 0, BITLK_KEY);
	seed(file, sizeof(file), 0);
	seed("000011-000022-000033-000044-000055-000066-000077-000088\n", 56, COPY_BLOCK);
	seed("\xf0\x9f\x94\x91 \xc3\xa4", 7, INDEX_BLOCK);
	seed("", 0, MAP_BLOCK);
	seed("", 0, LOG_BLOCK);
}

static void parse_key(struct fuzz_input part)
{
	const struct bitlk_bytes file = {part.data, part.bytes};
	const uint8_t *key = bitlk_parse_startup_key(file);
	uint8_t recovery[BITLK_RECOVERY_BYTES];
	struct error error = {0};
	struct secret *password = bitlk_encode_password(file, &error);
	const int mistyped = bitlk_parse_recovery_password(file, recovery);

	assert(!key || key + BITLK_KEY_BYTES <= file.start + file.length);
	assert(mistyped <= 8);
	if (!password)
		fuzz_check_error(&error);
	assert(!password || password->length <= 2 * file.length);
	secret_free(password);
}

static struct sector_cipher *get_cipher(void *context, struct error *error)
{
	return cipher;
}

/* The runs are whole sectors that fill the volume, and none leads to a copy of the metadata. */
static void check_layout(struct device *device, const struct bitlk_metadata *metadata, bool guesses)
{
	struct bitlk_runs volume = {0};
	struct error error = {0};
	const struct bitlk_survey_options options = {guesses, .get_cipher = get_cipher};
	const int status = bitlk_lay_out(device, metadata, &options, &volume, &error);
	uint64_t total_bytes = 0;

	for (size_t i = 0; status == 0 && i < volume.count; i++) {
		const struct bitlk_run *run = &volume.runs[i];

		assert(run->start_bytes < run->end_bytes && run->end_bytes <= device->size_bytes);
		assert((run->start_bytes | run->end_bytes) % metadata->sector_bytes == 0);
		for (size_t copy = 0; run->kind < BITLK_RUN_HIDDEN && copy < BITLK_COPIES; copy++)
			assert(run->end_bytes <= metadata->copy_offsets[copy] ||
			       run->start_bytes >=
				       metadata->copy_offsets[copy] + metadata->copy_bytes);
		total_bytes += run->end_bytes - run->start_bytes;
	}
	if (status < 0)
		fuzz_check_error(&error);
	assert(status < 0 || total_bytes == round_down(device->size_bytes, metadata->sector_bytes));
	free(volume.runs);
}

void fuzz_run(struct fuzz_input *input)
{
	struct fuzz_disk *disk = fuzz_disk_copy(original);
	const struct bitlk_metadata *metadata;
	struct arena arena = {0};
	struct error error = {0};
	struct device *device;

	parse_key(fuzz_take_part(input, fuzz_take_number(input, 1)));
	fuzz_disk_damage(disk, input);
	put_checksums(disk);
	device = fuzz_disk_present(disk, true, false);
	metadata = bitlk_read_metadata(device, &arena, &error);
	if (metadata) {
		fuzz_expect(bitlk_decode_text(metadata->description, &arena, &error) ? 0 : -1,
			    &error);
		for (unsigned i = 0; i < metadata->protector_count; i++)
			bitlk_find_key(metadata->protectors[i].entries);
		check_layout(device, metadata, false);
		check_layout(device, metadata, true);
	} else {
		fuzz_check_error(&error);
	}
	arena_empty(&arena);
	fuzz_disk_destroy(disk);
}
