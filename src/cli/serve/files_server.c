/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "cli/serve/files_server.h"

#include <dirent.h>
#include <errno.h>
#include <linux/fuse.h>
#include <poll.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include "cli/command.h"
#include "cli/terminal/message.h"
#include "work/os.h"

#define REPLY_MAX_BYTES MIB
/* Nothing changes, so the kernel may keep what it learns. */
#define VALID_SECONDS 86400
#define BLOCK_BYTES 4096
#define NAME_MAX_BYTES 1024

/* A file that the kernel knows. Its address is its number there, but for the root. */
struct fuse_inode {
	struct lamina_file_id id;
	uint64_t lookups;
	/* While a folder is open: ids, each followed by its name. An offset is a place in this. */
	unsigned opens;
	char *names;
	size_t names_bytes;
	int names_errno; /* If some are missing. */
};

struct files_server {
	struct files_server_options options;
	pthread_t thread;
	int stop_fd;

	/* Owner: the thread. */
	struct fuse_inode root;
	void *nodes; /* For tsearch. */
	struct {
		struct fuse_in_header header;
		union {
			struct fuse_init_in init;
			struct fuse_read_in read;
			struct fuse_getxattr_in xattr;
			struct fuse_forget_in forget;
			struct fuse_batch_forget_in forgets;
			char bytes[FUSE_MIN_READ_BUFFER];
		};
	} request;
	union {
		struct fuse_init_out init;
		struct fuse_entry_out entry;
		struct fuse_attr_out attributes;
		struct fuse_open_out open;
		struct fuse_statfs_out statfs;
		struct fuse_getxattr_out xattr;
		char bytes[REPLY_MAX_BYTES];
	} reply;
};

static int compare_nodes(const void *a, const void *b)
{
	return memcmp(a, b, sizeof(struct lamina_file_id));
}

static void free_node(void *node)
{
	free(((struct fuse_inode *)node)->names);
	free(node);
}

static struct fuse_inode *node_of(struct files_server *server, uint64_t number)
{
	/* NOLINTNEXTLINE(performance-no-int-to-ptr): the kernel gives back what it was given. */
	return number == FUSE_ROOT_ID ? &server->root : (struct fuse_inode *)(uintptr_t)number;
}

static struct fuse_inode *remember(struct files_server *server, struct lamina_file_id id)
{
	struct fuse_inode *node = calloc(1, sizeof(*node)), **found;

	if (!node)
		return NULL;
	node->id = id;
	found = tsearch(node, &server->nodes, compare_nodes);
	if (!found || *found != node)
		free(node);
	if (!found)
		return NULL;
	(*found)->lookups++;
	return *found;
}

static void forget(struct files_server *server, uint64_t number, uint64_t lookups)
{
	struct fuse_inode *node = node_of(server, number);

	node->lookups -= lookups;
	if (!node->lookups && node != &server->root) {
		tdelete(node, &server->nodes, compare_nodes);
		free_node(node);
	}
}

/* Takes the failure, and gives a negative errno. The client gets no more, so it is logged. */
static int refusal(struct lamina_error *failure)
{
	const int code = lamina_error_errno(failure);

	if (code != ENOENT)
		message("warning: %s", lamina_error_message(failure));
	lamina_error_free(failure);
	return code == ENOENT || code == ENOKEY || code == ENOMEM ? -code : -EIO;
}

static uint64_t inode_number(struct lamina_file_id id)
{
	return id.number ^ id.tree << 40;
}

static struct fuse_attr attributes_of(const struct lamina_file *file)
{
	return (struct fuse_attr){
		.ino = inode_number(file->id),
		.size = file->size_bytes,
		.blocks = round_up(file->size_bytes, BLOCK_BYTES) / 512,
		.atime = (uint64_t)file->accessed.seconds,
		.mtime = (uint64_t)file->modified.seconds,
		.ctime = (uint64_t)file->changed.seconds,
		.atimensec = (uint32_t)file->accessed.nanoseconds,
		.mtimensec = (uint32_t)file->modified.nanoseconds,
		.ctimensec = (uint32_t)file->changed.nanoseconds,
		.mode = file->mode,
		.nlink = file->links ? file->links : 1,
		.uid = file->uid,
		.gid = file->gid,
		.rdev = (file->minor & 0xff) | file->major << 8 | (file->minor & ~0xffU) << 12,
		.blksize = BLOCK_BYTES,
	};
}

