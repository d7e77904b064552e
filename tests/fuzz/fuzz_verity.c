/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Verified images with data, superblock, tree and FEC on one disk, which the input damages. */
#include <stdlib.h>
#include <string.h>

#include "block/adapt.h"
#include "block/blocking.h"
#include "block/memory_device.h"
#include "disk.h"
#include "target/verity/audit.h"
#include "target/verity/build.h"
#include "target/verity/parity.h"
#include "target/verity/verity.h"

#define SECTOR_BYTES 512
#define READ_BYTES (16 * KIB)
/* Each may cost a repair that fails. */
#define FAILED_READS_MAX 3

enum mode {
	IGNORE_CORRUPTION = 1 << 0,
	IGNORE_ZERO_BLOCKS = 1 << 1,
	CHECK_AT_MOST_ONCE = 1 << 2,
	AUDIT = 1 << 3,
};

static struct sample {
	const char *hash;
	uint32_t format, data_block_bytes, hash_block_bytes, data_blocks, salt_bytes, roots;

	struct verity_image image; /* Stopped, and so good only for its numbers. */
	struct fuzz_disk *disk;
} samples[] = {
	{"sha256", 1, 512, 512, 260, 32, .roots = 2}, {"sha512", 1, 512, 512, 70, 0, .roots = 8},
	{"sha256", 1, 4096, 4096, 5, 7, .roots = 24}, {"sha1", 0, 512, 1024, 40, 256, .roots = 0},
	{"sha256", 1, 1024, 512, 17, 32, .roots = 0}, {"sha256", 0, 512, 512, 1, 1, .roots = 3},
};

static const struct copy_options unreported;

static uint64_t superblock_sector(const struct sample *sample)
{
	return sample->image.geometry.data_bytes / SECTOR_BYTES;
}

static void build(struct sample *sample)
{
	struct verity_image *image = &sample->image;
	struct verity_parameters parameters = {
		.format = sample->format,
		.data_block_bytes = sample->data_block_bytes,
		.hash_block_bytes = sample->hash_block_bytes,
		.data_blocks = sample->data_blocks,
		.salt_bytes = sample->salt_bytes,
		.has_superblock = true,
		.hash_offset_bytes = (uint64_t)sample->data_blocks * sample->data_block_bytes,
	};
	struct error error;
	uint64_t end_bytes;

	memcpy(parameters.hash, sample->hash, strlen(sample->hash));
	fill_with_noise(parameters.salt, parameters.salt_bytes, 1);
	fuzz_expect(verity_geometry_init(&image->geometry, &parameters, ERROR_USAGE, &error),
		    &error);
	end_bytes = image->geometry.tree_end_bytes;
	image->fec = (struct verity_fec){.offset_bytes = end_bytes, .roots = sample->roots};
	if (sample->roots) {
		verity_fec_lay_out(&image->fec, &image->geometry, end_bytes);
		end_bytes += verity_fec_bytes(&image->fec, &image->geometry);
	}
	sample->disk = fuzz_disk_create(end_bytes / SECTOR_BYTES, SECTOR_BYTES);
	for (uint64_t sector = 0; sector < superblock_sector(sample); sector++) {
		bool is_zero = sector * SECTOR_BYTES / sample->data_block_bytes % 4 == 3;

		fill_with_noise(fuzz_disk_edit(sample->disk, sector), is_zero ? 0 : SECTOR_BYTES,
				sector);
	}
	verity_superblock_encode(fuzz_disk_edit(sample->disk, superblock_sector(sample)),
				 &parameters);
	image->data = image->hash = fuzz_disk_present(sample->disk, false, false);
	image->fec.device = sample->roots ? image->data : NULL;
	fuzz_expect(verity_image_start(image, &error) ||
			    verity_build_tree(image, &unreported, &error) ||
			    (sample->roots && verity_write_parity(image, &unreported, &error)),
		    &error);
	verity_image_stop(image);
}

