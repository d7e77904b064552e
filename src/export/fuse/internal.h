/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * What the parts of the FUSE export share.
 *
 * One worker reads requests, since the kernel would wake every worker that watched for them. Those
 * that need the device become commands, which any worker may take, carry out and answer.
 */
#pragma once

#include <linux/fuse.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <time.h>

#include "export/flow.h"
#include "export/fuse/server.h"
#include "export/request_limits.h"
#include "work/loop.h"
#include "work/memory/budget.h"

#define FILE_IN_FOLDER_ID 2

/* A request, but for a write's payload. */
struct fuse_message {
	struct fuse_in_header header;
	union {
		struct fuse_init_in init;
		struct fuse_setattr_in setattr;
		struct fuse_read_in read;
		struct fuse_write_in write;
		struct fuse_fallocate_in fallocate;
		struct fuse_lseek_in lseek;
		char name[sizeof(FUSE_FILE_NAME)]; /* The start of one that is looked up. */
	};
};

struct fuse_server {
	/* Constant. */
	struct fuse_server_options options;
	struct device *device;
	unsigned reader;	  /* The worker. */
	size_t payload_max_bytes; /* Of a read or a write. */
	time_t start_time;

	/* Owner: the reader. */
	struct work_watch watch;
	void *inbox;		      /* Room for the longest payload, as the kernel demands. */
	struct fuse_command *waiting; /* For memory. Nothing is read meanwhile. */
	struct work_budget_wait budget_wait;
	struct flow flow;
	unsigned holds; /* One for each command, and one until the stop. The last posts drained. */

	atomic_bool stopping;
	sem_t drained;
};

struct fuse_command {
	struct fuse_server *server;
	uint64_t unique;
	uint64_t charge_bytes;
	size_t data_bytes;  /* The size of request.data, once there is any. */
	uint64_t end_bytes; /* Of the whole range, for a command that goes in steps. */
	bool seeks_hole;
	bool has_failed;
	struct flow_ticket ticket;
	struct work_task task;
	struct request request; /* Last: the device's part of it follows. */
};

/* server.c. Any worker. status is 0 or a negative errno, which goes without the body. */
void fuse_server_reply(const struct fuse_server *server, uint64_t unique, int status,
		       const void *body, size_t body_bytes);
/* Replies, and frees the command. */
void fuse_server_finish(struct fuse_command *command, int status, const void *body,
			size_t body_bytes);

/* file.c. Answers a request that does not need the device, and returns false for any other. */
bool fuse_file_answer(const struct fuse_server *server, const struct fuse_message *message);
struct fuse_attr fuse_file_attributes(const struct fuse_server *server);

/* folder.c. Answers a request about the folder around the file, and returns false for any other. */
bool fuse_folder_answer(const struct fuse_server *server, const struct fuse_message *message);

/* command.c. Fills in the request, but for its data. Returns 0 or a negative errno. */
int fuse_command_parse(struct fuse_command *command, const struct fuse_message *message);
/* A write has its data by now. */
void fuse_command_start(struct fuse_command *command);
