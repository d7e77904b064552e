/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The decoders of a compressed image: gzip, xz, zstd and bzip2. */
#include <archive.h>
#include <errno.h>
#include <lzma.h>
#include <string.h>
#define ZLIB_CONST
#include <zlib.h>
#include <zstd.h>
#include <zstd_errors.h>

#include "store/file/unpacking.h"
#include "util/library.h"
#include "util/zeros.h"

#define GZIP_WINDOW_BITS (16 + MAX_WBITS)
#define ZSTD_WINDOW_MAX_BITS 31 /* The most that libzstd reads or writes. */

/* clang-format off */
#define FUNCTIONS(EACH) \
	EACH(archive_errno) EACH(archive_error_string) EACH(archive_filter_bytes) \
	EACH(archive_read_append_filter) EACH(archive_read_data_block) EACH(archive_read_free) \
	EACH(archive_read_new) EACH(archive_read_next_header) EACH(archive_read_open) \
	EACH(archive_read_support_format_raw)
#define LZMA_FUNCTIONS(EACH) EACH(lzma_code) EACH(lzma_end) EACH(lzma_stream_decoder)
#define ZSTD_FUNCTIONS(EACH) \
	EACH(ZSTD_createDCtx) EACH(ZSTD_DCtx_setParameter) EACH(ZSTD_decompressStream) \
	EACH(ZSTD_freeDCtx) EACH(ZSTD_getErrorCode) EACH(ZSTD_getErrorName)
/* clang-format on */
LIBRARY_DEFINE(lib, "libarchive.so.13", FUNCTIONS);
LIBRARY_DEFINE(liblzma, "liblzma.so.5", LZMA_FUNCTIONS);
LIBRARY_DEFINE(libzstd, "libzstd.so.1", ZSTD_FUNCTIONS);

static int refuse_damage(const struct unpacking *unpacking, const char *cause)
{
	if (unpacking->has_failed)
		return -1;
	return error_set(unpacking->error, ERROR_DAMAGED,
			 "cannot unpack %s, whose %s data is damaged or cut short: %s",
			 unpacking->packed->name, unpacking->packed->method,
			 cause ? cause : "it makes no sense");
}

/* After the last stream there may be zeros, as on a tape. Anything else may be a damaged stream. */
static int finish_input(struct unpacking *unpacking, const void *bytes, ssize_t count)
{
	do {
		if (!is_all_zeros(bytes, (size_t)count))
			return refuse_damage(unpacking, "what follows a stream is not another");
		count = unpacking_take(unpacking, &bytes);
	} while (count > 0);
	return (int)count;
}

static int inflate_streams(struct unpacking *unpacking, z_stream *stream)
{
	for (int result = Z_OK;;) {
		const void *bytes = stream->next_in;
		const ssize_t count = stream->avail_in ? (ssize_t)stream->avail_in
						       : unpacking_take(unpacking, &bytes);

		if (count < 0)
			return -1;
		if (result == Z_STREAM_END && (count == 0 || is_all_zeros(bytes, 1)))
			return finish_input(unpacking, bytes, count);
		if (result == Z_STREAM_END)
			inflateReset(stream);
		stream->next_in = bytes;
		stream->avail_in = (uInt)count;
		stream->next_out = unpacking->output;
		stream->avail_out = UNPACKING_BUFFER_BYTES;
		result = inflate(stream, Z_NO_FLUSH);
		if (result == Z_MEM_ERROR)
			return error_no_memory(unpacking->error);
		if (unpacking_give(unpacking, unpacking->output,
				   UNPACKING_BUFFER_BYTES - stream->avail_out) < 0)
			return -1;
		if (result != Z_OK && result != Z_STREAM_END)
			return refuse_damage(unpacking,
					     stream->msg ? stream->msg : "it ends early");
	}
}

