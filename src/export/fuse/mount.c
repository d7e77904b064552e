/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "export/fuse/mount.h"

#define FUSE_USE_VERSION 35

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <fuse_lowlevel.h>
#include <libgen.h>
#include <limits.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "util/library.h"

#define INSTEAD "or serve NBD with --socket"

#if FUSE_VERSION >= FUSE_MAKE_VERSION(3, 17)
/* These headers make it a macro, and the library still has the function. */
#undef fuse_session_new
struct fuse_session *fuse_session_new(struct fuse_args *, const struct fuse_lowlevel_ops *, size_t,
				      void *);
#endif

/* libfuse 3.17 changed its soname, and none of the calls below. So either will do for any build. */
static const char *library_file(void)
{
	static const char *const files[] = {"libfuse3.so.3", "libfuse3.so.4"};
	const bool is_new = FUSE_VERSION >= FUSE_MAKE_VERSION(3, 17);

	return !dlopen(files[is_new], RTLD_NOW) && dlopen(files[!is_new], RTLD_NOW) ? files[!is_new]
										    : files[is_new];
}

/* clang-format off */
#define FUNCTIONS(EACH) \
	EACH(fuse_opt_free_args) EACH(fuse_session_destroy) EACH(fuse_session_fd) \
	EACH(fuse_session_mount) EACH(fuse_session_new) EACH(fuse_session_unmount) \
	EACH(fuse_set_log_func)
/* clang-format on */
LIBRARY_DEFINE(lib, library_file(), FUNCTIONS);

/*
 * Unmounts the file $1 once its server has gone: by a crash, or by a stop, since a confined server
 * can neither unmount nor run fusermount3. libfuse's auto_unmount is meant for that, but in 3.14 it
 * looks at the mount as root, whom a user's mount does not let in.
 * Root mounts without fusermount3, and so may lack it.
 */
#define GUARD_SCRIPT                                                                               \
	"trap '' HUP INT QUIT TERM; read -r _; file=./$1; [ -e \"$file\" ] || "                    \
	"fusermount3 -u -z \"$file\" || umount -l \"$file\" || exit; "                             \
	"[ \"$2\" = made ] && { [ -d \"$file\" ] || [ ! -s \"$file\" ]; } && rm -d \"$file\""

struct fuse_mount {
	char path[PATH_MAX];
	bool made; /* The file was missing. */
	struct fuse_session *session;
	bool is_mounted;
	pid_t guard;
	int guard_fd; /* The guard acts when this closes. */
};

/* libfuse's last complaint. Its log function takes no context. */
static _Thread_local char complaint[256];

PRINTF_LIKE(2, 0)
static void note_complaint(enum fuse_log_level level, const char *format, va_list arguments)
{
	vsnprintf(complaint, sizeof(complaint), format, arguments);
	complaint[strcspn(complaint, "\n")] = '\0';
}

static int check_folder(const char *path, struct error *error)
{
	char copy[PATH_MAX];

	snprintf(copy, sizeof(copy), "%s", path);
	return access(dirname(copy), W_OK | X_OK)
		       ? error_set_errno(error, errno, "cannot make %s", path)
		       : 0;
}

static bool has_entries(const char *path)
{
	DIR *folder = opendir(path);
	unsigned count = 0;

	while (folder && count < 3 && readdir(folder))
		count++;
	if (folder)
		closedir(folder);
	return count > 2; /* Besides "." and "..". */
}

static int check_path(const struct fuse_mount_options *options, struct error *error)
{
	const char *path = options->path;
	struct statx status;

	if (statx(AT_FDCWD, path, 0, STATX_TYPE | STATX_SIZE, &status)) {
		if (errno == ENOENT)
			return check_folder(path, error);
		if (errno == ENOTCONN)
			return error_set(error, ERROR_BUSY,
					 "%s is a mount whose server has gone; unmount it with "
					 "fusermount3 -u",
					 path);
		return error_set_errno(error, errno, "cannot mount on %s", path);
	}
	if (options->is_folder && !S_ISDIR(status.stx_mode))
		return error_set(error, ERROR_USAGE,
				 "%s is not a folder; --mount-files takes the name of a new one",
				 path);
	if (!options->is_folder && !S_ISREG(status.stx_mode))
		return error_set(
			error, ERROR_USAGE,
			"%s is neither a regular file nor a folder; --mount takes an empty "
			"one, or a new name",
			path);
	if (status.stx_attributes & STATX_ATTR_MOUNT_ROOT)
		return error_set(error, ERROR_BUSY,
				 "%s is mounted already; unmount it or choose another path", path);
	if (options->is_folder ? has_entries(path) : status.stx_size > 0)
		return error_set(error, ERROR_USAGE,
				 "%s is not empty, and mounting would hide it; choose another path",
				 path);
	return access(path, W_OK) ? error_set_errno(error, errno, "cannot mount on %s", path) : 0;
}

