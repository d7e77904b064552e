liblamina(3)

# NAME

liblamina - scan, open, create and check Linux's storage volumes from a program

# SYNOPSIS

```
#include <lamina/lamina.h>

int lamina_error_kind(const struct lamina_error *error);
int lamina_error_errno(const struct lamina_error *error);
const char *lamina_error_message(const struct lamina_error *error);
bool lamina_error_is_verdict(const struct lamina_error *error);
void lamina_error_free(struct lamina_error *error);

void lamina_own_libgcrypt(void);

int lamina_options_create(struct lamina_options **created,
    struct lamina_error **error);
void lamina_options_destroy(struct lamina_options *options);
int lamina_options_set(struct lamina_options *options,
    const char *name, const char *value, struct lamina_error **error);
int lamina_options_set_key(struct lamina_options *options,
    const char *name, const void *key, size_t length_bytes,
    struct lamina_error **error);
typedef void lamina_warning_function(void *context,
    const char *message);
void lamina_options_on_warning(struct lamina_options *options,
    lamina_warning_function *warn, void *context);
int lamina_options_add_image(struct lamina_options *options,
    const char *image, struct lamina_error **error);
typedef bool lamina_progress_function(void *context,
    uint64_t done_bytes, uint64_t total_bytes);
void lamina_options_on_progress(struct lamina_options *options,
    lamina_progress_function *progress, void *context);
typedef const char *lamina_prompt_function(void *context,
    const char *name, bool is_repeat, char *buffer,
    size_t *length_bytes);
void lamina_options_on_prompt(struct lamina_options *options,
    lamina_prompt_function *prompt, void *context);

typedef void lamina_temporary_file_function(void *context,
    const char *path);
void lamina_options_for_command_line(struct lamina_options *options,
    lamina_temporary_file_function *temporary_file, void *context);
int lamina_option_takes_value(const char *name);
typedef void lamina_option_function(void *context, const char *layer,
    const char *name, const char *value_name, const char *help);
void lamina_list_options(int action, lamina_option_function *each,
    void *context);

int lamina_workers_create(unsigned threads, uint64_t memory_bytes,
    struct lamina_workers **created, struct lamina_error **error);
void lamina_workers_destroy(struct lamina_workers *workers);
void lamina_options_use_workers(struct lamina_options *options,
    struct lamina_workers *workers);

typedef bool lamina_record_function(void *context, const char *list,
    const char *json);
typedef int lamina_job_function(const char *image,
    const struct lamina_options *options,
    lamina_record_function *record, void *context,
    struct lamina_error **error);
lamina_job_function lamina_probe, lamina_scan, lamina_describe,
    lamina_table, lamina_check, lamina_create, lamina_resize,
    lamina_copy_out, lamina_copy_in, lamina_list, lamina_extract,
    lamina_key_list, lamina_key_test, lamina_key_add,
    lamina_key_change, lamina_key_remove, lamina_header_backup,
    lamina_header_restore, lamina_reencrypt;

int lamina_volume_open(const char *image,
    const struct lamina_options *options,
    struct lamina_volume **opened, struct lamina_error **error);
int lamina_volume_close(struct lamina_volume *volume,
    struct lamina_error **error);
uint64_t lamina_volume_size(const struct lamina_volume *volume);
uint32_t lamina_volume_block_size(const struct lamina_volume *volume);
bool lamina_volume_is_read_only(const struct lamina_volume *volume);

int lamina_volume_read(struct lamina_volume *volume, void *buffer,
    size_t length_bytes, uint64_t offset_bytes, unsigned flags,
    struct lamina_error **error);
int lamina_volume_write(struct lamina_volume *volume,
    const void *buffer, size_t length_bytes, uint64_t offset_bytes,
    unsigned flags, struct lamina_error **error);
int lamina_volume_zero(struct lamina_volume *volume,
    uint64_t length_bytes, uint64_t offset_bytes, unsigned flags,
    struct lamina_error **error);
int lamina_volume_discard(struct lamina_volume *volume,
    uint64_t length_bytes, uint64_t offset_bytes, unsigned flags,
    struct lamina_error **error);
int lamina_volume_flush(struct lamina_volume *volume, unsigned flags,
    struct lamina_error **error);
int lamina_volume_extent(struct lamina_volume *volume,
    uint64_t length_bytes, uint64_t offset_bytes,
    uint64_t *extent_bytes, unsigned *extent_flags,
    struct lamina_error **error);

typedef void lamina_done_function(void *context,
    const struct lamina_error *error);
int lamina_volume_start_read(struct lamina_volume *volume,
    void *buffer, size_t length_bytes, uint64_t offset_bytes,
    unsigned flags, lamina_done_function *done, void *context,
    struct lamina_error **error);
int lamina_volume_start_write(struct lamina_volume *volume,
    const void *buffer, size_t length_bytes, uint64_t offset_bytes,
    unsigned flags, lamina_done_function *done, void *context,
    struct lamina_error **error);
int lamina_volume_start_zero(struct lamina_volume *volume,
    uint64_t length_bytes, uint64_t offset_bytes, unsigned flags,
    lamina_done_function *done, void *context,
    struct lamina_error **error);
int lamina_volume_start_discard(struct lamina_volume *volume,
    uint64_t length_bytes, uint64_t offset_bytes, unsigned flags,
    lamina_done_function *done, void *context,
    struct lamina_error **error);
int lamina_volume_start_flush(struct lamina_volume *volume,
    unsigned flags, lamina_done_function *done, void *context,
    struct lamina_error **error);

lamina_job_function lamina_list;
lamina_job_function lamina_extract;
int lamina_files_open(const char *image,
    const struct lamina_options *options,
    struct lamina_files **opened, struct lamina_error **error);
int lamina_files_close(struct lamina_files *files,
    struct lamina_error **error);
struct lamina_volume *lamina_files_volume(struct lamina_files *files);
bool lamina_files_may_be_stale(const struct lamina_files *files);

int lamina_files_resolve(struct lamina_files *files, const char *path,
    bool follow, struct lamina_file *found,
    struct lamina_error **error);
int lamina_files_find(struct lamina_files *files,
    struct lamina_file_id folder, const char *name,
    struct lamina_file *found, struct lamina_error **error);
int lamina_files_get(struct lamina_files *files,
    struct lamina_file_id id, struct lamina_file *found,
    struct lamina_error **error);
typedef void lamina_name_function(void *context, const char *name,
    struct lamina_file_id id);
int lamina_files_list(struct lamina_files *files,
    struct lamina_file_id folder, lamina_name_function *each,
    void *context, struct lamina_error **error);
int lamina_files_read(struct lamina_files *files,
    struct lamina_file_id file, void *buffer, size_t length_bytes,
    uint64_t offset_bytes, size_t *read_bytes,
    struct lamina_error **error);
int lamina_files_read_link(struct lamina_files *files,
    struct lamina_file_id link, char target[LAMINA_LINK_MAX_BYTES],
    struct lamina_error **error);
typedef void lamina_xattr_function(void *context, const char *name,
    const void *value, size_t value_bytes);
int lamina_files_list_xattrs(struct lamina_files *files,
    struct lamina_file_id file, lamina_xattr_function *each,
    void *context, struct lamina_error **error);
```