/* Its number is 0 if memory ran out. */
static struct fuse_entry_out entry_of(struct files_server *server, const struct lamina_file *file)
{
	return (struct fuse_entry_out){
		.nodeid = (uintptr_t)remember(server, file->id),
		.entry_valid = VALID_SECONDS,
		.attr_valid = VALID_SECONDS,
		.attr = attributes_of(file),
	};
}

/* Each of these fills the reply, and returns its length or a negative errno. */

static long initialise(struct files_server *server)
{
	server->reply.init = (struct fuse_init_out){
		.major = FUSE_KERNEL_VERSION,
		.minor = FUSE_KERNEL_MINOR_VERSION,
		.max_readahead = server->request.init.max_readahead,
		.flags = server->request.init.flags &
			 (FUSE_ASYNC_READ | FUSE_DO_READDIRPLUS | FUSE_MAX_PAGES),
		.max_write = BLOCK_BYTES,
		.max_pages = (uint16_t)(REPLY_MAX_BYTES / (size_t)getpagesize()),
	};
	return sizeof(server->reply.init);
}

static long look_up(struct files_server *server, const struct fuse_inode *folder)
{
	struct lamina_error *failure;
	struct lamina_file file;

	if (lamina_files_find(server->options.files, folder->id, server->request.bytes, &file,
			      &failure))
		return refusal(failure);
	server->reply.entry = entry_of(server, &file);
	return server->reply.entry.nodeid ? (long)sizeof(server->reply.entry) : -ENOMEM;
}

static long get_attributes(struct files_server *server, const struct fuse_inode *node)
{
	struct lamina_error *failure;
	struct lamina_file file;

	if (lamina_files_get(server->options.files, node->id, &file, &failure))
		return refusal(failure);
	/* The root's are never cached, so that stat tells whether the server is still there. */
	server->reply.attributes =
		(struct fuse_attr_out){.attr_valid = node == &server->root ? 0 : VALID_SECONDS,
				       .attr = attributes_of(&file)};
	return sizeof(server->reply.attributes);
}

static long read_link(struct files_server *server, const struct fuse_inode *node)
{
	struct lamina_error *failure;

	if (lamina_files_read_link(server->options.files, node->id, server->reply.bytes, &failure))
		return refusal(failure);
	return (long)strlen(server->reply.bytes);
}

static long read_file(struct files_server *server, const struct fuse_inode *node)
{
	const struct fuse_read_in *read = &server->request.read;
	struct lamina_error *failure;
	size_t bytes;

	if (lamina_files_read(server->options.files, node->id, server->reply.bytes,
			      min_u64(read->size, REPLY_MAX_BYTES), read->offset, &bytes, &failure))
		return refusal(failure);
	return (long)bytes;
}

static void keep_name(void *stream, const char *name, struct lamina_file_id id)
{
	fwrite(&id, sizeof(id), 1, stream);
	fwrite(name, strlen(name) + 1, 1, stream);
}

static long open_folder(struct files_server *server, struct fuse_inode *node)
{
	if (!node->opens) {
		FILE *stream = open_memstream(&node->names, &node->names_bytes);
		struct lamina_error *failure;

		if (!stream)
			return -ENOMEM;
		keep_name(stream, ".", node->id);
		keep_name(stream, "..", node->id);
		node->names_errno = 0;
		if (lamina_files_list(server->options.files, node->id, keep_name, stream, &failure))
			node->names_errno = -refusal(failure);
		if (ferror(stream) | fclose(stream)) {
			node->names_bytes = 0;
			node->names_errno = ENOMEM;
		}
	}
	node->opens++;
	server->reply.open = (struct fuse_open_out){0};
	return sizeof(server->reply.open);
}

