/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "cli/serve/exports.h"

#include <assert.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "util/size.h"

/* ublk is last: another's failure to start would remove a device that was just recovered. */
static const struct export_kind *const export_kinds[] = {&nbd_export, &fuse_export, &files_export,
							 &vhost_export, &ublk_export};
static_assert(ARRAY_LENGTH(export_kinds) <= EXPORT_KINDS_MAX, "each kind needs room for its state");

/* The name of the first of those options that was given, or NULL. */
static const char *first_given(const struct arguments *arguments, unsigned bits)
{
	for (unsigned i = 0; i < arguments->count; i++) {
		if (bits & ARGUMENT_BIT(arguments->given[i].id))
			return argument_specs[arguments->given[i].id].name;
	}
	return NULL;
}

static bool is_wanted(const struct export_kind *kind, const struct arguments *arguments)
{
	return first_given(arguments, kind->arguments) ||
	       (kind->is_inherited && kind->is_inherited());
}

/* A name that no export has claimed is NBD's to serve, unless it is that of another kind. */
static int check_clients(struct clients *clients, struct error *error)
{
	const struct client *nbd = clients_find(clients, nbd_export.client);

	for (size_t i = 0; i < ARRAY_LENGTH(export_kinds); i++) {
		const char *name = export_kinds[i]->client;
		const struct client *client = name ? clients_find(clients, name) : NULL;

		if (client && !client->is_export)
			return error_set(
				error, ERROR_USAGE,
				"--client %s is for %s, which is not being served; leave it "
				"out, or choose another name",
				client->name, export_kinds[i]->name);
	}
	for (unsigned i = 0; !nbd && i < clients->count; i++) {
		if (!clients->list[i].is_export)
			return error_set(
				error, ERROR_USAGE,
				"--client %s names an NBD export; give --socket or --listen, "
				"or name fuse, ublk or vhost-user",
				clients->list[i].name);
	}
	return 0;
}

static bool has_disk(const struct exports *exports)
{
	for (size_t i = 0; i < ARRAY_LENGTH(export_kinds); i++) {
		if (exports->states[i] && export_kinds[i]->is_disk)
			return true;
	}
	return false;
}

static int parse_sector(struct exports *exports, const char *text, struct error *error)
{
	uint64_t bytes;

	if (!text)
		return 0;
	if (!has_disk(exports))
		return error_set(
			error, ERROR_USAGE,
			"--logical-sector-size is for --ublk and --vhost-user; an NBD client "
			"or a loop device chooses its own");
	if ((size_parse_number(text, &bytes, error) < 0 && size_parse(text, &bytes, error) < 0) ||
	    bytes < 512 || bytes > 4096 || !is_power_of_2(bytes))
		return error_set(error, ERROR_USAGE,
				 "--logical-sector-size must be 512, 1024, 2048 or 4096");
	exports->sector_bytes = (uint32_t)bytes;
	return 0;
}

static int settle_sector(struct exports *exports, const struct device *device, struct error *error)
{
	if (!exports->sector_bytes && has_disk(exports)) {
		exports->sector_bytes = library_disk_sector_bytes(exports->volume, error);
		return exports->sector_bytes ? 0 : -1;
	}
	if (exports->sector_bytes > 512 && device->size_bytes % exports->sector_bytes)
		return error_set(error, ERROR_USAGE,
				 "%s has %" PRIu64 " bytes, which are not whole sectors of %" PRIu32
				 "; give a smaller --logical-sector-size",
				 device->name, device->size_bytes, exports->sector_bytes);
	return 0;
}

