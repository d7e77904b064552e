/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Lamina's volumes, as a library. The manual, with examples, is liblamina(3).
 *
 * A call that can fail gives 0, or the kind of its failure. It then also puts a new error in
 * *error, unless that argument is NULL, for the caller to free. Any thread may make any call, but
 * those marked "Waits" fail inside a callback of this library. A callback must return: it may not
 * throw, jump out or end its thread.
 */
#ifndef LAMINA_LAMINA_H
#define LAMINA_LAMINA_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Errors. The kinds are the exit statuses of lamina(1). A later release may add some. */

enum lamina_error_kinds {
	LAMINA_ERROR_USAGE = 1,
	LAMINA_ERROR_DENIED = 2, /* Wrong key, or not permitted. */
	LAMINA_ERROR_MEMORY = 3,
	LAMINA_ERROR_UNSUPPORTED = 4, /* Missing, unrecognised or unsupported. */
	LAMINA_ERROR_BUSY = 5,
	LAMINA_ERROR_DAMAGED = 6,  /* Damaged data, or failed verification. */
	LAMINA_ERROR_IO = 7,	   /* I/O error, or no space. */
	LAMINA_ERROR_CANCELLED = 8 /* By a progress or record function. */
};

struct lamina_error;

int lamina_error_kind(const struct lamina_error *error);

/* A positive errno, which tells ENOSPC from EIO, for example. */
int lamina_error_errno(const struct lamina_error *error);

/* It lasts as long as the error, and may quote any bytes of an image: escape it for display. */
const char *lamina_error_message(const struct lamina_error *error);

/* Whether a job ran to its end, so that its records are whole and say what is wrong. */
bool lamina_error_is_verdict(const struct lamina_error *error);

/* NULL is fine. */
void lamina_error_free(struct lamina_error *error);

/*
 * Before the process's first open: lets the library initialise libgcrypt, if nobody has by then.
 * The round keys that libgcrypt holds are then locked in memory and left out of core dumps.
 */
void lamina_own_libgcrypt(void);

/* Options say what to do, and how. While one thread changes them, no other may use them. */

struct lamina_options;

int lamina_options_create(struct lamina_options **created, struct lamina_error **error);

/* Wipes the keys. NULL is fine. */
void lamina_options_destroy(struct lamina_options *options);

/* Copies an option of lamina(1). The name has no dashes in front. A flag's value is NULL. */
int lamina_options_set(struct lamina_options *options, const char *name, const char *value,
		       struct lamina_error **error);

/* Copies what would be in "key-file", "volume-key-file" or "new-keyfile", qualified or not. */
int lamina_options_set_key(struct lamina_options *options, const char *name, const void *key,
			   size_t length_bytes, struct lamina_error **error);

/* Runs on any thread, and on several at once, until the volume is closed. It must not block. */
typedef void lamina_warning_function(void *context, const char *message);

void lamina_options_on_warning(struct lamina_options *options, lamina_warning_function *warn,
			       void *context);

/* A further image, such as another member of an array. Its name is copied. */
int lamina_options_add_image(struct lamina_options *options, const char *image,
			     struct lamina_error **error);

/*
 * Runs on the caller's thread, about ten times a second during each pass over a volume. The total
 * is 0 while it is not known, and a pass ends with both numbers equal. False cancels the call.
 */
typedef bool lamina_progress_function(void *context, uint64_t done_bytes, uint64_t total_bytes);

/* The total while a TrueCrypt or VeraCrypt key is sought. Only the share then has a meaning. */
#define LAMINA_PROGRESS_KEY_SEARCH ((UINT64_C(1) << 53) - 1)

void lamina_options_on_progress(struct lamina_options *options, lamina_progress_function *progress,
				void *context);

/*
 * Asks for the passphrase of name, if no key was given; a new one is then asked for again. It runs
 * on the caller's thread. *length_bytes comes as the room in the buffer, and leaves as the length
 * of the passphrase, even if that did not fit. It gives NULL, or a message that says why it cannot.
 */
typedef const char *lamina_prompt_function(void *context, const char *name, bool is_repeat,
					   char *buffer, size_t *length_bytes);

void lamina_options_on_prompt(struct lamina_options *options, lamina_prompt_function *prompt,
			      void *context);

