/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "files/extract.h"
#include "files/files.h"
#include "files/pump.h"

struct file_stream {
	struct transfer transfer;
	const struct engine *engine;
	int (*write)(void *context, const void *data, size_t length_bytes, struct error *error);
	const struct extract_options *options;
	uint64_t written_bytes;
};

static int write_part(struct file_stream *stream, const void *data, size_t length_bytes,
		      struct error *error)
{
	if (stream->write(stream->options->context, data, length_bytes, error))
		return -1;
	stream->written_bytes += length_bytes;
	return copy_report(&stream->options->progress, stream->written_bytes, error);
}

static int write_zeros_until(struct file_stream *stream, uint64_t offset_bytes, struct error *error)
{
	while (stream->written_bytes < offset_bytes)
		if (write_part(stream, stream->engine->zeros,
			       min_u64(ENGINE_ZEROS_BYTES, offset_bytes - stream->written_bytes),
			       error))
			return -1;
	return 0;
}

static int take(struct transfer *transfer, uint64_t offset_bytes, const void *data,
		size_t length_bytes, struct error *error)
{
	struct file_stream *stream = CONTAINER_OF(transfer, struct file_stream, transfer);

	if (write_zeros_until(stream, offset_bytes, error))
		return -1;
	return write_part(stream, data, length_bytes, error);
}

int extract_to_stream(struct file_system *fs, const struct inode *file,
		      int (*write)(void *context, const void *data, size_t length_bytes,
				   struct error *error),
		      const struct extract_options *options, struct error *error)
{
	static const struct transfer_ops ops = {.take = take};
	struct file_stream stream = {
		.transfer = {.ops = &ops, .fd = -1, .salvages = fs->options.salvage},
		.engine = fs->device->engine,
		.write = write,
		.options = options,
	};
	const struct error *damage = &stream.transfer.damage;

	if (files_check_contents(file, error) ||
	    pump_add(fs->pump, &stream.transfer, file, 0, UINT64_MAX, error) ||
	    pump_drain(fs->pump, error))
		return -1;
	if (damage->kind && !fs->options.salvage) {
		*error = *damage;
		return -1;
	}
	if (write_zeros_until(&stream, file->size_bytes, error))
		return -1;
	if (damage->kind)
		error_format(error, ERROR_DAMAGED,
			     "the copy is complete, but has zeros for what cannot be read: %s",
			     damage->message);
	else if (fs->stale)
		error_format(error, ERROR_DAMAGED, "what was read may be old or inconsistent");
	return damage->kind || fs->stale;
}
