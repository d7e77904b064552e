/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "store/nbd/qemu.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "store/nbd/internal.h"
#include "util/bytes.h"

#define PROGRAM "qemu-nbd"
#define PASSPHRASE_OBJECT "--object=secret,id=" QEMU_SECRET ",file=" QEMU_FILE_PREFIX "4"
/* The least that a pipe can be made to hold. */
#define PASSPHRASE_LIMIT_BYTES MIB

enum {
	LISTENER,
	PASSPHRASE,
	OWN_FILE_COUNT
};

_Static_assert(SANDBOX_FIRST_FD + PASSPHRASE == 4 &&
		       SANDBOX_FIRST_FD + OWN_FILE_COUNT == QEMU_FIRST_FD,
	       "the numbers that qemu-nbd is told");

struct qemu {
	struct local_server server;
	struct sandbox sandbox;
	struct qemu_image image;
	unsigned limit_seconds;
};

/*
 * qemu-nbd takes only a socket that listens, and anyone can find the name of that. But its queue
 * has room for one connection, and is shut once that one is ours.
 */
static int connect_privately(int *listener, struct error *error)
{
	struct sockaddr_un address = {.sun_family = AF_UNIX};
	socklen_t length = sizeof(address);
	int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	*listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	if (fd >= 0 && *listener >= 0 &&
	    bind(*listener, (struct sockaddr *)&address, sizeof(address.sun_family)) == 0 &&
	    getsockname(*listener, (struct sockaddr *)&address, &length) == 0 &&
	    listen(*listener, 0) == 0 && connect(fd, (struct sockaddr *)&address, length) == 0 &&
	    shutdown(*listener, SHUT_RD) == 0)
		return fd;
	error_format_errno(error, errno, "cannot make a socket for " PROGRAM);
	close(fd);
	return -1;
}

/* A pipe is never swapped, and is empty once it has been read. */
static int fill_pipe(const struct secret *passphrase, struct error *error)
{
	const size_t length = passphrase ? passphrase->length : 0;
	int ends[2];

	if (length > PASSPHRASE_LIMIT_BYTES)
		return error_set(error, ERROR_DENIED,
				 "a passphrase for " PROGRAM " has at most 1 MiB");
	if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) < 0)
		return error_set_errno(error, errno, "cannot make a pipe");
	if (length && (fcntl(ends[1], F_SETPIPE_SZ, (int)length) < 0 ||
		       write(ends[1], passphrase->bytes, length) != (ssize_t)length)) {
		error_format_errno(error, errno, "cannot hand the passphrase to " PROGRAM);
		close(ends[0]);
		ends[0] = -1;
	}
	close(ends[1]);
	return ends[0];
}

/* Gives the connection. */
static int start(struct qemu *qemu, const struct remote_options *options, struct error *error)
{
	const struct qemu_image *image = &qemu->image;
	struct sandbox_file *files = calloc(OWN_FILE_COUNT + image->file_count, sizeof(*files));
	const char *words[10] = {PROGRAM, "-f", image->driver,
				 image->direct ? "--cache=none" : "--cache=writeback",
				 image->discards ? "--discard=unmap" : "--discard=ignore"};
	unsigned count = 5;
	int fd;

	if (!files)
		return error_no_memory(error);
	if (options->read_only)
		words[count++] = "--read-only";
	if (image->passphrase)
		words[count++] = PASSPHRASE_OBJECT;
	words[count] = image->description;
	memcpy(files + OWN_FILE_COUNT, image->files, image->file_count * sizeof(*files));
	fd = connect_privately(&files[LISTENER].fd, error);
	files[PASSPHRASE].fd = fd < 0 ? -1 : fill_pipe(image->passphrase, error);
	if (files[PASSPHRASE].fd < 0 ||
	    sandbox_start(&qemu->sandbox, words, files, OWN_FILE_COUNT + image->file_count, error) <
		    0) {
		if (error->code == ENOENT)
			error_format(error, ERROR_UNSUPPORTED,
				     "%s needs the program " PROGRAM
				     ", which is not in $PATH; install "
				     "qemu-utils (Debian, Ubuntu) or qemu-img (Fedora, RHEL, Arch)",
				     options->label);
		close(fd);
		fd = -1;
	}
	close(files[LISTENER].fd);
	close(files[PASSPHRASE].fd);
	free(files);
	return fd;
}