/* An unfinished file is about to get this name. Remove it if a signal ends the process. */
typedef void lamina_temporary_file_function(void *context, const char *path);

/*
 * For a program whose options come from its command line, before any is set. Messages then spell
 * them with dashes, and standard input and output are used as by lamina(1). NULL is fine.
 */
void lamina_options_for_command_line(struct lamina_options *options,
				     lamina_temporary_file_function *temporary_file, void *context);

/* 1, or 0 for a flag, or -1 if there is no such option. */
int lamina_option_takes_value(const char *name);

/* Each stands for the call of that name. READ and WRITE are lamina_copy_out and lamina_copy_in. */
enum lamina_actions {
	LAMINA_ACTION_OPEN = 1 << 0,
	LAMINA_ACTION_READ = 1 << 1,
	LAMINA_ACTION_WRITE = 1 << 2,
	LAMINA_ACTION_CREATE = 1 << 3,
	LAMINA_ACTION_RESIZE = 1 << 4,
	LAMINA_ACTION_DESCRIBE = 1 << 5,
	LAMINA_ACTION_CHECK = 1 << 6,
	LAMINA_ACTION_TABLE = 1 << 7,
	LAMINA_ACTION_SCAN = 1 << 8,
	LAMINA_ACTION_LIST = 1 << 9,
	LAMINA_ACTION_EXTRACT = 1 << 10,
	LAMINA_ACTION_BROWSE = 1 << 11, /* lamina_files_open. */
	LAMINA_ACTION_KEY_LIST = 1 << 12,
	LAMINA_ACTION_KEY_TEST = 1 << 13,
	LAMINA_ACTION_KEY_ADD = 1 << 14,
	LAMINA_ACTION_KEY_CHANGE = 1 << 15,
	LAMINA_ACTION_KEY_REMOVE = 1 << 16,
	LAMINA_ACTION_HEADER_BACKUP = 1 << 17,
	LAMINA_ACTION_HEADER_RESTORE = 1 << 18,
	LAMINA_ACTION_REENCRYPT = 1 << 19
};

/*
 * The layer is NULL for an option of the action itself, and empty for one of any volume. Each layer
 * comes first with no name and no help, and with the name of its argument, if it takes one.
 */
typedef void lamina_option_function(void *context, const char *layer, const char *name,
				    const char *value_name, const char *help);

/* The options that an action takes, in the order of lamina's --help. */
void lamina_list_options(int action, lamina_option_function *each, void *context);

/* Workers: threads and a memory limit that several volumes share. Otherwise each has its own. */

struct lamina_workers;

/* Waits. 0 stands for the default of the option "threads" or "memory". */
int lamina_workers_create(unsigned threads, uint64_t memory_bytes, struct lamina_workers **created,
			  struct lamina_error **error);

/* Waits. They go on until their last volume is closed too. NULL is fine. */
void lamina_workers_destroy(struct lamina_workers *workers);

/* The workers must be there whenever these options are used. */
void lamina_options_use_workers(struct lamina_options *options, struct lamina_workers *workers);

/*
 * Whole jobs. Each does what a command of lamina(1) does, with that command's options, and waits.
 * Its result is the document that the command prints with --json, and comes in records.
 *
 * A record is a JSON object, whose strings may hold bytes that are not UTF-8. If list is NULL, its
 * members are the document's. Otherwise it is the next item of the list of that name; a json of
 * NULL then says only that there is such a list. The function is optional, and runs on the caller's
 * thread. False cancels the call.
 */
typedef bool lamina_record_function(void *context, const char *list, const char *json);

typedef int lamina_job_function(const char *image, const struct lamina_options *options,
				lamina_record_function *record, void *context,
				struct lamina_error **error);

lamina_job_function lamina_probe; /* What the image, or the top of its stack, holds. */
lamina_job_function lamina_scan;  /* Its list "volumes" has each "name" for the option "volume". */
lamina_job_function lamina_describe; /* info. */
lamina_job_function lamina_check;    /* After any finding, it gives LAMINA_ERROR_DAMAGED. */
lamina_job_function lamina_create;   /* With "size" or "from". */
lamina_job_function lamina_resize;   /* With "size" or "physical-size". */
lamina_job_function lamina_copy_out; /* read, with "output". */
lamina_job_function lamina_copy_in;  /* write, with "input". */
lamina_job_function lamina_table;    /* Its list "lines" has the "text" of each. */
lamina_job_function lamina_list;     /* ls. Its lists are "files" and "problems". */
lamina_job_function lamina_extract;  /* With "output" or "tar". Its list is "problems". */

