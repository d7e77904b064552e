/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Extraction as a pax archive, which libarchive writes. */
#include <archive.h>
#include <archive_entry.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "files/item.h"
#include "files/pax.h"
#include "files/write.h"
#include "util/library.h"

#define OUTPUT_BYTES (256 * KIB)
/* A file up to this size is held back until it is known to be whole. */
#define HELD_MAX_BYTES (16 * MIB)
/* libarchive wants to be given the zeros of the holes too, though it does not look at them. */
#define ZEROS_BYTES (256 * MIB)
/* GNU tar takes each run of a sparse file's data as whole blocks. */
#define TAR_BLOCK_BYTES 512

/* clang-format off */
#define FUNCTIONS(EACH) \
	EACH(archive_errno) EACH(archive_entry_copy_gname) \
	EACH(archive_entry_copy_hardlink) EACH(archive_entry_copy_pathname) \
	EACH(archive_entry_copy_symlink) EACH(archive_entry_free) EACH(archive_entry_new2) \
	EACH(archive_entry_set_atime) EACH(archive_entry_set_gid) EACH(archive_entry_set_mode) \
	EACH(archive_entry_set_mtime) EACH(archive_entry_set_rdevmajor) \
	EACH(archive_entry_set_rdevminor) EACH(archive_entry_set_size) EACH(archive_entry_set_uid) \
	EACH(archive_entry_sparse_add_entry) EACH(archive_entry_xattr_add_entry) \
	EACH(archive_error_string) EACH(archive_write_close) EACH(archive_write_data) \
	EACH(archive_write_finish_entry) EACH(archive_write_free) \
	EACH(archive_write_header) EACH(archive_write_new) EACH(archive_write_open) \
	EACH(archive_write_set_bytes_per_block) EACH(archive_write_set_format_option) \
	EACH(archive_write_set_format_pax)
/* clang-format on */
LIBRARY_DEFINE(lib, "libarchive.so.13", FUNCTIONS);

struct tar {
	struct extraction extraction;
	struct archive *archive;
	locale_t locale; /* libarchive takes names to be in its character set. */
	int fd, write_errno;
	uint8_t *output;
	size_t output_bytes;
	void *zeros;
	uint64_t sockets;

	/* Of the item whose turn it is. */
	uint8_t *held;
	size_t held_room_bytes;
	uint64_t written_bytes; /* To the archive, or to held. */
	bool has_header;
	struct buffer *header; /* Unless it is NULL, what libarchive writes goes here. */
};

struct tar_run {
	uint64_t start_bytes, end_bytes;
};

struct member {
	struct item item;
	struct extent_sink sink;
	struct buffer runs; /* Where its data is. */
};

static struct tar *tar_of(const struct item *item)
{
	return CONTAINER_OF(item->extraction, struct tar, extraction);
}

static int write_out(struct tar *tar, const uint8_t *data, size_t length_bytes)
{
	if (!tar->write_errno)
		tar->write_errno = write_fully(tar->fd, data, length_bytes);
	return tar->write_errno;
}

static int flush_output(struct tar *tar)
{
	size_t bytes = tar->output_bytes;

	tar->output_bytes = 0;
	return write_out(tar, tar->output, bytes);
}

/* Gathers the small parts. libarchive's own blocks would copy the large ones too. */
static la_ssize_t on_write(struct archive *archive, void *context, const void *data, size_t bytes)
{
	struct tar *tar = context;
	bool is_large = bytes >= OUTPUT_BYTES / 4;

	if (tar->header && buffer_append(tar->header, data, bytes, &(struct error){0}))
		tar->write_errno = ENOMEM;
	if (tar->header)
		return tar->write_errno ? -1 : (la_ssize_t)bytes;
	if ((is_large || bytes > OUTPUT_BYTES - tar->output_bytes) && flush_output(tar))
		return -1;
	if (is_large)
		return write_out(tar, data, bytes) ? -1 : (la_ssize_t)bytes;
	memcpy(tar->output + tar->output_bytes, data, bytes);
	tar->output_bytes += bytes;
	return (la_ssize_t)bytes;
}

