/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * A volume: an image and the layers on it, with the engine that runs them. This is all that a
 * program needs to open, create or describe one. Every call blocks, so none is for a worker.
 */
#pragma once

#include <sys/stat.h>

#include "block/device.h"
#include "volume/options.h"
#include "volume/probe.h"

#define STACK_LAYERS_MAX 8
/* The image, two further files for each layer, and three more for a layer that is being sealed. */
#define VOLUME_FILES_MAX (4 + 2 * STACK_LAYERS_MAX)

struct json_object;
struct secret;
struct volume;

/* How a volume reaches its user. Each is optional. */
struct volume_hooks {
	/* From any thread. The message may quote untrusted bytes. */
	void (*warn)(void *context, const char *message);
	/* Asks at the terminal for the passphrase of name; twice, if verify is set. */
	struct secret *(*prompt)(void *context, const char *name, bool verify, struct error *error);
	/* An unfinished file is about to get this name. Remove it if the process has to die. */
	void (*temporary_file)(void *context, const char *path);
	/* If set, a volume opens despite damage that may make its contents wrong, and says so. */
	void (*damaged)(void *context, const char *message);
	/* How far a check or a seal has come. It may make several passes. */
	void (*progress)(void *context, uint64_t done_bytes, uint64_t total_bytes);
	void *context;
};

/* This, and all that it points to, outlives the volume. */
struct volume_request {
	const char *image; /* NULL with --table. */
	struct volume_options options;
	struct volume_hooks hooks;
	bool read_only; /* As if --read-only were among the options. */
	bool force;	/* Open for writing, although that can destroy another volume. */
	bool metered;	/* Keep statistics: see block/meter.h. */
	/* Optional. The file that data will be read from, so that no key is taken from it too. */
	const struct stat *input;
	struct stat output; /* Set by volume_set_output. */
};

struct volume *volume_open(const struct volume_request *request, struct error *error);

/* The top of the stack, adapted. */
struct device *volume_device(const struct volume *volume);

/*
 * An error if writing that many bytes to the start would destroy a volume, or if Linux could not
 * use the contents, which come from name, on this volume's sectors.
 */
int volume_check_write(const struct volume *volume, const char *name,
		       const struct contents *contents, uint64_t length_bytes, struct error *error);

/* Checksums that tell volumes apart, against mistakes only. Writing changes neither. */
struct volume_identity {
	uint32_t image;	   /* Which file or device it is, under any name. */
	uint32_t contents; /* The layers, and their UUIDs or root hashes. */
};

int volume_identify(struct volume *volume, struct volume_identity *identity, struct error *error);

/* Whether a write that is complete, but not flushed, can be lost if only this process dies. */
bool volume_caches_writes(const struct volume *volume);

/* Does not flush. Drops the files of a creation that was not committed. NULL is fine. */
int volume_close(struct volume *volume, struct error *error);

/*
 * What the headers say, as JSON whose strings may hold any bytes. It opens every layer but the top
 * one, read-only. The caller releases the result.
 */
struct json_object *volume_describe(const struct volume_request *request, struct error *error);

struct volume_creation {
	uint64_t size_bytes; /* As clients will see it. 0: fit the contents, or fill the image. */
	uint64_t contents_bytes;	 /* How much the caller means to write, if it knows. */
	const struct contents *contents; /* What they are, or NULL if there are none. */
	const char *contents_name;
	bool force; /* Overwrite what exists. */
};

/*
 * Makes a volume whose contents can be written. Nothing opens it before volume_commit: new files
 * have no name yet, and a device has no header.
 */
struct volume *volume_create(const struct volume_request *request,
			     const struct volume_creation *creation, struct error *error);

/* Makes the contents, then the headers, then the files' names durable. */
int volume_commit(struct volume *volume, struct error *error);

/* What the user needs to open a sealed volume: verity's root hash. */
struct seal {
	char text[129];
};

/* Whether the stack's top layer is made over existing contents, by volume_seal. */
bool volume_wants_seal(const struct volume_request *request);

/* Makes that layer, durably, and leaves the contents as they are. */
int volume_seal(const struct volume_request *request, bool force, struct seal *result,
		struct error *error);

/* What grew, from the bottom up. */
struct growth_report {
	struct {
		const char *name;    /* A kind of layer, or NULL for the image. */
		uint64_t size_bytes; /* 0 if it gained only room below. */
	} parts[1 + STACK_LAYERS_MAX];
	unsigned count;
};

/* Grows a volume to that size, which is 0 if only its options ask for growth. */
int volume_resize(const struct volume_request *request, uint64_t size_bytes,
		  struct growth_report *report, struct error *error);

/*
 * An error if the file, which the caller calls name, is the image, the input or one that an
 * option names.
 * Where name is the very string that the request holds, it is not compared with itself.
 */
int volume_check_distinct(const struct volume_request *request, const struct stat *file,
			  const char *name, struct error *error);

/* The same for the file that results go to. A table's files are compared when they are opened. */
int volume_set_output(struct volume_request *request, const struct stat *file, const char *name,
		      struct error *error);