/* The keys of a LUKS volume. All but the first give the "slot" that they worked on. */
lamina_job_function lamina_key_list; /* Its lists are "keyslots" and "tokens". */
lamina_job_function lamina_key_test;
lamina_job_function lamina_key_add;    /* With "new-keyfile" or "recovery-key". */
lamina_job_function lamina_key_change; /* With "new-keyfile". */
lamina_job_function lamina_key_remove;

lamina_job_function lamina_header_backup; /* Both with "header-backup-file". */
lamina_job_function lamina_header_restore;

/* Rewrites a LUKS2 volume in place. Cancelling leaves it paused, and the same call resumes it. */
lamina_job_function lamina_reencrypt;

/* Volumes. Their threads block every asynchronous signal. */

struct lamina_volume;

/*
 * Waits. options may be NULL. Neither they nor the image's name are needed afterwards. After a
 * failure, *opened is NULL.
 */
int lamina_volume_open(const char *image, const struct lamina_options *options,
		       struct lamina_volume **opened, struct lamina_error **error);

/*
 * Waits. Lets the requests in flight finish, flushes, and frees the volume, even if it fails. Once
 * it is called, only the volume's own callbacks may begin a call on it, and their requests are
 * refused. Only inside a callback does it leave the volume open. NULL is fine.
 */
int lamina_volume_close(struct lamina_volume *volume, struct lamina_error **error);

uint64_t lamina_volume_size(const struct lamina_volume *volume);

/* A power of two. Any range of bytes works, but writing part of a block is slower. */
uint32_t lamina_volume_block_size(const struct lamina_volume *volume);

bool lamina_volume_is_read_only(const struct lamina_volume *volume);

/* Requests. Reads and flushes take no flags yet: give 0. */

enum lamina_request_flags {
	LAMINA_DURABLE = 1 << 0,   /* Write, discard, zero: it needs no flush. */
	LAMINA_KEEP_SPACE = 1 << 1 /* Zero: punch no hole in the image. */
};

/* Waits. A read that fails, unless it is refused outright, leaves zeros in the buffer. */
int lamina_volume_read(struct lamina_volume *volume, void *buffer, size_t length_bytes,
		       uint64_t offset_bytes, unsigned flags, struct lamina_error **error);

/* Waits. */
int lamina_volume_write(struct lamina_volume *volume, const void *buffer, size_t length_bytes,
			uint64_t offset_bytes, unsigned flags, struct lamina_error **error);

/* Waits. The range then reads as zeros. */
int lamina_volume_zero(struct lamina_volume *volume, uint64_t length_bytes, uint64_t offset_bytes,
		       unsigned flags, struct lamina_error **error);

/* Waits. A hint, after which the range's contents are undefined. */
int lamina_volume_discard(struct lamina_volume *volume, uint64_t length_bytes,
			  uint64_t offset_bytes, unsigned flags, struct lamina_error **error);

/* Waits. Makes durable every change that has completed, on any thread. */
int lamina_volume_flush(struct lamina_volume *volume, unsigned flags, struct lamina_error **error);

enum lamina_extent_flags {
	LAMINA_EXTENT_HOLE = 1 << 0, /* No space is allocated for it. */
	LAMINA_EXTENT_ZERO = 1 << 1  /* It reads as zeros. */
};

/*
 * Waits. Finds the holes of a range that is not empty: its first *extent_bytes, which are above 0,
 * all have *extent_flags. With no flag, nothing is promised.
 */
int lamina_volume_extent(struct lamina_volume *volume, uint64_t length_bytes, uint64_t offset_bytes,
			 uint64_t *extent_bytes, unsigned *extent_flags,
			 struct lamina_error **error);

/*
 * Requests again, without waiting. If such a call gives 0, done runs exactly once, on one of the
 * volume's threads: never inside the call, but perhaps before that returns. The buffer is the
 * library's until then. Otherwise it never runs. It must not block. Its error is NULL on success,
 * and lasts only until it returns.
 */
typedef void lamina_done_function(void *context, const struct lamina_error *error);