static bool skip(const char **text, const char *start)
{
	const bool is_there = strncmp(*text, start, strlen(start)) == 0;

	*text += is_there ? strlen(start) : 0;
	return is_there;
}

/* Takes what it has printed, as one line in which files have their own names. False if nothing. */
static bool take_words(struct qemu *qemu, char *line, size_t room)
{
	const char *at = qemu->sandbox.output;

	for (line[0] = '\0'; *at;) {
		const size_t used = strlen(line);
		unsigned long index;
		char *end;

		if (skip(&at, PROGRAM ": "))
			continue;
		if (skip(&at, "Failed to blk_new_open '")) {
			at = strstr(at, "': ") ? strstr(at, "': ") + strlen("': ") : "";
		} else if (skip(&at, QEMU_FILE_PREFIX)) {
			index = strtoul(at, &end, 10) - QEMU_FIRST_FD;
			at = end;
			snprintf(line + used, room - used, "%s",
				 index < qemu->image.file_count ? qemu->image.files[index].name
								: "?");
		} else if (skip(&at, "\n")) {
			snprintf(line + used, room - used, "%s", *at ? "; " : "");
		} else {
			snprintf(line + used, room - used, "%c", *at++);
		}
	}
	qemu->sandbox.output[0] = '\0';
	return line[0];
}

static int report_end(const char *name, int status, struct error *error)
{
	if (WIFSIGNALED(status))
		return error_set(error, ERROR_IO, "the " PROGRAM " for %s was killed by signal %d",
				 name, WTERMSIG(status));
	return error_set(error, ERROR_IO, "the " PROGRAM " for %s ended with status %d", name,
			 WEXITSTATUS(status));
}

/* Replaces the error of a failed connection with its cause, if qemu-nbd gave one. */
static void explain(struct qemu *qemu, const char *name, struct error *error)
{
	static const struct {
		const char *words;
		enum error_kind kind;
		const char *meaning; /* Replaces qemu-nbd's words. */
	} causes[] = {
		{"Invalid password", ERROR_DENIED, "wrong passphrase"},
		{"not valid UTF-8", ERROR_DENIED,
		 "wrong passphrase, since a qcow2's is UTF-8 text"},
		{"log that needs to be replayed", ERROR_UNSUPPORTED,
		 "its last changes are still in its log, and reading never changes an image; "
		 "replay "
		 "that with 'qemu-img check -r all', or open the image for writing"},
		{"truncated", .kind = ERROR_DAMAGED},
		{"support", .kind = ERROR_UNSUPPORTED},
		{"Unknown driver", .kind = ERROR_UNSUPPORTED},
		{"shared libraries", .kind = ERROR_UNSUPPORTED},
		{"allocate", .kind = ERROR_MEMORY},
		{"Permission denied", .kind = ERROR_IO},
		{"No such file", .kind = ERROR_IO},
		{"Too many open files", .kind = ERROR_IO},
		{"Input/output error", .kind = ERROR_IO},
		{"No space left", .kind = ERROR_IO},
		{"", .kind = ERROR_DAMAGED},
	};
	const int status = sandbox_end(&qemu->sandbox, 0);
	char words[ERROR_MESSAGE_BYTES];
	size_t i = 0;

	while (!strcasestr(qemu->sandbox.output, causes[i].words))
		i++;
	if (causes[i].meaning)
		error_format(error, causes[i].kind, "%s: %s", name, causes[i].meaning);
	else if (take_words(qemu, words, sizeof(words)))
		error_format(error, causes[i].kind, PROGRAM " cannot open %s: %s", name, words);
	else if (status && !(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL))
		report_end(name, status, error);
}

