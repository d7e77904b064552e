/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The clients of `serve`: each kind of export is one, and so is each name given to --client. Every
 * export gets its device and its memory here, by the client's name. None of this is for a worker.
 */
#pragma once

#include "cli/arguments.h"
#include "cli/serve/client_option.h"
#include "export/flow.h"

#define CLIENT_OPTIONS_MAX 64
#define EXPORT_KINDS_MAX 5
#define CLIENTS_MAX (CLIENT_OPTIONS_MAX + EXPORT_KINDS_MAX)

struct client {
	struct client_option option;
	const char *name;
	bool is_export;		/* A kind of export. Otherwise a name that NBD serves. */
	struct device *device;	/* What its exports submit to. */
	struct device *wrapper; /* Optional. A device of its own, which is closed with it. */
	struct crowd crowd;
};

/* Starts zeroed. */
struct clients {
	struct device *shared; /* The volume's. */
	uint64_t size_bytes;   /* Its size, as far as the clients know. */
	bool wants_fair;
	struct fair *fair;
	struct client list[CLIENTS_MAX];
	unsigned count;
	unsigned port_count;
};

/* Adds those of --client. */
int clients_parse(struct clients *clients, const struct arguments *arguments, struct error *error);

/* NULL if there is none. */
struct client *clients_find(struct clients *clients, const char *name);

/* A kind of export is to be served, and will ask for that many ports under that name. */
void clients_add_export(struct clients *clients, const char *name, unsigned port_count);

/* After all have been added. clients_close must follow, after a failure too. */
int clients_open(struct clients *clients, struct device *device, struct error *error);

/* Once for each port that was announced, and for each client that is no export. */
int clients_port(struct clients *clients, const char *name, struct export_port *port,
		 struct error *error);

/* Gives each client's device the volume's size. False if they had it already. */
bool clients_follow_growth(struct clients *clients);

/* The exports are about to stop, and nobody's limits are to hold that up. */
void clients_hurry(struct clients *clients);

/* After every export has stopped. */
void clients_close(struct clients *clients);