int lamina_volume_start_read(struct lamina_volume *volume, void *buffer, size_t length_bytes,
			     uint64_t offset_bytes, unsigned flags, lamina_done_function *done,
			     void *context, struct lamina_error **error);

int lamina_volume_start_write(struct lamina_volume *volume, const void *buffer, size_t length_bytes,
			      uint64_t offset_bytes, unsigned flags, lamina_done_function *done,
			      void *context, struct lamina_error **error);

int lamina_volume_start_zero(struct lamina_volume *volume, uint64_t length_bytes,
			     uint64_t offset_bytes, unsigned flags, lamina_done_function *done,
			     void *context, struct lamina_error **error);

int lamina_volume_start_discard(struct lamina_volume *volume, uint64_t length_bytes,
				uint64_t offset_bytes, unsigned flags, lamina_done_function *done,
				void *context, struct lamina_error **error);

int lamina_volume_start_flush(struct lamina_volume *volume, unsigned flags,
			      lamina_done_function *done, void *context,
			      struct lamina_error **error);

/*
 * Files: the file system in a volume, read-only. All these calls wait, and those on one file system
 * take turns. The functions that they are given run on the caller's thread, and may make such
 * calls.
 */

struct lamina_files;

/* Hard links share one. It stays valid while the file system is open. */
struct lamina_file_id {
	uint64_t number, tree;
};

struct lamina_time {
	int64_t seconds, nanoseconds;
};

enum lamina_file_flags {
	LAMINA_FILE_ENCRYPTED = 1 << 0 /* By the file system itself. Its contents give ENOKEY. */
};

/* As in struct stat. */
struct lamina_file {
	struct lamina_file_id id;
	uint64_t size_bytes;
	uint32_t mode, links, uid, gid;
	uint32_t major, minor; /* Of a device node. */
	struct lamina_time accessed, modified, changed;
	uint64_t flags;
	uint64_t reserved[4];
};

#define LAMINA_LINK_MAX_BYTES 4096

/* As lamina_volume_open, and finds the file system as ls does. It takes "salvage" too. */
int lamina_files_open(const char *image, const struct lamina_options *options,
		      struct lamina_files **opened, struct lamina_error **error);

/* As lamina_volume_close, once no other call on it is running. */
int lamina_files_close(struct lamina_files *files, struct lamina_error **error);

/* The read-only volume that it lies in, which is closed with it. */
struct lamina_volume *lamina_files_volume(struct lamina_files *files);

/* Whether it opened only because of "salvage", so that files may be old or inconsistent. */
bool lamina_files_may_be_stale(const struct lamina_files *files);

/* From the root. Symbolic links stay inside the volume; a last one is followed only if asked. */
int lamina_files_resolve(struct lamina_files *files, const char *path, bool follow,
			 struct lamina_file *found, struct lamina_error **error);

/* One name in a folder. As above, a missing one gives the errno ENOENT. */
int lamina_files_find(struct lamina_files *files, struct lamina_file_id folder, const char *name,
		      struct lamina_file *found, struct lamina_error **error);

int lamina_files_get(struct lamina_files *files, struct lamina_file_id id,
		     struct lamina_file *found, struct lamina_error **error);

/* In byte order, without "." and "..". A damaged folder gives what it can, and fails. */
typedef void lamina_name_function(void *context, const char *name, struct lamina_file_id id);
int lamina_files_list(struct lamina_files *files, struct lamina_file_id folder,
		      lamina_name_function *each, void *context, struct lamina_error **error);

/* Of a regular file. It reads less only at the file's end. */
int lamina_files_read(struct lamina_files *files, struct lamina_file_id file, void *buffer,
		      size_t length_bytes, uint64_t offset_bytes, size_t *read_bytes,
		      struct lamina_error **error);

/* The target ends with NUL. */
int lamina_files_read_link(struct lamina_files *files, struct lamina_file_id link,
			   char target[LAMINA_LINK_MAX_BYTES], struct lamina_error **error);

/* As getxattr(2) would give them. */
typedef void lamina_xattr_function(void *context, const char *name, const void *value,
				   size_t value_bytes);
int lamina_files_list_xattrs(struct lamina_files *files, struct lamina_file_id file,
			     lamina_xattr_function *each, void *context,
			     struct lamina_error **error);

#ifdef __cplusplus
}
#endif

#endif
