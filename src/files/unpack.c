/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "files/unpack.h"

#define ZLIB_CONST
#include <errno.h>
#include <lz4.h>
#include <lzma.h>
#include <lzo/lzo1x.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <zlib.h>
#include <zstd.h>

#include "util/library.h"

/* Linux writes windows of at most 1 MiB. A frame may not make each worker allocate much more. */
#define ZSTD_WINDOW_MAX_BITS 23

#define LZ4_FUNCTIONS(EACH) EACH(LZ4_decompress_safe_partial)
LIBRARY_DEFINE(liblz4, "liblz4.so.1", LZ4_FUNCTIONS);

#define LZMA_FUNCTIONS(EACH) EACH(lzma_microlzma_decoder) EACH(lzma_code) EACH(lzma_end)
LIBRARY_DEFINE(liblzma, "liblzma.so.5", LZMA_FUNCTIONS);

#define ZLIB_FUNCTIONS(EACH) EACH(inflateInit2_) EACH(inflateReset2) EACH(inflate) EACH(inflateEnd)
LIBRARY_DEFINE(libz, "libz.so.1", ZLIB_FUNCTIONS);

#define ZSTD_FUNCTIONS(EACH)                                                                       \
	EACH(ZSTD_createDCtx)                                                                      \
	EACH(ZSTD_freeDCtx)                                                                        \
	EACH(ZSTD_DCtx_reset)                                                                      \
	EACH(ZSTD_DCtx_setParameter) EACH(ZSTD_decompressStream) EACH(ZSTD_isError)
LIBRARY_DEFINE(libzstd, "libzstd.so.1", ZSTD_FUNCTIONS);

#define LZO_FUNCTIONS(EACH) EACH(lzo1x_decompress_safe)
LIBRARY_DEFINE(liblzo, "liblzo2.so.2", LZO_FUNCTIONS);

/* Each part is made when it is first needed. */
struct unpacker {
	lzma_stream lzma;
	uint32_t lzma_dictionary_bytes;
	z_stream zlib;
	bool has_zlib;
	ZSTD_DCtx *zstd;
};

struct unpack_job {
	const uint8_t *input;
	size_t input_bytes;
	uint8_t *output;
	size_t output_bytes;
};

/* These return how many bytes they made, -ENOMEM, or -EBADMSG. */

static long unpack_lz4(struct unpacker *unpacker, const struct unpack_job *job)
{
	int made = liblz4.LZ4_decompress_safe_partial((const char *)job->input, (char *)job->output,
						      (int)job->input_bytes, (int)job->output_bytes,
						      (int)job->output_bytes);

	return made < 0 ? -EBADMSG : made;
}

static long unpack_microlzma(struct unpacker *unpacker, const struct unpack_job *job)
{
	lzma_stream *stream = &unpacker->lzma;
	lzma_ret status;

	/* No match reaches back beyond the output's start. A size that stays is not reallocated. */
	unpacker->lzma_dictionary_bytes = (uint32_t)max_u64(unpacker->lzma_dictionary_bytes,
							    round_up(job->output_bytes + 1, MIB));
	status = liblzma.lzma_microlzma_decoder(stream, job->input_bytes, job->output_bytes, false,
						unpacker->lzma_dictionary_bytes);
	stream->next_in = job->input;
	stream->avail_in = job->input_bytes;
	stream->next_out = job->output;
	stream->avail_out = job->output_bytes;
	if (status == LZMA_OK)
		status = liblzma.lzma_code(stream, LZMA_FINISH);
	if (status != LZMA_OK && status != LZMA_STREAM_END)
		return status == LZMA_MEM_ERROR ? -ENOMEM : -EBADMSG;
	return (long)(job->output_bytes - stream->avail_out);
}

