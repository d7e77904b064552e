/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Chains of clusters. Each is checked once, when its file is first read, and then claims its
 * clusters, so that no cluster is ever given as part of two files.
 *
 * A chain that has strayed into another, or into itself, seldom ends where its file does. But
 * neither does a good one that was being lengthened when the power failed. A survey of the whole
 * volume tells them apart, and is made only for that: where a chain strays, it joins another.
 */
#include "files/fat/chain.h"

#include <inttypes.h>
#include <stdlib.h>

#include "util/bytes.h"

#define WINDOW_BYTES 512
#define PAGE_BITS 512

static uint64_t fat_cluster_at(const struct fat *fat, uint32_t cluster)
{
	return fat->clusters_at + ((uint64_t)(cluster - FAT_FIRST_CLUSTER) << fat->cluster_bits);
}

static unsigned stored_link_bits(const struct fat *fat)
{
	return fat->link_bits == 28 ? 32 : fat->link_bits;
}

int fat_start_chains(struct fat *fat, struct error *error)
{
	const uint64_t links = min_u64(fat->table_bytes * 8 / stored_link_bits(fat),
				       (UINT64_C(1) << fat->link_bits) - 9);

	if (links <= FAT_FIRST_CLUSTER ||
	    !device_contains(fat->fs.device, fat->table_at, fat->table_bytes))
		return error_set(error, ERROR_DAMAGED,
				 "its allocation table is empty, or ends beyond the volume");
	fat->clusters = (uint32_t)min_u64(fat->clusters, links - FAT_FIRST_CLUSTER);
	fat->claimed = calloc(1, bitmap_bytes(fat));
	return fat->claimed ? 0 : error_no_memory(error);
}

void fat_stop_chains(struct fat *fat)
{
	id_table_release(&fat->sound_files, free);
	free(fat->claimed);
	free(fat->has_link_to_it);
}

static bool load_window(struct fat *fat, uint64_t start)
{
	const uint64_t bytes =
		min_u64(WINDOW_BYTES + (fat->link_bits == 12), fat->table_bytes - start);
	struct error ignored;

	fat->window_bytes = 0;
	if (file_system_read(&fat->fs, fat->table_at + start, fat->window, bytes, &ignored) &&
	    (!fat->spare_table_at ||
	     file_system_read(&fat->fs, fat->spare_table_at + start, fat->window, bytes, &ignored)))
		return false;
	fat->window_start = start;
	fat->window_bytes = WINDOW_BYTES;
	return true;
}

uint32_t fat_follow(struct fat *fat, uint32_t cluster, bool is_contiguous)
{
	const uint32_t mask = (uint32_t)((UINT64_C(1) << fat->link_bits) - 1);
	const uint64_t bit = (uint64_t)cluster * stored_link_bits(fat), at = bit / 8;
	const uint8_t *stored = fat->window + at % WINDOW_BYTES;
	uint32_t link = cluster + 1;

	if (!is_contiguous) {
		if (at - fat->window_start >= fat->window_bytes &&
		    !load_window(fat, round_down(at, WINDOW_BYTES)))
			return LINK_BROKEN;
		link = (fat->link_bits > 16 ? get_le32(stored)
					    : (uint32_t)get_le16(stored) >> bit % 8) &
		       mask;
		if (link >= mask - 7)
			return LINK_END;
	}
	return is_cluster(fat, link) ? link : LINK_BROKEN;
}

enum verdict {
	SOUND,
	TOO_LONG,
	BROKEN,
	TANGLED
};

struct fat_chain {
	enum verdict verdict;
	uint32_t length; /* Of the part that can be used. */
};

static struct fat_chain measure(struct fat *fat, const struct fat_file *file)
{
	const uint64_t wanted = clusters_wanted(fat, file);
	uint32_t cluster = file->first_cluster, landmark = 0, length = 0;

	for (; length < wanted && is_cluster(fat, cluster); length++) {
		if (cluster == landmark || get_bit(fat->claimed, cluster))
			return (struct fat_chain){TANGLED, length};
		if (is_power_of_2(length + 1))
			landmark = cluster;
		cluster = fat_follow(fat, cluster, file->is_contiguous);
	}
	if (file->has_no_size)
		return (struct fat_chain){length && cluster == LINK_END ? SOUND : BROKEN, length};
	if (length < wanted)
		return (struct fat_chain){BROKEN, length};
	return (struct fat_chain){file->is_contiguous || cluster == LINK_END ? SOUND : TOO_LONG,
				  length};
}

