/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Damage to a disk with partitions for data, a tree and a signature: pairing, and new UUIDs. */
#include <zlib.h>

#include "disk.h"
#include "format/partition/gpt.h"
#include "format/verity/pairs.h"
#include "format/verity/signature_record.h"
#include "target/verity/format.h"
#include "util/bytes.h"

#define SECTORS 64
#define ENTRY_BYTES 128
#define PARTITION_SECTORS 8
#define FIRST_USABLE 8
#define LAST_USABLE (SECTORS - 3)
#define START_OF(role) ((uint64_t)FIRST_USABLE + (uint64_t)(role)*PARTITION_SECTORS)

static const char record_text[] = "{\"rootHash\":\"00112233445566778899aabbccddeeff\","
				  "\"signature\":\"AAAA\"}";

static struct fuzz_disk *original;

static void mend_checksums(struct fuzz_disk *disk, uint64_t sector, uint64_t array)
{
	struct gpt_header *header = (struct gpt_header *)fuzz_disk_edit(disk, sector);

	put_le32(header->entries_checksum,
		 (uint32_t)crc32(0, fuzz_disk_edit(disk, array), SECTOR_BYTES));
	put_le32(header->checksum, 0);
	put_le32(header->checksum, (uint32_t)crc32(0, (uint8_t *)header, sizeof(*header)));
}

static void put_gpt(uint64_t sector, uint64_t other, uint64_t array)
{
	/* Those of root-x86-64, as they are stored. */
	static const char *const types[PARTITION_ROLES] = {"e3bc684f-cde8-b14d-96e7-fbcaf984b709",
							   "ed57732c-d2eb-d946-aec1-23d437ec2bf5",
							   "052b0941-c89f-2345-994f-2def0408b176"};
	struct gpt_header *header = (struct gpt_header *)fuzz_disk_edit(original, sector);

	for (size_t role = 0; role < PARTITION_ROLES; role++) {
		uint8_t *entry = fuzz_disk_edit(original, array) + role * ENTRY_BYTES;

		uuid_parse(types[role], entry);
		memset(entry + 16, (int)role + 1, 16);
		put_le64(put_le64(entry + 32, START_OF(role)), START_OF(role + 1) - 1);
	}
	memcpy(header->magic, "EFI PART", sizeof(header->magic));
	put_le32(header->revision, 0x10000);
	put_le32(header->header_bytes, sizeof(*header));
	put_le64(header->own_sector, sector);
	put_le64(header->alternate_sector, other);
	put_le64(header->first_usable_sector, FIRST_USABLE);
	put_le64(header->last_usable_sector, LAST_USABLE);
	put_le64(header->entries_sector, array);
	put_le32(header->entry_count, SECTOR_BYTES / ENTRY_BYTES);
	put_le32(header->entry_bytes, ENTRY_BYTES);
	mend_checksums(original, sector, array);
}

void fuzz_set_up(void)
{
	const struct verity_parameters parameters = {1, SECTOR_BYTES, SECTOR_BYTES,
						     PARTITION_SECTORS, .hash = "sha256"};
	uint8_t *mbr;

	original = fuzz_disk_create(SECTORS, SECTOR_BYTES);
	mbr = fuzz_disk_edit(original, 0);
	mbr[450] = 0xee;
	put_le32(put_le32(mbr + 454, 1), SECTORS - 1);
	put_le16(mbr + 510, 0xaa55);
	put_gpt(1, SECTORS - 1, 2);
	put_gpt(SECTORS - 1, 1, SECTORS - 2);
	verity_superblock_encode(fuzz_disk_edit(original, START_OF(PARTITION_TREE)), &parameters);
	memcpy(fuzz_disk_edit(original, START_OF(PARTITION_SIGNATURE)), record_text,
	       sizeof(record_text));
}

