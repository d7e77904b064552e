/* SPDX-License-Identifier: GPL-2.0-or-later */
/* sparse: Android's sparse images, whole or split. The layer's state is a struct sparse_image. */
#include <ctype.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "block/adapt.h"
#include "format/format.h"
#include "format/sparse/map.h"
#include "util/describe.h"

#define NUMBER_DIGITS_MAX 4

struct sparse_image {
	struct sparse_map map;
	struct device *files[IMAGES_MAX];
	unsigned file_count;
};

/* The part of a disk that one file holds, from its first run to its last. */
struct sparse_piece {
	uint64_t size_bytes; /* Of the disk. 0 if the file is no piece of anything. */
	uint64_t start_bytes, end_bytes;
};

static int measure_piece(struct node *image, struct sparse_piece *piece, struct error *error)
{
	struct sparse_map map = {0};
	/* Any other failure matters only if the file is opened as a sparse image. */
	const int status =
		sparse_map_add(&map, image->device, error) < 0 && error->kind == ERROR_MEMORY ? -1
											      : 0;

	*piece = (struct sparse_piece){map.run_count ? map.size_bytes : 0, UINT64_MAX, 0};
	for (const struct sparse_run *run = map.runs; map.run_count--; run++) {
		if (run->is_lost)
			continue;
		piece->start_bytes = min_u64(piece->start_bytes, run->start_bytes);
		piece->end_bytes = max_u64(piece->end_bytes, run->end_bytes);
	}
	free(map.runs);
	return status;
}

/* Whole images of one size overlap, as the members of an array do. Pieces never do. */
static bool are_pieces(const struct sparse_piece *pieces, unsigned count, uint64_t size_bytes)
{
	for (const struct sparse_piece *a = pieces; a < pieces + count; a++) {
		for (const struct sparse_piece *b = pieces; b < a; b++) {
			if (a->size_bytes == size_bytes && b->size_bytes == size_bytes &&
			    a->start_bytes < b->end_bytes && b->start_bytes < a->end_bytes)
				return false;
		}
	}
	return size_bytes;
}

static int sparse_join(struct node **images, unsigned *count, struct error *error)
{
	struct sparse_piece pieces[IMAGES_MAX];
	unsigned kept = 0;

	for (unsigned i = 0; i < *count; i++) {
		if (measure_piece(images[i], &pieces[i], error) < 0)
			return -1;
	}
	for (unsigned i = 0; i < *count; i++) {
		struct node *last = images[i];

		if (!last)
			continue;
		images[kept++] = last;
		if (!are_pieces(pieces, *count, pieces[i].size_bytes))
			continue;
		for (unsigned j = i + 1; j < *count; j++) {
			if (pieces[j].size_bytes != pieces[i].size_bytes)
				continue;
			last = last->store->next_piece = images[j];
			images[j] = NULL;
		}
	}
	*count = kept;
	return 0;
}

static bool is_given(const struct setup *setup, const char *path)
{
	for (unsigned i = 0; i < setup_file_count(setup); i++) {
		if (store_same_name(setup->images[i], path))
			return true;
	}
	return false;
}

/*
 * Nothing in the files says how many there are, but the tools number them: NAME.0, NAME.1...
 * A last piece that is gone leaves no trace: a disk with an unused end splits into the same bytes.
 */