/* Cuts it where it joins another chain, or comes back to itself. */
static void cut_at_join(struct fat *fat, const struct fat_file *file, struct fat_chain *chain)
{
	const uint32_t first = file->first_cluster;
	uint32_t cluster = first, join = 0, before_join = 0;

	if (get_bit(fat->has_link_to_it, first))
		join = first;
	for (uint32_t i = 1; i <= chain->length; i++) {
		cluster = fat_follow(fat, cluster, false);
		if (!is_cluster(fat, cluster))
			break;
		if (cluster == join && (i < chain->length || chain->verdict != TOO_LONG)) {
			/* A loop: up to here it has been in no cluster twice. */
			*chain = (struct fat_chain){TANGLED, i};
			return;
		}
		if (!join && i < chain->length && get_bit(fat->is_join, cluster)) {
			join = cluster;
			before_join = i;
		}
	}
	if (join)
		*chain = (struct fat_chain){TANGLED, before_join};
	else if (chain->verdict == TOO_LONG)
		chain->verdict = SOUND;
}

static void claim(struct fat *fat, const struct fat_file *file, uint32_t length)
{
	for (uint32_t cluster = file->first_cluster; length-- && is_cluster(fat, cluster);
	     cluster = fat_follow(fat, cluster, file->is_contiguous))
		set_bit(fat->claimed, cluster);
}

static uint8_t *page_of(struct fat *fat, const struct fat_file *file, struct error *error)
{
	const struct inode_id id = {.number = file->number / PAGE_BITS};
	uint8_t *page = id_table_get(&fat->sound_files, id);

	if (page)
		return page;
	page = calloc(1, PAGE_BITS / 8);
	if (page && !id_table_put(&fat->sound_files, id, page, error))
		return page;
	free(page);
	error_no_memory(error);
	return NULL;
}

/* Also after a failure, usable_bytes says how much of the file's start can be read. */
static int check_chain(struct fat *fat, const struct fat_file *file, uint64_t *usable_bytes,
		       struct error *error)
{
	uint8_t *page = page_of(fat, file, error);
	struct fat_chain chain;
	uint32_t steps;

	*usable_bytes = page ? clusters_wanted(fat, file) << fat->cluster_bits : 0;
	if (!*usable_bytes || get_bit(page, file->number % PAGE_BITS))
		return page ? 0 : -1;
	*usable_bytes = 0;
	chain = measure(fat, file);
	steps = chain.length;
	if (chain.verdict != SOUND && chain.length && !file->is_contiguous) {
		if (fat_survey(fat, file, chain.length - (chain.verdict == TOO_LONG), error))
			return -1;
		cut_at_join(fat, file, &chain);
	}
	*usable_bytes = (uint64_t)chain.length << fat->cluster_bits;
	if (chain.verdict == SOUND) {
		claim(fat, file, chain.length);
		set_bit(page, file->number % PAGE_BITS);
		return 0;
	}
	/* It leaves the clusters to their true owner, unless such chains are followed on and on. */
	fat->wasted_steps += steps;
	if (fat->wasted_steps > WASTED_ROUNDS * fat->clusters)
		claim(fat, file, steps);
	return error_set(error, ERROR_DAMAGED, "its chain of clusters %s at offset %" PRIu64,
			 chain.verdict == BROKEN ? "breaks off"
						 : "loops, or crosses that of another file,",
			 *usable_bytes);
}

int fat_refuse_checksum(struct error *error)
{
	return error_set(error, ERROR_DAMAGED, "its entry in its folder fails its checksum");
}

static int pass_runs(struct fat *fat, const struct fat_file *file, uint64_t end_bytes,
		     struct extent_sink *sink, struct error *error)
{
	const unsigned bits = fat->cluster_bits;
	struct fat_bookmark *mark =
		&fat->bookmarks[file->first_cluster % ARRAY_LENGTH(fat->bookmarks)];
	struct file_extent extent = {.kind = FILE_EXTENT_PLAIN,
				     .length_bytes = end_bytes,
				     .device_offset_bytes =
					     fat_cluster_at(fat, file->first_cluster)};

