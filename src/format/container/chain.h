/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * A container and the files that it names, described for qemu-nbd. Lamina opens and locks each file
 * itself, and the description has only their descriptors. It leaves QEMU no name to follow and no
 * format to guess.
 */
#pragma once

#include "format/container/header.h"
#include "format/format.h"

#define CHAIN_BACKING_MAX 200

struct container_kind {
	const char *name;   /* The format's, and the probe's. */
	const char *driver; /* QEMU's. */
	container_reader *read;
};

/* By either name. NULL if there is none. */
const struct container_kind *container_kind_find(const char *name);

/* It lasts as long as the graph. */
struct chain {
	struct layer *layer;
	const struct container_kind *kind;
	struct container top;

	/* From chain_build. */
	struct qemu_image image;
	struct block_map map;
	bool is_writable, is_encrypted;

	/* Private. */
	struct sandbox_file *files;
};

/* Opens the files that the top names, and those that they do, if the options allow that. */
int chain_build(struct chain *chain, struct error *error);

/* The index counts the files that the container names. False past the last. */
bool container_named_file(const struct container *container, unsigned index, const char **role,
			  const char **name);
