/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The headers of containers. An input picks an image, and damages it. Every reader then sees it. */
#include <string.h>

#include "disk.h"
#include "format/container/vmdk_sparse.h"
#include "util/bytes.h"
#include "util/hex.h"

#define SECTOR CONTAINER_SECTOR_BYTES
#define SECTORS 400
#define VHDX_REGIONS 384

enum {
	QCOW2,
	SPARSE_VMDK,
	DESCRIPTOR,
	COWD,
	SESPARSE,
	VHD,
	VDI,
	VHDX,
	DISK_COUNT
};

static container_reader *const readers[] = {qcow2_read, vmdk_read, vmdk_read, vmdk_read,
					    vmdk_read,	vhd_read,  vdi_read,  vhdx_read};
static struct fuzz_disk *disks[DISK_COUNT];

static void put_text(uint8_t *to, const char *text)
{
	memcpy(to, text, strlen(text) + 1);
}

/* It is dirty, so that its tables are walked. A cluster is one sector. */
static void make_qcow2(struct fuzz_disk *disk)
{
	uint8_t *header = fuzz_disk_edit(disk, 0);

	put_be32(put_be32(put_be64(put_be32(put_be32(header, 0x514649fb), 3), 200), 4), 9);
	put_be32(put_be64(put_be64(put_be32(put_be64(header + 24, 4096) + 4, 1), 512), 1024), 1);
	put_be64(header + 72, 1);
	put_text(put_be32(put_be32(put_be32(put_be32(header + 96, 4), 104), 0xe2792aca), 3), "raw");
	put_text(put_be32(put_be32(header + 120, 0x44415441), 4), "data");
	put_text(header + 200, "base");
	put_be64(fuzz_disk_edit(disk, 1), 2048);
	put_be64(fuzz_disk_edit(disk, 2), 1536);
	put_be16(fuzz_disk_edit(disk, 3), 1);
	put_be64(fuzz_disk_edit(disk, 4), 2560);
}

static void make_sparse_vmdk(struct fuzz_disk *disk)
{
	uint8_t *header = fuzz_disk_edit(disk, 0);

	put_text(header, "KDMV\1");
	put_le64(put_le64(put_le32(header + 8, 6), 8), 2);
	put_le64(put_le64(put_le32(header + 44, 4), 6), 2);
	put_text(fuzz_disk_edit(disk, 1),
		 "version=1\nCID=1\nparentCID=2\nparentFileNameHint=\"base\"\n"
		 "RW 7 SPARSE \"a\"\nddb.uuid.parent=\"01\"\n");
	put_le32(fuzz_disk_edit(disk, 2), 3);
	put_le32(put_le32(fuzz_disk_edit(disk, 3), 4), 1);
	put_le32(fuzz_disk_edit(disk, 6), 7);
}

static void make_cowd(struct fuzz_disk *disk)
{
	uint8_t *header = fuzz_disk_edit(disk, 0);

	put_text(header, "COWD\1");
	put_le32(put_le32(put_le32(put_le32(header + 12, 8), 1), 4), 1);
	put_le32(fuzz_disk_edit(disk, 4), 5);
	put_le32(fuzz_disk_edit(disk, 5), 37);
}

static void make_sesparse(struct fuzz_disk *disk)
{
	uint8_t *header = fuzz_disk_edit(disk, 0);

	put_le64(put_le64(put_le64(header, 0xcafebabe) + 8, 16), 8);
	put_le64(put_le64(put_le64(header + 128, 2), 1), 3);
	put_le64(header + 192, 67);
	put_le64(fuzz_disk_edit(disk, 2), UINT64_C(1) << 60);
	put_le64(put_le64(fuzz_disk_edit(disk, 3), UINT64_C(0x3001) << 48), UINT64_C(2) << 60);
}

static void put_vhd_checksum(const uint8_t *sector, uint8_t *to)
{
	uint32_t sum = 0;

	for (size_t i = 0; i < SECTOR; i++)
		sum += sector[i];
	put_be32(to, ~sum);
}

/* Its one block is followed by a tail that needs clearing. */
static void make_vhd(struct fuzz_disk *disk)
{
	uint8_t *footer = fuzz_disk_edit(disk, 0), *header = fuzz_disk_edit(disk, 1);

	put_text(footer, "conectix");
	put_be64(footer + 16, SECTOR);
	put_be32(put_be64(footer + 48, 4096) + 4, 3);
	put_vhd_checksum(footer, footer + 64);
	put_text(header, "cxsparse");
	put_be32(put_be32(put_be64(header + 16, 3 * (uint64_t)SECTOR) + 4, 1), 64 * KIB);
	put_vhd_checksum(header, header + 36);
	put_be32(fuzz_disk_edit(disk, 3), 4);
}

/* Reads the file as the second extent of a snapshot, of the size that its own header gives. */
static int read_as_extent(struct device *file, struct container *container, struct error *error)
{
	struct vmdk_extent extent = {.name = "a", .start_sector = 8};
	struct vmdk_sparse sparse;
	int status;

	if (vmdk_sparse_load(file, &sparse, error) < 0)
		return -1;
	extent.type = sparse.kind == VMDK_SESPARSE ? "SESPARSE" : "SPARSE";
	extent.sectors = max_u64(sparse.capacity_sectors, 1);
	*container = (struct container){.size_bytes = (8 + extent.sectors) * SECTOR,
					.backing = "base",
					.extents = &extent,
					.extent_count = 1};
	status = vmdk_read_extent(file, &extent, container, error);
	container->extents = NULL;
	assert(status < 0 || sparse.kind == VMDK_HOSTED || container->unwritable);
	return status;
}

