/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What an image's name stands for: a path, or a store elsewhere. */
#pragma once

#include <limits.h>
#include <sys/stat.h>

#include "block/device.h"

struct store_options {
	bool read_only;
	bool direct;		  /* For a path. */
	bool is_for_qemu;	  /* For a path: a container whose data qemu-nbd moves. */
	unsigned timeout_seconds; /* For a store elsewhere. 0: the defaults. */
	int *descriptor; /* Optional. For a path, it gets the file's, which lasts as the device
			    does. */
};

bool store_is_path(const char *name);

struct store_label {
	char text[PATH_MAX];
};

/* The name as messages and JSON may show it: without any part that could be a secret. */
struct store_label store_label(const char *name);

/* Opens, locks and adapts it. */
struct device *store_open(struct engine *engine, const char *name,
			  const struct store_options *options, struct error *error);

/* An adapted store on a connected socket that speaks NBD. It takes the socket over. */
struct device *store_open_socket(struct engine *engine, int fd, const char *name,
				 const struct store_options *options, struct error *error);

/* For a store that only its user can enlarge. Gives -1. */
int store_refuse_growth(const char *name, uint64_t size_bytes, uint64_t needed_bytes,
			struct error *error);

/* Not for a path. Whether there is no such disk, and its store can make one: 1, 0, or -1. */
int store_can_create(struct engine *engine, const char *name, const struct store_options *options,
		     struct error *error);

/* These two only after store_can_create. The new disk reads as zeros. */
int store_create(struct engine *engine, const char *name, const struct store_options *options,
		 uint64_t size_bytes, struct error *error);
int store_remove(struct engine *engine, const char *name, const struct store_options *options,
		 struct error *error);

/* The logical sector size of a block device. 0 for anything else, or NULL. */
uint32_t store_sector_bytes(const char *image);

/* Whether two files are one, or two nodes of one block device. */
bool store_same_file(const struct stat *a, const struct stat *b);

/* Whether the name is a path that leads to the file. NULL is not. */
bool store_names_file(const char *name, const struct stat *file);

/* Whether two names are known to stand for one disk. Those of stores elsewhere must be equal. */
bool store_same_name(const char *a, const char *b);