cc program.c $(pkg-config --cflags --libs lamina)

# DESCRIPTION

A *volume* is an image and a stack of layers on it, as *lamina*(1) opens them.

Any thread may make any call, and many may use one volume at once. A signal
handler may not, nor the child of a *fork*(2). No call is a cancellation point.
A callback must return: it may not throw, *longjmp*(3) or end its thread.

## Errors

A call that can fail gives 0, or the _kind_ of its failure. Only on failure, and
unless its last argument is NULL, it also stores an error there, which is yours
to free with *lamina_error_free*().

The kinds are the exit statuses of *lamina*(1), from 1: *LAMINA_ERROR_USAGE*,
*LAMINA_ERROR_DENIED* (a wrong key, too), *LAMINA_ERROR_MEMORY*,
*LAMINA_ERROR_UNSUPPORTED* (missing, too), *LAMINA_ERROR_BUSY*,
*LAMINA_ERROR_DAMAGED* and *LAMINA_ERROR_IO*. After them comes
*LAMINA_ERROR_CANCELLED*. A later release may add some.

*lamina_error_kind*(), *lamina_error_message*()
	The kind, and one line that names the cause. The text lasts as long
	as the error, may change between versions, and may quote any bytes of an
	image.

*lamina_error_errno*()
	For a request, its errno: *ENOSPC* for a full disk, *EBADMSG* for data that
	failed verification. *ENOENT* for a missing file. Otherwise one that stands
	for the kind; a later release may be more exact.

