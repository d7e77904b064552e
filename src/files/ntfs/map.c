/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Where a file's data is. A compressed file is in units of 16 clusters: one that is all there is
 * plain, and one that ends in a hole is LZNT1. The library can only unpack that as it reads, one
 * unit at a time, so it is unpacked here, on the workers.
 */
#include "files/ntfs/ntfs.h"

#include <inttypes.h>

#include "util/bytes.h"

#define UNIT_CLUSTERS 16
#define CHUNK_BYTES 4096
#define CHUNK_IS_PACKED 0x8000

/* Each flag byte is for eight items: a literal, or a match whose distance takes what bits it needs.
 */
static bool unpack_chunk(const uint8_t *in, const uint8_t *in_end, uint8_t *out)
{
	unsigned flags = 1, length_bits = 12;
	size_t made = 0;

	for (; in < in_end; flags >>= 1) {
		size_t distance, length;

		if (flags == 1) {
			flags = (0x100U | *in++) << 1;
			continue;
		}
		if (!(flags & 1) && made < CHUNK_BYTES) {
			out[made++] = *in++;
			continue;
		}
		if (in_end - in < 2)
			return false;
		while (made > (size_t)1 << (16 - length_bits))
			length_bits--;
		distance = (get_le16(in) >> length_bits) + 1U;
		length = (get_le16(in) & ((1U << length_bits) - 1)) + 3;
		in += 2;
		if (distance > made || length > CHUNK_BYTES - made)
			return false;
		for (; length; length--, made++)
			out[made] = out[made - distance];
	}
	memset(out + made, 0, CHUNK_BYTES - made);
	return true;
}

/* A unit may end early, and the rest is zeros. */
static int decode_lznt1(const struct decoding *decoding, struct error *error)
{
	const uint8_t *in = decoding->stored, *in_end = in + decoding->stored_bytes;

	for (size_t made = 0; made < decoding->decoded_bytes; made += CHUNK_BYTES) {
		const unsigned header = in_end - in >= 2 ? get_le16(in) : 0;
		const size_t bytes = header % CHUNK_BYTES + 1;
		uint8_t *out = decoding->decoded + made;
		bool is_sound = header && bytes + 2 <= (size_t)(in_end - in);

		if (!header && made) {
			memset(out, 0, decoding->decoded_bytes - made);
			break;
		}
		if (is_sound && header & CHUNK_IS_PACKED)
			is_sound = unpack_chunk(in + 2, in + 2 + bytes, out);
		else if (is_sound)
			memset(mempcpy(out, in + 2, bytes), 0, CHUNK_BYTES - bytes);
		if (!is_sound)
			return error_set(error, ERROR_DAMAGED, "its compressed data is damaged");
		in += 2 + bytes;
	}
	return 0;
}

struct ntfs_mapper {
	struct ntfs *ntfs;
	struct extent_sink *sink;
	unsigned cluster_bits;
	uint64_t end_bytes; /* What follows is not wanted, or reads as zeros. */
	const runlist_element *run, *runs_end;
};

/* A stretch of a file that is in one place, in clusters. */
struct ntfs_stretch {
	enum file_extent_kind kind;
	uint64_t first, count, place;
};

/* Up to the end of its run, but no further than end. Each call is for a later cluster, or the same.
 */
static struct ntfs_stretch stretch_at(struct ntfs_mapper *mapper, uint64_t first, uint64_t end)
{
	const uint64_t clusters = (uint64_t)mapper->ntfs->volume->nr_clusters;
	struct ntfs_stretch stretch = {FILE_EXTENT_LOST, first, end - first, 0};
	const runlist_element *run = mapper->run;

	while (run < mapper->runs_end && (uint64_t)run[1].vcn <= first)
		run++;
	mapper->run = run;
	if (run == mapper->runs_end || (uint64_t)run->vcn > first)
		return stretch;
	stretch.count = min_u64(end, (uint64_t)run[1].vcn) - first;
	stretch.place = (uint64_t)run->lcn + (first - (uint64_t)run->vcn);
	if (run->lcn == LCN_HOLE)
		stretch.kind = FILE_EXTENT_HOLE;
	else if (run->lcn >= 0 && stretch.place < clusters &&
		 stretch.count <= clusters - stretch.place)
		stretch.kind = FILE_EXTENT_PLAIN;
	return stretch;
}