/* libarchive does not check gzip's checksums, and would give wrong bytes for a damaged file. */
static int unpack_gzip(struct unpacking *unpacking)
{
	z_stream stream = {0};
	int status;

	if (inflateInit2(&stream, GZIP_WINDOW_BITS) != Z_OK)
		return error_no_memory(unpacking->error);
	status = inflate_streams(unpacking, &stream);
	inflateEnd(&stream);
	return status;
}

/* The window is reserved whole, though its pages are used only as the data fills them. */
static int refuse_window(const struct unpacking *unpacking)
{
	return error_set(
		unpacking->error, ERROR_MEMORY,
		"cannot unpack %s: out of memory for the window that its %s data was "
		"compressed with; raise ulimit -v, or unpack it where there is more memory",
		unpacking->packed->name, unpacking->packed->method);
}

static int refuse_xz(const struct unpacking *unpacking, lzma_ret result)
{
	if (result == LZMA_MEM_ERROR)
		return refuse_window(unpacking);
	if (result == LZMA_OPTIONS_ERROR)
		return error_set(
			unpacking->error, ERROR_UNSUPPORTED,
			"cannot unpack %s, whose xz data has a filter or an option that this "
			"liblzma does not know; unpack it with a newer xz",
			unpacking->packed->name);
	return refuse_damage(unpacking, result == LZMA_BUF_ERROR ? "it ends early" : NULL);
}

static int decode_xz(struct unpacking *unpacking, lzma_stream *stream)
{
	lzma_ret result = liblzma.lzma_stream_decoder(stream, UINT64_MAX, LZMA_CONCATENATED);

	for (lzma_action action = LZMA_RUN; result == LZMA_OK;) {
		if (!stream->avail_in && action == LZMA_RUN) {
			const void *bytes;
			const ssize_t count = unpacking_take(unpacking, &bytes);

			if (count < 0)
				return -1;
			stream->next_in = bytes;
			stream->avail_in = (size_t)count;
			action = count ? LZMA_RUN : LZMA_FINISH;
		}
		stream->next_out = unpacking->output;
		stream->avail_out = UNPACKING_BUFFER_BYTES;
		result = liblzma.lzma_code(stream, action);
		if (unpacking_give(unpacking, unpacking->output,
				   UNPACKING_BUFFER_BYTES - stream->avail_out) < 0)
			return -1;
	}
	return result == LZMA_STREAM_END ? 0 : refuse_xz(unpacking, result);
}

/* libarchive reports any failure at the start, even a lack of memory, as an unknown format. */
static int unpack_xz(struct unpacking *unpacking)
{
	lzma_stream stream = LZMA_STREAM_INIT;
	int status;

	if (liblzma_load(unpacking->error) < 0)
		return -1;
	status = decode_xz(unpacking, &stream);
	liblzma.lzma_end(&stream);
	return status;
}

static int refuse_zstd(const struct unpacking *unpacking, size_t result)
{
	const ZSTD_ErrorCode code = libzstd.ZSTD_getErrorCode(result);

	if (code == ZSTD_error_memory_allocation)
		return refuse_window(unpacking);
	/* After frames that needed none, it is more likely damage, which can be salvaged. */
	if (code == ZSTD_error_dictionary_wrong && !unpacking->written_bytes)
		return error_set(
			unpacking->error, ERROR_UNSUPPORTED,
			"cannot unpack %s, whose zstd data needs a dictionary; unpack it with "
			"zstd -d -D DICTIONARY",
			unpacking->packed->name);
	if (code == ZSTD_error_frameParameter_windowTooLarge)
		return refuse_damage(unpacking,
				     "it asks for a window over 2 GiB, which zstd never writes");
	return refuse_damage(unpacking, code == ZSTD_error_prefix_unknown
						? "what follows a stream is not another"
						: libzstd.ZSTD_getErrorName(result));
}

