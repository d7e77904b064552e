/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What the layers of one volume share while it is set up, and the files that they may ask for. */
#pragma once

#include "format/probe/probe.h"
#include "graph/graph.h"
#include "keys/credentials.h"
#include "store/output.h"

#define IMAGES_MAX 256
/* The image, and a few files for each layer. */
#define OUTPUTS_MAX 24

struct setup {
	enum action action;
	const char *images[IMAGES_MAX];
	unsigned image_count;	/* 0 with --table. */
	unsigned disk_count;	/* With --table: the images, in which it names partitions. */
	struct options options; /* All that were given. */
	struct hooks hooks;
	struct graph graph;
	struct credentials credentials;

	struct setup_file *read_files; /* By setup_read_file. */

	/* Files that are being made. The image's comes first. */
	struct output *outputs[OUTPUTS_MAX];
	unsigned output_count;
};

/* What is asked of a layer that is being made. */
struct demand {
	uint64_t size_bytes;  /* What it must offer. 0: as much as it can. */
	bool is_exact;	      /* Otherwise it may round up. */
	bool lower_is_fixed;  /* The size of its input is settled already. */
	uint32_t block_bytes; /* The natural size of a write to its input. */
	/* What it will hold, if that is known and Linux's sectors must suit it. */
	const struct contents *contents;
};

/* How many of its images are set. */
static inline unsigned setup_file_count(const struct setup *setup)
{
	return setup->image_count + setup->disk_count;
}

static inline bool setup_is_forced(const struct setup *setup)
{
	return option_given(&setup->options, "force");
}

/* A further file, such as a detached header, as an open node. */
struct node *setup_open_file(struct setup *setup, const char *name, bool read_only,
			     struct error *error);

struct setup_file {
	struct setup_file *next;
	const char *path;
	unsigned char *bytes;
	size_t length;
};

/*
 * All of a small file. It is read only once, since it may be a pipe, and lasts with the graph. Only
 * a secret one goes into locked memory, of which a process may have little.
 */
const struct setup_file *setup_read_file(struct setup *setup, const char *path, size_t most_bytes,
					 bool is_secret, struct error *error);

/* Looks at what a new file would replace. With in_place, a file that exists counts as a device. */
struct output *setup_add_output(struct setup *setup, const char *name, bool in_place,
				struct error *error);

/* Without --force, an error if the output would overwrite something. */
int setup_check_output(const struct setup *setup, const struct output *output, struct error *error);

/* Both of those, for a file that gets its name with the image. A device may be larger. */
struct node *setup_create_file(struct setup *setup, const char *name, uint64_t size_bytes,
			       struct error *error);

/* Whether what is being made goes onto a device, which may hold old headers. */
bool setup_overwrites_device(const struct setup *setup);

/* Gives the files that were created their names, durably. */
int setup_publish(struct setup *setup, struct error *error);

/*
 * An error if the file, which the caller calls name, has another part to play: as an image, the
 * input, or what an option names. Where name is the very string that the setup holds, it is not
 * compared with itself.
 */
int setup_check_distinct(const struct setup *setup, const struct stat *file, const char *name,
			 struct error *error);

/* The same for the file that results go to. No store that is opened later can be that file. */
int setup_set_output(struct setup *setup, const struct stat *file, const char *name,
		     struct error *error);

/* The same for standard output, if the caller prints its results there. */
int setup_guard_standard_output(struct setup *setup, struct error *error);

/* Hands the object to the caller's record function, and releases it. Without one, memory ran out.
 */
int setup_record(const struct setup *setup, const char *list, struct json_object *object,
		 bool is_whole, struct error *error);

/* Tells the caller that there is such a list, which may have no items. */
int setup_record_list(const struct setup *setup, const char *list, struct error *error);
