/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "cli/serve/clients.h"

#include <assert.h>
#include <string.h>

#include "block/meter.h"
#include "export/fair/fair.h"
#include "work/memory/budget.h"

/* Sets the device that the client's exports see, given the one that serves it. */
static int wrap(struct clients *clients, struct client *client, struct device *device,
		struct error *error)
{
	if (device->engine->meters)
		device = client->wrapper = meter_open_client(device, client->name, error);
	client->device = device;
	return device ? 0 : -1;
}

struct client *clients_find(struct clients *clients, const char *name)
{
	for (unsigned i = 0; i < clients->count; i++) {
		if (strcmp(clients->list[i].name, name) == 0)
			return &clients->list[i];
	}
	return NULL;
}

int clients_parse(struct clients *clients, const struct arguments *arguments, struct error *error)
{
	for (unsigned i = 0; i < arguments->count; i++) {
		struct client *client = &clients->list[clients->count];

		if (arguments->given[i].id != ARGUMENT_CLIENT)
			continue;
		if (clients->count == CLIENT_OPTIONS_MAX)
			return error_set(error, ERROR_USAGE,
					 "too many --client options; the limit is %d",
					 CLIENT_OPTIONS_MAX);
		if (client_option_parse(&client->option, arguments->given[i].value, error) < 0)
			return -1;
		client->name = client->option.name;
		if (clients_find(clients, client->name))
			return error_set(
				error, ERROR_USAGE,
				"--client %s is given twice; join its settings with commas",
				client->name);
		clients->count++;
		clients->port_count++;
		clients->wants_fair = true;
	}
	return 0;
}

void clients_add_export(struct clients *clients, const char *name, unsigned port_count)
{
	struct client *client = clients_find(clients, name);

	if (client) {
		clients->port_count--;
	} else {
		assert(clients->count < CLIENTS_MAX);
		client = &clients->list[clients->count++];
		client->name = name;
		client->option.terms = CLIENT_DEFAULT_TERMS;
	}
	client->is_export = true;
	clients->port_count += port_count;
}

int clients_open(struct clients *clients, struct device *device, struct error *error)
{
	clients->shared = device;
	clients->size_bytes = device->size_bytes;
	if (clients->wants_fair) {
		struct fair_terms terms[CLIENTS_MAX];

		for (unsigned i = 0; i < clients->count; i++)
			terms[i] = clients->list[i].option.terms;
		clients->fair = fair_open(device, terms, clients->count, error);
		if (!clients->fair)
			return -1;
	}
	for (unsigned i = 0; i < clients->count; i++) {
		if (wrap(clients, &clients->list[i],
			 clients->fair ? fair_device(clients->fair, i) : device, error) < 0)
			return -1;
	}
	return 0;
}

/*
 * Ports have equal parts of the memory, and cannot borrow: a request that holds some may stand in a
 * queue for any length of time, and cannot be made to give it back.
 */
int clients_port(struct clients *clients, const char *name, struct export_port *port,
		 struct error *error)
{
	struct client *client = clients_find(clients, name);
	/* Under the fair layer, requests queue only behind those of their own client. */
	struct crowd *crowd = clients->fair ? &client->crowd : &clients->list[0].crowd;

	*port = export_port_whole(client->device, crowd);
	if (clients->fair) {
		port->limiter = fair_device(clients->fair, (unsigned)(client - clients->list));
		port->drain = fair_drain;
		port->repaid_ns = fair_repaid_ns;
	}
	if (clients->port_count == 1)
		return 0;
	port->budget_bytes /= clients->port_count;
	port->budget = work_budget_divide(port->budget, port->budget_bytes);
	return port->budget ? 0 : error_no_memory(error);
}

bool clients_follow_growth(struct clients *clients)
{
	if (clients->size_bytes == clients->shared->size_bytes)
		return false;
	clients->size_bytes = clients->shared->size_bytes;
	for (unsigned i = 0; i < clients->count; i++) {
		if (clients->fair)
			device_set_size(fair_device(clients->fair, i), clients->size_bytes);
		if (clients->list[i].wrapper)
			device_set_size(clients->list[i].wrapper, clients->size_bytes);
	}
	return true;
}

void clients_hurry(struct clients *clients)
{
	if (clients->fair)
		fair_lift(clients->fair);
}

void clients_close(struct clients *clients)
{
	struct error ignored;

	for (unsigned i = 0; i < clients->count; i++)
		device_close(clients->list[i].wrapper, &ignored);
	fair_close(clients->fair);
}
