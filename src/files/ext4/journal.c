/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Replay of the journal (jbd2), in memory: a list of the blocks whose true contents are in the log.
 *
 * The log is a ring of transactions. Each has descriptor blocks, followed by the blocks that they
 * describe; revoke blocks, which cancel a block's copies up to this transaction; and a commit
 * block, without which none of it counts. All numbers are big-endian.
 */
#include "files/ext4/ext4.h"

#include <inttypes.h>

#include "util/bytes.h"

#define MAGIC 0xc03b3998
#define HEADER_BYTES 12
#define SUPERBLOCK_BYTES 1024
#define SUPERBLOCK_CHECKSUM_OFFSET 0xfc
#define COMMIT_CHECKSUM_OFFSET 16
#define COMMIT_TIME_OFFSET 48
#define COMMIT_BYTES 64
#define REVOKE_HEADER_BYTES 16
#define UUID_BYTES 16
#define FAST_COMMIT_DEFAULT_BLOCKS 256
#define FAST_COMMIT_HEAD 9
/* Three times the blocks of the largest journal. */
#define RECORDS_MAX (1 << 25)

enum block_type {
	BLOCK_DESCRIPTOR = 1,
	BLOCK_COMMIT,
	BLOCK_SUPER_V1,
	BLOCK_SUPER_V2,
	BLOCK_REVOKE
};

enum {
	COMPATIBLE_CHECKSUM_V1 = 1 << 0,
	FEATURE_64BIT = 1 << 1,
	FEATURE_ASYNC_COMMIT = 1 << 2,
	FEATURE_CHECKSUM_V2 = 1 << 3,
	FEATURE_CHECKSUM_V3 = 1 << 4,
	FEATURE_FAST_COMMIT = 1 << 5,
	FEATURES_KNOWN = (1 << 6) - 1,
	TAG_ESCAPED = 1 << 0,
	TAG_SAME_UUID = 1 << 1,
	TAG_LAST = 1 << 3,
};

struct journal {
	struct ext4 *ext4;
	struct run_sink sink;
	struct buffer runs; /* Of the journal's own file, with no gaps. */
	uint64_t blocks;
	uint8_t *block, *data;

	uint32_t features, seed;
	bool has_checksum_v1, has_checksums; /* The latter: version 2 or 3. */
	uint32_t first, end;		     /* Of the ring. */
	uint32_t first_transaction;

	uint32_t position, blocks_left;
	uint32_t transaction; /* Counted from the first. */
	uint32_t running_sum; /* Of version 1. */
	uint64_t commit_time;
	bool is_suspect; /* This transaction has a block with a wrong checksum. */
	bool is_torn;	 /* The one before it was not committed whole. */
	struct buffer records;
	size_t committed_bytes; /* Of the records. */
};

static int damaged(struct error *error, const char *what)
{
	return error_set(error, ERROR_DAMAGED, "%s", what);
}

static int take_run(struct run_sink *sink, const struct ext4_run *run, struct error *error)
{
	struct journal *journal = CONTAINER_OF(sink, struct journal, sink);

	if (!run->place || run->start != journal->blocks)
		return damaged(error, "some of its blocks are missing");
	journal->blocks += run->count;
	return buffer_append(&journal->runs, run, sizeof(*run), error);
}

static int compare_to_run(const void *key, const void *member)
{
	const struct ext4_run *run = member;
	const uint64_t block = *(const uint64_t *)key;

	return block < run->start ? -1 : block >= run->start + run->count;
}

static uint64_t place_of(const struct journal *journal, uint64_t block)
{
	const struct ext4_run *run =
		bsearch(&block, journal->runs.data, journal->runs.bytes / sizeof(*run),
			sizeof(*run), compare_to_run);

	return run->place + (block - run->start);
}

static int read_place(const struct journal *journal, uint64_t place, uint8_t *to,
		      struct error *error)
{
	const uint32_t bytes = journal->ext4->block_bytes;

	return file_system_read(&journal->ext4->fs, place * bytes, to, bytes, error);
}