static int check_neighbours(const struct setup *setup, struct node *file, struct error *error)
{
	const char *image = file->store->image, *dot = strrchr(image, '.');
	char *end = NULL, path[PATH_MAX];
	const long number = dot && isdigit((unsigned char)dot[1]) ? strtol(dot + 1, &end, 10) : 0;
	struct sparse_piece piece;

	if (!end || *end || end - dot - 1 > NUMBER_DIGITS_MAX || !store_is_path(image))
		return 0;
	for (long other = number ? number - 1 : 1; other <= number + 1; other += 2) {
		bool is_absent;

		/* Before NAME.10 comes NAME.09 or NAME.9. */
		snprintf(path, sizeof(path), "%.*s.%0*ld", (int)(dot - image), image,
			 (int)(end - dot - 1), other);
		if (dot[1] != '0' && access(path, F_OK) < 0)
			snprintf(path, sizeof(path), "%.*s.%ld", (int)(dot - image), image, other);
		is_absent = access(path, F_OK) < 0;
		if (is_given(setup, path) || (is_absent && other > number))
			continue;
		if (measure_piece(file, &piece, error) < 0)
			return -1;
		/*
		 * Numbers may start at 1. libsparse fills each piece but the last to 7/8 of its
		 * limit, so a second piece skips at least about as much as it stores.
		 */
		if (is_absent && other == 0 && piece.start_bytes < file->device->size_bytes / 2)
			continue;
		if (other < number ? piece.start_bytes > 0 : piece.end_bytes < piece.size_bytes)
			return error_set(
				error, ERROR_DAMAGED,
				"%s: by its name it is a piece of a split image, and %s was "
				"not given; give every piece, or rename a file that is whole",
				file->name, path);
	}
	return 0;
}

static void release_runs(void *map)
{
	free(((struct sparse_map *)map)->runs);
}

static int add_file(const struct layer *layer, struct sparse_map *map, struct node *file,
		    struct error *error)
{
	const struct hooks *hooks = &layer->setup->hooks;

	if (sparse_map_add(map, file->device, error) == 0 &&
	    check_neighbours(layer->setup, file, error) == 0)
		return 0;
	if (error->kind != ERROR_DAMAGED || !map->size_bytes)
		return -1;
	if (!hooks->damaged) {
		const struct error cause = *error;

		return error_set(error, cause.kind,
				 "%s; 'lamina read --salvage' gives what there is", cause.message);
	}
	hooks->damaged(hooks->damage_context, error->message);
	return 0;
}

static const struct sparse_image *load(struct layer *layer, struct error *error)
{
	struct sparse_image *image = layer->state;

	if (image || layer_check_first(layer, error) < 0)
		return image;
	image = layer_allocate(layer, sizeof(*image), error);
	if (!image || !arena_adopt(&layer->graph->arena, &image->map, release_runs, error))
		return NULL;
	for (struct node *piece = layer->input; piece; piece = piece->store->next_piece) {
		image->files[image->file_count++] = piece->device;
		if (add_file(layer, &image->map, piece, error) < 0)
			return NULL;
	}
	if (sparse_map_finish(&image->map, layer->lower->name, error) < 0)
		return NULL;
	return layer->state = image;
}

/* Like any container's disk it is a store, since no table could say where its bytes are. */
static struct node *sparse_open(struct layer *layer, struct error *error)
{
	struct node *file = layer->input, *node;
	const struct sparse_image *image;

	if (layer_check_first(layer, error) < 0)
		return NULL;
	if (file->store->contents)
		return file->store->contents;
	image = load(layer, error);
	if (!image)
		return NULL;
	node = graph_adopt_store(
		layer->graph, file->store->image,
		device_adapt(sparse_device_open(&image->map, image->files, image->file_count,
						&layer->graph->arena, error),
			     error),
		error);
	if (!node)
		return NULL;
	node->name = file->name;
	node->unwritable = "it is an Android sparse image";
	node->store->origin = STORE_IN_CONTAINER;
	node->store->options.read_only = true;
	return file->store->contents = node;
}

static int sparse_describe(struct layer *layer, struct json_object *object, struct error *error)
{
	const struct sparse_image *image = load(layer, error);

	if (!image)
		return -1;
	if (!describe_number(object, "size_bytes", image->map.size_bytes) ||
	    !describe_number(object, "block_bytes", image->map.block_bytes) ||
	    !describe_number(object, "chunks", image->map.chunk_count) ||
	    !describe_number(object, "pieces", image->file_count))
		return error_no_memory(error);
	return 0;
}

const struct format sparse_format = {
	.name = "sparse",
	.signatures = (const char *const[]){"android_sparse", NULL},
	.signature_title = "header of a sparse image",
	.is_container = true,
	.join = sparse_join,
	.open = sparse_open,
	.describe = sparse_describe,
};
