/* SPDX-License-Identifier: GPL-2.0-or-later */
#include <inttypes.h>

#include "cli/command.h"
#include "cli/source.h"

static int check_harm(struct source *source, const struct volume *volume, struct error *error)
{
	struct contents contents;
	uint64_t length_bytes = source->size_bytes;

	if (source_probe(source, &contents, error) < 0)
		return -1;
	if (!length_bytes)
		length_bytes =
			source->head_bytes < PROBE_STREAM_BYTES ? source->head_bytes : UINT64_MAX;
	return length_bytes
		       ? volume_check_write(volume, source->name, &contents, length_bytes, error)
		       : 0;
}

static int copy_in(struct source *source, const struct volume *volume, bool force,
		   struct progress *progress, struct error *error)
{
	struct device *to = volume_device(volume);

	if (to->read_only)
		return error_set(error, ERROR_DENIED, "the volume in %s is read-only", to->name);
	if (source->size_bytes > to->size_bytes)
		return error_set(error, ERROR_IO,
				 "no space: %s is larger (%" PRIu64 " bytes) than the volume in %s "
				 "(%" PRIu64 " bytes); nothing was written",
				 source->name, source->size_bytes, to->name, to->size_bytes);
	if (!force && check_harm(source, volume, error) < 0)
		return -1;
	*progress = progress_start(source->size_bytes);
	return source_copy(source, to, COPY_SKIP_NOTHING, progress, error);
}

static int run(struct arguments *arguments, struct error *error)
{
	struct volume_request *request = &arguments->volume;
	struct lamina_volume *volume = NULL;
	struct progress progress = {0};
	struct source source;
	int status = -1;

	if (option_given(volume_option(&request->options, OPTION_READ_ONLY)))
		return error_set(error, ERROR_USAGE, "write cannot be --read-only; leave it out");
	request->force = argument(arguments, ARGUMENT_FORCE);
	if (source_open(&source, argument(arguments, ARGUMENT_INPUT), request, error) == 0)
		volume = command_open(request, error);
	if (volume)
		status = copy_in(&source, library_volume(volume), request->force, &progress, error);
	/* This flushes after a failure too: the message may say that a part was written. */
	status = command_close(volume, status, error);
	progress_finish(&progress);
	source_close(&source);
	return status;
}

const struct command write_command = {
	.name = "write",
	.synopsis = "IMAGE [VOLUME OPTIONS] [--input FILE] [--force]",
	.summary = "copy a file or standard input into a volume",
	.details =
		"Overwrites the volume from its start, leaves the rest as it is, and flushes.\n"
		"It never resizes: a file that is too large is refused before anything changes.\n"
		"It needs --force to overwrite the header of a volume, or to write contents that\n"
		"Linux could not use on the volume's sectors.\n",
	.example = "disk.luks --key-file key --input plain.img",
	.arguments = ARGUMENT_BIT(ARGUMENT_INPUT) | ARGUMENT_BIT(ARGUMENT_FORCE),
	.run = run,
};
