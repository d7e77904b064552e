/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The exports that `serve` was asked for. To add a kind, define it in a file of its own, list it in
 * export_kinds, and give it options in argument_specs.
 */
#pragma once

#include <stdatomic.h>

#include "cli/serve/clients.h"
#include "library/private.h"

/* The variable of an endpoint through which nothing can write. */
#define READ_ONLY_URI "read_only_uri"

/* A place where clients find the volume. */
struct endpoint {
	const char *variable; /* The name that --run gives it. */
	char *address;
};

/* Starts zeroed. */
struct exports {
	const struct served_volume *volume; /* Set before they start. */
	struct lamina_files *files;	    /* Likewise, with --mount-files. */
	uint32_t sector_bytes; /* The logical sector of those that are disks, once they start. */
	struct clients clients;
	struct endpoint endpoints[ARGUMENTS_MAX];
	unsigned endpoint_count;
	void *states[EXPORT_KINDS_MAX]; /* For each kind that is in use. */
	atomic_uint reasons_to_serve;	/* The kinds that clients can still reach, and --run. */
};

struct export_kind {
	const char *name;
	const char *client; /* The name of the client that it is, or NULL. */
	unsigned arguments; /* The options that ask for it, each as ARGUMENT_BIT. */
	unsigned settings;  /* The options that only adjust it. */
	bool is_disk;	    /* It tells its clients of a logical sector. */
	/* Optional. Whether the process's surroundings ask for it. */
	bool (*is_inherited)(void);
	/* Finds what it can of mistakes before the volume is unlocked, and returns its state. */
	void *(*prepare)(const struct arguments *arguments, struct error *error);
	/* Optional. How many ports it needs, if more than one. */
	unsigned (*port_count)(const void *state);
	/* Takes its ports from the clients, and returns once it serves. */
	int (*start)(void *state, struct exports *exports, struct error *error);
	/* Optional. An error if its clients could not be told of that size, which is larger. */
	int (*check_growth)(void *state, uint64_t size_bytes, struct error *error);
	/* Optional. Tells them that their device has grown. */
	int (*grown)(void *state, struct error *error);
	/* Finishes what is in flight, if it has started, and frees the state. */
	void (*stop)(void *state);
};

/* With none of its options, it listens on a private socket. */
extern const struct export_kind nbd_export;
extern const struct export_kind fuse_export;
extern const struct export_kind files_export;
extern const struct export_kind ublk_export;
extern const struct export_kind vhost_export;

/* If none is named, NBD for --run. exports_stop must follow, after a failure too. */
int exports_prepare(struct exports *exports, const struct arguments *arguments,
		    struct error *error);

int exports_start(struct exports *exports, struct device *device, struct error *error);

/* These two are for one thread at a time, between the start and the stop. */
int exports_check_growth(struct exports *exports, uint64_t size_bytes, struct error *error);
/* If the volume has grown, lets every client use the new space. */
int exports_follow_growth(struct exports *exports, struct error *error);

void exports_stop(struct exports *exports);

/* For a kind's start. Takes over the address, which is NULL if making it failed. */
int exports_announce(struct exports *exports, const char *variable, char *address,
		     struct error *error);

/*
 * Any thread, once for a kind: someone else has taken it away, as by unmounting. If that leaves
 * nothing to serve and no command to wait for, the server stops as it does on a signal.
 */
void exports_withdraw(struct exports *exports);
