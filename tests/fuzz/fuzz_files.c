/* SPDX-License-Identifier: GPL-2.0-or-later */
/* File systems. An input picks an image and damages it. All that is in it is then read. */
#include <archive.h>
#include <archive_entry.h>
#include <err.h>
#include <stdlib.h>
#include <string.h>

#include "disk.h"
#include "files/walk.h"

#define BLOCK_BYTES 4096
#define SEEDS_PER_IMAGE 48
/* Damage can make files long, and folders full. */
#define ENTRIES_MAX 300
#define READ_BYTES (64 * KIB)

/*
 * Each is tests/data/files/NAME.tar.xz, a sparse tar of one small image with a little of everything
 * in it. A script beside it makes it.
 */
static struct image {
	const char *type, *name;
	struct fuzz_disk *disk;
} images[] = {
	{.type = "ext4", .name = "ext4"},	    {.type = "ext3", .name = "ext3"},
	{.type = "btrfs", .name = "btrfs"},	    {.type = "xfs", .name = "xfs"},
	{.type = "erofs", .name = "erofs-lz4"},	    {.type = "erofs", .name = "erofs-lzma"},
	{.type = "erofs", .name = "erofs-deflate"}, {.type = "erofs", .name = "erofs-chunks"},
	{.type = "erofs", .name = "erofs-48bit"},   {.type = "erofs", .name = "erofs-metabox"},
	{.type = "exfat", .name = "exfat"},	    {.type = "vfat", .name = "vfat"},
	{.type = "ntfs", .name = "ntfs"},
	/* End of the images. */
};

static void store(struct fuzz_disk *disk, uint64_t offset_bytes, const uint8_t *data, size_t bytes)
{
	for (size_t part_bytes; bytes; bytes -= part_bytes) {
		part_bytes = min_u64(bytes, BLOCK_BYTES - offset_bytes % BLOCK_BYTES);
		if (memcmp(data, fuzz_engine()->zeros, part_bytes))
			memcpy(fuzz_disk_edit(disk, offset_bytes / BLOCK_BYTES) +
				       offset_bytes % BLOCK_BYTES,
			       data, part_bytes);
		data += part_bytes;
		offset_bytes += part_bytes;
	}
}

static struct fuzz_disk *load_image(const char *name)
{
	struct archive *archive = archive_read_new();
	struct archive_entry *entry;
	struct fuzz_disk *disk;
	la_int64_t offset_bytes;
	const void *data;
	size_t bytes;
	char *path;

	assert(archive && asprintf(&path, "%s/%s.tar.xz", IMAGES_FOLDER, name) > 0);
	archive_read_support_filter_xz(archive);
	archive_read_support_format_tar(archive);
	if (archive_read_open_filename(archive, path, BLOCK_BYTES) ||
	    archive_read_next_header(archive, &entry))
		errx(1, "%s: %s", path, archive_error_string(archive));
	disk = fuzz_disk_create(round_up((uint64_t)archive_entry_size(entry), BLOCK_BYTES) /
					BLOCK_BYTES,
				BLOCK_BYTES);
	while (!archive_read_data_block(archive, &data, &bytes, &offset_bytes))
		store(disk, (uint64_t)offset_bytes, data, bytes);
	archive_read_free(archive);
	free(path);
	return disk;
}

struct reader {
	struct walk walk;
	unsigned entries;
};

static void note(struct reader *reader, int status, struct error *error)
{
	if (status < 0) {
		fuzz_check_error(error);
		reader->walk.problems++;
	}
}

static void read_ends(struct reader *reader, const struct inode *file, struct error *error)
{
	static uint8_t data[READ_BYTES];
	size_t bytes = min_u64(file->size_bytes, sizeof(data));

	note(reader, files_read(reader->walk.fs, file, 0, data, bytes, error), error);
	if (file->size_bytes > bytes)
		note(reader,
		     files_read(reader->walk.fs, file, file->size_bytes - bytes, data, bytes,
				error),
		     error);
}