*lamina_error_is_verdict*()
	Whether the job ran to its end, and failed for what it found: a check with
	findings, or a listing or extraction with problems. Its records are then
	whole. After any other failure, they may stop anywhere.

## Options

*lamina_options_create*() makes an empty set, and *lamina_options_destroy*()
wipes and frees it. A set can open any number of volumes, and none needs it
afterwards. While one thread changes it, no other may use it.

As on the command line, a name that is set again takes the later value, or goes
to the next layer of its kind. A set holds 128 settings, repeats included.

*lamina_options_set*()
	Copies an option of *lamina*(1), named without its dashes: "volume",
	"read-only", "luks.key-file". A flag's value is NULL. A bad value is refused
	here, and an option that no layer uses when the volume is opened.

*lamina_options_set_key*()
	Copies a key of up to 1 GiB into locked memory, in place of the file of
	"key-file", "volume-key-file" or "new-keyfile". The name may be qualified:
	"luks.key-file".

*lamina_options_on_warning*()
	Names a function for what stops nothing, such as a block that was repaired.
	It runs on any thread, and on several at once, from the start of an open to
	the end of the close. Without one, warnings are dropped.

*lamina_options_add_image*()
	Names a further image, such as another member of an array.

*lamina_options_on_progress*()
	Names a function that runs on the caller's thread, about ten times a second
	during each pass over a volume, and with two zeros between the steps of a search
	through a disk. The total is 0 while it is not known. While the key of a TrueCrypt or
	VeraCrypt volume is sought, it is *LAMINA_PROGRESS_KEY_SEARCH*, and the two
	numbers give only the share that is done. If it
	gives false, the call ends with *LAMINA_ERROR_CANCELLED*, and leaves what it
	was writing as a failure would.

*lamina_options_on_prompt*()
	Names a function that asks for a passphrase if no key was given.
	_\*length_bytes_ comes as the room in the buffer, and leaves as the length of
	the passphrase. It gives NULL, or a message that says why it cannot ask.

*lamina_options_for_command_line*()
	For a program that takes these options on its own command line. Messages then
	spell them with dashes, and standard input and output are used as by
	*lamina*(1). The function, which may be NULL, is told the name of each
	unfinished file, to remove if a signal ends the process.

*lamina_option_takes_value*(), *lamina_list_options*()
	For parsing such a command line, and for its help. The first gives 1, or 0 for
	a flag, or -1 for an unknown name. The second takes one *LAMINA_ACTION\_\**.

## Sharing workers

Each volume has its own workers and its own memory limit, unless its options
name shared ones with *lamina_options_use_workers*(). *lamina_workers_create*()
starts those; 0 stands for the default of "threads" or "memory". After
*lamina_workers_destroy*(), they go on until their last volume is closed.

## Jobs

Each of these does what a command does, with that command's options, and waits.

