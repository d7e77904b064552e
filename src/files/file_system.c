/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "files/file_system.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "files/metadata.h"
#include "files/pump.h"

/* Each reader defines NAME_file_system. */
/* clang-format off */
#define READERS(ROW) \
	ROW(btrfs) \
	ROW(erofs) \
	ROW(exfat) \
	ROW(ext4) \
	ROW(ntfs) \
	ROW(vfat) \
	ROW(xfs) \
	/* End of the readers. */
/* clang-format on */

#define DECLARE(name) extern const struct file_system_type name##_file_system;
#define ADDRESS(name) &name##_file_system,

READERS(DECLARE)

static const struct file_system_type *const types[] = {READERS(ADDRESS) NULL};

static const struct file_system_type *find_type(const char *name)
{
	for (const struct file_system_type *const *type = types; *type; type++)
		for (size_t i = 0; i < ARRAY_LENGTH((*type)->names) && (*type)->names[i]; i++)
			if (!strcmp((*type)->names[i], name))
				return *type;
	return NULL;
}

bool file_system_is_known(const char *type)
{
	return find_type(type);
}

struct file_system *file_system_open(struct device *device, const char *type,
				     const struct file_system_options *options, struct error *error)
{
	const struct file_system_type *reader = find_type(type);
	struct file_system *fs;

	if (!reader) {
		file_system_format_refusal(error, "files in %s", type);
		return NULL;
	}
	fs = calloc(1, reader->bytes);
	if (!fs) {
		error_no_memory(error);
		return NULL;
	}
	*fs = (struct file_system){.type = reader, .options = *options, .device = device};
	fs->metadata = metadata_create(device->engine, error);
	fs->pump = fs->metadata ? pump_create(fs, error) : NULL;
	if (!fs->pump || reader->open(fs, error)) {
		error_format_prefix(error, "%s: %s", device->name, type);
		file_system_close(fs);
		return NULL;
	}
	return fs;
}

void file_system_close(struct file_system *fs)
{
	if (!fs)
		return;
	pump_destroy(fs->pump);
	if (fs->type->close)
		fs->type->close(fs);
	metadata_destroy(fs->metadata);
	free(fs);
}

int file_system_read(struct file_system *fs, uint64_t offset_bytes, void *data, size_t length_bytes,
		     struct error *error)
{
	return metadata_read(fs->metadata, fs->device, offset_bytes, data, length_bytes, error);
}

static int match_name(struct name_sink *sink, const char *name, size_t name_bytes,
		      struct inode_id id, struct error *error)
{
	const struct name_finder *finder = CONTAINER_OF(sink, struct name_finder, sink);

	if (name_bytes != finder->name_bytes || memcmp(name, finder->name, name_bytes) != 0)
		return 0;
	*finder->id = id;
	return 1;
}

struct name_finder name_finder_for(const char *name, struct inode_id *id)
{
	return (struct name_finder){{match_name}, name, strlen(name), id};
}

int file_system_find_by_listing(struct file_system *fs, const struct inode *folder,
				const char *name, struct inode_id *id, struct error *error)
{
	struct name_finder finder = name_finder_for(name, id);

	return fs->type->list(fs, folder, &finder.sink, error);
}

int file_system_stale(struct file_system *fs, const char *reason, struct error *error)
{
	if (!fs->options.salvage)
		return error_set(error, ERROR_UNSUPPORTED,
				 "%s, so files may be old or inconsistent; mount a copy once to "
				 "bring it up to date, or read what is there with --salvage",
				 reason);
	engine_warn(fs->device->engine, "%s: %s, so files may be old or inconsistent",
		    fs->device->name, reason);
	fs->stale = true;
	return 0;
}

void file_system_format_refusal(struct error *error, const char *format, ...)
{
	char what[ERROR_MESSAGE_BYTES];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(what, sizeof(what), format, arguments);
	va_end(arguments);
	error_format(error, ERROR_UNSUPPORTED,
		     "Lamina cannot read %s; to get the whole volume out for another program, run "
		     "'lamina read' with the same volume options and --output FILE",
		     what);
}

int file_system_refuse_features(const struct file_system *fs, uint64_t features,
				const char *const *names, size_t name_count, struct error *error)
{
	unsigned bit;

	if (!features)
		return 0;
	bit = (unsigned)__builtin_ctzll(features);
	if (bit < name_count && names[bit])
		return file_system_refuse(error, "the %s feature %s", fs->type->names[0],
					  names[bit]);
	return file_system_refuse(error, "the unknown incompatible %s feature 0x%llx",
				  fs->type->names[0], 1ULL << bit);
}
