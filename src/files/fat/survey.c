/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Finds the clusters where two files' chains join, by going through every folder.
 *
 * The table alone cannot say, since it has links that belong to no file. exFAT leaves a deleted
 * file's links in place, even when a file that needs no chain takes over the clusters. FAT clears
 * them, but a power cut may let only some of the table's sectors reach the disk. So a link counts
 * only if a file needs it to reach its size.
 */
#include "files/fat/chain.h"

#include <stdlib.h>
#include <string.h>

struct surveyed_folder {
	struct surveyed_folder *next;
	struct fat_file file;
	uint32_t clusters;
};

struct fat_surveyor {
	struct fat_name_sink sink;
	struct fat *fat;
	uint8_t *is_in_folder; /* A bit for each cluster, so that none is read twice. */
	struct surveyed_folder *waiting;
	uint64_t steps;
	bool has_missed_files;
};

static void note_link_to(struct fat *fat, uint32_t cluster)
{
	set_bit(get_bit(fat->has_link_to_it, cluster) ? fat->is_join : fat->has_link_to_it,
		cluster);
}

/* Gives the next cluster. */
static uint32_t count_link(struct fat *fat, uint32_t cluster)
{
	const uint32_t next = fat_follow(fat, cluster, false);

	if (!get_bit(fat->is_counted, cluster))
		note_link_to(fat, next);
	set_bit(fat->is_counted, cluster);
	return next;
}

/* It stops early at the chain's end, or in a loop. Gives the number of links that it followed. */
static uint64_t count_chain(struct fat *fat, uint32_t *cluster, uint64_t links)
{
	uint32_t landmark = 0;
	uint64_t done = 0;

	for (; done < links && is_cluster(fat, *cluster) && *cluster != landmark; done++) {
		if (is_power_of_2(done + 1))
			landmark = *cluster;
		*cluster = count_link(fat, *cluster);
	}
	return done;
}

static void count_file(struct fat_surveyor *survey, const struct fat_file *file)
{
	struct fat *fat = survey->fat;
	const uint64_t wanted = clusters_wanted(fat, file);
	uint32_t cluster = file->first_cluster;

	if (!wanted || !is_cluster(fat, cluster))
		return;
	if (survey->steps > WASTED_ROUNDS * fat->clusters) {
		survey->has_missed_files = true;
	} else if (file->is_contiguous) {
		for (uint64_t i = 0; i < wanted && is_cluster(fat, cluster); i++, survey->steps++)
			note_link_to(fat, cluster++);
	} else {
		survey->steps += count_chain(fat, &cluster, wanted - 1);
		/* No link may lead to a file's start. A size that fits shows that it is a file. */
		if (is_cluster(fat, cluster) && fat_follow(fat, cluster, false) == LINK_END)
			set_bit(fat->is_join, file->first_cluster);
	}
}

static int add_folder(struct fat_surveyor *survey, const struct fat_file *file, struct error *error)
{
	struct fat *fat = survey->fat;
	const uint64_t wanted = clusters_wanted(fat, file);
	uint32_t cluster = file->first_cluster, clusters = 0;
	struct surveyed_folder *folder;

	while (clusters < wanted && is_cluster(fat, cluster) &&
	       !get_bit(survey->is_in_folder, cluster)) {
		set_bit(survey->is_in_folder, cluster);
		cluster = fat_follow(fat, cluster, file->is_contiguous);
		clusters++;
	}
	if (!fat_is_fixed_root(fat, file)) {
		survey->has_missed_files |=
			file->has_no_size ? !clusters || cluster != LINK_END : clusters < wanted;
		if (!clusters)
			return 0;
	}
	folder = malloc(sizeof(*folder));
	if (!folder)
		return error_no_memory(error);
	*folder = (struct surveyed_folder){survey->waiting, *file, clusters};
	survey->waiting = folder;
	return 0;
}

static int visit(struct fat_surveyor *survey, uint64_t number, struct error *error)
{
	struct file_system *fs = &survey->fat->fs;
	struct inode inode = {.id.number = number};
	struct error damage;
	struct fat_file file;

	if (fs->type->load(fs, &inode, &damage) || fat_file_of(&inode).fails_checksum) {
		survey->has_missed_files = true;
		return 0;
	}
	file = fat_file_of(&inode);
	count_file(survey, &file);
	return S_ISDIR(inode.mode) ? add_folder(survey, &file, error) : 0;
}

static int visit_name(struct fat_name_sink *sink, struct fat_name *name,
		      const struct fat_name *alias, uint64_t number, struct error *error)
{
	return visit(CONTAINER_OF(sink, struct fat_surveyor, sink), number, error);
}

static int visit_all(struct fat_surveyor *survey, struct error *error)
{
	struct fat *fat = survey->fat;
	int status = visit(survey, FAT_ROOT, error);

	while (survey->waiting) {
		struct surveyed_folder *folder = survey->waiting;
		struct error damage = {0};
		struct fat_cursor cursor =
			fat_cursor_on(fat, &folder->file, folder->clusters, &damage);

		survey->waiting = folder->next;
		free(folder);
		if (!status)
			status = fat->pass_names(&cursor, &survey->sink, error);
		survey->has_missed_files |= damage.kind != ERROR_NONE;
	}
	count_file(survey, &fat->allocation_bitmap);
	count_file(survey, &fat->case_table);
	return status;
}

/*
 * Where damage hides files, any link may be one of theirs, unless its cluster is free or belongs to
 * a file that was seen.
 */
static void count_other_links(struct fat *fat, uint8_t *is_seen)
{
	const struct fat_file *bitmap = &fat->allocation_bitmap;
	struct error damage = {0};
	struct fat_cursor cursor = fat_cursor_on(
		fat, bitmap,
		is_cluster(fat, bitmap->first_cluster) ? clusters_wanted(fat, bitmap) : 0, &damage);
	uint8_t in_use[FAT_ENTRY_BYTES];

	memcpy(is_seen, fat->has_link_to_it, bitmap_bytes(fat));
	for (uint32_t i = 0; i < fat->clusters; i++) {
		const size_t bit = i % (8 * sizeof(in_use));

		if (!bit && (damage.kind || !fat_next_entry(&cursor, in_use) || damage.kind))
			memset(in_use, 0xff, sizeof(in_use));
		if (get_bit(in_use, bit) && !get_bit(is_seen, i + FAT_FIRST_CLUSTER))
			count_link(fat, i + FAT_FIRST_CLUSTER);
	}
}

static int survey_volume(struct fat *fat, struct error *error)
{
	const size_t bytes = bitmap_bytes(fat);
	struct fat_surveyor survey = {
		.sink.take = visit_name, .fat = fat, .is_in_folder = calloc(1, bytes)};
	int status;

	fat->has_link_to_it = calloc(3, bytes);
	if (fat->has_link_to_it && survey.is_in_folder) {
		fat->is_join = fat->has_link_to_it + bytes;
		fat->is_counted = fat->is_join + bytes;
		status = visit_all(&survey, error);
	} else {
		status = error_no_memory(error);
	}
	if (status) {
		free(fat->has_link_to_it);
		fat->has_link_to_it = NULL;
	} else if (survey.has_missed_files) {
		count_other_links(fat, survey.is_in_folder);
	}
	free(survey.is_in_folder);
	return status;
}

int fat_survey(struct fat *fat, const struct fat_file *file, uint64_t links, struct error *error)
{
	uint32_t cluster = file->first_cluster;

	if (!fat->has_link_to_it && survey_volume(fat, error))
		return -1;
	/* It may be among the files that were missed. */
	count_chain(fat, &cluster, links);
	return 0;
}