static int check_device(struct error *error)
{
	int fd = open("/dev/fuse", O_RDWR | O_CLOEXEC);

	if (fd >= 0)
		return close(fd);
	if (errno == EACCES || errno == EPERM)
		return error_set(error, ERROR_DENIED,
				 "--mount needs permission to read and write /dev/fuse; ask for "
				 "that, " INSTEAD);
	return error_set(error, ERROR_UNSUPPORTED,
			 "--mount needs /dev/fuse (%s); load the fuse module or give the container "
			 "that device, " INSTEAD,
			 strerror(errno));
}

/* A file that only root can read is left to fusermount3. */
static bool users_may_share(void)
{
	FILE *file = fopen("/etc/fuse.conf", "re");
	bool may = !file && errno != ENOENT;
	char line[256], word[32];

	if (!file)
		return may;
	while (!may && fgets(line, sizeof(line), file))
		may = sscanf(line, " %31[a-z_]", word) == 1 && !strcmp(word, "user_allow_other");
	fclose(file);
	return may;
}

/* Root mounts without it. */
static int check_helper(const struct fuse_mount_options *options, struct error *error)
{
	static const char *const words[] = {"fusermount3", "--version", NULL};
	posix_spawn_file_actions_t actions;
	pid_t helper;
	int code;

	if (geteuid() == 0)
		return 0;
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
	code = posix_spawnp(&helper, words[0], &actions, NULL, (char *const *)words, environ);
	posix_spawn_file_actions_destroy(&actions);
	if (code)
		return error_set(error, ERROR_UNSUPPORTED,
				 "--mount needs fusermount3 (%s); install fuse3, " INSTEAD,
				 strerror(code));
	waitpid(helper, NULL, 0);
	if (options->shared && !users_may_share())
		return error_set(
			error, ERROR_DENIED,
			"--mount-access needs the line user_allow_other in /etc/fuse.conf");
	return 0;
}

int fuse_mount_check_host(bool opens_device, struct error *error)
{
	if (lib_load(error) || (opens_device && check_device(error)))
		return -1;
	return check_helper(&(struct fuse_mount_options){0}, error);
}

int fuse_mount_check(const struct fuse_mount_options *options, struct error *error)
{
	if (check_path(options, error) || lib_load(error) || check_device(error))
		return -1;
	return check_helper(options, error);
}

static int make_file(struct fuse_mount *mount, const struct fuse_mount_options *options,
		     struct error *error)
{
	const char *path = options->path;

	mount->made = (options->is_folder ? mkdir(path, S_IRWXU)
					  : mknod(path, S_IFREG | S_IRUSR | S_IWUSR, 0)) == 0;
	if (!mount->made && errno != EEXIST)
		return error_set_errno(error, errno, "cannot make %s", path);
	if (realpath(path, mount->path))
		return 0;
	error_format_errno(error, errno, "cannot mount on %s", path);
	if (mount->made)
		remove(path);
	mount->made = false;
	return -1;
}

/*
 * In a session of its own, so that a signal to this process's group spares it; and in the file's
 * folder, so that it follows if that is moved.
 */
