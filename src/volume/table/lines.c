/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The lines that are layers of their own: crypt, verity and vdo. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "crypto/secret.h"
#include "target/crypt.h"
#include "target/vdo/disk.h"
#include "target/verity/image.h"
#include "util/hex.h"
#include "volume/builder.h"
#include "volume/table/internal.h"
#include "volume/vdo/vdo.h"
#include "volume/verity/verity.h"

struct device *assembly_open_crypt(struct assembly *assembly, const struct table_line *line,
				   struct error *error)
{
	const struct table_crypt *crypt = line->crypt;
	struct secret *key = secret_new(crypt->key_bytes, error);
	const struct crypt_layer_options options = {
		.cipher = crypt->cipher,
		.key = key,
		.sector_bytes = crypt->sector_bytes,
		.offset_bytes = line->ranges->offset_bytes,
		.size_bytes = line->size_bytes,
		.iv_offset_sectors = crypt->iv_offset_sectors,
		.iv_large_sectors = crypt->iv_large_sectors,
		.allow_discards = crypt->allow_discards,
	};
	struct device *device;

	if (!key)
		return NULL;
	hex_decode(crypt->key_digits, 2 * crypt->key_bytes, key->bytes);
	device = crypt_layer_open(assembly_device(assembly, line->ranges), &options, error);
	secret_free(key);
	return device;
}

static struct option_value flag(bool is_given)
{
	return (struct option_value){.text = is_given ? "" : NULL};
}

/* The kind's state is its image. One that is started needs no options to find its parts. */
static int prepare_verity(const struct assembly *assembly, const struct table_line *line,
			  struct layer *layer, struct error *error)
{
	const struct table_verity *verity = line->verity;
	const struct table_range *hash = &line->ranges[TABLE_VERITY_HASH];
	const struct table_range *fec = &line->ranges[TABLE_VERITY_FEC];
	struct verity_image *image = calloc(1, sizeof(*image));

	if (!image)
		return error_no_memory(error);
	layer->state = image;
	layer->options[OPTION_IGNORE_CORRUPTION] = flag(verity->ignore_corruption);
	layer->options[OPTION_IGNORE_ZERO_BLOCKS] = flag(verity->ignore_zero_blocks);
	layer->options[OPTION_CHECK_AT_MOST_ONCE] = flag(verity->check_at_most_once);
	image->geometry = verity->geometry;
	image->data = layer->lower;
	image->hash = assembly_device(assembly, hash);
	memcpy(image->root, verity->root, sizeof(image->root));
	if (verity->fec_roots) {
		image->fec.device = assembly_device(assembly, fec);
		image->fec.offset_bytes = fec->offset_bytes;
		image->fec.roots = verity->fec_roots;
		verity_fec_lay_out(&image->fec, &image->geometry,
				   hash->offset_bytes + hash->length_bytes);
	}
	return verity_image_start(image, error);
}

/* The kernel would take a larger length as an order to grow, for good. */
static int check_vdo_sizes(const struct table_line *line, struct device *lower, struct error *error)
{
	const uint64_t physical_blocks = line->vdo->physical_blocks
						 ? line->vdo->physical_blocks
						 : lower->size_bytes / VDO_BLOCK_BYTES;
	struct vdo_disk disk;
	uint64_t size_bytes;

	if (vdo_disk_load(&disk, lower, error) < 0)
		return -1;
	size_bytes = disk.super.logical_blocks * VDO_BLOCK_BYTES;
	if (physical_blocks != vdo_recorded_blocks(&disk.super))
		return error_set(error, ERROR_USAGE,
				 "the physical size '%" PRIu64 "' is not the %" PRIu64
				 " blocks of the volume in %s",
				 physical_blocks, vdo_recorded_blocks(&disk.super), lower->name);
	if (line->size_bytes != size_bytes)
		return error_set(error, ERROR_USAGE,
				 "the length '%" PRIu64 "' is not the %" PRIu64
				 " sectors of the volume in %s%s",
				 line->size_bytes / TABLE_SECTOR_BYTES,
				 size_bytes / TABLE_SECTOR_BYTES, lower->name,
				 line->size_bytes > size_bytes ? "; 'lamina resize' grows it" : "");
	return 0;
}

static int prepare_vdo(const struct assembly *assembly, const struct table_line *line,
		       struct layer *layer, struct error *error)
{
	for (const struct line_layer *other = assembly->layers; other; other = other->next) {
		if (other->line != line && other->line->target == TABLE_VDO &&
		    other->layer.lower == layer->lower)
			return error_set(error, ERROR_USAGE,
					 "the volume in %s is that of line %u too; give it a table "
					 "of its own, and use that by name",
					 layer->lower->name, other->line->number);
	}
	layer->options[OPTION_DEDUPLICATION] =
		(struct option_value){.text = "", .number = line->vdo->deduplication};
	layer->options[OPTION_COMPRESSION] =
		(struct option_value){.text = "", .number = line->vdo->compression};
	return check_vdo_sizes(line, layer->lower, error);
}

struct layer *assembly_prepare_layer(struct assembly *assembly, const struct table_line *line,
				     struct error *error)
{
	struct line_layer *item = table_allocate(assembly->table, 1, sizeof(*item), error);
	const bool is_vdo = line->target == TABLE_VDO;

	if (!item)
		return NULL;
	item->next = assembly->layers;
	item->line = line;
	item->layer.kind = is_vdo ? &vdo_kind : &verity_kind;
	item->layer.volume = assembly->volume;
	item->layer.request = assembly->volume->request;
	item->layer.lower = assembly_device(assembly, line->ranges);
	assembly->layers = item;
	if ((is_vdo ? prepare_vdo : prepare_verity)(assembly, line, &item->layer, error) < 0)
		return NULL;
	return &item->layer;
}

struct layer *assembly_layer_of(const struct assembly *assembly, const struct table_line *line)
{
	if (line->target != TABLE_VERITY && line->target != TABLE_VDO)
		return NULL;
	for (struct line_layer *item = assembly->layers; item; item = item->next) {
		if (item->line == line)
			return &item->layer;
	}
	return NULL;
}

bool assembly_has_vdo(const struct assembly *assembly)
{
	for (const struct line_layer *item = assembly->layers; item; item = item->next) {
		if (item->line->target == TABLE_VDO)
			return true;
	}
	return false;
}
