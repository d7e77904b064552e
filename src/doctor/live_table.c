/* SPDX-License-Identifier: GPL-2.0-or-later */
/* libdevmapper does not fit: it makes /dev/mapper/control if that is missing. */
#include "doctor/live_table.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/dm-ioctl.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "crypto/secret.h"
#include "doctor/parse.h"

#define CONTROL_PATH "/dev/" DM_DIR "/" DM_CONTROL_NODE
#define REPLY_BYTES_LEAST (16 * KIB)
#define REPLY_BYTES_MOST (64 * MIB)

/* The words before the options. */
#define CRYPT_FIXED_WORDS 5
#define VERITY_FIXED_WORDS 10

const char *const target_names[TARGET_OTHER] = {
	[TARGET_CRYPT] = "crypt",
	[TARGET_VERITY] = "verity",
	[TARGET_VDO] = "vdo",
};

const char *const table_option_names[TABLE_OPTION_COUNT] = {
	[TABLE_ALLOW_DISCARDS] = "allow_discards",
	[TABLE_SAME_CPU_CRYPT] = "same_cpu_crypt",
	[TABLE_HIGH_PRIORITY] = "high_priority",
	[TABLE_SUBMIT_FROM_CRYPT_CPUS] = "submit_from_crypt_cpus",
	[TABLE_NO_READ_WORKQUEUE] = "no_read_workqueue",
	[TABLE_NO_WRITE_WORKQUEUE] = "no_write_workqueue",
	[TABLE_INTEGRITY] = "integrity",
	[TABLE_TRY_VERIFY_IN_TASKLET] = "try_verify_in_tasklet",
};

/* The words are compared where they lie, and never copied. */
static void take_options(struct block_device *device, const char *word)
{
	for (; *word; word = find_word(word, 1)) {
		for (unsigned i = 0; i < TABLE_OPTION_COUNT; i++) {
			const char *rest = word;

			if (parse_text(&rest, table_option_names[i]) &&
			    (is_word(rest, "") || *rest == ':'))
				device->options[i] = true;
		}
	}
}

/* The first line that has one of the targets speaks for the table. */
static void take_reply(struct block_device *device, const struct secret *reply)
{
	const struct dm_ioctl *header = (const void *)reply->bytes;
	size_t offset = header->data_start;

	device->target = TARGET_OTHER;
	for (uint32_t line = 0;
	     line < header->target_count && offset + sizeof(struct dm_target_spec) < reply->length;
	     line++) {
		const struct dm_target_spec *spec = (const void *)(reply->bytes + offset);
		const char *words = (const char *)(spec + 1);

		for (unsigned i = 0; i < TARGET_OTHER; i++) {
			if (strncmp(spec->target_type, target_names[i], DM_MAX_TYPE_NAME) != 0)
				continue;
			device->target = (enum target)i;
			if (i != TARGET_VDO)
				take_options(device,
					     find_word(words, i == TARGET_CRYPT
								      ? CRYPT_FIXED_WORDS
								      : VERITY_FIXED_WORDS));
			return;
		}
		offset = (size_t)header->data_start + spec->next;
	}
}

/* Returns an errno: ENOBUFS if the reply needs more room. */
static int ask(int control_fd, struct block_device *device, size_t reply_bytes)
{
	struct error error;
	struct secret *reply = secret_new(reply_bytes, &error);
	struct dm_ioctl *header;
	int code = 0;

	if (!reply)
		return ENOMEM;
	header = (void *)reply->bytes;
	*header = (struct dm_ioctl){
		.version = {DM_VERSION_MAJOR},
		.data_size = (uint32_t)reply_bytes - 1, /* So that the last text has an end. */
		.data_start = sizeof(*header),
		/* With the second, the kernel wipes its own copy. */
		.flags = DM_STATUS_TABLE_FLAG | DM_SECURE_DATA_FLAG | DM_NOFLUSH_FLAG,
		.dev = device->number,
	};
	if (ioctl(control_fd, DM_TABLE_STATUS, header) < 0)
		code = errno;
	else if (header->flags & DM_BUFFER_FULL_FLAG)
		code = ENOBUFS;
	else
		take_reply(device, reply);
	secret_free(reply);
	secret_wipe_traces();
	return code;
}

void live_table_read(struct block_device *device)
{
	int fd = open(CONTROL_PATH, O_RDWR | O_CLOEXEC);
	int code = fd < 0 ? errno : ENOBUFS;

	for (size_t bytes = REPLY_BYTES_LEAST; code == ENOBUFS && bytes <= REPLY_BYTES_MOST;
	     bytes *= 4)
		code = ask(fd, device, bytes);
	if (fd >= 0)
		close(fd);
	if (code)
		snprintf(device->table_gap.text, sizeof(device->table_gap.text),
			 "the table of %s, through " CONTROL_PATH ": %s%s", device->node,
			 strerror(code), code == EACCES || code == EPERM ? "; run as root" : "");
}