/* Moves on round the ring, and gives the place of the block that it passed. */
static int advance(struct journal *journal, uint64_t *place, struct error *error)
{
	if (!journal->blocks_left--)
		return damaged(error, "its log has no end");
	*place = place_of(journal, journal->position);
	if (++journal->position == journal->end)
		journal->position = journal->first;
	return 0;
}

static uint32_t sum(const struct journal *journal, uint32_t seed, const void *data, size_t bytes)
{
	return journal->ext4->lib->ext2fs_crc32c_le(seed, data, bytes);
}

static bool sums_match(const struct journal *journal, uint32_t a, uint32_t b)
{
	return a == b || journal->ext4->fs.options.skip_checksums;
}

/* Of the block, in which the checksum counts as zeros. */
static bool checksum_is_right(const struct journal *journal, uint32_t seed, size_t bytes,
			      size_t checksum_offset)
{
	const uint8_t *block = journal->block;
	uint32_t found;

	if (!journal->has_checksums)
		return true;
	found = sum(journal, sum(journal, seed, block, checksum_offset), "\0\0\0", 4);
	found = sum(journal, found, block + checksum_offset + 4, bytes - checksum_offset - 4);
	return sums_match(journal, found, get_be32(block + checksum_offset));
}

/* Checks a descriptor or revoke block's checksum, and returns how many bytes come before that. */
static size_t check_tail(struct journal *journal)
{
	const size_t bytes = journal->ext4->block_bytes;

	journal->is_suspect |= !checksum_is_right(journal, journal->seed, bytes, bytes - 4);
	return journal->has_checksums ? bytes - 4 : bytes;
}

static int add_record(struct journal *journal, struct replayed_block record, struct error *error)
{
	record.order = (uint32_t)(journal->records.bytes / sizeof(record));
	record.transaction = journal->transaction;
	if (record.order == RECORDS_MAX)
		return damaged(error, "its log has too many records");
	return buffer_append(&journal->records, &record, sizeof(record), error);
}

static void add_to_running_sum(struct journal *journal, const uint8_t *block)
{
	journal->running_sum = journal->ext4->lib->ext2fs_crc32_be(journal->running_sum, block,
								   journal->ext4->block_bytes);
}

static int read_descriptor(struct journal *journal, struct error *error)
{
	const bool is_wide = journal->features & FEATURE_64BIT;
	const bool is_v3 = journal->features & FEATURE_CHECKSUM_V3;
	const size_t tag_bytes =
		is_v3 ? 16 : (is_wide ? 12U : 8U) + (journal->has_checksums ? 2 : 0);
	const size_t end = check_tail(journal);
	unsigned flags = 0;

	if (journal->has_checksum_v1)
		add_to_running_sum(journal, journal->block);
	for (size_t at = HEADER_BYTES; !(flags & TAG_LAST) && at + tag_bytes <= end;
	     at += tag_bytes + (flags & TAG_SAME_UUID ? 0 : UUID_BYTES)) {
		const uint8_t *tag = journal->block + at;
		struct replayed_block record = {
			.block = get_be32(tag) | (is_wide ? (uint64_t)get_be32(tag + 8) << 32 : 0),
			.checksum = is_v3 ? get_be32(tag + 12) : get_be16(tag + 4),
		};

		flags = get_be16(tag + 6);
		record.is_escaped = flags & TAG_ESCAPED;
		if (advance(journal, &record.place, error) || add_record(journal, record, error))
			return -1;
		if (!journal->has_checksum_v1)
			continue;
		if (read_place(journal, record.place, journal->data, error))
			return -1;
		add_to_running_sum(journal, journal->data);
	}
	return 0;
}