static int tar_error(struct tar *tar, struct error *error)
{
	const char *cause = lib.archive_error_string(tar->archive);

	if (tar->write_errno)
		return error_set_errno(error, tar->write_errno, "cannot write the archive");
	return error_set(error, lib.archive_errno(tar->archive) == ENOMEM ? ERROR_MEMORY : ERROR_IO,
			 "cannot write the archive: %s", cause ? cause : "?");
}

static void describe_holes(const struct member *member, struct archive_entry *entry)
{
	const struct tar_run *runs = member->runs.data;
	const uint64_t size_bytes = member->item.inode.size_bytes;
	const size_t count = member->runs.bytes / sizeof(*runs);

	if (!size_bytes || (count && !runs->start_bytes && runs->end_bytes >= size_bytes))
		return;
	if (!count)
		lib.archive_entry_sparse_add_entry(entry, 0, 0);
	for (const struct tar_run *run = runs; run && run < runs + count; run++)
		lib.archive_entry_sparse_add_entry(
			entry, (la_int64_t)run->start_bytes,
			(la_int64_t)(min_u64(run->end_bytes, size_bytes) - run->start_bytes));
}

static bool has_surrogate(const char *text)
{
	while (text && (text = strchr(text, '\xed')))
		if ((*++text & 0xe0) == 0xa0)
			return true;
	return false;
}

static void describe(const struct member *member, struct archive_entry *entry)
{
	const struct item *item = &member->item;
	const struct inode *inode = &item->inode;
	struct xattr xattr;

	lib.archive_entry_copy_pathname(entry, item->relative_path);
	lib.archive_entry_set_mode(entry, inode->mode);
	lib.archive_entry_set_uid(entry, inode->uid);
	lib.archive_entry_set_gid(entry, inode->gid);
	lib.archive_entry_set_mtime(entry, inode->modified.tv_sec, inode->modified.tv_nsec);
	lib.archive_entry_set_atime(entry, inode->accessed.tv_sec, inode->accessed.tv_nsec);
	lib.archive_entry_set_size(entry, item_has_data(item) ? (la_int64_t)inode->size_bytes : 0);
	/*
	 * libarchive would turn a pair of UTF-16 surrogates into UTF-8. It keeps all of a member's
	 * names as bytes once one of them is no UTF-8 at all, such as this group that nobody has.
	 */
	if (has_surrogate(item->relative_path) || has_surrogate(item->target) ||
	    (item->is_link && has_surrogate(item->first->relative_path)))
		lib.archive_entry_copy_gname(entry, "\xff");
	if (S_ISCHR(inode->mode) || S_ISBLK(inode->mode)) {
		lib.archive_entry_set_rdevmajor(entry, inode->major);
		lib.archive_entry_set_rdevminor(entry, inode->minor);
	}
	if (item->is_link)
		lib.archive_entry_copy_hardlink(entry, item->first->relative_path);
	else if (item->target)
		lib.archive_entry_copy_symlink(entry, item->target);
	else if (item_has_data(item))
		describe_holes(member, entry);
	for (size_t position = 0; xattrs_next(&item->xattrs, &position, &xattr);)
		lib.archive_entry_xattr_add_entry(entry, xattr.name, xattr.value,
						  xattr.value_bytes);
}

/* 1 if the format cannot hold this one, with the error filled. */
static int make_header(const struct member *member, struct error *error)
{
	struct tar *tar = tar_of(&member->item);
	struct archive_entry *entry = lib.archive_entry_new2(tar->archive);
	locale_t previous;
	int status;

	if (!entry)
		return error_no_memory(error);
	previous = uselocale(tar->locale);
	describe(member, entry);
	/* For a name that is not UTF-8, libarchive takes an ENOMEM that was left over as its own.
	 */
	errno = 0;
	status = lib.archive_write_header(tar->archive, entry);
	uselocale(previous);
	lib.archive_entry_free(entry);
	/* A warning says that a name is not UTF-8, and was stored as its bytes. */
	tar->has_header = status >= ARCHIVE_WARN && !tar->write_errno;
	if (tar->has_header)
		return 0;
	tar_error(tar, error);
	return status == ARCHIVE_FAILED && !tar->write_errno ? 1 : -1;
}