void fuzz_make_seeds(void)
{
	static const uint64_t sectors[] = {1,
					   2,
					   SECTORS - 2,
					   SECTORS - 1,
					   START_OF(PARTITION_TREE),
					   START_OF(PARTITION_SIGNATURE)};

	for (size_t i = 0; i < ARRAY_LENGTH(sectors); i++) {
		fuzz_put_number(1, 1);
		fuzz_disk_put_damage(original, sectors[i], 0, 2 * ENTRY_BYTES);
		fuzz_end_seed();
	}
}

static void read_signatures(struct setup *setup, struct partition_disk *disk)
{
	for (unsigned i = 0; i < disk->table.count; i++) {
		struct error error = {0};
		struct node *node =
			partition_add_node(setup, disk, disk->table.partitions[i].number, &error);
		struct signature_record record;

		if (!node || !graph_open(&setup->graph, node, &error) ||
		    signature_record_read(&setup->graph.arena, node->device, &record, &error) < 0)
			fuzz_check_error(&error);
		else
			assert(record.root.length <= sizeof(record.root.bytes) &&
			       (!record.root.length || record.signature));
	}
}

/* Only that UUID changes, and no byte of any partition. */
static void set_uuid(struct fuzz_disk *damaged, const struct partition_table *before,
		     const struct partition *partition)
{
	struct fuzz_disk *disk = fuzz_disk_copy(damaged);
	struct device *device = fuzz_disk_present(disk, false, false);
	const struct gpt_change change = {partition, {1, 2, 3, 4, 5, 6, 7, 8, 9}};
	struct partition_table after = {0};
	struct error error = {0};

	if (gpt_set_uuids(device, before->sector_bytes, &change, 1, &error) < 0) {
		fuzz_check_error(&error);
		assert(!disk->changes);
	} else {
		fuzz_expect(partition_table_read(device, SECTOR_BYTES, &after, &error), &error);
		assert(after.count == before->count && !after.is_backup);
	}
	for (unsigned i = 0; i < after.count; i++) {
		const struct partition *old = &before->partitions[i], *now = &after.partitions[i];

		assert(now->offset_bytes == old->offset_bytes &&
		       now->size_bytes == old->size_bytes);
		assert(!strcmp(now->uuid, old == partition ? "01020304-0506-0708-0900-000000000000"
							   : old->uuid));
		for (uint64_t at = 0; at < now->size_bytes; at += SECTOR_BYTES)
			assert(!fuzz_disk_differs(disk, damaged,
						  (now->offset_bytes + at) / SECTOR_BYTES));
	}
	partition_table_release(&after);
	fuzz_disk_destroy(disk);
}

void fuzz_run(struct fuzz_input *input)
{
	const bool mends = fuzz_take_number(input, 1) % 2;
	struct fuzz_disk *damaged = fuzz_disk_copy(original);
	struct node store = {.kind = NODE_LINE, .name = "disk"};
	const struct verity_pairs *pairs = NULL;
	struct partition_disk *disk;
	struct setup setup = {0};
	struct error error = {0};

	fuzz_disk_damage(damaged, input);
	if (mends) {
		mend_checksums(damaged, 1, 2);
		mend_checksums(damaged, SECTORS - 1, SECTORS - 2);
	}
	graph_init(&setup.graph, fuzz_engine(), &setup.hooks);
	setup.graph.read_only = true;
	store.device = fuzz_disk_present(damaged, true, false);
	disk = partition_disk_read(&setup.graph, &store, SECTOR_BYTES, &error);
	if (disk) {
		pairs = verity_pairs_of(&setup, disk, &error);
		assert(pairs);
		read_signatures(&setup, disk);
	} else {
		fuzz_check_error(&error);
	}
	for (unsigned i = 0; pairs && i < pairs->count; i++)
		assert(partition_kind_of(pairs->all[i].data).role == PARTITION_DATA &&
		       partition_kind_of(pairs->all[i].tree).role == PARTITION_TREE);
	fuzz_expect(graph_close_devices(&setup.graph, &error), &error);
	if (pairs && pairs->count && !damaged->was_made_unreadable)
		set_uuid(damaged, &disk->table, pairs->all->data);
	graph_free(&setup.graph);
	fuzz_disk_destroy(damaged);
}
