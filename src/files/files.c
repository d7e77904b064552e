/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "files/files.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "files/pump.h"
#include "util/bytes.h"

static void tidy_time(struct timespec *time)
{
	if (time->tv_nsec < 0 || time->tv_nsec >= (long)NS_PER_S)
		time->tv_nsec = 0;
}

int files_load(struct file_system *fs, struct inode_id id, struct inode *inode, struct error *error)
{
	uint32_t mode;

	*inode = (struct inode){.id = id};
	if (fs->type->load(fs, inode, error))
		return -1;
	mode = inode->mode &= S_IFMT | ALLPERMS;
	if (!S_ISREG(mode) && !S_ISDIR(mode) && !S_ISLNK(mode) && !S_ISCHR(mode) &&
	    !S_ISBLK(mode) && !S_ISFIFO(mode) && !S_ISSOCK(mode))
		return error_set(error, ERROR_DAMAGED,
				 "inode %" PRIu64 " is of no known type: its mode is 0%" PRIo32,
				 id.number, mode);
	if (inode->size_bytes > INT64_MAX)
		return error_set(error, ERROR_DAMAGED, "inode %" PRIu64 " has a negative size",
				 id.number);
	tidy_time(&inode->accessed);
	tidy_time(&inode->modified);
	tidy_time(&inode->changed);
	return 0;
}

int files_check_contents(const struct inode *inode, struct error *error)
{
	if (inode->encrypted) {
		error_format(error, ERROR_UNSUPPORTED,
			     "it is encrypted by the file system itself; only a system that "
			     "mounts the volume and has its key can read it");
		error->code = ENOKEY;
		return -1;
	}
	if (inode->withheld)
		return error_set(error, ERROR_UNSUPPORTED, "%s", inode->withheld);
	if (inode->size_bytes > FILE_SIZE_MAX_BYTES)
		return error_set(error, ERROR_DAMAGED,
				 "its size of %" PRIu64 " bytes is above the limit of 1 PiB",
				 inode->size_bytes);
	return 0;
}

struct files_lister {
	struct name_sink sink;
	struct buffer ids, text;
	size_t seen;
	bool has_bad_name;
};

static int take_name(struct name_sink *sink, const char *name, size_t name_bytes,
		     struct inode_id id, struct error *error)
{
	struct files_lister *lister = CONTAINER_OF(sink, struct files_lister, sink);
	const struct listed_name listed = {.id = id};
	char *text;

	if (++lister->seen > FOLDER_NAMES_MAX)
		return error_set(error, ERROR_DAMAGED, "it has more than the limit of %d names",
				 FOLDER_NAMES_MAX);
	if (!name_bytes || name_bytes > FILE_NAME_MAX_BYTES || memchr(name, '/', name_bytes) ||
	    memchr(name, '\0', name_bytes)) {
		lister->has_bad_name = true;
		return 0;
	}
	if (name_bytes <= 2 && !memcmp(name, "..", name_bytes))
		return 0;
	text = buffer_extend(&lister->text, name_bytes + 1, error);
	if (!text)
		return -1;
	*(char *)mempcpy(text, name, name_bytes) = '\0';
	return buffer_append(&lister->ids, &listed, sizeof(listed), error);
}

static int compare_names(const void *a, const void *b)
{
	const struct listed_name *left = a, *right = b;
	int order = strcmp(left->name, right->name);

	/* Of two that are the same, the first on the disk is the one that a search finds. */
	return order ? order : (left->name > right->name) - (left->name < right->name);
}

/* Returns a name that was there twice, if any. */
static const char *sort_names(struct listing *listing)
{
	char *text = listing->text.data;
	const char *repeated = NULL;
	size_t kept = 1;

	if (!listing->count)
		return NULL;
	for (size_t i = 0; i < listing->count; i++, text += strlen(text) + 1)
		listing->names[i].name = text;
	qsort(listing->names, listing->count, sizeof(*listing->names), compare_names);
	for (size_t i = 1; i < listing->count; i++) {
		if (strcmp(listing->names[i].name, listing->names[kept - 1].name))
			listing->names[kept++] = listing->names[i];
		else
			repeated = listing->names[i].name;
	}
	listing->count = kept;
	return repeated;
}

int files_list(struct file_system *fs, const struct inode *folder, struct listing *listing,
	       struct error *error)
{
	struct files_lister lister = {.sink.take = take_name};
	bool failed = files_check_contents(folder, error) ||
		      fs->type->list(fs, folder, &lister.sink, error) < 0;
	const char *repeated;