	if (file->is_contiguous)
		return sink->take(sink, &extent, error);
	if (mark->number != file->number || mark->index > sink->start_bytes >> bits)
		*mark = (struct fat_bookmark){file->number, 0, file->first_cluster};
	for (struct fat_bookmark run = *mark;;) {
		const uint64_t reached_bytes = ((uint64_t)mark->index + 1) << bits;
		const bool is_last = reached_bytes >= end_bytes;
		const uint32_t next = is_last ? LINK_END : fat_follow(fat, mark->cluster, false);

		if (next != mark->cluster + 1) {
			int status;

			extent.offset_bytes = (uint64_t)run.index << bits;
			extent.length_bytes =
				min_u64(reached_bytes, end_bytes) - extent.offset_bytes;
			extent.device_offset_bytes = fat_cluster_at(fat, run.cluster);
			status = sink->take(sink, &extent, error);
			if (status || is_last)
				return status;
			if (!is_cluster(fat, next))
				return error_set(error, ERROR_DAMAGED,
						 "its chain of clusters can no longer be read");
			run = (struct fat_bookmark){file->number, mark->index + 1, next};
		}
		mark->index++;
		mark->cluster = next;
	}
}

int fat_map(struct file_system *fs, const struct inode *file, struct extent_sink *sink,
	    struct error *error)
{
	const struct fat_file own = fat_file_of(file);
	uint64_t usable_bytes, end_bytes;
	const int status = check_chain(fat_of(fs), &own, &usable_bytes, error);

	end_bytes = min_u64(min_u64(usable_bytes, own.valid_bytes), sink->end_bytes);
	if (sink->start_bytes < end_bytes &&
	    pass_runs(fat_of(fs), &own, end_bytes, sink, error) < 0)
		return -1;
	return !status && own.fails_checksum ? fat_refuse_checksum(error) : status;
}

struct fat_cursor fat_cursor_on(struct fat *fat, const struct fat_file *file, uint64_t clusters,
				struct error *damage)
{
	if (fat_is_fixed_root(fat, file))
		return (struct fat_cursor){fat, fat->root_at, fat->root_bytes, 0, false, damage};
	return (struct fat_cursor){.fat = fat,
				   .at = fat_cluster_at(fat, file->first_cluster),
				   .left_bytes = clusters << fat->cluster_bits,
				   .cluster = file->first_cluster,
				   .is_contiguous = file->is_contiguous,
				   .damage = damage};
}

struct fat_cursor fat_open_folder(struct fat *fat, const struct fat_file *folder,
				  struct error *damage)
{
	uint64_t usable_bytes = 0;

	if (!fat_is_fixed_root(fat, folder))
		check_chain(fat, folder, &usable_bytes, damage);
	return fat_cursor_on(fat, folder, usable_bytes >> fat->cluster_bits, damage);
}

void fat_note_damage(struct fat_cursor *cursor, const struct error *damage)
{
	if (!cursor->damage->kind)
		*cursor->damage = *damage;
}

bool fat_next_entry(struct fat_cursor *cursor, uint8_t entry[FAT_ENTRY_BYTES])
{
	struct fat *fat = cursor->fat;
	struct error damage;

	for (uint64_t step_bytes; cursor->left_bytes;) {
		bool failed;

		if (cursor->cluster && cursor->at == fat_cluster_at(fat, cursor->cluster + 1)) {
			cursor->cluster = fat_follow(fat, cursor->cluster, cursor->is_contiguous);
			if (!is_cluster(fat, cursor->cluster))
				break;
			cursor->at = fat_cluster_at(fat, cursor->cluster);
		}
		failed = file_system_read(&fat->fs, cursor->at, entry, FAT_ENTRY_BYTES, &damage);
		step_bytes = failed ? WINDOW_BYTES - cursor->at % WINDOW_BYTES : FAT_ENTRY_BYTES;
		cursor->at += step_bytes;
		cursor->left_bytes -= min_u64(step_bytes, cursor->left_bytes);
		if (!failed)
			return true;
		fat_note_damage(cursor, &damage);
	}
	if (cursor->left_bytes && cursor->cluster == LINK_BROKEN) {
		error_format(&damage, ERROR_DAMAGED, "its chain of clusters breaks off");
		fat_note_damage(cursor, &damage);
	}
	cursor->left_bytes = 0;
	return false;
}