/* True if it has said more than a warning. */
static bool pass_words_on(struct qemu *qemu, const struct device *device)
{
	char words[ERROR_MESSAGE_BYTES];

	if (!take_words(qemu, words, sizeof(words)))
		return false;
	engine_warn(device->engine, PROGRAM " says of %s: %s", device->name, words);
	return !strstr(words, "warning: ");
}

static bool is_present(const struct block_map *map, uint64_t block)
{
	return block >= map->block_count || (map->present[block / 8] >> block % 8 & 1);
}

static bool starts_long_hole(const struct block_map *map, uint64_t block)
{
	return block % 64 == 0 && block + 64 <= map->block_count &&
	       !get_le64(map->present + block / 8);
}

/* Zeroing a hole is left out, since QEMU would fill it. */
static bool answer_from_map(struct local_server *server, struct request *request)
{
	struct block_map *map = CONTAINER_OF(server, struct qemu, server)->image.map;
	const struct remote_command *command = remote_command_of(request);
	const uint64_t end_bytes = command->offset_bytes + command->length_bytes;
	uint64_t first, next;

	if (!map->present || command->op == REQUEST_READ || command->op == REQUEST_FLUSH)
		return false;
	first = command->offset_bytes / map->block_bytes;
	for (next = first + 1; next * map->block_bytes < end_bytes &&
			       is_present(map, next) == is_present(map, first);)
		next += starts_long_hole(map, next) ? 64 : 1;
	if (command->op == REQUEST_EXTENT) {
		request->extent = (struct extent){
			.length_bytes =
				min_u64(next * map->block_bytes, end_bytes) - command->offset_bytes,
			.hole = !is_present(map, first),
			.zero = !is_present(map, first)};
		return true;
	}
	if (command->op != REQUEST_WRITE && !(request->flags & REQUEST_NO_HOLE) &&
	    !is_present(map, first) && next * map->block_bytes >= end_bytes)
		return true;
	for (; first < map->block_count && first * map->block_bytes < end_bytes; first++)
		block_map_set(map, first);
	return false;
}

/* It ends when its client has left. If it cannot write its caches then, it only says so. */
static int stop(struct local_server *server, const struct device *device, struct error *error)
{
	struct qemu *qemu = CONTAINER_OF(server, struct qemu, server);
	const bool has_written = server->is_writable;
	const int ending = sandbox_end(&qemu->sandbox, has_written ? qemu->limit_seconds : 0);
	const bool has_complained = pass_words_on(qemu, device);
	int status = 0;

	if (has_written && ending)
		report_end(device->name, ending, error);
	else if (has_written && has_complained)
		error_format(error, ERROR_IO, "the " PROGRAM " for %s has failed", device->name);
	if (has_written && (ending || has_complained))
		status = error_prefix(error, "recent writes may be lost");
	free(qemu);
	return status;
}

struct device *qemu_store_open(struct engine *engine, const struct qemu_image *image,
			       const struct remote_options *options, struct error *error)
{
	struct qemu *qemu = malloc(sizeof(*qemu));
	struct device *device = NULL;
	int fd;

	if (!qemu) {
		(void)error_no_memory(error);
		return NULL;
	}
	*qemu = (struct qemu){{answer_from_map, stop, !options->read_only},
			      .image = *image,
			      .limit_seconds = options->request_seconds};
	fd = start(qemu, options, error);
	if (fd >= 0) {
		device = nbd_store_open_own(engine, fd, &qemu->server, options, error);
		if (!device)
			explain(qemu, options->label, error);
	}
	if (!device) {
		free(qemu);
		return NULL;
	}
	sandbox_listen(&qemu->sandbox);
	pass_words_on(qemu, device);
	return device;
}
