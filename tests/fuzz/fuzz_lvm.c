/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * LVM's metadata. An input is a text, and then damage to the physical volume that holds it. The
 * checksums of the label and of the area's header are mended.
 */
#include <stdlib.h>
#include <string.h>

#include "disk.h"
#include "format/lvm/disks.h"
#include "format/lvm/lvm.h"
#include "graph/walk.h"
#include "util/bytes.h"
#include "util/describe.h"

#define SECTORS 256
#define LABEL_SECTOR 1
#define AREA_SECTOR 8
#define AREA_SECTORS 24
#define AREA_BYTES (AREA_SECTORS * (uint64_t)SECTOR_BYTES)
/* The text starts near the ring's end, so that most wrap. */
#define TEXT_SECTOR (AREA_SECTORS - 1)

#define UUID_TAIL "bcdefghijklmnopqrstuvwxyzABCDEF"
#define PV(name, first) name "{id='" first UUID_TAIL "' pe_start=32 pe_count=28}"
#define GROUP_START                                                                                \
	"vg{id='g" UUID_TAIL "' seqno=1 extent_size=8 physical_volumes{" PV("p", "p")              \
		PV("q", "q") "} logical_volumes{"
#define VOLUME(name, keys)                                                                         \
	name "{status=['READ','WRITE','VISIBLE'] segment_count=1 s{start_extent=0 " keys "}}\n"
#define LINEAR(name, place)                                                                        \
	VOLUME(name, "extent_count=2 type='striped' stripe_count=1 stripes=[" place "]")
#define PARTS LINEAR("a", "'p',0") LINEAR("b", "'p',2") LINEAR("c", "'p',4") LINEAR("d", "'q',0")
#define OF_TYPE(name, type, keys) VOLUME(name, "extent_count=2 type='" type "' " keys)

static const char *const seeds[] = {
	OF_TYPE("v", "striped", "stripe_count=2 stripe_size=4 stripes=['p',8,'a',1]")
		OF_TYPE("z", "zero", ""),
	OF_TYPE("v", "snapshot", "chunk_size=1 origin='a' cow_store='b'")
		OF_TYPE("w", "snapshot", "chunk_size=1 origin='a' merging_store='c'"),
	OF_TYPE("v", "mirror", "mirror_count=2 region_size=8 mirror_log='c' mirrors=['a',0,'d',0]")
		OF_TYPE("w", "mirror", "mirror_count=2 extents_moved=2 mirrors=['q',2,'p',8]"),
	OF_TYPE("v", "raid10+RESHAPE",
		"device_count=2 region_size=8 stripe_size=8 reshape_count=0 "
		"raids=['a','b','c','d']"),
	OF_TYPE("pool", "thin-pool", "metadata='a' pool='b' chunk_size=128 m{create='w'}")
		OF_TYPE("v", "thin", "thin_pool='pool' device_id=1 external_origin='c'")
			OF_TYPE("w", "thin", "thin_pool='pool' device_id=2 origin='v' merge='v'"),
	OF_TYPE("pool", "cache-pool", "metadata='a' data='b' chunk_size=64")
		OF_TYPE("v", "cache", "cache_pool='pool' origin='c'"),
	OF_TYPE("v", "cache",
		"cache_pool='a' origin='b' chunk_size=64 metadata_start=0 metadata_len=8 "
		"data_start=8 data_len=8"),
	OF_TYPE("v", "writecache", "origin='a' writecache='b' writecache_block_size=512"),
	OF_TYPE("pool", "vdo-pool", "data='a' header_size=8 virtual_extents=9")
		OF_TYPE("v", "vdo", "vdo_pool='pool' vdo_offset=1"),
};

static struct fuzz_disk *make_disk(const char *text)
{
	const size_t bytes = strnlen(text, AREA_BYTES - SECTOR_BYTES);
	struct fuzz_disk *disk = fuzz_disk_create(SECTORS, SECTOR_BYTES);
	uint8_t *label = fuzz_disk_edit(disk, LABEL_SECTOR);
	uint8_t *header = fuzz_disk_edit(disk, AREA_SECTOR), *at;

	at = put_le64(mempcpy(label, "LABELONE", 8), LABEL_SECTOR);
	at = mempcpy(put_le32(at + 4, 32), "LVM2 001p" UUID_TAIL, 40);
	put_le64(put_le64(at + 8 + 16, AREA_SECTOR * SECTOR_BYTES), AREA_BYTES);

	at = put_le32(mempcpy(header + 4, " LVM2 x[5A%r0N*>", 16), 1);
	at = put_le64(put_le64(at, AREA_SECTOR * SECTOR_BYTES), AREA_BYTES);
	put_le32(put_le64(put_le64(at, TEXT_SECTOR * SECTOR_BYTES), bytes),
		 lvm_checksum(text, bytes));
	for (size_t done = 0; done < bytes; done += SECTOR_BYTES)
		memcpy(fuzz_disk_edit(disk,
				      AREA_SECTOR + (done ? done / SECTOR_BYTES : TEXT_SECTOR)),
		       text + done, min_u64(SECTOR_BYTES, bytes - done));
	return disk;
}