static long close_folder(struct fuse_inode *node)
{
	if (--node->opens == 0) {
		free(node->names);
		node->names = NULL;
	}
	return 0;
}

/* A name whose file is damaged is listed all the same. Names that are lost fail the last read. */
static long read_folder(struct files_server *server, const struct fuse_inode *node)
{
	const size_t room_bytes = min_u64(server->request.read.size, REPLY_MAX_BYTES);
	size_t at = server->request.read.offset, used_bytes = 0;
	struct lamina_file_id id;

	while (at < node->names_bytes && sizeof(id) < node->names_bytes - at) {
		const char *name = node->names + at + sizeof(id);
		struct fuse_direntplus head = {.dirent.namelen = (uint32_t)strlen(name)};
		const size_t bytes = FUSE_DIRENTPLUS_SIZE(&head);
		char *to = server->reply.bytes + used_bytes;
		struct lamina_file file;

		if (bytes > room_bytes - used_bytes)
			break;
		memcpy(&id, node->names + at, sizeof(id));
		at += sizeof(id) + head.dirent.namelen + 1;
		head.dirent.ino = inode_number(id);
		head.dirent.off = at;
		if (!strcmp(name, ".") || !strcmp(name, "..")) {
			head.dirent.type = DT_DIR;
		} else if (!lamina_files_get(server->options.files, id, &file, NULL)) {
			head.entry_out = entry_of(server, &file);
			head.dirent.type = IFTODT(file.mode);
		}
		memset(to, 0, bytes);
		memcpy(mempcpy(to, &head, FUSE_NAME_OFFSET_DIRENTPLUS), name, head.dirent.namelen);
		used_bytes += bytes;
	}
	return used_bytes ? (long)used_bytes : -node->names_errno;
}

struct xattr_query {
	char *reply;
	const char *name; /* NULL asks for all the names. */
	size_t bytes;
	bool is_found;
};

static void take_xattr(void *context, const char *name, const void *value, size_t value_bytes)
{
	struct xattr_query *query = context;
	const size_t bytes = query->name ? value_bytes : strlen(name) + 1;

	if (query->name && (query->is_found || strcmp(name, query->name)))
		return;
	if (query->bytes + bytes <= REPLY_MAX_BYTES)
		memcpy(query->reply + query->bytes, query->name ? value : name, bytes);
	query->bytes += bytes;
	query->is_found = true;
}

static long get_xattrs(struct files_server *server, const struct fuse_inode *node, const char *name)
{
	struct xattr_query query = {.reply = server->reply.bytes, .name = name};
	const uint32_t room_bytes = server->request.xattr.size;
	struct lamina_error *failure;

	if (lamina_files_list_xattrs(server->options.files, node->id, take_xattr, &query, &failure))
		return refusal(failure);
	if (name && !query.is_found)
		return -ENODATA;
	if (room_bytes)
		return query.bytes > min_u64(room_bytes, REPLY_MAX_BYTES) ? -ERANGE
									  : (long)query.bytes;
	server->reply.xattr = (struct fuse_getxattr_out){.size = (uint32_t)query.bytes};
	return sizeof(server->reply.xattr);
}

static long answer(struct files_server *server, struct fuse_inode *node)
{
	switch (server->request.header.opcode) {
	case FUSE_INIT:
		return initialise(server);
	case FUSE_LOOKUP:
		return look_up(server, node);
	case FUSE_GETATTR:
		return get_attributes(server, node);
	case FUSE_READLINK:
		return read_link(server, node);
	case FUSE_OPEN:
		server->reply.open = (struct fuse_open_out){.open_flags = FOPEN_KEEP_CACHE};
		return sizeof(server->reply.open);
	case FUSE_READ:
		return read_file(server, node);
	case FUSE_OPENDIR:
		return open_folder(server, node);
	case FUSE_READDIRPLUS:
		return read_folder(server, node);
	case FUSE_RELEASEDIR:
		return close_folder(node);
	case FUSE_LISTXATTR:
		return get_xattrs(server, node, NULL);
	case FUSE_GETXATTR:
		return get_xattrs(server, node,
				  server->request.bytes + sizeof(server->request.xattr));
	case FUSE_STATFS:
		server->reply.statfs = (struct fuse_statfs_out){.st = {.bsize = BLOCK_BYTES,
								       .frsize = BLOCK_BYTES,
								       .namelen = NAME_MAX_BYTES}};
		return sizeof(server->reply.statfs);
	case FUSE_RELEASE:
	case FUSE_DESTROY:
		return 0;
	default:
		return -ENOSYS;
	}
}