void fuzz_set_up(void)
{
	for (size_t i = 0; i < ARRAY_LENGTH(samples); i++)
		build(&samples[i]);
}

void fuzz_make_seeds(void)
{
	for (size_t i = 0; i < 2 * ARRAY_LENGTH(samples); i++) {
		const struct sample *sample = &samples[i / 2];
		const struct verity_geometry *geometry = &sample->image.geometry;

		fuzz_put_number(i / 2, 1);
		fuzz_put_number(i % 2 ? AUDIT : 0, 1);
		if (i % 2)
			fuzz_disk_put_damage(sample->disk, superblock_sector(sample), 0, 96);
		fuzz_disk_put_damage(sample->disk, 0, 0, 16);
		if (geometry->top) {
			fuzz_disk_put_damage(sample->disk,
					     geometry->tree_offset_bytes / SECTOR_BYTES, 0, 16);
			fuzz_disk_put_damage(sample->disk,
					     geometry->tree_end_bytes / SECTOR_BYTES - 1, 0, 16);
		}
		fuzz_disk_put_damage(sample->disk, sample->disk->blocks - 1, 0, 8);
		fuzz_end_seed();
	}
}

static void check_identity(const struct verity_parameters *parameters)
{
	uint8_t encoded[VERITY_SUPERBLOCK_BYTES];
	struct verity_parameters again;
	struct error error;

	verity_superblock_encode(encoded, parameters);
	fuzz_expect(verity_superblock_decode(encoded, &again, &error), &error);
	assert(again.format == parameters->format && again.data_blocks == parameters->data_blocks &&
	       again.data_block_bytes == parameters->data_block_bytes &&
	       again.hash_block_bytes == parameters->hash_block_bytes &&
	       again.salt_bytes == parameters->salt_bytes &&
	       !strcmp(again.hash, parameters->hash) &&
	       !memcmp(again.salt, parameters->salt, again.salt_bytes));
}

/* The steps by which a volume finds its image, given the right root hash and FEC options. */
static bool locate(const struct sample *sample, struct fuzz_disk *disk, struct verity_image *image)
{
	const uint8_t *superblock = fuzz_disk_peek(disk, superblock_sector(sample));
	struct verity_parameters parameters = sample->image.geometry.parameters;
	const struct verity_geometry *geometry = &image->geometry;
	struct device *device = fuzz_disk_present(disk, true, false);
	struct error error = {0};

	*image = (struct verity_image){.data = device, .hash = device, .fec = sample->image.fec};
	memcpy(image->root, sample->image.root, sizeof(image->root));
	if (!verity_superblock_present(superblock))
		return false;
	if (verity_superblock_decode(superblock, &parameters, &error) ||
	    verity_geometry_init(&image->geometry, &parameters, ERROR_DAMAGED, &error)) {
		fuzz_check_error(&error);
		return false;
	}
	check_identity(&parameters);
	assert(geometry->top <= VERITY_TOP_MAX && geometry->data_bytes &&
	       geometry->tree_end_bytes >= geometry->tree_offset_bytes);
	if (geometry->digest_bytes != sample->image.geometry.digest_bytes ||
	    geometry->data_bytes > device->size_bytes ||
	    (geometry->top && geometry->tree_end_bytes > device->size_bytes))
		return false;
	if (!sample->roots)
		return true;
	image->fec.device = device;
	verity_fec_lay_out(&image->fec, geometry, image->fec.offset_bytes);
	return parameters.data_block_bytes == parameters.hash_block_bytes &&
	       (!geometry->top || geometry->tree_end_bytes <= image->fec.offset_bytes) &&
	       device_contains(device, image->fec.offset_bytes,
			       verity_fec_bytes(&image->fec, geometry));
}

/* A superblock that changes this can pass the tree off as data. Only options guard against that. */
static bool has_same_shape(const struct verity_geometry *a, const struct verity_geometry *b)
{
	return a->top == b->top && a->parameters.data_block_bytes == b->parameters.data_block_bytes;
}