	*listing = (struct listing){lister.ids.data, lister.ids.bytes / sizeof(struct listed_name),
				    lister.text};
	repeated = sort_names(listing);
	if (failed)
		return -1;
	if (lister.has_bad_name)
		return error_set(error, ERROR_DAMAGED,
				 "it holds a name that is empty, or has a slash or a NUL in it");
	if (repeated)
		return error_set(error, ERROR_DAMAGED, "it holds the name '%s' twice", repeated);
	return 0;
}

void listing_release(struct listing *listing)
{
	free(listing->names);
	buffer_release(&listing->text);
	*listing = (struct listing){0};
}

int files_find(struct file_system *fs, const struct inode *folder, const char *name,
	       struct inode *found, struct error *error)
{
	struct inode_id id;
	int status;

	if (files_check_contents(folder, error))
		return -1;
	if (strlen(name) > FILE_NAME_MAX_BYTES)
		return 0;
	status = fs->type->find ? fs->type->find(fs, folder, name, &id, error)
				: file_system_find_by_listing(fs, folder, name, &id, error);
	if (status <= 0)
		return status;
	return files_load(fs, id, found, error) ? -1 : 1;
}

struct xattr_collector {
	struct xattr_sink sink;
	struct buffer *xattrs;
};

/* Each is the length of its value, its name with a NUL, and its value. */
static int take_xattr(struct xattr_sink *sink, const char *prefix, const char *name,
		      size_t name_bytes, const void *value, size_t value_bytes, struct error *error)
{
	struct buffer *xattrs = CONTAINER_OF(sink, struct xattr_collector, sink)->xattrs;
	size_t whole_bytes = strlen(prefix) + name_bytes;
	char *to;

	if (!whole_bytes || (name_bytes && memchr(name, '\0', name_bytes)))
		return error_set(error, ERROR_DAMAGED,
				 "it has an extended attribute with an impossible name");
	if (value_bytes > FILE_XATTRS_MAX_BYTES || xattrs->bytes > FILE_XATTRS_MAX_BYTES)
		return error_set(error, ERROR_DAMAGED,
				 "its extended attributes are above the limit of 16 MiB");
	to = buffer_extend(xattrs, sizeof(uint32_t) + whole_bytes + 1 + value_bytes, error);
	if (!to)
		return -1;
	to = stpcpy((char *)put_le32(to, (uint32_t)value_bytes), prefix);
	if (name_bytes)
		to = mempcpy(to, name, name_bytes);
	*to++ = '\0';
	if (value_bytes)
		memcpy(to, value, value_bytes);
	return 0;
}

int files_get_xattrs(struct file_system *fs, const struct inode *inode, struct buffer *xattrs,
		     struct error *error)
{
	struct xattr_collector collector = {{take_xattr}, xattrs};

	return fs->type->list_xattrs ? fs->type->list_xattrs(fs, inode, &collector.sink, error) : 0;
}

bool xattrs_next(const struct buffer *xattrs, size_t *position, struct xattr *xattr)
{
	const char *start = xattrs->data, *value;

	if (*position >= xattrs->bytes)
		return false;
	xattr->value_bytes = get_le32(start + *position);
	xattr->name = start + *position + sizeof(uint32_t);
	xattr->value = value = xattr->name + strlen(xattr->name) + 1;
	*position = (size_t)(value - start) + xattr->value_bytes;
	return true;
}

struct files_mapper {
	struct extent_sink sink;
	struct extent_sink *user;
	const struct device *device;
	uint64_t reached_bytes;
};

static bool coding_is_sound(const struct file_extent *extent)
{
	uint32_t result_bytes =
		extent->decoded_bytes ? extent->decoded_bytes : extent->stored_bytes;

	return extent->stored_bytes && extent->stored_bytes <= FILE_CODED_MAX_BYTES &&
	       extent->decoded_bytes <= FILE_CODED_MAX_BYTES &&
	       extent->note_bytes <= FILE_NOTE_MAX_BYTES && extent->skip_bytes <= result_bytes &&
	       extent->length_bytes <= result_bytes - extent->skip_bytes;
}

static bool is_on(const struct device *device, const struct file_extent *extent)
{
	if (extent->kind == FILE_EXTENT_PLAIN)
		return device_contains(device, extent->device_offset_bytes, extent->length_bytes);
	return extent->kind != FILE_EXTENT_CODED ||
	       (coding_is_sound(extent) &&
		(extent->bytes ||
		 device_contains(device, extent->device_offset_bytes, extent->stored_bytes)));
}