[[ *Call*
:[ *Command*
:[ *Its lists*
|  lamina_probe
:  none: the "type", "uuid", "label" and "size_bytes" of what the image holds
: 
|  lamina_scan
:  scan
:  volumes
|  lamina_describe
:  info
:  layers, partitions
|  lamina_table
:  table
:  lines, each with its "text"
|  lamina_check
:  check; any finding gives DAMAGED
:  findings, skipped, signatures
|  lamina_create, lamina_resize
:  create, resize
:  grown, from resize
|  lamina_copy_out, lamina_copy_in
:  read, with "output"; write, with "input"
: 
|  lamina_list, lamina_extract
:  ls, extract
:  files, problems
|  lamina_key_list
:  key list
:  keyslots, tokens
|  lamina_key_test, lamina_key_add, lamina_key_change, lamina_key_remove
:  key; the result has the "slot". A new passphrase is "new-keyfile"
: 
|  lamina_header_backup, lamina_header_restore
:  header, with "header-backup-file"
: 
|  lamina_reencrypt
:  reencrypt; cancelling leaves it paused
: 

The result is the document that the command prints with *--json*. It comes in
_records_, so that a long one takes little memory. Each is a JSON object, whose
strings may hold bytes that are not UTF-8. If _list_ is NULL, its members are the
document's. Otherwise it is the next item of that list, and a _json_ of NULL says
only that there is such a list. The record function may be NULL. It runs on the
caller's thread, and cancels the job by giving false.

A new recovery key comes first, in a record of its own that has the exact form
*{"recovery_key":"*_KEY_*"}*. Its memory is locked, and is wiped when the function
returns. A JSON parser would leave copies of the key behind.

## Volumes

*lamina_volume_open*()
	Locks the image, unlocks the layers, and starts the volume's own threads: a
	worker for each CPU that the calling thread may use, unless "threads" says
	otherwise. With the option "table", the image is NULL. The options may be
	NULL. After a failure, _\*opened_ is NULL.

*lamina_volume_close*()
	Refuses new requests, waits until those in flight have ended and their
	completions have returned, flushes, and frees the volume, even if it fails.
	A failure means that writes may be lost. Once it is called, only the
	volume's own callbacks may begin another call on it. Like
	*lamina_options_destroy*() and *lamina_error_free*(), it takes NULL.

*lamina_volume_size*(), *lamina_volume_block_size*(), *lamina_volume_is_read_only*()
	Constant while it is open. A write of part of a block has to read it first.

## Requests

Offsets, lengths and buffers need no alignment, and a length may be 0. There
are no short reads or writes. Requests that are in flight together have no order.
Reads and flushes take no flags yet: give 0.

*lamina_volume_read*()
	If it fails after it was accepted, the buffer holds zeros, and never data
	that failed verification.

*lamina_volume_write*()
	Does not change the buffer, and nothing else may until it ends. If it fails,
	any part of the range may have changed.

*lamina_volume_zero*()
	The range then reads as zeros. With *LAMINA_KEEP_SPACE*, it punches no hole
	in the image.

*lamina_volume_discard*()
	A hint, after which the range's contents are undefined. An encrypted layer
	ignores it without "allow-discards".

*lamina_volume_flush*()
	Makes durable every change that completed before it, on any thread. After
	one has failed, all do. A change with *LAMINA_DURABLE* needs no flush.

*lamina_volume_extent*()
	Finds holes. The first _\*extent_bytes_ of the range all have the flags that it
	gives: *LAMINA_EXTENT_HOLE* if no space is allocated, and *LAMINA_EXTENT_ZERO*
	if they read as zeros.

Each but the last has a twin that does not wait: *lamina_volume_start_read*(),
*lamina_volume_start_write*(), *lamina_volume_start_zero*(),
*lamina_volume_start_discard*() and *lamina_volume_start_flush*(). If it gives
0, its _completion_ runs exactly once, and the buffer is the library's until
then, though writes may share one. Otherwise the completion never runs.

A completion runs on one of the volume's workers, never inside the call that
started it, but perhaps before that returns, and perhaps beside others. Its error
is NULL on success, and lasts until it returns. It must not block, since its worker
serves no other request meanwhile. It may start more requests, on any volume.

Any number may be in flight. Each takes about 1 KiB beyond "memory", and past
512 for a worker they wait their turn. Many small requests are far quicker in
flight together than one at a time.

## What is refused

[[ *Request*
:[ *Kind*
:[ *errno*
|  A range that leaves the volume; unknown flags; no buffer or completion
:  USAGE
:  EINVAL
|  A change to a read-only volume. A flush of one succeeds
:  DENIED
:  EROFS
|  One that a completion starts while its volume closes
:  BUSY
:  ESHUTDOWN
|  Waiting, opening or closing, in a completion or a warning function
:  USAGE
:  EDEADLK

A refused call changes nothing, so that last close leaves the volume open.

# FILES IN A VOLUME

These calls read the file system in a volume, and never change the image.
Names are any bytes but NUL and the slash: escape them for display.

## Whole jobs

*lamina_list*() is *lamina ls*, and *lamina_extract*() is *lamina extract*. With
the option _path_, *lamina_copy_out*() copies one file. Extraction reads many
files at once, and is the fastest way to get a tree out. With _tar_ it writes to
standard output.

Each file that is damaged gives a record in the list _problems_, with a _path_
and a _message_. The job goes on, and then gives LAMINA_ERROR_DAMAGED.

## A volume that is being served

With the option _admin_ and an image of NULL, *lamina_describe*(),
*lamina_resize*() and *lamina_copy_out*() work on the volume of a running
*lamina serve --admin*. The copy is of one instant, and a record in the list
_instant_ says when that is fixed.

## A file system that stays open

*lamina_files_open*() opens the volume read-only and finds its file system. One
whose log holds changes that cannot be applied is refused, unless the option
_salvage_ is set; *lamina_files_may_be_stale*() then says so.
*lamina_files_volume*() gives the volume itself, which *lamina_files_close*()
closes too.

Any thread may make the other calls. They wait, and those on one file system take
turns. A function that is passed to one runs on the caller's thread, and may make
such calls itself.

A *struct lamina_file* has the fields of *stat*(2), and an _id_ that hard links
share. Ids need no releasing, and last while the file system is open.

*lamina_files_resolve*()
	Looks up a path from the root. Symbolic links resolve inside the volume.
	One at the very end is followed only with _follow_.

*lamina_files_find*()
	Looks up one name in a folder, and follows no link. It ignores case where
	the folder does.

*lamina_files_get*()
	Gives the attributes of an id.

*lamina_files_list*()
	Calls _each_ with every name but . and .. in the order of their bytes. For a
	damaged folder it gives the names that it can, and then fails. A damaged
	file system may have a folder inside itself: a recursive walk should
	remember the ids of the folders that it has entered.

*lamina_files_read*()
	Reads a regular file, with zeros for its holes. It reads less than
	_length_bytes_ only at the file's end. Damage anywhere in the range fails
	the call.

*lamina_files_read_link*()
	Gives a symbolic link's target, with a NUL at its end.

*lamina_files_list_xattrs*()
	Calls _each_ with every extended attribute, as *getxattr*(2) would give it.

## Failures

[[ *What*
:[ *Kind*
:[ *Errno*
|  A name is missing
:  UNSUPPORTED
:  ENOENT
|  The contents of a file with LAMINA_FILE_ENCRYPTED
:  UNSUPPORTED
:  ENOKEY
|  The id is of another type of file
:  USAGE
:  ENOTDIR, EINVAL
|  Damage
:  DAMAGED
:  EBADMSG

# THE PROCESS

The library does not print, exit or prompt, and leaves standard input and output
alone unless the options are for a command line. It installs no
signal handler, and changes no limit and no variable of the environment. Its
threads block every asynchronous signal. Its descriptors are close-on-exec.
While it times Argon2 for a new LUKS keyslot, libcryptsetup starts threads that
have the caller's mask, and raises the calling thread's priority if it may.
It aborts only on finding a bug of its own, rather than write a wrong byte.
hwloc and Ceph print diagnostics as their own settings say.

So these are left to the program:

- Keep descriptors 0 to 2 open, or an image may become one of them.
- Have _/proc_ mounted.
- Forbid core dumps, if they must not hold plain text.
- If it uses libgcrypt, initialise that before the first open. If not, call
  *lamina_own_libgcrypt*() before then, to let the library do it. Only in that
  case are the round keys that libgcrypt holds locked in memory and left out of
  core dumps, as all other keys are. Either way they are wiped on closing.

It has a private copy of the scheduler of *lamina-work*(3). Both libraries can be
in one process, and a completion may queue a work item.

# EXAMPLES

Write to a LUKS volume, with a key from memory, and read that back:

```
/* greet.c */
#include <lamina/lamina.h>
#include <stdio.h>

static void warn(void *context, const char *message)
{
	fprintf(stderr, "%s: %s\\n", (char *)context, message);
}

/* greet IMAGE <KEY-FILE */
int main(int count, char **words)
{
	struct lamina_options *options;
	struct lamina_volume *volume;
	struct lamina_error *error = NULL;
	char key[4096], text[6];
	size_t key_bytes = fread(key, 1, sizeof(key), stdin);

	if (count != 2 || lamina_options_create(&options, NULL))
		return 1;
	lamina_own_libgcrypt();
	lamina_options_on_warning(options, warn, words[1]);
	if (!lamina_options_set(options, "stack", "luks", &error) &&
	    !lamina_options_set_key(options, "key-file", key, key_bytes,
				    &error) &&
	    !lamina_volume_open(words[1], options, &volume, &error)) {
		if (!lamina_volume_write(volume, "hello", 6, 1000, 0, &error) &&
		    !lamina_volume_read(volume, text, 6, 1000, 0, &error))
			puts(text);
		lamina_volume_close(volume, error ? NULL : &error);
	}
	lamina_options_destroy(options);
	if (!error)
		return 0;

	int kind = lamina_error_kind(error);
	warn(words[1], lamina_error_message(error));
	lamina_error_free(error);
	return kind;
}
```

Add up a volume's bytes, with eight reads in flight:

```
/* total.c */
#include <inttypes.h>
#include <lamina/lamina.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>

#define STREAMS 8
#define PIECE 65536

static struct lamina_volume *volume;
static _Atomic uint64_t next, total;
static atomic_int status;
static sem_t ended;

static struct stream {
	size_t length;
	unsigned char bytes[PIECE];
} streams[STREAMS];

/* Adds up the piece that has arrived, if any, and asks for another. */
static void step(void *context, const struct lamina_error *error)
{
	struct stream *stream = context;
	uint64_t size = lamina_volume_size(volume);
	uint64_t offset = atomic_fetch_add(&next, PIECE), sum = 0;
	int kind = error ? lamina_error_kind(error) : 0;

	for (size_t i = 0; i < stream->length; i++)
		sum += stream->bytes[i];
	total += sum;
	if (!kind && offset < size) {
		stream->length = size - offset < PIECE ? size - offset : PIECE;
		kind = lamina_volume_start_read(volume, stream->bytes,
						stream->length, offset, 0,
						step, stream, NULL);
		if (!kind)
			return;
	}
	if (kind)
		status = kind;
	sem_post(&ended);
}

/* total IMAGE KEY-FILE */
int main(int count, char **words)
{
	struct lamina_options *options;

	if (count != 3 || sem_init(&ended, 0, 0) ||
	    lamina_options_create(&options, NULL))
		return 1;
	if (!(status = lamina_options_set(options, "read-only", NULL, NULL)) &&
	    !(status = lamina_options_set(options, "key-file", words[2], NULL)))
		status = lamina_volume_open(words[1], options, &volume, NULL);
	lamina_options_destroy(options);
	if (status)
		return status;

	for (int i = 0; i < STREAMS; i++)
		step(&streams[i], NULL);
	for (int i = 0; i < STREAMS; i++)
		sem_wait(&ended);
	lamina_volume_close(volume, NULL);
	if (!status)
		printf("%" PRIu64 "\\n", (uint64_t)total);
	return status;
}
```

Print one file of an image:

```
/* cat.c */
#include <lamina/lamina.h>
#include <stdio.h>

int main(int count, char **words)
{
	struct lamina_error *error = NULL;
	struct lamina_files *files;
	struct lamina_file file;
	char buffer[65536];
	size_t bytes;

	if (count != 3)
		return 1;
	if (!lamina_files_open(words[1], NULL, &files, &error) &&
	    !lamina_files_resolve(files, words[2], true, &file, &error)) {
		for (uint64_t at = 0;
		     !lamina_files_read(files, file.id, buffer,
			sizeof(buffer), at, &bytes, &error) && bytes;
		     at += bytes)
			fwrite(buffer, 1, bytes, stdout);
	}
	lamina_files_close(files, NULL);
	if (!error)
		return 0;
	fprintf(stderr, "%s\\n", lamina_error_message(error));
	return lamina_error_kind(error);
}
```

# SEE ALSO

*lamina*(1), *lamina-work*(3)