static int read_revokes(struct journal *journal, struct error *error)
{
	const size_t number_bytes = journal->features & FEATURE_64BIT ? 8 : 4;
	const size_t end = get_be32(journal->block + HEADER_BYTES);

	if (end > check_tail(journal)) {
		journal->is_suspect = true;
		return 0;
	}
	for (size_t at = REVOKE_HEADER_BYTES; at + number_bytes <= end; at += number_bytes) {
		const uint8_t *number = journal->block + at;
		const struct replayed_block record = {
			.block = number_bytes == 8 ? get_be64(number) : get_be32(number),
			.is_revoke = true,
		};

		if (add_record(journal, record, error))
			return -1;
	}
	return 0;
}

static bool commit_is_whole(struct journal *journal)
{
	const size_t bytes = journal->ext4->block_bytes;
	uint8_t *block = journal->block;
	const uint32_t stored = get_be32(block + COMMIT_CHECKSUM_OFFSET);
	const unsigned type_and_size = get_be16(block + HEADER_BYTES);

	/* A kernel that was not asked for checksums of version 1 leaves them out. */
	if (journal->has_checksum_v1)
		return (!type_and_size && !stored) ||
		       (type_and_size == 0x0104 &&
			sums_match(journal, stored, journal->running_sum));
	/* Only the first sector holds anything, and Linux accepts a write that got no further. */
	if (checksum_is_right(journal, journal->seed, bytes, COMMIT_CHECKSUM_OFFSET))
		return true;
	memset(block + COMMIT_BYTES, 0, bytes - COMMIT_BYTES);
	return checksum_is_right(journal, journal->seed, bytes, COMMIT_CHECKSUM_OFFSET);
}

/* 1 if the log ends before this transaction. */
static int read_commit(struct journal *journal, struct error *error)
{
	const uint64_t time = get_be64(journal->block + COMMIT_TIME_OFFSET);
	const bool is_whole = !journal->is_suspect && commit_is_whole(journal);

	/* Blocks left by an earlier file system may happen to have the right number. */
	if (!is_whole && time < journal->commit_time)
		return 1;
	if (journal->is_torn || journal->is_suspect ||
	    (!is_whole && !(journal->features & FEATURE_ASYNC_COMMIT)))
		return damaged(error, "a committed transaction has a wrong checksum");
	journal->is_torn = !is_whole;
	journal->commit_time = time;
	journal->running_sum = UINT32_MAX;
	journal->transaction++;
	if (is_whole)
		journal->committed_bytes = journal->records.bytes;
	return 0;
}

static int read_log(struct journal *journal, struct error *error)
{
	const uint8_t *block = journal->block;
	int status = 0;

	journal->running_sum = UINT32_MAX;
	/* The block that ends a full ring is its first one again. */
	journal->blocks_left = journal->end - journal->first + 1;
	while (!status) {
		uint64_t place;

		if (advance(journal, &place, error) ||
		    read_place(journal, place, journal->block, error))
			return -1;
		if (get_be32(block) != MAGIC ||
		    get_be32(block + 8) != journal->first_transaction + journal->transaction)
			break;
		if (get_be32(block + 4) == BLOCK_DESCRIPTOR)
			status = read_descriptor(journal, error);
		else if (get_be32(block + 4) == BLOCK_REVOKE)
			status = read_revokes(journal, error);
		else if (get_be32(block + 4) == BLOCK_COMMIT)
			status = read_commit(journal, error);
		else
			break;
	}
	return status < 0 ? -1 : 0;
}