static int decode_zstd(struct unpacking *unpacking, ZSTD_DCtx *context)
{
	size_t result =
		libzstd.ZSTD_DCtx_setParameter(context, ZSTD_d_windowLogMax, ZSTD_WINDOW_MAX_BITS);

	for (ZSTD_inBuffer input = {0}; !libzstd.ZSTD_getErrorCode(result);) {
		/* One block at a time, since a call that fails gives a rescue nothing. */
		ZSTD_outBuffer output = {unpacking->output, ZSTD_BLOCKSIZE_MAX, 0};

		if (input.pos == input.size) {
			const ssize_t count = unpacking_take(unpacking, &input.src);

			/* A result of 0 means that a frame has ended, and all of it is out. */
			if (count < 0 || (count == 0 && result == 0))
				return (int)count;
			input.size = (size_t)count;
			input.pos = 0;
		}
		result = libzstd.ZSTD_decompressStream(context, &output, &input);
		if (unpacking_give(unpacking, unpacking->output, output.pos) < 0)
			return -1;
		if (!input.size && !output.pos && result)
			return refuse_damage(unpacking, "it ends early");
	}
	return refuse_zstd(unpacking, result);
}

/* libarchive has no way to allow a window over 128 MiB, as zstd --long=28 and above make. */
static int unpack_zstd(struct unpacking *unpacking)
{
	ZSTD_DCtx *context;
	int status;

	if (libzstd_load(unpacking->error) < 0)
		return -1;
	context = libzstd.ZSTD_createDCtx();
	if (!context)
		return error_no_memory(unpacking->error);
	status = decode_zstd(unpacking, context);
	libzstd.ZSTD_freeDCtx(context);
	return status;
}

static la_ssize_t feed_archive(struct archive *archive, void *unpacking, const void **bytes)
{
	return unpacking_take(unpacking, bytes);
}

static int read_archive(struct unpacking *unpacking, struct archive *archive)
{
	struct archive_entry *entry;
	const void *bytes;
	la_int64_t offset;
	size_t count;
	int result;

	/* Left to choose, it would go on to unpack whatever the disk itself starts with. */
	if (lib.archive_read_support_format_raw(archive) != ARCHIVE_OK ||
	    lib.archive_read_append_filter(archive, ARCHIVE_FILTER_BZIP2) != ARCHIVE_OK)
		return error_set(unpacking->error, ERROR_UNSUPPORTED,
				 "this libarchive cannot unpack %s, which has bzip2 data",
				 unpacking->packed->name);
	result = lib.archive_read_open(archive, unpacking, NULL, feed_archive, NULL);
	if (result == ARCHIVE_OK)
		result = lib.archive_read_next_header(archive, &entry);
	while (result == ARCHIVE_OK) {
		result = lib.archive_read_data_block(archive, &bytes, &count, &offset);
		if (result == ARCHIVE_OK && unpacking_give(unpacking, bytes, count) < 0)
			return -1;
	}
	if (result != ARCHIVE_EOF && lib.archive_errno(archive) == ENOMEM)
		return error_no_memory(unpacking->error);
	if (result != ARCHIVE_EOF || unpacking->has_failed)
		return refuse_damage(unpacking, lib.archive_error_string(archive));
	/* It stops, with no complaint, at whatever follows a bzip2 stream. */
	if ((uint64_t)lib.archive_filter_bytes(archive, -1) != unpacking->taken_bytes)
		return refuse_damage(unpacking, "what follows a stream is not another");
	return finish_input(unpacking, NULL, 0);
}

static int unpack_bzip2(struct unpacking *unpacking)
{
	struct archive *archive;
	int status;

	if (lib_load(unpacking->error) < 0)
		return -1;
	archive = lib.archive_read_new();
	if (!archive)
		return error_no_memory(unpacking->error);
	status = read_archive(unpacking, archive);
	lib.archive_read_free(archive);
	return status;
}

int unpacking_decompress(struct unpacking *unpacking)
{
	const char *method = unpacking->packed->method;

	if (strcmp(method, "gzip") == 0)
		return unpack_gzip(unpacking);
	if (strcmp(method, "xz") == 0)
		return unpack_xz(unpacking);
	return strcmp(method, "zstd") == 0 ? unpack_zstd(unpacking) : unpack_bzip2(unpacking);
}
