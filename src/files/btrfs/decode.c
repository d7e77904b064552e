/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What runs on the workers: verifying a file's data, and unpacking it. */
#include "files/btrfs/btrfs.h"
#include "files/unpack.h"
#include "util/bytes.h"

#define LZO_LENGTH_BYTES 4

static const enum packing packings[] = {
	[BTRFS_ZLIB] = PACKING_ZLIB,
	[BTRFS_LZO] = PACKING_LZO,
	[BTRFS_ZSTD] = PACKING_ZSTD,
};

int btrfs_prepare_compression(unsigned compression, struct error *error)
{
	if (compression >= ARRAY_LENGTH(packings))
		return file_system_refuse(error, "the unknown btrfs compression %u", compression);
	return unpack_prepare(packings[compression], error);
}

/* The total length; then for each sector a length, which never straddles sectors, and a block. */
static long unpack_lzo(const struct decoding *job, size_t sector_bytes, struct error *error)
{
	size_t end = job->stored_bytes < LZO_LENGTH_BYTES ? 0 : get_le32(job->stored);
	size_t at = LZO_LENGTH_BYTES, made_bytes = 0;

	if (end <= at || end > job->stored_bytes)
		return btrfs_damaged(error, "its LZO data has an impossible length");
	while (at < end && made_bytes < job->decoded_bytes) {
		size_t block_bytes;
		long made;

		if (end - at < LZO_LENGTH_BYTES ||
		    get_le32(job->stored + at) > end - at - LZO_LENGTH_BYTES)
			return btrfs_damaged(error, "its LZO data is cut short");
		block_bytes = get_le32(job->stored + at);
		at += LZO_LENGTH_BYTES;
		made = unpack(job->unpacker, PACKING_LZO, job->stored + at, block_bytes,
			      job->decoded + made_bytes, job->decoded_bytes - made_bytes, error);
		if (made < 0)
			return -1;
		made_bytes += (size_t)made;
		at += block_bytes;
		if (round_up(at, sector_bytes) - at < LZO_LENGTH_BYTES)
			at = round_up(at, sector_bytes);
	}
	return (long)made_bytes;
}

int btrfs_decode(const struct decoding *decoding, struct error *error)
{
	const struct btrfs *btrfs = CONTAINER_OF(decoding->fs, struct btrfs, fs);
	const uint8_t *note = decoding->note, *sector = decoding->stored;
	unsigned compression = note[offsetof(struct btrfs_note, compression)];
	long made;

	for (size_t at = offsetof(struct btrfs_note, sums); at < decoding->note_bytes;
	     at += btrfs->checksum->bytes, sector += btrfs->sector_bytes)
		if (!btrfs_checksum_holds(btrfs, sector, btrfs->sector_bytes, note + at))
			return btrfs_damaged(error, "its data fails its checksum");
	if (compression == BTRFS_UNCOMPRESSED)
		return 0;
	if (compression == BTRFS_LZO)
		made = unpack_lzo(decoding, btrfs->sector_bytes, error);
	else
		made = unpack(decoding->unpacker, packings[compression], decoding->stored,
			      decoding->stored_bytes, decoding->decoded, decoding->decoded_bytes,
			      error);
	if (made < 0)
		return -1;
	/* A stream may end where the file did. Linux reads the rest as zeros too. */
	memset(decoding->decoded + made, 0, decoding->decoded_bytes - (size_t)made);
	return 0;
}