static struct file_extent extent_of(const struct ntfs_mapper *mapper, struct ntfs_stretch stretch)
{
	const unsigned bits = mapper->cluster_bits;

	return (struct file_extent){
		.kind = stretch.kind,
		.offset_bytes = stretch.first << bits,
		.length_bytes =
			min_u64(stretch.count << bits, mapper->end_bytes - (stretch.first << bits)),
		.device_offset_bytes = stretch.place << bits};
}

static int pass_stretch(const struct ntfs_mapper *mapper, struct ntfs_stretch stretch,
			struct error *error)
{
	const struct file_extent extent = extent_of(mapper, stretch);

	return mapper->sink->take(mapper->sink, &extent, error);
}

static int pass_plain(struct ntfs_mapper *mapper, uint64_t first, uint64_t end, struct error *error)
{
	int status = 0;

	while (!status && first < end && first << mapper->cluster_bits < mapper->end_bytes) {
		const struct ntfs_stretch stretch = stretch_at(mapper, first, end);

		status = pass_stretch(mapper, stretch, error);
		first += stretch.count;
	}
	return status;
}

/* An extent has one place, so a unit that is in several is read here. */
static const void *gather(struct ntfs_mapper *mapper, uint64_t first, uint64_t count)
{
	struct buffer *scratch = &mapper->ntfs->scratch;
	struct error ignored;

	scratch->bytes = 0;
	for (const uint64_t end = first + count; first < end;) {
		const struct ntfs_stretch stretch = stretch_at(mapper, first, end);
		const size_t bytes = stretch.count << mapper->cluster_bits;
		void *to = buffer_extend(scratch, bytes, &ignored);

		if (!to ||
		    file_system_read(&mapper->ntfs->fs, stretch.place << mapper->cluster_bits, to,
				     bytes, &ignored))
			return NULL;
		first += stretch.count;
	}
	return scratch->data;
}

static int pass_unit(struct ntfs_mapper *mapper, uint64_t first, struct error *error)
{
	const uint64_t end = first + UNIT_CLUSTERS;
	const struct ntfs_stretch start = stretch_at(mapper, first, end);
	struct file_extent extent =
		extent_of(mapper, (struct ntfs_stretch){FILE_EXTENT_CODED, first, UNIT_CLUSTERS,
							start.place});
	struct ntfs_mapper ahead = *mapper;
	uint64_t stored = 0;

	for (uint64_t next = first; next < end;) {
		const struct ntfs_stretch stretch = stretch_at(&ahead, next, end);

		if (stretch.kind == FILE_EXTENT_PLAIN && next == first + stored)
			stored += stretch.count;
		else if (stretch.kind != FILE_EXTENT_HOLE)
			extent.kind = FILE_EXTENT_LOST;
		next += stretch.count;
	}
	if (stored == UNIT_CLUSTERS)
		return pass_plain(mapper, first, end, error);
	if (extent.kind == FILE_EXTENT_CODED && !stored)
		return 0;
	if (extent.kind == FILE_EXTENT_CODED && stored > start.count) {
		extent.bytes = gather(mapper, first, stored);
		if (!extent.bytes)
			extent.kind = FILE_EXTENT_LOST;
	}
	extent.stored_bytes = (uint32_t)(stored << mapper->cluster_bits);
	extent.decoded_bytes = (uint32_t)round_up(extent.length_bytes, CHUNK_BYTES);
	extent.decode = decode_lznt1;
	return mapper->sink->take(mapper->sink, &extent, error);
}

static int pass_compressed(struct ntfs_mapper *mapper, uint64_t first, uint64_t end,
			   struct error *error)
{
	int status = 0;

	for (first = round_down(first, UNIT_CLUSTERS); !status && first < end;) {
		struct ntfs_stretch whole = stretch_at(mapper, first, round_up(end, UNIT_CLUSTERS));

		whole.count = round_down(whole.count, UNIT_CLUSTERS);
		status = whole.count ? pass_stretch(mapper, whole, error)
				     : pass_unit(mapper, first, error);
		first += max_u64(whole.count, UNIT_CLUSTERS);
	}
	return status;
}