static void make_vhdx(struct fuzz_disk *disk)
{
	static const char *const guids[] = {
		"6677c22d23f600429d64115e9bfd4a08", "06a27c8b90479a4bb8fe575f050f886e",
		"3767a1ca36fa434db3b633f0aa44e76b", "2442a52f1bcd7648b2115dbed83bf4b8",
		"1dbf41816fa90947ba47f233a8faab5f"};
	static const uint64_t values[] = {MIB, 4 * MIB, SECTOR};
	uint8_t *regions = fuzz_disk_edit(disk, VHDX_REGIONS), *metadata = fuzz_disk_edit(disk, 2);

	put_text(fuzz_disk_edit(disk, 0), "vhdxfile");
	put_le64(fuzz_disk_edit(disk, 1), 6);
	put_le32(regions + 8, 2);
	put_text(metadata, "metadata");
	put_le16(metadata + 10, 3);
	for (size_t i = 0; i < ARRAY_LENGTH(guids); i++) {
		uint8_t *entry = i < 2 ? regions + 16 + 32 * i : metadata + 32 * (i - 1);

		hex_decode(guids[i], strlen(guids[i]), entry);
		put_le64(entry + 16, i < 2 ? (i + 1) * SECTOR : 128 + 8 * i);
		if (i >= 2)
			put_le64(metadata + 128 + 8 * i, values[i - 2]);
	}
}

void fuzz_set_up(void)
{
	uint8_t *header;

	for (unsigned i = 0; i < DISK_COUNT; i++)
		disks[i] = fuzz_disk_create(SECTORS, SECTOR);
	make_qcow2(disks[QCOW2]);
	make_vhdx(disks[VHDX]);
	make_sparse_vmdk(disks[SPARSE_VMDK]);
	put_text(fuzz_disk_edit(disks[DESCRIPTOR], 0),
		 "CID=1\r\nRW 8 SPARSE \"a\"\nRDONLY 2 FLAT \"b c\" 1\nRW 3 ZERO\n"
		 "changeTrackPath=\"c\"\nddb.uuid.parent=\"00\"\n");
	make_cowd(disks[COWD]);
	make_sesparse(disks[SESPARSE]);
	make_vhd(disks[VHD]);
	header = fuzz_disk_edit(disks[VDI], 0);
	put_le32(put_le32(header + 64, 0xbeda107f), 0x00010001);
	put_le32(put_le32(header + 340, SECTOR), 2 * SECTOR);
	put_le32(put_le32(put_le64(header + 368, 4096), SECTOR) + 4, 4096 / SECTOR);
}

void fuzz_make_seeds(void)
{
	for (unsigned i = 0; i < DISK_COUNT; i++) {
		struct device *file = fuzz_disk_present(disks[i], true, false);
		struct container container = {0};
		struct arena arena = {0};
		struct error error;

		fuzz_expect(i == COWD || i == SESPARSE
				    ? read_as_extent(file, &container, &error)
				    : readers[i](file, &arena, &container, &error),
			    &error);
		assert(i != VHD || container.tail_offset_bytes);
		assert(container.size_bytes && !container.damage);
		arena_empty(&arena);
		fuzz_put_number(i, 1);
		fuzz_disk_put_damage(disks[i], i == VHDX ? 2 : 0, 0, i == VDI ? 400 : 208);
		fuzz_end_seed();
	}
}

static void check_extents(struct device *file, struct container *container)
{
	struct error error = {0};
	uint64_t size_bytes = 0;

	for (unsigned i = 0; i < container->extent_count; i++) {
		const struct vmdk_extent *extent = &container->extents[i];

		assert(extent->name ? extent->name[0] : strcmp(extent->type, "ZERO") == 0);
		assert(!__builtin_add_overflow(size_bytes, extent->sectors * SECTOR, &size_bytes));
		if (vmdk_read_extent(file, extent, container, &error) < 0)
			fuzz_check_error(&error);
	}
	assert(!container->extent_count || size_bytes == container->size_bytes);
}

void fuzz_run(struct fuzz_input *input)
{
	struct fuzz_disk *disk = fuzz_disk_copy(disks[fuzz_take_number(input, 1) % DISK_COUNT]);
	struct arena arena = {0};
	struct error error = {0};
	struct device *file;

	fuzz_disk_damage(disk, input);
	file = fuzz_disk_present(disk, false, false);
	for (size_t i = 0; i < ARRAY_LENGTH(readers); i++) {
		struct container container = {0};

		if (readers[i](file, &arena, &container, &error) < 0) {
			fuzz_check_error(&error);
			continue;
		}
		/* Otherwise QEMU would open the data file by itself. */
		if (readers[i] == qcow2_read && fuzz_disk_peek(disk, 0)[7] == 3)
			assert(!container.data_file == !(fuzz_disk_peek(disk, 0)[79] & 4));
		assert(!container.is_flat || container.size_bytes < file->size_bytes);
		/* Clearing a VHD's tail leaves its footer at the end. */
		assert(!container.tail_offset_bytes ||
		       (container.tail_offset_bytes <= container.footer_offset_bytes &&
			container.footer_offset_bytes + SECTOR >= file->size_bytes));
		check_extents(file, &container);
		if (readers[i] == vhdx_read && container.size_bytes < KIB * GIB &&
		    vhdx_read_map(file, &arena, &(struct block_map){0}, &error) < 0)
			fuzz_check_error(&error);
	}
	if (read_as_extent(file, &(struct container){0}, &error) < 0)
		fuzz_check_error(&error);
	assert(disk->changes == 0);
	arena_empty(&arena);
	fuzz_disk_destroy(disk);
}
