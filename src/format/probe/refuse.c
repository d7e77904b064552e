/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "format/probe/refuse.h"

#include <inttypes.h>
#include <stdio.h>

#include "block/salvage.h"
#include "format/partition/table.h"
#include "format/probe/noise.h"

#define FORCE "give --force to overwrite it"

int refuse_contents(const char *name, const struct contents *contents, const char *wanted,
		    struct error *error)
{
	char lack[64] = "";

	if (wanted)
		snprintf(lack, sizeof(lack), "has no %s, but ", wanted);
	if (contents->table)
		return error_set(
			error, ERROR_UNSUPPORTED,
			"%s %sis a whole disk; 'lamina scan' lists what is in it, each with "
			"the --volume that opens it, and --stack raw gives all of it",
			name, lack);
	if (contents->class == CONTENTS_UNKNOWN)
		return error_set(error, ERROR_UNSUPPORTED,
				 "%s has no LUKS header or other known signature; give --header if "
				 "its header is detached, or --stack raw to use its bytes as they "
				 "are ('lamina scan' shows what an image holds)",
				 name);
	if (contents->class == CONTENTS_MEMBER && !contents->advice)
		return error_set(
			error, ERROR_UNSUPPORTED,
			"%s %sholds %s; 'lamina scan' lists what is in its group, each with "
			"the --volume that opens it",
			name, lack, contents->title);
	if (contents->word && !contents->advice)
		return error_set(error, ERROR_UNSUPPORTED,
				 "%s %sholds %s; that layer is called %s in --stack", name, lack,
				 contents->title, contents->word);
	return error_set(error, ERROR_UNSUPPORTED, "%s %sholds %s; %s", name, lack, contents->title,
			 contents->advice ? contents->advice
					  : "--stack raw gives its bytes as they are");
}

int refuse_unopened(struct device *image, const struct contents *contents, struct error *error)
{
	struct partition_table table = {0};
	/* A damaged table is the truer cause. */
	int status = contents->table ? partition_table_read(image, 512, &table, error) : 0;

	partition_table_release(&table);
	if (status < 0)
		return -1;
	refuse_contents(image->name, contents, NULL, error);
	if (contents->class == CONTENTS_UNKNOWN && device_looks_random(image))
		error_append(error, "; %s", NOISE_HINT);
	return -1;
}

int refuse_missing_luks(struct device *device, struct error *error)
{
	struct contents contents;

	if (probe_device(device, &contents, error) < 0)
		return -1;
	if (contents.class == CONTENTS_UNKNOWN)
		return error_set(
			error, ERROR_UNSUPPORTED,
			"%s has no LUKS header; if that is detached, name it with --header",
			device->name);
	return refuse_contents(device->name, &contents, "LUKS header", error);
}

int refuse_foreign_type(const char *type, struct error *error)
{
	if (strcmp(type, "loopaes") == 0)
		return error_set(
			error, ERROR_UNSUPPORTED,
			"loop-AES encryption is not supported; use 'cryptsetup open --type "
			"loopaes'");
	return 0;
}

/* How far after the offset the first written byte lies. UINT64_MAX if there is none. */
static uint64_t distance_to_write(const struct span *spans, size_t count, uint64_t offset_bytes)
{
	for (size_t i = 0; i < count; i++) {
		if (spans[i].end_bytes > offset_bytes)
			return max_u64(spans[i].start_bytes, offset_bytes) - offset_bytes;
	}
	return UINT64_MAX;
}

static int refuse_in_partitions(struct device *device, uint32_t sector_bytes,
				const struct span *spans, size_t count, struct error *error)
{
	struct partition_table table;
	int status = partition_table_read(device, sector_bytes, &table, error);

	/* What a table that is beyond repair once listed cannot be found. */
	if (status < 0 && error->kind == ERROR_DAMAGED)
		status = 0;
	for (unsigned i = 0; status == 0 && i < min_u64(table.count, PARTITIONS_EXAMINED_MAX);
	     i++) {
		const struct partition *partition = &table.partitions[i];
		const uint64_t offset_bytes = partition->offset_bytes;
		const uint64_t safe_bytes = distance_to_write(spans, count, offset_bytes);
		struct contents contents;

		if (partition->is_extended || safe_bytes >= partition->size_bytes)
			continue;
		status = probe_range(
			device, offset_bytes,
			min_u64(partition->size_bytes, device->size_bytes - offset_bytes),
			&contents, error);
		if (status == 0 && contents.header_bytes > safe_bytes)
			status = error_set(
				error, ERROR_USAGE,
				"partition %u of %s holds %s, which would be lost; " FORCE,
				partition->number, device->name, contents.title);
	}
	partition_table_release(&table);
	return status;
}