static int start_guard(struct fuse_mount *mount, struct error *error)
{
	char folder[PATH_MAX];
	const char *const words[] = {"sh",
				     "-c",
				     (GUARD_SCRIPT),
				     "lamina-guard",
				     strrchr(mount->path, '/') + 1,
				     mount->made ? "made" : "found",
				     NULL};
	posix_spawn_file_actions_t actions;
	posix_spawnattr_t attributes;
	int ends[2], code;

	if (pipe2(ends, O_CLOEXEC))
		return error_set_errno(error, errno, "cannot make a pipe");
	posix_spawnattr_init(&attributes);
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_addchdir_np(&actions,
					     dirname(memcpy(folder, mount->path, sizeof(folder))));
	posix_spawn_file_actions_adddup2(&actions, ends[0], STDIN_FILENO);
	posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
	posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
	code = posix_spawn(&mount->guard, "/bin/sh", &actions, &attributes, (char *const *)words,
			   environ);
	posix_spawn_file_actions_destroy(&actions);
	posix_spawnattr_destroy(&attributes);
	close(ends[0]);
	mount->guard_fd = ends[1];
	return code ? error_set_errno(error, code, "cannot run /bin/sh") : 0;
}

static int start_session(struct fuse_mount *mount, const struct fuse_mount_options *options,
			 struct error *error)
{
	static const struct fuse_lowlevel_ops no_operations;
	char name[] = "lamina", list[128];
	char *words[] = {name, list};
	struct fuse_args arguments = FUSE_ARGS_INIT(ARRAY_LENGTH(words), words);

	snprintf(list, sizeof(list), "-ofsname=lamina,%s%s%s",
		 options->ignores_modes ? "" : "default_permissions,",
		 options->read_only ? "ro" : "rw", options->shared ? ",allow_other" : "");
	snprintf(complaint, sizeof(complaint), "fusermount3 refused");
	lib.fuse_set_log_func(note_complaint);
	mount->session =
		lib.fuse_session_new(&arguments, &no_operations, sizeof(no_operations), NULL);
	lib.fuse_opt_free_args(&arguments);
	if (!mount->session)
		return error_no_memory(error);
	if (lib.fuse_session_mount(mount->session, mount->path))
		return error_set(error, ERROR_DENIED, "cannot mount on %s (%s); %s, " INSTEAD,
				 options->path, complaint,
				 options->is_folder
					 ? "choose another place, such as your home folder"
					 : "name an empty folder, as AppArmor may demand");
	mount->is_mounted = true;
	if (fcntl(fuse_mount_fd(mount), F_SETFL, O_NONBLOCK))
		return error_set_errno(error, errno, "cannot set up /dev/fuse");
	return 0;
}

struct fuse_mount *fuse_mount_open(const struct fuse_mount_options *options, struct error *error)
{
	struct fuse_mount *mount;

	if (check_path(options, error) || lib_load(error))
		return NULL;
	mount = calloc(1, sizeof(*mount));
	if (!mount) {
		error_no_memory(error);
		return NULL;
	}
	mount->guard_fd = -1;
	if (!make_file(mount, options, error) && !start_guard(mount, error) &&
	    !start_session(mount, options, error))
		return mount;
	fuse_mount_close(mount);
	return NULL;
}

int fuse_mount_fd(const struct fuse_mount *mount)
{
	return lib.fuse_session_fd(mount->session);
}

const char *fuse_mount_path(const struct fuse_mount *mount)
{
	return mount->path;
}

/*
 * libfuse tries to unmount whatever is at the path, unless its descriptor polls as an error. So
 * this ends the connection by putting a broken pipe in its place.
 */
static void disconnect(const struct fuse_mount *mount)
{
	int ends[2];

	if (pipe2(ends, O_CLOEXEC))
		return;
	dup3(ends[1], fuse_mount_fd(mount), O_CLOEXEC);
	close(ends[0]);
	close(ends[1]);
}

void fuse_mount_close(struct fuse_mount *mount)
{
	struct stat status;

	if (!mount)
		return;
	if (mount->is_mounted)
		disconnect(mount);
	if (mount->session) {
		lib.fuse_session_unmount(mount->session);
		lib.fuse_session_destroy(mount->session);
	}
	if (mount->guard_fd >= 0)
		close(mount->guard_fd);
	if (mount->guard > 0)
		waitpid(mount->guard, NULL, 0);
	/* For when the guard did not start. Someone may have written to the real file. */
	if (mount->made && !lstat(mount->path, &status) &&
	    (S_ISDIR(status.st_mode) || !status.st_size))
		remove(mount->path);
	free(mount);
}
