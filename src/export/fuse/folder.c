/* SPDX-License-Identifier: GPL-2.0-or-later */
/* A mount that is a folder: it holds the one file, and cannot be changed. */
#include <dirent.h>
#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "export/fuse/internal.h"

/* The name never goes away. */
#define ENTRY_VALID_SECONDS 3600

/* Whoever may read the file may enter. */
static void answer_attributes(const struct fuse_server *server, uint64_t unique)
{
	struct fuse_attr_out body = {.attr = fuse_file_attributes(server)};
	const mode_t reading = body.attr.mode & (S_IRUSR | S_IRGRP | S_IROTH);

	body.attr.ino = FUSE_ROOT_ID;
	body.attr.size = body.attr.blocks = 0;
	body.attr.mode = S_IFDIR | reading | reading >> 2;
	body.attr.nlink = 2;
	fuse_server_reply(server, unique, 0, &body, sizeof(body));
}

static void answer_lookup(const struct fuse_server *server, const struct fuse_message *message)
{
	const struct fuse_entry_out body = {.nodeid = FILE_IN_FOLDER_ID,
					    .entry_valid = ENTRY_VALID_SECONDS,
					    .attr = fuse_file_attributes(server)};

	if (message->header.len == sizeof(message->header) + sizeof(message->name) &&
	    memcmp(message->name, FUSE_FILE_NAME, sizeof(message->name)) == 0)
		fuse_server_reply(server, message->header.unique, 0, &body, sizeof(body));
	else
		fuse_server_reply(server, message->header.unique, -ENOENT, NULL, 0);
}

/* One name at a time. An offset is the number of those that have been listed. */
static void answer_listing(const struct fuse_server *server, const struct fuse_message *message)
{
	static const char *const names[] = {".", "..", FUSE_FILE_NAME};
	const uint64_t index = message->read.offset;
	const bool is_file = index == ARRAY_LENGTH(names) - 1;
	char body[FUSE_DIRENT_ALIGN(FUSE_NAME_OFFSET + sizeof(FUSE_FILE_NAME))] = {0};
	size_t bytes = 0;

	if (index < ARRAY_LENGTH(names)) {
		const struct fuse_dirent entry = {.ino = is_file ? FILE_IN_FOLDER_ID : FUSE_ROOT_ID,
						  .off = index + 1,
						  .namelen = (uint32_t)strlen(names[index]),
						  .type = is_file ? DT_REG : DT_DIR};

		memcpy(mempcpy(body, &entry, FUSE_NAME_OFFSET), names[index], entry.namelen);
		bytes = FUSE_DIRENT_SIZE(&entry);
	}
	fuse_server_reply(server, message->header.unique, 0, body, bytes);
}

bool fuse_folder_answer(const struct fuse_server *server, const struct fuse_message *message)
{
	static const struct fuse_open_out opened;
	const uint64_t unique = message->header.unique;

	if (message->header.nodeid != FUSE_ROOT_ID)
		return false;
	switch (message->header.opcode) {
	case FUSE_GETATTR:
		answer_attributes(server, unique);
		return true;
	case FUSE_LOOKUP:
		answer_lookup(server, message);
		return true;
	case FUSE_OPENDIR:
		fuse_server_reply(server, unique, 0, &opened, sizeof(opened));
		return true;
	case FUSE_READDIR:
		answer_listing(server, message);
		return true;
	case FUSE_RELEASEDIR:
		fuse_server_reply(server, unique, 0, NULL, 0);
		return true;
	case FUSE_SETATTR:
	case FUSE_CREATE:
	case FUSE_MKNOD:
	case FUSE_MKDIR:
	case FUSE_SYMLINK:
	case FUSE_LINK:
	case FUSE_RENAME:
	case FUSE_RENAME2:
	case FUSE_UNLINK:
		fuse_server_reply(server, unique, -EPERM, NULL, 0);
		return true;
	default:
		return false;
	}
}