/* As make_header. */
static int write_header(const struct member *member, struct error *error)
{
	struct tar *tar = tar_of(&member->item);
	struct buffer header = {0};
	int status;

	if (!pax_needs_mending(&member->item))
		return make_header(member, error);
	tar->header = &header;
	status = make_header(member, error);
	tar->header = NULL;
	if (!status)
		status = pax_mend(&member->item, &header, error);
	if (!status && on_write(tar->archive, tar, header.data, header.bytes) < 0)
		status = tar_error(tar, error);
	buffer_release(&header);
	return status;
}

static int write_data(struct tar *tar, const void *data, size_t length_bytes, struct error *error)
{
	if (length_bytes && lib.archive_write_data(tar->archive, data, length_bytes) < 0)
		return tar_error(tar, error);
	return 0;
}

static int write_zeros_until(struct tar *tar, uint64_t offset_bytes, struct error *error)
{
	while (tar->written_bytes < offset_bytes) {
		size_t bytes = min_u64(ZEROS_BYTES, offset_bytes - tar->written_bytes);

		if (write_data(tar, tar->zeros, bytes, error))
			return -1;
		tar->written_bytes += bytes;
	}
	return 0;
}

static int take(struct transfer *transfer, uint64_t offset_bytes, const void *data,
		size_t length_bytes, struct error *error)
{
	const struct member *member = CONTAINER_OF(transfer, struct member, item.transfer);
	struct tar *tar = tar_of(&member->item);

	if (member->item.inode.size_bytes <= tar->held_room_bytes) {
		memset(tar->held + tar->written_bytes, 0, offset_bytes - tar->written_bytes);
		memcpy(tar->held + offset_bytes, data, length_bytes);
	} else if ((!tar->has_header && write_header(member, error)) ||
		   write_zeros_until(tar, offset_bytes, error) ||
		   write_data(tar, data, length_bytes, error)) {
		return -1;
	}
	/* It can no longer be left out. */
	transfer->salvages |= tar->has_header;
	tar->written_bytes = offset_bytes + length_bytes;
	return 0;
}

static int end_member(struct member *member, struct error *error)
{
	struct item *item = &member->item;
	struct tar *tar = tar_of(item);
	bool is_kept = item->transfer.salvages || !item->transfer.damage.kind;

	item_report_damage(item, is_kept);
	if (!is_kept || item_is_dangling(item))
		return 0;
	if (!tar->has_header) {
		int status = write_header(member, error);

		if (status)
			return status < 0 ? -1
					  : walk_report(&tar->extraction.walk, item->path, error);
		if (write_data(tar, tar->held, tar->written_bytes, error))
			return -1;
	}
	if (item_has_data(item) && write_zeros_until(tar, item->inode.size_bytes, error))
		return -1;
	if (item->first)
		item->first->is_written = true;
	return lib.archive_write_finish_entry(tar->archive) < ARCHIVE_WARN ? tar_error(tar, error)
									   : 0;
}

static int finish(struct transfer *transfer, struct error *error)
{
	struct member *member = CONTAINER_OF(transfer, struct member, item.transfer);
	struct tar *tar = tar_of(&member->item);
	int status = end_member(member, error);

	tar->has_header = false;
	tar->written_bytes = 0;
	return status;
}

static void release(struct transfer *transfer)
{
	struct member *member = CONTAINER_OF(transfer, struct member, item.transfer);

	buffer_release(&member->runs);
	item_destroy(&member->item);
}

static int note_run(struct extent_sink *sink, const struct file_extent *extent, struct error *error)
{
	struct member *member = CONTAINER_OF(sink, struct member, sink);
	struct tar_run *runs = member->runs.data;
	const size_t count = member->runs.bytes / sizeof(*runs);
	const struct tar_run run = {
		round_down(extent->offset_bytes, TAR_BLOCK_BYTES),
		round_up(extent->offset_bytes + extent->length_bytes, TAR_BLOCK_BYTES)};

	/* Found now, it keeps even a large file out of the archive. */
	if (extent->kind == FILE_EXTENT_LOST)
		return member->item.transfer.salvages ? 0 : extent_refuse_lost(extent, error);
	if (!count || run.start_bytes > runs[count - 1].end_bytes)
		return buffer_append(&member->runs, &run, sizeof(run), error);
	runs[count - 1].end_bytes = run.end_bytes;
	return 0;
}