/* 1 if the log is empty. */
static int read_superblock(struct journal *journal, struct error *error)
{
	const uint8_t *super = journal->block;
	uint32_t fast_blocks = 0;

	if (!journal->blocks)
		return damaged(error, "it is empty");
	if (read_place(journal, place_of(journal, 0), journal->block, error))
		return -1;
	if (get_be32(super) != MAGIC ||
	    (get_be32(super + 4) != BLOCK_SUPER_V1 && get_be32(super + 4) != BLOCK_SUPER_V2))
		return damaged(error, "its superblock is missing");
	if (get_be32(super + 4) == BLOCK_SUPER_V2) {
		journal->has_checksum_v1 = get_be32(super + 0x24) & COMPATIBLE_CHECKSUM_V1;
		journal->features = get_be32(super + 0x28);
	}
	if (journal->features & ~(uint32_t)FEATURES_KNOWN)
		return error_set(error, ERROR_UNSUPPORTED, "it has the unknown features 0x%" PRIx32,
				 journal->features & ~(uint32_t)FEATURES_KNOWN);
	journal->has_checksums = journal->features & (FEATURE_CHECKSUM_V2 | FEATURE_CHECKSUM_V3);
	if (!checksum_is_right(journal, UINT32_MAX, SUPERBLOCK_BYTES, SUPERBLOCK_CHECKSUM_OFFSET))
		return damaged(error, "its superblock has a wrong checksum");
	if (journal->features & FEATURE_FAST_COMMIT)
		fast_blocks = get_be32(super + 0x54) ? get_be32(super + 0x54)
						     : FAST_COMMIT_DEFAULT_BLOCKS;
	journal->seed = sum(journal, UINT32_MAX, super + 0x30, UUID_BYTES);
	journal->end = get_be32(super + 0x10) - fast_blocks;
	journal->first = get_be32(super + 0x14);
	journal->first_transaction = get_be32(super + 0x18);
	journal->position = get_be32(super + 0x1c);
	if (!journal->position)
		return 1;
	if (get_be32(super + 0xc) != journal->ext4->block_bytes ||
	    get_be32(super + 0x10) > journal->blocks || fast_blocks >= get_be32(super + 0x10) ||
	    !journal->first || journal->position < journal->first ||
	    journal->position >= journal->end ||
	    (journal->has_checksum_v1 && journal->has_checksums))
		return damaged(error, "its superblock contradicts itself");
	return 0;
}

static int compare_records(const void *a, const void *b)
{
	const struct replayed_block *left = a, *right = b;

	if (left->block != right->block)
		return left->block < right->block ? -1 : 1;
	if (left->transaction != right->transaction)
		return left->transaction < right->transaction ? -1 : 1;
	if (left->is_revoke != right->is_revoke)
		return left->is_revoke ? 1 : -1;
	return (left->order > right->order) - (left->order < right->order);
}

static int check_copy(struct journal *journal, const struct replayed_block *record,
		      struct error *error)
{
	uint8_t transaction[4];
	uint32_t found;

	if (record->block > INT64_MAX / journal->ext4->block_bytes)
		return damaged(error, "it changes a block that cannot exist");
	if (!journal->has_checksums)
		return 0;
	if (read_place(journal, record->place, journal->data, error))
		return -1;
	put_be32(transaction, journal->first_transaction + record->transaction);
	found = sum(journal, sum(journal, journal->seed, transaction, sizeof(transaction)),
		    journal->data, journal->ext4->block_bytes);
	if (!(journal->features & FEATURE_CHECKSUM_V3))
		found &= UINT16_MAX;
	if (!sums_match(journal, found, record->checksum))
		return error_set(error, ERROR_DAMAGED,
				 "its copy of block %" PRIu64 " has a wrong checksum",
				 record->block);
	return 0;
}

/* Of each block's records the last one counts. Damaged copies are left out, and fail the call. */
static int keep_newest(struct journal *journal, struct error *error)
{
	struct replayed_block *records = journal->records.data;
	const size_t count = journal->committed_bytes / sizeof(*records);
	size_t kept = 0;
	int status = 0;

	if (count)
		qsort(records, count, sizeof(*records), compare_records);
	for (size_t i = 0; i < count; i++) {
		if (records[i].is_revoke ||
		    (i + 1 < count && records[i + 1].block == records[i].block))
			continue;
		if (check_copy(journal, &records[i], error))
			status = -1;
		else
			records[kept++] = records[i];
	}
	journal->ext4->replayed = records;
	journal->ext4->replayed_count = kept;
	journal->records = (struct buffer){0};
	return status;
}

