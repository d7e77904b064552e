/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The calls that look into a file system that stays open. */
#include <assert.h>
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>

#include "files/files.h"
#include "library/internal.h"

struct name_visit {
	struct lamina_files *files;
	struct error failure;
	int cancellation;
	bool is_locked;
};

/* Begins a call. */
static int enter(struct name_visit *visit, struct lamina_files *files)
{
	visit->files = files;
	visit->is_locked = library_check_may_wait(&visit->failure) == 0;
	if (!visit->is_locked)
		return -1;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &visit->cancellation);
	pthread_mutex_lock(&files->mutex);
	return 0;
}

static int load(struct name_visit *visit, struct lamina_file_id id, struct inode *inode)
{
	return files_load(visit->files->fs, (struct inode_id){id.number, id.tree}, inode,
			  &visit->failure);
}

/* Begins a call on a file, which must be of that type unless that is 0. */
static int enter_file(struct name_visit *visit, struct lamina_files *files,
		      struct lamina_file_id id, uint32_t type, struct inode *inode)
{
	if (enter(visit, files) < 0 || load(visit, id, inode) < 0)
		return -1;
	if (type && (inode->mode & S_IFMT) != type)
		return library_refuse(&visit->failure, type == S_IFDIR ? ENOTDIR : EINVAL,
				      ERROR_USAGE, "that file is not a %s",
				      type == S_IFDIR	? "folder"
				      : type == S_IFLNK ? "symbolic link"
							: "regular file");
	return 0;
}

static int leave(struct name_visit *visit, bool failed, struct lamina_error **error)
{
	if (visit->is_locked) {
		pthread_mutex_unlock(&visit->files->mutex);
		pthread_setcancelstate(visit->cancellation, NULL);
	}
	return failed ? library_fail_with_options(&visit->failure, NULL, error) : 0;
}

static struct lamina_time time_of(struct timespec time)
{
	return (struct lamina_time){time.tv_sec, time.tv_nsec};
}

static struct lamina_file file_of(const struct inode *inode)
{
	return (struct lamina_file){
		.id = {inode->id.number, inode->id.tree},
		.size_bytes = inode->size_bytes,
		.mode = inode->mode,
		.links = inode->links,
		.uid = inode->uid,
		.gid = inode->gid,
		.major = inode->major,
		.minor = inode->minor,
		.accessed = time_of(inode->accessed),
		.modified = time_of(inode->modified),
		.changed = time_of(inode->changed),
		.flags = inode->encrypted ? LAMINA_FILE_ENCRYPTED : 0,
	};
}

int lamina_files_resolve(struct lamina_files *files, const char *path, bool follow,
			 struct lamina_file *found, struct lamina_error **error)
{
	struct name_visit visit;
	struct inode inode;
	bool failed = enter(&visit, files) ||
		      files_resolve(files->fs, path, follow, &inode, &visit.failure);

	if (!failed)
		*found = file_of(&inode);
	return leave(&visit, failed, error);
}

int lamina_files_get(struct lamina_files *files, struct lamina_file_id id,
		     struct lamina_file *found, struct lamina_error **error)
{
	struct name_visit visit;
	struct inode inode;
	bool failed = enter_file(&visit, files, id, 0, &inode);

	if (!failed)
		*found = file_of(&inode);
	return leave(&visit, failed, error);
}

int lamina_files_find(struct lamina_files *files, struct lamina_file_id folder, const char *name,
		      struct lamina_file *found, struct lamina_error **error)
{
	struct inode parent, inode;
	struct name_visit visit;
	int status = enter_file(&visit, files, folder, S_IFDIR, &parent);

	if (status == 0 && *name && strcmp(name, ".") && strcmp(name, "..") && !strchr(name, '/'))
		status = files_find(files->fs, &parent, name, &inode, &visit.failure);
	if (status == 0)
		status = library_refuse(&visit.failure, ENOENT, ERROR_UNSUPPORTED,
					"'%s' is missing", name);
	if (status > 0)
		*found = file_of(&inode);
	return leave(&visit, status < 0, error);
}

int lamina_files_list(struct lamina_files *files, struct lamina_file_id folder,
		      lamina_name_function *each, void *context, struct lamina_error **error)
{
	struct listing listing = {0};
	struct name_visit visit;
	struct inode inode;
	bool failed = enter_file(&visit, files, folder, S_IFDIR, &inode) ||
		      files_list(files->fs, &inode, &listing, &visit.failure);
	int kind = leave(&visit, failed, error);

	for (const struct listed_name *name = listing.names; listing.count--; name++)
		each(context, name->name, (struct lamina_file_id){name->id.number, name->id.tree});
	listing_release(&listing);
	return kind;
}

int lamina_files_read(struct lamina_files *files, struct lamina_file_id file, void *buffer,
		      size_t length_bytes, uint64_t offset_bytes, size_t *read_bytes,
		      struct lamina_error **error)
{
	struct name_visit visit;
	struct inode inode;
	bool failed = enter_file(&visit, files, file, S_IFREG, &inode);

	*read_bytes = 0;
	if (failed || offset_bytes >= inode.size_bytes || !length_bytes)
		return leave(&visit, failed, error);
	length_bytes = min_u64(length_bytes, inode.size_bytes - offset_bytes);
	failed = files_read(files->fs, &inode, offset_bytes, buffer, length_bytes, &visit.failure);
	*read_bytes = failed ? 0 : length_bytes;
	return leave(&visit, failed, error);
}

int lamina_files_read_link(struct lamina_files *files, struct lamina_file_id link,
			   char target[LAMINA_LINK_MAX_BYTES], struct lamina_error **error)
{
	struct name_visit visit;
	struct inode inode;

	static_assert(LAMINA_LINK_MAX_BYTES == FILE_LINK_MAX_BYTES, "it is passed straight on");
	return leave(&visit,
		     enter_file(&visit, files, link, S_IFLNK, &inode) ||
			     files_read_link(files->fs, &inode, target, &visit.failure),
		     error);
}

int lamina_files_list_xattrs(struct lamina_files *files, struct lamina_file_id file,
			     lamina_xattr_function *each, void *context,
			     struct lamina_error **error)
{
	struct buffer xattrs = {0};
	struct name_visit visit;
	struct inode inode;
	struct xattr xattr;
	bool failed = enter_file(&visit, files, file, 0, &inode) ||
		      files_get_xattrs(files->fs, &inode, &xattrs, &visit.failure);
	int kind = leave(&visit, failed, error);

	for (size_t position = 0; xattrs_next(&xattrs, &position, &xattr);)
		each(context, xattr.name, xattr.value, xattr.value_bytes);
	buffer_release(&xattrs);
	return kind;
}

bool lamina_files_may_be_stale(const struct lamina_files *files)
{
	return files->fs->stale;
}