static void cut_start(struct file_extent *extent, uint64_t cut_bytes)
{
	extent->offset_bytes += cut_bytes;
	extent->length_bytes -= cut_bytes;
	if (extent->kind == FILE_EXTENT_PLAIN &&
	    cut_bytes <= UINT64_MAX - extent->device_offset_bytes)
		extent->device_offset_bytes += cut_bytes;
	else if (extent->kind == FILE_EXTENT_INLINE && extent->bytes)
		extent->bytes = (const char *)extent->bytes + cut_bytes;
	else if (extent->kind == FILE_EXTENT_CODED)
		extent->skip_bytes = (uint32_t)min_u64(UINT32_MAX, extent->skip_bytes + cut_bytes);
	else
		extent->kind = extent->kind == FILE_EXTENT_PLAIN ? FILE_EXTENT_LOST : extent->kind;
}

static int take_extent(struct extent_sink *sink, const struct file_extent *given,
		       struct error *error)
{
	struct files_mapper *mapper = CONTAINER_OF(sink, struct files_mapper, sink);
	struct file_extent extent = *given;

	if (extent.offset_bytes < mapper->reached_bytes)
		return error_set(error, ERROR_DAMAGED, "its extents overlap at offset %" PRIu64,
				 extent.offset_bytes);
	if (extent.offset_bytes >= sink->end_bytes)
		return 1;
	extent.length_bytes = min_u64(extent.length_bytes, sink->end_bytes - extent.offset_bytes);
	mapper->reached_bytes = extent.offset_bytes + extent.length_bytes;
	if (mapper->reached_bytes <= sink->start_bytes || !extent.length_bytes)
		return 0;
	if (extent.offset_bytes < sink->start_bytes)
		cut_start(&extent, sink->start_bytes - extent.offset_bytes);
	/* Of an image that was cut short, what is there can still be salvaged. */
	if (extent.kind == FILE_EXTENT_PLAIN && !is_on(mapper->device, &extent) &&
	    extent.device_offset_bytes < mapper->device->size_bytes) {
		struct file_extent present = extent;

		present.length_bytes = mapper->device->size_bytes - extent.device_offset_bytes;
		if (mapper->user->take(mapper->user, &present, error))
			return -1;
		cut_start(&extent, present.length_bytes);
	}
	if (!is_on(mapper->device, &extent))
		extent.kind = FILE_EXTENT_LOST;
	if (extent.kind != FILE_EXTENT_HOLE && mapper->user->take(mapper->user, &extent, error))
		return -1;
	return mapper->reached_bytes == sink->end_bytes;
}

int files_map(struct file_system *fs, const struct inode *file, struct extent_sink *sink,
	      struct error *error)
{
	struct files_mapper mapper = {.sink = *sink, .user = sink, .device = fs->device};

	mapper.sink.take = take_extent;
	mapper.sink.end_bytes = min_u64(sink->end_bytes, file->size_bytes);
	if (files_check_contents(file, error))
		return -1;
	if (sink->start_bytes >= mapper.sink.end_bytes)
		return 0;
	return fs->type->map(fs, file, &mapper.sink, error) < 0 ? -1 : 0;
}

struct files_reading {
	struct transfer transfer;
	char *data;
	uint64_t start_bytes;
};

static int copy_data(struct transfer *transfer, uint64_t offset_bytes, const void *data,
		     size_t length_bytes, struct error *error)
{
	const struct files_reading *reading =
		CONTAINER_OF(transfer, struct files_reading, transfer);

	memcpy(reading->data + (offset_bytes - reading->start_bytes), data, length_bytes);
	return 0;
}

int files_read(struct file_system *fs, const struct inode *file, uint64_t offset_bytes, void *data,
	       size_t length_bytes, struct error *error)
{
	static const struct transfer_ops ops = {.take = copy_data};
	struct files_reading reading = {{.ops = &ops, .fd = -1}, data, offset_bytes};

	memset(data, 0, length_bytes);
	if (pump_add(fs->pump, &reading.transfer, file, offset_bytes, offset_bytes + length_bytes,
		     error) ||
	    pump_drain(fs->pump, error))
		return -1;
	if (!reading.transfer.damage.kind)
		return 0;
	*error = reading.transfer.damage;
	return -1;
}

int files_read_link(struct file_system *fs, const struct inode *link,
		    char target[FILE_LINK_MAX_BYTES], struct error *error)
{
	if (files_check_contents(link, error))
		return -1;
	if (fs->type->read_link) {
		if (fs->type->read_link(fs, link, target, error))
			return -1;
	} else if (link->size_bytes >= FILE_LINK_MAX_BYTES) {
		return error_set(error, ERROR_DAMAGED,
				 "it is a symbolic link of %" PRIu64 " bytes, which is too long",
				 link->size_bytes);
	} else {
		target[link->size_bytes] = '\0';
		if (pump_read_here(fs->pump, link, target, error))
			return -1;
	}
	return *target ? 0 : error_set(error, ERROR_DAMAGED, "it is an empty symbolic link");
}