static int check_extent(struct extent_sink *sink, const struct file_extent *extent,
			struct error *error)
{
	assert(extent->length_bytes && extent->offset_bytes >= sink->start_bytes);
	sink->start_bytes = extent->offset_bytes + extent->length_bytes;
	return 0;
}

static int visit(struct walk *walk, const struct walk_entry *entry, struct error *error)
{
	struct reader *reader = CONTAINER_OF(walk, struct reader, walk);
	struct extent_sink layout = {0, 64 * MIB, true, check_extent};
	char target[FILE_LINK_MAX_BYTES];
	struct buffer xattrs = {0};
	struct inode found;

	if (++reader->entries > ENTRIES_MAX)
		return error_set(error, ERROR_IO, "that is enough");
	assert(*entry->name && strcmp(entry->name, ".") && strcmp(entry->name, ".."));
	note(reader, files_get_xattrs(walk->fs, entry->inode, &xattrs, error), error);
	buffer_release(&xattrs);
	if (reader->entries % 4 == 1)
		note(reader, files_resolve(walk->fs, entry->path, false, &found, error), error);
	if (S_ISLNK(entry->inode->mode))
		note(reader, files_read_link(walk->fs, entry->inode, target, error), error);
	if (S_ISREG(entry->inode->mode) && !entry->inode->withheld) {
		note(reader, files_map(walk->fs, entry->inode, &layout, error), error);
		read_ends(reader, entry->inode, error);
	}
	return 0;
}

/* Returns whether it opened, had something in it, and showed no damage. */
static bool read_all(const struct image *image, struct fuzz_disk *disk,
		     const struct file_system_options *options)
{
	struct reader reader = {.walk = {.recursive = true, .visit = visit}};
	struct error error = {0};
	struct inode root;

	reader.walk.fs = file_system_open(fuzz_disk_present(disk, true, false), image->type,
					  options, &error);
	if (!reader.walk.fs || files_resolve(reader.walk.fs, "/", true, &root, &error) ||
	    walk_run(&reader.walk, "/", &root, &error))
		fuzz_check_error(&error);
	file_system_close(reader.walk.fs);
	return reader.entries && !reader.walk.problems;
}

void fuzz_set_up(void)
{
	for (struct image *image = images; image < images + ARRAY_LENGTH(images); image++) {
		image->disk = load_image(image->name);
		if (!read_all(image, image->disk, &(struct file_system_options){0}))
			errx(1, "the image %s cannot be read even without damage", image->name);
	}
}

void fuzz_make_seeds(void)
{
	for (size_t i = 0; i < ARRAY_LENGTH(images); i++) {
		const struct fuzz_disk *disk = images[i].disk;
		uint64_t stored = 0, seen = 0;

		for (uint64_t block = 0; block < disk->blocks; block++)
			stored += disk->table[block].bytes != NULL;
		for (uint64_t block = 0; block < disk->blocks; block++) {
			const uint8_t *bytes = disk->table[block].bytes;
			uint32_t start = 0;

			if (!bytes || seen++ % (stored / SEEDS_PER_IMAGE + 1))
				continue;
			while (start < BLOCK_BYTES - 512 && !bytes[start])
				start++;
			fuzz_put_number(i, 1);
			fuzz_put_number(1, 1);
			fuzz_disk_put_damage(disk, block, start, 512);
			fuzz_end_seed();
		}
	}
}

void fuzz_run(struct fuzz_input *input)
{
	const struct image *image = &images[fuzz_take_number(input, 1) % ARRAY_LENGTH(images)];
	const uint64_t flags = fuzz_take_number(input, 1);
	struct fuzz_disk *disk = fuzz_disk_copy(image->disk);

	fuzz_disk_damage(disk, input);
	read_all(image, disk,
		 &(struct file_system_options){.skip_checksums = flags & 1, .salvage = flags & 2});
	assert(!disk->changes);
	fuzz_disk_destroy(disk);
}
