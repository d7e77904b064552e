/* SPDX-License-Identifier: GPL-2.0-or-later */
/* libntfs-3g, reading from a device; and whether the volume is up to date. */
#include "files/ntfs/ntfs.h"

#include <errno.h>
#include <inttypes.h>

/* For one operation. The largest, listing a folder, starts afresh for each block. */
#define READS_MAX 100000

static struct libntfs functions;

static s64 read_device(struct ntfs_device *device, void *data, s64 bytes, s64 offset_bytes)
{
	struct ntfs *ntfs = device->d_private;

	if (ntfs->reads_left && !file_system_read(&ntfs->fs, (uint64_t)offset_bytes, data,
						  (size_t)bytes, &ntfs->read_error)) {
		ntfs->reads_left--;
		return bytes;
	}
	errno = EIO;
	return -1;
}

static s64 refuse_write(struct ntfs_device *device, const void *data, s64 bytes, s64 offset_bytes)
{
	errno = EROFS;
	return -1;
}

static int open_device(struct ntfs_device *device, int flags)
{
	return 0;
}

static int do_nothing(struct ntfs_device *device)
{
	return 0;
}

static int ignore_ioctl(struct ntfs_device *device, unsigned long request, void *argument)
{
	return 0;
}

/* The library checks that the volume's last sector can be sought. One that is cut short can be
 * read. */
static s64 pretend_to_seek(struct ntfs_device *device, s64 offset_bytes, int whence)
{
	return offset_bytes;
}

static struct ntfs_device_operations operations = {
	.open = open_device,
	.close = do_nothing,
	.seek = pretend_to_seek,
	.pread = read_device,
	.pwrite = refuse_write,
	.sync = do_nothing,
	.ioctl = ignore_ioctl,
};

static void begin(struct ntfs *ntfs)
{
	ntfs->reads_left = READS_MAX;
	ntfs->read_error.kind = ERROR_NONE;
	errno = 0;
}

int ntfs_fail(struct ntfs *ntfs, const char *what, struct error *error)
{
	if (!ntfs->read_error.kind)
		return error_set(error, ERROR_DAMAGED, "%s is damaged", what);
	*error = ntfs->read_error;
	return error_prefix(error, "cannot read %s", what);
}

static void close_file(struct ntfs *ntfs, struct ntfs_file *file)
{
	if (file->data)
		ntfs->lib->ntfs_attr_close(file->data);
	if (file->inode)
		ntfs->lib->ntfs_inode_close(file->inode);
	*file = (struct ntfs_file){0};
}

struct ntfs_file *ntfs_get_file(struct ntfs *ntfs, struct inode_id id, struct error *error)
{
	struct ntfs_file *file = &ntfs->files[id.number % NTFS_OPEN_FILES];

	begin(ntfs);
	if (file->inode && file->reference == id.number && !id.tree)
		return file;
	close_file(ntfs, file);
	if (!id.tree && (MREF(id.number) >= FILE_first_user || id.number == FILE_root))
		file->inode = ntfs->lib->ntfs_inode_open(ntfs->volume, id.number);
	if (file->inode && !file->inode->mrec->base_mft_record) {
		file->reference = id.number;
		return file;
	}
	close_file(ntfs, file);
	ntfs_fail(ntfs, "its record", error);
	error_format_prefix(error, "record %" PRIu64, (uint64_t)MREF(id.number));
	return NULL;
}

int ntfs_read_attribute(struct ntfs *ntfs, ntfs_inode *inode, ATTR_TYPES type, uint8_t **value,
			size_t *value_bytes, struct error *error)
{
	s64 bytes = 0;

	errno = 0;
	*value = ntfs->lib->ntfs_attr_readall(inode, type, *ntfs->lib->AT_UNNAMED, 0, &bytes);
	*value_bytes = (size_t)bytes;
	return *value || errno == ENOENT ? 0 : ntfs_fail(ntfs, "an attribute of its record", error);
}

int ntfs_to_text(const struct ntfs *ntfs, const void *units, size_t count, char *text,
		 size_t text_bytes)
{
	ntfschar aligned[FILE_LINK_MAX_BYTES];

	if (count > ARRAY_LENGTH(aligned))
		return -1;
	memcpy(aligned, units, count * sizeof(*aligned));
	return ntfs->lib->ntfs_ucstombs(aligned, (int)count, &text, (int)text_bytes);
}

/* A clause for file_system_stale, or NULL. */
static const char *check_log(struct ntfs *ntfs)
{
	const struct libntfs *lib = ntfs->lib;
	ntfs_inode *inode = lib->ntfs_inode_open(ntfs->volume, FILE_LogFile);
	ntfs_attr *log = inode ? lib->ntfs_attr_open(inode, AT_DATA, *lib->AT_UNNAMED, 0) : NULL;
	RESTART_PAGE_HEADER *restart = NULL;
	const char *reason = NULL;

	/* Windows puts the log back to version 1 when it has written everything out. */
	if (!log || !lib->ntfs_check_logfile(log, &restart))
		reason = "its NTFS log is damaged, and may hold changes";
	else if (!lib->ntfs_is_logfile_clean(log, restart) ||
		 (restart && le16toh(restart->major_ver) > 1))
		reason = "its NTFS log holds changes";
	free(restart);
	if (log)
		lib->ntfs_attr_close(log);
	if (inode)
		lib->ntfs_inode_close(inode);
	return reason;
}

static int mount_volume(struct ntfs *ntfs, const char **reason, struct error *error)
{
	struct ntfs_device *device = ntfs->lib->ntfs_device_alloc("volume", 0, &operations, ntfs);

	if (!device)
		return error_no_memory(error);
	begin(ntfs);
	ntfs->volume = ntfs->lib->ntfs_device_mount(device, NTFS_MNT_RDONLY);
	if (ntfs->volume)
		return 0;
	/* Files need only the table of records. */
	begin(ntfs);
	ntfs->volume = ntfs->lib->ntfs_volume_startup(device, NTFS_MNT_RDONLY);
	if (!ntfs->volume) {
		ntfs->lib->ntfs_device_free(device);
		return ntfs_fail(ntfs, "its boot sector or its master file table", error);
	}
	ntfs->volume->major_ver = 3;
	*reason = "NTFS's own files are damaged, or were being changed";
	return 0;
}

int ntfs_attach(struct file_system *fs, struct error *error)
{
	static const char *const names[] = {NTFS_FUNCTIONS(LIBRARY_NAME) NULL};
	struct ntfs *ntfs = ntfs_of(fs);
	const char *reason = NULL;

	fs->root.number = FILE_root;
	ntfs->lib = &functions;
	if (library_load("libntfs-3g.so.89", names, &functions, error))
		return -1;
	functions.ntfs_log_set_handler(NULL); /* It prints nothing. */
	if (mount_volume(ntfs, &reason, error))
		return -1;
	begin(ntfs);
	if (functions.ntfs_volume_check_hiberfile(ntfs->volume, 0) && errno == EPERM)
		reason = "Windows is hibernated on it, or was stopped with Fast Startup";
	begin(ntfs);
	if (!reason)
		reason = check_log(ntfs);
	return reason ? file_system_stale(fs, reason, error) : 0;
}

void ntfs_detach(struct file_system *fs)
{
	struct ntfs *ntfs = ntfs_of(fs);

	for (size_t i = 0; i < NTFS_OPEN_FILES; i++)
		close_file(ntfs, &ntfs->files[i]);
	if (ntfs->volume)
		ntfs->lib->ntfs_umount(ntfs->volume, FALSE);
	buffer_release(&ntfs->scratch);
}
