/* SPDX-License-Identifier: GPL-2.0-or-later */
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "block/blocking.h"
#include "cli/command.h"
#include "cli/source.h"
#include "cli/terminal/message.h"
#include "volume/size.h"

/* Between two looks at the progress bar. */
#define ZERO_STEP_BYTES (64 * MIB)

static int zero_rest(struct device *device, uint64_t start, struct progress *progress,
		     struct error *error)
{
	while (start < device->size_bytes) {
		uint64_t end = min_u64(round_down(start, ZERO_STEP_BYTES) + ZERO_STEP_BYTES,
				       device->size_bytes);

		if (device_zero(device, start, end - start, error) < 0)
			return -1;
		progress_update(progress, end);
		start = end;
	}
	return 0;
}

static int fill(struct device *to, struct source *source, bool sparse, struct error *error)
{
	struct progress progress = progress_start(to->size_bytes);
	enum copy_skip skip = sparse ? COPY_SKIP_HOLES : COPY_SKIP_NOTHING;
	struct extent extent;
	int status;

	if (device_extent(to, 0, to->size_bytes, &extent, error) < 0)
		return -1;
	if (extent.zero && extent.length_bytes == to->size_bytes)
		skip = COPY_SKIP_ZEROS;
	if (skip == COPY_SKIP_HOLES)
		message("warning: --sparse leaves the holes of %s unwritten, and any space after "
			"it: they will read as noise, not as zeros",
			source->name);
	status = source_copy(source, to, skip, &progress, error);
	if (status == 0 && skip == COPY_SKIP_NOTHING)
		status = zero_rest(to, source->size_bytes, &progress, error);
	if (status == 0)
		progress_update(&progress, to->size_bytes);
	progress_finish(&progress);
	return status;
}

/* The source is NULL if there is none. */
static int create(const struct arguments *arguments, struct volume_creation *creation,
		  struct source *source, struct error *error)
{
	struct volume *volume;
	struct device *device;
	int status = 0;

	creation->contents_bytes = source ? source->size_bytes : 0;
	if (creation->size_bytes && creation->contents_bytes > creation->size_bytes)
		return error_set(error, ERROR_USAGE,
				 "--size is too small: --from is larger, with %" PRIu64 " bytes",
				 creation->contents_bytes);
	volume = volume_create(&arguments->volume, creation, error);
	if (!volume)
		return -1;
	device = volume_device(volume);
	if (source)
		status = fill(device, source, argument(arguments, ARGUMENT_SPARSE), error);
	if (status == 0)
		status = volume_commit(volume, error);
	/* A pipe that ended early looks like any other, so its length is told even with --size. */
	if (status == 0 && source && (!creation->size_bytes || !creation->contents_bytes) &&
	    source->size_bytes < device->size_bytes)
		message("warning: the volume has %" PRIu64 " bytes, which is %" PRIu64
			" more than --from",
			device->size_bytes, device->size_bytes - source->size_bytes);
	return command_close_volume(volume, status, error);
}

static int seal(struct arguments *arguments, struct error *error)
{
	struct stat output;
	struct seal result;

	if (argument(arguments, ARGUMENT_SIZE) || argument(arguments, ARGUMENT_FROM) ||
	    argument(arguments, ARGUMENT_SPARSE))
		return error_set(error, ERROR_USAGE,
				 "for verity, IMAGE is the existing data; leave out --size, --from "
				 "and --sparse");
	if (fstat(STDOUT_FILENO, &output) == 0 &&
	    volume_check_distinct(&arguments->volume, &output, "standard output", error) < 0)
		return -1;
	arguments->volume.hooks.progress = progress_of_pass;
	if (volume_seal(&arguments->volume, argument(arguments, ARGUMENT_FORCE), &result, error) <
	    0)
		return -1;
	puts(result.text);
	return 0;
}

static int run(struct arguments *arguments, struct error *error)
{
	struct volume_creation creation = {.force = argument(arguments, ARGUMENT_FORCE)};
	const char *size = argument(arguments, ARGUMENT_SIZE);
	const char *from = argument(arguments, ARGUMENT_FROM);
	struct contents contents;
	struct source source;
	int status;

	if (volume_wants_seal(&arguments->volume))
		return seal(arguments, error);
	if (size && size_parse(size, &creation.size_bytes, error) < 0)
		return error_prefix(error, "--size");
	if (size && creation.size_bytes == 0)
		return error_set(error, ERROR_USAGE, "--size must be more than 0");
	if (!from && argument(arguments, ARGUMENT_SPARSE))
		return error_set(error, ERROR_USAGE,
				 "--sparse needs --from; without that, nothing is written anyway");
	if (!from)
		return create(arguments, &creation, NULL, error);
	status = source_open(&source, from, &arguments->volume, error);
	if (status == 0)
		status = source_probe(&source, &contents, error);
	creation.contents = &contents;
	creation.contents_name = source.name;
	if (status == 0)
		status = create(arguments, &creation, &source, error);
	source_close(&source);
	return status;
}

const struct command create_command = {
	.name = "create",
	.synopsis = "IMAGE --stack LAYERS [VOLUME OPTIONS] [--size SIZE] [--from FILE]",
	.summary = "make a new volume, empty or from a plain image",
	.details =
		"Makes a volume in a new file of mode 0600, or on a whole block device.\n"
		"With --size alone only the header is written, and an encrypted volume reads as\n"
		"noise until it is written, as after luksFormat. With --from it reads as that\n"
		"file and then zeros, except that what --sparse skips is noise.\n"
		"With verity, IMAGE is the existing data: this adds its tree, and FEC if asked,\n"
		"and prints the root hash.\n",
	.example = "disk.luks --stack luks --key-file key --from plain.img",
	.arguments = ARGUMENT_BIT(ARGUMENT_SIZE) | ARGUMENT_BIT(ARGUMENT_FROM) |
		     ARGUMENT_BIT(ARGUMENT_SPARSE) | ARGUMENT_BIT(ARGUMENT_FORCE),
	.creates = true,
	.run = run,
};