/* 1 if there are any. They follow the ring, and belong to the transaction that was running. */
static int find_fast_commits(struct journal *journal, struct error *error)
{
	const uint8_t *head = journal->block;

	if (!(journal->features & FEATURE_FAST_COMMIT) || journal->end + 1ULL >= journal->blocks)
		return 0;
	if (read_place(journal, place_of(journal, journal->end + 1ULL), journal->block, error))
		return -1;
	return get_le16(head) == FAST_COMMIT_HEAD &&
	       get_le32(head + 8) ==
		       journal->first_transaction + journal->transaction - journal->is_torn;
}

/* As find_fast_commits. After a failure, what was sound has still been replayed. */
static int replay(struct journal *journal, struct error *error)
{
	struct ext4 *ext4 = journal->ext4;
	struct inode file = {.id.number = ext4->handle->super->s_journal_inum};
	int status;

	journal->block = malloc(2 * (size_t)ext4->block_bytes);
	if (!journal->block)
		return error_no_memory(error);
	journal->data = journal->block + ext4->block_bytes;
	if (ext4_load_any(ext4, &file, error))
		return -1;
	journal->sink = (struct run_sink){0, file.size_bytes / ext4->block_bytes, take_run};
	if (ext4_find_runs(ext4, &file, &journal->sink, error))
		return -1;
	status = read_superblock(journal, error);
	if (status)
		return status < 0 ? -1 : 0;
	status = read_log(journal, error);
	if ((status && error->kind == ERROR_MEMORY) || keep_newest(journal, error) || status)
		return -1;
	return find_fast_commits(journal, error);
}

int ext4_replay(struct ext4 *ext4, struct error *error)
{
	struct ext2_super_block *super = ext4->handle->super;
	struct journal journal = {.ext4 = ext4};
	struct error cause;
	int status;

	if (!ext2fs_has_feature_journal(super) || !ext2fs_has_feature_journal_needs_recovery(super))
		return 0;
	if (!super->s_journal_inum)
		return file_system_stale(
			&ext4->fs, "it needs recovery from a journal on another device", error);
	status = replay(&journal, error);
	free(journal.block);
	buffer_release(&journal.runs);
	buffer_release(&journal.records);
	if (status > 0)
		return file_system_stale(
			&ext4->fs, "its journal holds fast commits, which Lamina does not apply",
			error);
	if (!status || error->kind == ERROR_MEMORY)
		return status;
	cause = *error;
	error_format_prefix(&cause, "its journal cannot be replayed");
	if (!file_system_stale(&ext4->fs, cause.message, error))
		return 0;
	error->kind = cause.kind;
	return -1;
}

const struct replayed_block *ext4_next_replayed(const struct ext4 *ext4, uint64_t block)
{
	size_t low = 0, high = ext4->replayed_count;

	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (ext4->replayed[middle].block < block)
			low = middle + 1;
		else
			high = middle;
	}
	return low < ext4->replayed_count ? &ext4->replayed[low] : NULL;
}

int ext4_read(struct ext4 *ext4, uint64_t offset_bytes, void *data, size_t length_bytes,
	      struct error *error)
{
	const uint64_t block_bytes = ext4->block_bytes;
	uint8_t *to = data, magic[4];

	if (!ext4->replayed_count)
		return file_system_read(&ext4->fs, offset_bytes, data, length_bytes, error);
	put_be32(magic, MAGIC);
	for (size_t bytes; length_bytes;
	     to += bytes, offset_bytes += bytes, length_bytes -= bytes) {
		const uint64_t block = offset_bytes / block_bytes,
			       skip = offset_bytes % block_bytes;
		const struct replayed_block *next = ext4_next_replayed(ext4, block);
		const bool is_replayed = next && next->block == block;

		bytes = length_bytes;
		if (next)
			bytes = min_u64(bytes,
					(next->block + is_replayed) * block_bytes - offset_bytes);
		if (file_system_read(&ext4->fs,
				     is_replayed ? next->place * block_bytes + skip : offset_bytes,
				     to, bytes, error))
			return -1;
		if (is_replayed && next->is_escaped && skip < sizeof(magic))
			memcpy(to, magic + skip, min_u64(bytes, sizeof(magic) - skip));
	}
	return 0;
}