int exports_prepare(struct exports *exports, const struct arguments *arguments, struct error *error)
{
	bool any_wanted = false;

	for (size_t i = 0; i < ARRAY_LENGTH(export_kinds); i++)
		any_wanted |= is_wanted(export_kinds[i], arguments);
	exports->reasons_to_serve = argument(arguments, ARGUMENT_RUN) ? 1 : 0;
	if (!any_wanted && !argument(arguments, ARGUMENT_RUN))
		return error_set(error, ERROR_USAGE,
				 "serve needs an export; give --socket, --listen, --mount, --ublk, "
				 "--vhost-user, --mount-files or --run");
	if (clients_parse(&exports->clients, arguments, error) < 0)
		return -1;

	for (size_t i = 0; i < ARRAY_LENGTH(export_kinds); i++) {
		const struct export_kind *kind = export_kinds[i];
		const char *setting = first_given(arguments, kind->settings);

		if (any_wanted ? is_wanted(kind, arguments) : kind == &nbd_export) {
			exports->states[i] = kind->prepare(arguments, error);
			if (!exports->states[i])
				return -1;
			exports->reasons_to_serve++;
			if (kind->client)
				clients_add_export(&exports->clients, kind->client,
						   kind->port_count
							   ? kind->port_count(exports->states[i])
							   : 1);
		} else if (setting) {
			return error_set(error, ERROR_USAGE,
					 "--%s is for %s, which is not being served; leave it out",
					 setting, kind->name);
		}
	}
	if (parse_sector(exports, argument(arguments, ARGUMENT_LOGICAL_SECTOR_SIZE), error) < 0)
		return -1;
	return check_clients(&exports->clients, error);
}

int exports_start(struct exports *exports, struct device *device, struct error *error)
{
	if (settle_sector(exports, device, error) < 0 ||
	    clients_open(&exports->clients, device, error) < 0)
		return -1;
	for (size_t i = 0; i < ARRAY_LENGTH(export_kinds); i++) {
		if (exports->states[i] &&
		    export_kinds[i]->start(exports->states[i], exports, error) < 0)
			return -1;
	}
	return 0;
}

int exports_check_growth(struct exports *exports, uint64_t size_bytes, struct error *error)
{
	if (size_bytes <= exports->volume->device->size_bytes)
		return 0;
	if (exports->sector_bytes > 512 && size_bytes % exports->sector_bytes)
		return error_set(error, ERROR_USAGE,
				 "--size must be whole sectors of the disk that is served: a "
				 "multiple of %" PRIu32 " bytes",
				 exports->sector_bytes);
	for (size_t i = 0; i < ARRAY_LENGTH(export_kinds); i++) {
		if (exports->states[i] && export_kinds[i]->check_growth &&
		    export_kinds[i]->check_growth(exports->states[i], size_bytes, error) < 0)
			return -1;
	}
	return 0;
}

int exports_follow_growth(struct exports *exports, struct error *error)
{
	int status = 0;

	if (!clients_follow_growth(&exports->clients))
		return 0;
	for (size_t i = 0; i < ARRAY_LENGTH(export_kinds); i++) {
		if (exports->states[i] && export_kinds[i]->grown &&
		    export_kinds[i]->grown(exports->states[i], error) < 0)
			status = -1;
	}
	return status;
}

void exports_stop(struct exports *exports)
{
	clients_hurry(&exports->clients);
	for (size_t i = ARRAY_LENGTH(export_kinds); i-- > 0;) {
		if (exports->states[i])
			export_kinds[i]->stop(exports->states[i]);
	}
	clients_close(&exports->clients);
	for (unsigned i = 0; i < exports->endpoint_count; i++)
		free(exports->endpoints[i].address);
}

int exports_announce(struct exports *exports, const char *variable, char *address,
		     struct error *error)
{
	assert(exports->endpoint_count < ARGUMENTS_MAX);
	if (!address)
		return error_no_memory(error);
	exports->endpoints[exports->endpoint_count++] = (struct endpoint){variable, address};
	return 0;
}

void exports_withdraw(struct exports *exports)
{
	if (atomic_fetch_sub(&exports->reasons_to_serve, 1) == 1)
		kill(getpid(), SIGTERM);
}