static int open_data(struct ntfs *ntfs, struct ntfs_file *file, struct error *error)
{
	if (file->data)
		return 0;
	file->data = ntfs->lib->ntfs_attr_open(file->inode, AT_DATA, *ntfs->lib->AT_UNNAMED, 0);
	if (!file->data)
		return ntfs_fail(ntfs, "its data attribute", error);
	/* Whatever a failure leaves without a run is passed as lost. */
	if (NAttrNonResident(file->data))
		ntfs->lib->ntfs_attr_map_whole_runlist(file->data);
	for (const runlist_element *run = file->data->rl; run && run->length; run++)
		if (run->lcn >= LCN_HOLE)
			file->run_count = (size_t)(run - file->data->rl) + 1;
	return 0;
}

static int pass_resident(struct ntfs *ntfs, ntfs_attr *data, struct extent_sink *sink,
			 struct error *error)
{
	struct file_extent extent = {.kind = FILE_EXTENT_INLINE, .length_bytes = sink->end_bytes};
	void *bytes;

	ntfs->scratch.bytes = 0;
	if (extent.length_bytes > ntfs->volume->mft_record_size)
		return ntfs_fail(ntfs, "its data attribute", error);
	extent.bytes = bytes = buffer_extend(&ntfs->scratch, extent.length_bytes, error);
	if (!bytes)
		return -1;
	if (ntfs->lib->ntfs_attr_pread(data, 0, (s64)extent.length_bytes, bytes) !=
	    (s64)extent.length_bytes)
		return ntfs_fail(ntfs, "its data attribute", error);
	return sink->take(sink, &extent, error);
}

/* The last that starts no later than that cluster. */
static const runlist_element *find_run(const struct ntfs_file *file, uint64_t cluster)
{
	size_t low = 0;

	for (size_t high = file->run_count; high - low > 1;) {
		const size_t middle = low + (high - low) / 2;

		*((uint64_t)file->data->rl[middle].vcn <= cluster ? &low : &high) = middle;
	}
	return file->data->rl + low;
}

int ntfs_map(struct file_system *fs, const struct inode *file, struct extent_sink *sink,
	     struct error *error)
{
	struct ntfs *ntfs = ntfs_of(fs);
	struct ntfs_file *open = ntfs_get_file(ntfs, file->id, error);
	const unsigned bits = ntfs->volume->cluster_size_bits;
	struct ntfs_mapper mapper = {.ntfs = ntfs, .sink = sink, .cluster_bits = bits};
	uint64_t first = sink->start_bytes >> bits, end;
	const ntfs_attr *data;
	int status;

	if (!open || open_data(ntfs, open, error))
		return -1;
	data = open->data;
	if (!NAttrNonResident(data))
		return pass_resident(ntfs, open->data, sink, error);
	if (!open->run_count || data->initialized_size < 0)
		return ntfs_fail(ntfs, "its list of runs", error);
	mapper.end_bytes = min_u64(sink->end_bytes, (uint64_t)data->initialized_size);
	mapper.run = find_run(open, round_down(first, UNIT_CLUSTERS));
	mapper.runs_end = data->rl + open->run_count;
	end = round_up(mapper.end_bytes, UINT64_C(1) << bits) >> bits;
	if (!(data->data_flags & ATTR_COMPRESSION_MASK))
		status = pass_plain(&mapper, first, end, error);
	else if ((data->data_flags & ATTR_COMPRESSION_MASK) == ATTR_IS_COMPRESSED &&
		 ntfs->volume->cluster_size <= CHUNK_BYTES)
		status = pass_compressed(&mapper, first, end, error);
	else
		return error_set(error, ERROR_UNSUPPORTED, "it is compressed in an unknown way");
	/* Even what was never written has runs. */
	if (!status && (sink->end_bytes - 1) >> bits >= (uint64_t)mapper.runs_end->vcn)
		return error_set(error, ERROR_DAMAGED, "its size is more than its runs cover");
	return status;
}