static int refuse_in_spans(struct device *device, const struct span *spans, size_t count,
			   struct error *error)
{
	struct contents contents;
	int status = probe_device(device, &contents, error);

	if (status == 0 && distance_to_write(spans, count, 0) < contents.header_bytes)
		return error_set(error, ERROR_USAGE, "%s holds %s, which would be lost; " FORCE,
				 device->name, contents.title);
	if (status == 0 && contents.table)
		status = refuse_in_partitions(device, contents.sector_bytes, spans, count, error);
	if (status < 0 && error->kind != ERROR_USAGE && error->kind != ERROR_MEMORY)
		return error_prefix(error, "cannot see what would be lost (--force does not look)");
	return status;
}

/* Where a block that fails may just be unwritten, it is taken to hold nothing. */
int refuse_overwriting_spans(struct device *device, const struct span *spans, size_t count,
			     struct error *error)
{
	struct device *readable;

	if (refuse_in_spans(device, spans, count, error) == 0)
		return 0;
	if (!device->fails_unwritten || error->kind != ERROR_DAMAGED)
		return -1;
	readable = salvage_open(device, error);
	if (!readable)
		return -1;
	return device_close_after(readable, refuse_in_spans(readable, spans, count, error), error);
}

int refuse_overwriting(struct device *device, uint64_t offset_bytes, uint64_t length_bytes,
		       struct error *error)
{
	if (offset_bytes >= device->size_bytes)
		return 0;
	length_bytes = min_u64(length_bytes, device->size_bytes - offset_bytes);
	return refuse_overwriting_spans(
		device, &(struct span){offset_bytes, offset_bytes + length_bytes}, 1, error);
}

int refuse_other_header(struct device *device, struct device *header, struct error *error)
{
	struct contents own, given;

	if (probe_quickly(device, &own, error) < 0)
		return -1;
	if (!own.header_bytes)
		return 0;
	if (probe_device(header, &given, error) < 0)
		return -1;
	/* A backup of the device's own header. */
	if (contents_are(&own, TYPE_LUKS) && strcmp(own.uuid, given.uuid) == 0)
		return 0;
	return error_set(error, ERROR_USAGE,
			 "%s holds %s, and %s is the header of another volume; check --header, or "
			 "give --force to write over it",
			 device->name, own.title, header->name);
}

int refuse_inner_volume(struct device *device, const char *word, struct error *error)
{
	struct contents contents;

	/* A volume whose start is unreadable must still open. */
	if (probe_header(device, &contents, error) < 0)
		return error->kind == ERROR_MEMORY ? -1 : 0;
	if (!contents_are(&contents, TYPE_LUKS) && !contents_are(&contents, TYPE_VDO) &&
	    !contents_are(&contents, TYPE_INTEGRITY))
		return 0;
	return error_set(error, ERROR_USAGE,
			 "the %s layer of %s holds %s; give --stack %s,%s for the inner volume, or "
			 "--stack %s for the outer one",
			 word, device->name, contents.title, word, contents.word, word);
}

int refuse_sector_size(const char *name, const struct contents *contents, uint32_t sector_bytes,
		       const char *remedy, struct error *error)
{
	if (!sector_bytes || (contents->sector_sizes & min_u64(sector_bytes, 4096)))
		return 0;
	return error_set(error, ERROR_USAGE,
			 "%s holds %s, which Linux cannot use on sectors of %" PRIu32
			 " bytes; %s %" PRIu32,
			 name, contents->title, sector_bytes, remedy, contents->sector_bytes);
}