static void mend(struct fuzz_disk *disk, uint64_t sector, size_t checksum_offset)
{
	uint8_t *checksum = fuzz_disk_edit(disk, sector) + checksum_offset;

	put_le32(checksum, lvm_checksum(checksum + 4, SECTOR_BYTES - checksum_offset - 4));
}

void fuzz_set_up(void)
{
}

void fuzz_make_seeds(void)
{
	struct fuzz_disk *disk = make_disk("");

	for (size_t i = 0; i < ARRAY_LENGTH(seeds); i++) {
		fuzz_put(GROUP_START PARTS, strlen(GROUP_START PARTS));
		fuzz_put(seeds[i], strlen(seeds[i]));
		fuzz_put("}}", sizeof("}}"));
		if (i < 2)
			fuzz_disk_put_damage(disk, i ? AREA_SECTOR : LABEL_SECTOR, 0, 128);
		fuzz_end_seed();
	}
	fuzz_disk_destroy(disk);
}

/* Nothing that a volume uses is the label or the area, or lies beyond the disk. */
static void check_ranges(struct layer *layer, struct node *top)
{
	const struct lvm_label *label = &((struct lvm_disks *)layer->state)->disks->label;
	struct node_list list;
	struct error error = {0};

	fuzz_expect(graph_walk(layer->graph, top, NULL, &list, &error), &error);
	for (size_t i = 0; i < list.count; i++) {
		const struct line *line = &list.nodes[i]->line;

		for (const struct line_input *input = line->inputs;
		     input && input < line->inputs + line->input_count; input++) {
			if (input->node != layer->input)
				continue;
			assert(input->length_bytes && input->offset_bytes >= LVM_LABEL_ZONE_BYTES);
			assert(device_contains(layer->lower, input->offset_bytes,
					       input->length_bytes));
			for (const struct lvm_span *area = label->areas;
			     area < label->areas + label->area_count; area++)
				assert(input->offset_bytes >=
					       area->offset_bytes + area->size_bytes ||
				       input->offset_bytes + input->length_bytes <=
					       area->offset_bytes);
		}
	}
	free(list.nodes);
}

static void ignore_finding(struct check *check, const struct finding *finding)
{
	assert(finding->part && finding->message);
}

static void look_at(struct layer *layer)
{
	struct json_object *object = json_object_new_object();
	struct error error = {0};

	if (lvm_format.describe(layer, object, &error) < 0)
		fuzz_check_error(&error);
	json_object_put(object);
	if (lvm_format.check(layer, &(struct check){.found = ignore_finding}, &error) < 0)
		fuzz_check_error(&error);
}

static void open_part(struct layer *layer, const struct part *part)
{
	struct error error = {0};
	struct node *node;

	layer->argument = part->argument;
	node = lvm_format.open(layer, &error);
	if (node) {
		assert(!part->problem && node->line.size_bytes == part->size_bytes);
		check_ranges(layer, node);
	}
	if (!node || !graph_open(layer->graph, node, &error))
		fuzz_check_error(&error);
}

void fuzz_run(struct fuzz_input *input)
{
	char *text = fuzz_take_text(input);
	struct fuzz_disk *original = make_disk(text), *disk = fuzz_disk_copy(original);
	struct setup setup = {0};
	struct node store = {.kind = NODE_STORE, .name = "disk"}, *inputs = &store;
	struct graph graph;
	struct layer layer = {.format = &lvm_format,
			      .setup = &setup,
			      .graph = &graph,
			      .inputs = &inputs,
			      .input_count = 1,
			      .input = &store};
	struct error error = {0};
	struct part *parts;
	size_t count = 0;

	fuzz_disk_damage(disk, input);
	mend(disk, LABEL_SECTOR, 16);
	mend(disk, AREA_SECTOR, 0);
	graph_init(&graph, fuzz_engine(), &setup.hooks);
	graph.read_only = true;
	layer.lower = store.device = fuzz_disk_present(disk, true, false);
	store.line.size_bytes = store.device->size_bytes;

	if (lvm_format.list(&layer, &parts, &count, &error) < 0)
		fuzz_check_error(&error);
	look_at(&layer);
	for (size_t i = 0; i < count; i++)
		open_part(&layer, &parts[i]);
	if (count)
		look_at(&layer);
	fuzz_expect(graph_close_devices(&graph, &error), &error);
	graph_free(&graph);
	fuzz_disk_destroy(disk);
	fuzz_disk_destroy(original);
	free(text);
}