static int visit(struct walk *walk, const struct walk_entry *entry, struct error *error)
{
	static const struct transfer_ops ops = {take, finish, release};
	struct tar *tar = CONTAINER_OF(walk, struct tar, extraction.walk);
	struct member *member;
	struct item *item;

	if (S_ISSOCK(entry->inode->mode)) {
		tar->sockets++;
		return 0;
	}
	if (item_create(&tar->extraction, entry, sizeof(*member), &ops, &item, error))
		return -1;
	if (!item)
		return 0;
	member = CONTAINER_OF(item, struct member, item);
	member->sink = (struct extent_sink){0, UINT64_MAX, true, note_run};
	if (item_has_data(item) && files_map(walk->fs, &item->inode, &member->sink, error)) {
		if (error->kind == ERROR_MEMORY) {
			release(&item->transfer);
			return -1;
		}
		item->transfer.damage = *error;
	}
	return item_queue(item, error);
}

static int open_tar(struct tar *tar, const struct engine *engine, struct error *error)
{
	void *zeros = mmap(NULL, ZEROS_BYTES, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	tar->zeros = zeros == MAP_FAILED ? NULL : zeros;
	tar->held_room_bytes = min_u64(HELD_MAX_BYTES, engine->export_bytes / 6);
	tar->held = malloc(tar->held_room_bytes);
	tar->output = malloc(OUTPUT_BYTES);
	tar->locale = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0);
	tar->archive = lib.archive_write_new();
	if (!tar->zeros || !tar->held || !tar->output || !tar->archive)
		return error_no_memory(error);
	/* Fewer, larger turns at a pipe. Anything else ignores this. */
	fcntl(tar->fd, F_SETPIPE_SZ, (int)MIB);
	/* GNU tar complains of libarchive's own way of storing extended attributes. */
	if (lib.archive_write_set_format_pax(tar->archive) ||
	    lib.archive_write_set_format_option(tar->archive, "pax", "xattrheader", "SCHILY") ||
	    lib.archive_write_set_bytes_per_block(tar->archive, 0) ||
	    lib.archive_write_open(tar->archive, tar, NULL, on_write, NULL))
		return tar_error(tar, error);
	return 0;
}

static int complete_tar(struct tar *tar, struct error *error)
{
	if (lib.archive_write_close(tar->archive) || flush_output(tar))
		return tar_error(tar, error);
	tar->write_errno = write_flush(tar->fd);
	return tar->write_errno ? tar_error(tar, error) : 0;
}

static void close_tar(struct tar *tar)
{
	/* An archive that failed must not get the ending that says it is whole. */
	tar->write_errno = ECANCELED;
	if (tar->archive)
		lib.archive_write_free(tar->archive);
	if (tar->locale)
		freelocale(tar->locale);
	if (tar->zeros)
		munmap(tar->zeros, ZEROS_BYTES);
	free(tar->held);
	free(tar->output);
}

int extract_to_tar(struct file_system *fs, const char *path, int fd,
		   const struct extract_options *options, struct error *error)
{
	struct tar tar = {.extraction = {.walk.visit = visit, .options = options}, .fd = fd};
	struct inode top;
	bool failed;

	if (lib_load(error) || files_resolve(fs, path, true, &top, error))
		return -1;
	failed = open_tar(&tar, fs->device->engine, error) ||
		 extraction_run(&tar.extraction, fs, path, &top, error) ||
		 complete_tar(&tar, error);
	extraction_release(&tar.extraction);
	close_tar(&tar);
	if (failed)
		return -1;
	if (tar.sockets)
		engine_warn(fs->device->engine,
			    "sockets were left out (%" PRIu64 "), since a tar cannot hold them",
			    tar.sockets);
	if (options->has_verdict)
		*options->has_verdict = true;
	return walk_verdict(&tar.extraction.walk, "extracted", error);
}
