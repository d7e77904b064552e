/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "format/luks/backup.h"

#include <endian.h>
#include <inttypes.h>
#include <string.h>
#include <uuid.h>

#include "block/blocking.h"
#include "format/luks/access.h"
#include "format/luks/report.h"
#include "format/luks/restore.h"
#include "util/describe.h"

static int record(const struct layer *layer, const char *done, const struct device *device,
		  const struct device *backup, struct error *error)
{
	struct json_object *object = json_object_new_object();

	return setup_record(layer->setup, NULL, object,
			    object && describe_text(object, "image", device->name) &&
				    describe_text(object, "done", done) &&
				    describe_text(object, "file", backup->name),
			    error);
}

static const char *backup_path(const struct layer *layer, struct error *error)
{
	const char *path = option(&layer->setup->options, "header-backup-file").text;

	if (strcmp(path, "-") != 0)
		return path;
	error_format(error, ERROR_USAGE,
		     "--header-backup-file takes a file, not standard input or output");
	return NULL;
}

int luks_back_up(struct layer *layer, struct luks_header *header, struct error *error)
{
	const char *path = backup_path(layer, error);
	const struct node *file =
		path ? setup_create_file(layer->setup, path,
					 round_up(luks_header_bytes(header), LUKS_ALIGNMENT_BYTES),
					 error)
		     : NULL;

	if (!file || luks_write_over(file->device, header, NULL, error) < 0 ||
	    setup_publish(layer->setup, error) < 0)
		return -1;
	return record(layer, "saved", header->device, file->device, error);
}

/* Whether both put the same data under the same key. A reencryption keeps the UUID, but not that.
 */
static bool have_same_key(const struct luks_header *a, const struct luks_header *b)
{
	struct json_object *segments = luks_json_member(a->json, "segments");

	for (int i = 0; i < json_object_object_length(segments); i++) {
		if (!luks_json_is(luks_metadata_digest_of(a->json, "segments", i), "digest",
				  luks_json_text(luks_metadata_digest_of(b->json, "segments", i),
						 "digest")))
			return false;
	}
	return json_object_equal(segments, luks_json_member(b->json, "segments"));
}

static bool has_uuid(const struct luks_header *header, const char *uuid)
{
	return strncmp(header->luks2.uuid, uuid, LUKS_UUID_BYTES) == 0;
}

#define refuse(error, format, ...)                                                                 \
	error_set(error, ERROR_USAGE, format "; check the names, or give --force", __VA_ARGS__)

/* For a device whose header does not load. */
static int guard_unknown(const struct layer *layer, struct device *device,
			 const struct luks_header *backup, struct error *error)
{
	const char *name = backup->device->name;
	struct contents contents;
	uuid_t uuid;

	if (luks_check_not_reencrypting(device, error) < 0 ||
	    probe_device(device, &contents, error) < 0)
		return -1;
	if (contents.class != CONTENTS_UNKNOWN && !contents_are(&contents, TYPE_LUKS))
		return refuse(error, "%s holds %s, which the header would destroy", device->name,
			      contents.title);
	if (contents_are(&contents, TYPE_LUKS) && uuid_parse(contents.uuid, uuid) == 0 &&
	    !has_uuid(backup, contents.uuid))
		return refuse(error, "%s is the header of another volume than %s", name,
			      device->name);
	if (luks_json_listed(backup->json, "config.requirements.mandatory", "*reencrypt*"))
		return refuse(error,
			      "%s was made during a reencryption, which may have gone on since",
			      name);
	if (!contents_are(&contents, TYPE_LUKS) && !layer_has(layer, "header") &&
	    luks_json_number(backup->json, "segments.0.offset") == 0)
		return refuse(error, "%s is a detached header, and would overwrite the data of %s",
			      name, device->name);
	return 0;
}

static int guard_present(const struct luks_header *present, const struct luks_header *backup,
			 struct error *error)
{
	const char *name = backup->device->name;

	if (!has_uuid(backup, present->luks2.uuid))
		return refuse(error, "%s is the header of another volume than %s", name,
			      present->device->name);
	if (!have_same_key(present, backup))
		return refuse(
			error,
			"%s has another volume key or layout than %s, as after a reencryption, "
			"and would not open its data",
			name, present->device->name);
	return luks_guard_commit(present, error);
}

static int restore(const struct layer *layer, struct device *device, struct luks_header *backup,
		   struct error *error)
{
	const uint64_t header_bytes = luks_header_bytes(backup);
	struct luks_header *present;
	int status = 0;

	if (device->read_only)
		return error_set(error, ERROR_DENIED, "%s is read-only", device->name);
	if (backup->device->size_bytes < header_bytes)
		return error_set(error, ERROR_DAMAGED,
				 "%s is cut short: the header has %" PRIu64 " bytes",
				 backup->device->name, header_bytes);
	if (device->size_bytes < header_bytes)
		return error_set(error, ERROR_USAGE,
				 "%s is too small for the header, which has %" PRIu64 " bytes",
				 device->name, header_bytes);
	present = luks_header_load(device, error);
	if (!present && error->kind == ERROR_MEMORY)
		return -1;
	if (!setup_is_forced(layer->setup))
		status = present ? guard_present(present, backup, error)
				 : guard_unknown(layer, device, backup, error);
	/* Another header's second copy could lie beyond this one. */
	if (status == 0 && present && !have_same_key(present, backup)) {
		luks_header_free(present);
		present = NULL;
		status = luks_header_wipe(device, error);
	}
	if (status == 0)
		status = luks_write_over(device, backup, present, error);
	luks_header_free(present);
	return status < 0 ? -1 : record(layer, "restored", device, backup->device, error);
}

static struct luks_header *load_backup(struct layer *layer, struct error *error)
{
	const char *path = backup_path(layer, error);
	struct luks_header *backup;
	const struct node *file;
	uint64_t metadata_bytes;
	struct stat status;

	if (!path || (store_is_path(path) && stat(path, &status) == 0 &&
		      setup_check_distinct(layer->setup, &status, path, error) < 0))
		return NULL;
	file = setup_open_file(layer->setup, path, true, error);
	backup = file ? luks_header_load(file->device, error) : NULL;
	if (backup)
		luks_warn_of_flaw(backup);
	else if (file && error->kind == ERROR_DAMAGED &&
		 luks_header_find(file->device, &metadata_bytes, error) == 0)
		error_format(error, ERROR_UNSUPPORTED, "%s is no backup of a LUKS header",
			     file->name);
	return backup;
}

int luks_restore(struct layer *layer, struct error *error)
{
	const char *path = layer_option(layer, "header").text;
	const struct node *place = path ? setup_open_file(layer->setup, path, false, error) : NULL;
	struct luks_header *backup = path && !place ? NULL : load_backup(layer, error);
	const int status =
		backup ? restore(layer, place ? place->device : layer->lower, backup, error) : -1;

	luks_header_free(backup);
	return status;
}

int luks_repair(struct luks_header *header, struct error *error)
{
	const char *which = header->primary_is_flawed ? "primary" : "secondary";

	/* A staged header must go on matching the sector that leads to it. */
	if (!header->flaw.kind || header->is_staged || header->device->read_only ||
	    header->device->size_bytes < 2 * be64toh(header->luks2.copy_bytes))
		return 0;
	if (luks_guard_commit(header, error) < 0 || luks_header_commit(header, error) < 0)
		return -1;
	engine_warn(header->device->engine, "%s: mended the %s LUKS2 header", header->device->name,
		    which);
	return 0;
}