static long inflate_window(struct unpacker *unpacker, const struct unpack_job *job, int window_bits)
{
	z_stream *stream = &unpacker->zlib;
	int status;

	if (unpacker->has_zlib)
		libz.inflateReset2(stream, window_bits);
	else if (libz.inflateInit2_(stream, window_bits, ZLIB_VERSION, sizeof(*stream)) != Z_OK)
		return -ENOMEM;
	unpacker->has_zlib = true;
	stream->next_in = job->input;
	stream->avail_in = (uInt)job->input_bytes;
	stream->next_out = job->output;
	stream->avail_out = (uInt)job->output_bytes;
	status = libz.inflate(stream, Z_FINISH);
	if (status != Z_STREAM_END && (status != Z_BUF_ERROR || stream->avail_out))
		return status == Z_MEM_ERROR ? -ENOMEM : -EBADMSG;
	return (long)(job->output_bytes - stream->avail_out);
}

static long unpack_deflate(struct unpacker *unpacker, const struct unpack_job *job)
{
	return inflate_window(unpacker, job, -MAX_WBITS);
}

static long unpack_zlib(struct unpacker *unpacker, const struct unpack_job *job)
{
	return inflate_window(unpacker, job, MAX_WBITS);
}

static long unpack_zstd(struct unpacker *unpacker, const struct unpack_job *job)
{
	ZSTD_inBuffer input = {job->input, job->input_bytes, 0};
	ZSTD_outBuffer output = {job->output, job->output_bytes, 0};
	size_t left;

	if (!unpacker->zstd) {
		unpacker->zstd = libzstd.ZSTD_createDCtx();
		if (!unpacker->zstd)
			return -ENOMEM;
		libzstd.ZSTD_DCtx_setParameter(unpacker->zstd, ZSTD_d_windowLogMax,
					       ZSTD_WINDOW_MAX_BITS);
	}
	libzstd.ZSTD_DCtx_reset(unpacker->zstd, ZSTD_reset_session_only);
	left = libzstd.ZSTD_decompressStream(unpacker->zstd, &output, &input);
	if (libzstd.ZSTD_isError(left) || (left && output.pos < output.size))
		return -EBADMSG;
	return (long)output.pos;
}

static long unpack_lzo(struct unpacker *unpacker, const struct unpack_job *job)
{
	lzo_uint made = job->output_bytes;

	if (liblzo.lzo1x_decompress_safe(job->input, job->input_bytes, job->output, &made, NULL))
		return -EBADMSG;
	return (long)made;
}

static const struct {
	const char *name;
	int (*load)(struct error *error);
	long (*unpack)(struct unpacker *unpacker, const struct unpack_job *job);
} packings[] = {
	[PACKING_LZ4] = {"LZ4", liblz4_load, unpack_lz4},
	[PACKING_MICROLZMA] = {"LZMA", liblzma_load, unpack_microlzma},
	[PACKING_DEFLATE] = {"DEFLATE", libz_load, unpack_deflate},
	[PACKING_ZLIB] = {"zlib", libz_load, unpack_zlib},
	[PACKING_ZSTD] = {"zstd", libzstd_load, unpack_zstd},
	[PACKING_LZO] = {"LZO", liblzo_load, unpack_lzo},
};

int unpack_prepare(enum packing packing, struct error *error)
{
	static atomic_bool loaded[ARRAY_LENGTH(packings)];

	if (atomic_load(&loaded[packing]))
		return 0;
	if (packings[packing].load(error))
		return -1;
	atomic_store(&loaded[packing], true);
	return 0;
}

struct unpacker *unpacker_create(struct error *error)
{
	struct unpacker *unpacker = calloc(1, sizeof(*unpacker));

	if (!unpacker)
		error_no_memory(error);
	return unpacker;
}

void unpacker_destroy(struct unpacker *unpacker)
{
	if (!unpacker)
		return;
	if (unpacker->lzma_dictionary_bytes)
		liblzma.lzma_end(&unpacker->lzma);
	if (unpacker->has_zlib)
		libz.inflateEnd(&unpacker->zlib);
	if (unpacker->zstd)
		libzstd.ZSTD_freeDCtx(unpacker->zstd);
	free(unpacker);
}

long unpack(struct unpacker *unpacker, enum packing packing, const void *input, size_t input_bytes,
	    void *output, size_t output_bytes, struct error *error)
{
	const struct unpack_job job = {input, input_bytes, output, output_bytes};
	long made = packings[packing].unpack(unpacker, &job);

	if (made < 0)
		return error_set_errno(error, (int)made, "cannot unpack %s",
				       packings[packing].name);
	return made;
}