static void serve_request(struct files_server *server)
{
	const struct fuse_in_header *asked = &server->request.header;
	struct fuse_out_header header = {.unique = asked->unique};
	struct iovec parts[] = {{&header, sizeof(header)}, {&server->reply, 0}};
	struct fuse_forget_one one;
	long result;

	if (asked->opcode == FUSE_FORGET)
		forget(server, asked->nodeid, server->request.forget.nlookup);
	for (size_t i = 0; asked->opcode == FUSE_BATCH_FORGET && i < server->request.forgets.count;
	     i++) {
		memcpy(&one,
		       server->request.bytes + sizeof(server->request.forgets) + i * sizeof(one),
		       sizeof(one));
		forget(server, one.nodeid, one.nlookup);
	}
	if (asked->opcode == FUSE_FORGET || asked->opcode == FUSE_BATCH_FORGET ||
	    asked->opcode == FUSE_INTERRUPT)
		return;
	result = answer(server, node_of(server, asked->nodeid ? asked->nodeid : FUSE_ROOT_ID));
	header.error = result < 0 ? (int)result : 0;
	parts[1].iov_len = result < 0 ? 0 : (size_t)result;
	header.len = (uint32_t)(sizeof(header) + parts[1].iov_len);
	/* The kernel refuses a reply only when nobody waits for it any more. */
	(void)!writev(server->options.fd, parts, ARRAY_LENGTH(parts));
}

static void *serve(void *argument)
{
	struct files_server *server = argument;
	struct pollfd fds[] = {{server->options.fd, POLLIN, 0}, {server->stop_fd, POLLIN, 0}};

	while (poll(fds, ARRAY_LENGTH(fds), -1) < 0 || !fds[1].revents) {
		if (read(server->options.fd, &server->request, sizeof(server->request)) > 0) {
			serve_request(server);
		} else if (errno != EAGAIN && errno != EINTR && errno != ENOENT) {
			if (errno != ENODEV)
				message("cannot read FUSE requests: %s", strerror(errno));
			server->options.ended(server->options.context);
			break;
		}
	}
	return NULL;
}

static int start(struct files_server *server, struct error *error)
{
	struct lamina_error *failure;
	struct lamina_file root;
	int status;

	if (lamina_files_resolve(server->options.files, "/", true, &root, &failure))
		return command_fail(failure, error);
	server->root.id = root.id;
	server->stop_fd = eventfd(0, EFD_CLOEXEC);
	if (server->stop_fd < 0)
		return error_set_errno(error, errno, "cannot serve FUSE requests");
	status = work_os_thread_start(&server->thread, "lamina-files", serve, server);
	if (status == 0)
		return 0;
	close(server->stop_fd);
	return error_set_errno(error, errno_of_start(status), "cannot serve FUSE requests");
}

struct files_server *files_server_start(const struct files_server_options *options,
					struct error *error)
{
	struct files_server *server = calloc(1, sizeof(*server));

	if (!server) {
		(void)error_no_memory(error);
		return NULL;
	}
	server->options = *options;
	if (start(server, error) == 0)
		return server;
	free(server);
	return NULL;
}

void files_server_stop(struct files_server *server)
{
	if (!server)
		return;
	eventfd_write(server->stop_fd, 1);
	work_os_thread_join(server->thread);
	close(server->stop_fd);
	tdestroy(server->nodes, free_node);
	free(server->root.names);
	free(server);
}