/* Returns whether every read succeeded. */
static bool read_all(const struct sample *sample, const struct verity_image *image, unsigned mode)
{
	const struct verity_layer_options options = {
		.ignore_corruption = mode & IGNORE_CORRUPTION,
		.ignore_zero_blocks = mode & IGNORE_ZERO_BLOCKS,
		.check_at_most_once = mode & CHECK_AT_MOST_ONCE,
	};
	const bool vouches = !options.ignore_corruption &&
			     has_same_shape(&image->geometry, &sample->image.geometry);
	struct error error = {0};
	struct device *device = device_adapt(verity_layer_open(image, &options, &error), &error);
	unsigned failures = 0;
	uint8_t data[READ_BYTES];

	if (!device) {
		fuzz_check_error(&error);
		return false;
	}
	for (uint64_t at = 0; at < device->size_bytes && failures < FAILED_READS_MAX;
	     at += READ_BYTES) {
		uint64_t length_bytes = min_u64(READ_BYTES, device->size_bytes - at);

		if (device_read(device, at, data, length_bytes, &error)) {
			fuzz_check_error(&error);
			failures++;
			continue;
		}
		for (uint64_t i = 0; vouches && i < length_bytes; i += SECTOR_BYTES)
			assert(!memcmp(data + i,
				       fuzz_disk_peek(sample->disk, (at + i) / SECTOR_BYTES),
				       SECTOR_BYTES));
	}
	fuzz_expect(device_close(device, &error), &error);
	return !failures;
}

static void count_fault(void *count, const struct verity_fault *fault)
{
	assert(fault->length_bytes &&
	       device_contains(fault->device, fault->offset_bytes, fault->length_bytes));
	++*(unsigned *)count;
}

/* How many of the image's blocks are damaged. Any in the superblock or the FEC count as all. */
static uint64_t count_damage(const struct sample *sample, const struct fuzz_disk *disk)
{
	const uint64_t block_sectors = sample->data_block_bytes / SECTOR_BYTES;
	uint64_t count = 0, last = UINT64_MAX;

	for (uint64_t sector = 0; sector < disk->blocks; sector++) {
		if (!fuzz_disk_differs(disk, sample->disk, sector))
			continue;
		if (sector == superblock_sector(sample) ||
		    sector * SECTOR_BYTES >= sample->image.fec.offset_bytes)
			return UINT64_MAX;
		count += sector / block_sectors != last;
		last = sector / block_sectors;
	}
	return count;
}

static void examine(const struct sample *sample, const struct verity_image *image, unsigned mode,
		    uint64_t damage)
{
	const bool all_read = read_all(sample, image, mode);
	unsigned faults = 0;
	const struct verity_audit_options options = {mode & IGNORE_ZERO_BLOCKS, &unreported,
						     count_fault, &faults};
	struct error error = {0};

	assert(all_read || damage > sample->roots / 2);
	if (!(mode & AUDIT))
		return;
	if (verity_audit(image, &options, &error)) {
		assert(damage);
		fuzz_check_error(&error);
		return;
	}
	assert(faults || all_read);
	assert(damage || !faults);
	assert(faults || !damage || damage == UINT64_MAX || options.ignore_zero_blocks);
}

void fuzz_run(struct fuzz_input *input)
{
	const struct sample *sample = &samples[fuzz_take_number(input, 1) % ARRAY_LENGTH(samples)];
	const unsigned mode = (unsigned)fuzz_take_number(input, 1);
	struct fuzz_disk *disk = fuzz_disk_copy(sample->disk);
	struct verity_image image;
	struct error error;

	fuzz_disk_damage(disk, input);
	if (locate(sample, disk, &image)) {
		fuzz_expect(verity_image_start(&image, &error), &error);
		examine(sample, &image, mode, count_damage(sample, disk));
		verity_image_stop(&image);
	} else {
		assert(count_damage(sample, disk) == UINT64_MAX ||
		       disk->device.size_bytes < sample->disk->device.size_bytes);
	}
	fuzz_disk_destroy(disk);
}
