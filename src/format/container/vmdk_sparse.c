/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "format/container/vmdk_sparse.h"

#include <stdlib.h>

#include "util/bytes.h"
#include "util/size.h"

#define SECTOR CONTAINER_SECTOR_BYTES
#define HOSTED_HAS_BACKUP 2
#define HOSTED_HAS_ZERO_GRAINS 4
#define HOSTED_TABLE_ENTRIES_MAX 512
#define ESXI_TABLE_ENTRIES 4096
#define SESPARSE_MAGIC 0xcafebabe
/* The top four bits of its entries. */
#define SESPARSE_TABLE 1
#define SESPARSE_GRAIN 3
#define GRAIN_SECTORS_MAX (GIB / SECTOR) /* QEMU's limit. */
#define DIRECTORY_ENTRIES_MAX (8 * MIB)
#define DIRECTORY_AT_END UINT64_MAX
#define MAPPED_GRAINS_MAX (256 * MIB)
#define GRAIN_IS_ZERO 1

#define BAD_ENTRY "one of its tables has an entry that makes no sense"
/* QEMU takes the missing table's place to be sector 0. */
#define NO_TABLE                                                                                   \
	"it lacks a grain table, and QEMU would write over its header instead of adding one"

int vmdk_sparse_load(struct device *file, struct vmdk_sparse *sparse, struct error *error)
{
	uint8_t header[SECTOR];

	*sparse = (struct vmdk_sparse){0};
	if (container_fetch(file, 0, header, sizeof(header), error) < 0)
		return -1;
	if (memcmp(header, "KDMV", 4) == 0) {
		const uint32_t flags = get_le32(header + 8);

		*sparse = (struct vmdk_sparse){
			.kind = VMDK_HOSTED,
			.tracks_changes = get_le32(header + 4) == 3,
			.has_zero_grains = flags & HOSTED_HAS_ZERO_GRAINS,
			.capacity_sectors = get_le64(header + 12),
			.grain_sectors = get_le64(header + 20),
			.descriptor_sector = get_le64(header + 28),
			.table_entries = get_le32(header + 44),
			.backup_sector = flags & HOSTED_HAS_BACKUP ? get_le64(header + 48) : 0,
			.directory_sector = get_le64(header + 56),
			.directory_entries = DIRECTORY_ENTRIES_MAX,
			.is_compressed = get_le16(header + 77)};
	} else if (memcmp(header, "COWD", 4) == 0) {
		*sparse = (struct vmdk_sparse){.kind = VMDK_COWD,
					       .capacity_sectors = get_le32(header + 12),
					       .grain_sectors = get_le32(header + 16),
					       .directory_sector = get_le32(header + 20),
					       .directory_entries = get_le32(header + 24),
					       .table_entries = ESXI_TABLE_ENTRIES};
	} else if (get_le64(header) == SESPARSE_MAGIC) {
		*sparse = (struct vmdk_sparse){.kind = VMDK_SESPARSE,
					       .capacity_sectors = get_le64(header + 16),
					       .grain_sectors = get_le64(header + 24),
					       .directory_sector = get_le64(header + 128),
					       .directory_entries = get_le64(header + 136) *
								    (SECTOR / sizeof(uint64_t)),
					       .tables_sector = get_le64(header + 144),
					       .grains_sector = get_le64(header + 192),
					       .table_entries = ESXI_TABLE_ENTRIES};
	}
	return 0;
}

static size_t entry_bytes(const struct vmdk_sparse *sparse)
{
	return sparse->kind == VMDK_SESPARSE ? sizeof(uint64_t) : sizeof(uint32_t);
}

static uint64_t entry_at(const struct vmdk_sparse *sparse, const uint8_t *entries, uint64_t index)
{
	return sparse->kind == VMDK_SESPARSE ? get_le64(entries + 8 * index)
					     : get_le32(entries + 4 * index);
}

static uint64_t table_count(const struct vmdk_sparse *sparse)
{
	return (sparse->capacity_sectors - 1) / (sparse->grain_sectors * sparse->table_entries) + 1;
}

static bool has_possible_sizes(const struct vmdk_sparse *sparse)
{
	const uint64_t sectors_max = SIZE_LIMIT_BYTES / SECTOR;

	return sparse->capacity_sectors <= sectors_max && sparse->tables_sector <= sectors_max &&
	       sparse->grains_sector <= sectors_max && sparse->grain_sectors &&
	       sparse->grain_sectors <= GRAIN_SECTORS_MAX && sparse->table_entries &&
	       (sparse->kind != VMDK_HOSTED || sparse->table_entries <= HOSTED_TABLE_ENTRIES_MAX) &&
	       (sparse->kind != VMDK_SESPARSE || sparse->grain_sectors == 8) &&
	       table_count(sparse) <= min_u64(sparse->directory_entries, DIRECTORY_ENTRIES_MAX);
}

static bool has_sectors(const struct device *file, uint64_t sector, uint64_t length_bytes)
{
	return sector <= file->size_bytes / SECTOR &&
	       device_contains(file, sector * SECTOR, length_bytes);
}

/* These two take an entry that is not 0, and give 0 if it is not valid. */
static uint64_t table_sector(const struct vmdk_sparse *sparse, uint64_t entry)
{
	const uint64_t table_sectors = sparse->table_entries * entry_bytes(sparse) / SECTOR;

	if (sparse->kind != VMDK_SESPARSE)
		return entry;
	return entry >> 32 == SESPARSE_TABLE << 28
		       ? sparse->tables_sector + (uint32_t)entry * table_sectors
		       : 0;
}

static uint64_t grain_sector(const struct vmdk_sparse *sparse, uint64_t entry)
{
	/* seSparse keeps the low 12 bits of a grain's number above the other 48. */
	const uint64_t number = (entry << 16 >> 4) | (entry >> 48 & 0xfff);

	if (sparse->kind != VMDK_SESPARSE)
		return sparse->kind == VMDK_HOSTED && entry == GRAIN_IS_ZERO ? 0 : entry;
	return entry >> 60 == SESPARSE_GRAIN
		       ? sparse->grains_sector + number * sparse->grain_sectors
		       : 0;
}

static bool means_zeros(const struct vmdk_sparse *sparse, uint64_t entry)
{
	if (sparse->kind == VMDK_SESPARSE)
		return entry >> 60 && entry >> 60 < SESPARSE_GRAIN;
	return sparse->has_zero_grains && entry == GRAIN_IS_ZERO;
}

/* QEMU reads zeros past the end of a file, and where it finds an entry that is not valid. */
static void check_grains(const struct device *file, const struct vmdk_sparse *sparse,
			 const uint8_t *table, uint64_t first_grain, struct container *container)
{
	for (uint64_t i = 0; i < sparse->table_entries; i++) {
		const uint64_t start = (first_grain + i) * sparse->grain_sectors;
		const uint64_t entry = entry_at(sparse, table, i);
		uint64_t sector, sectors;

		if (!entry || start >= sparse->capacity_sectors)
			continue;
		if (container->map.present)
			block_map_set(&container->map, first_grain + i);
		if (means_zeros(sparse, entry))
			continue;
		sector = grain_sector(sparse, entry);
		sectors = min_u64(sparse->grain_sectors, sparse->capacity_sectors - start);
		if (!sector)
			container->damage = BAD_ENTRY;
		else if (!has_sectors(file, sector, sparse->is_compressed ? 0 : sectors * SECTOR))
			container->damage = CUT_SHORT;
	}
}

static int check_tables(struct device *file, const struct vmdk_sparse *sparse,
			const uint8_t *directory, struct container *container, struct error *error)
{
	const size_t table_bytes = sparse->table_entries * entry_bytes(sparse);
	/* Entries that share a table must not make the work outgrow the file. */
	uint64_t tables_left = file->size_bytes / round_up(table_bytes, SECTOR);

	for (uint64_t i = 0; !container->damage && i < table_count(sparse); i++) {
		const uint64_t entry = entry_at(sparse, directory, i);
		const uint64_t sector = table_sector(sparse, entry);
		uint8_t *table;

		if (!entry) {
			container_forbid_writing(container, NO_TABLE);
		} else if (!sector) {
			container->damage = BAD_ENTRY;
		} else if (!has_sectors(file, sector, table_bytes) || !tables_left--) {
			container->damage = CUT_SHORT;
		} else {
			table = container_load(file, sector * SECTOR, table_bytes, error);
			if (!table)
				return -1;
			check_grains(file, sparse, table, i * sparse->table_entries, container);
			free(table);
		}
	}
	return 0;
}

/* QEMU never reads the second set of tables, but writes each new entry there too. */
static int check_backup(struct device *file, const struct vmdk_sparse *sparse,
			struct container *container, struct error *error)
{
	const uint64_t count = table_count(sparse);
	uint8_t *directory;

	if (!has_sectors(file, sparse->backup_sector, 4 * count)) {
		container_forbid_writing(container, NO_TABLE);
		return 0;
	}
	directory = container_load(file, sparse->backup_sector * SECTOR, 4 * count, error);
	if (!directory)
		return -1;
	for (uint64_t i = 0; i < count; i++) {
		const uint64_t sector = entry_at(sparse, directory, i);

		if (!sector || !has_sectors(file, sector, 4 * sparse->table_entries))
			container_forbid_writing(container, NO_TABLE);
	}
	free(directory);
	return 0;
}

static const char *why_unwritable(const struct vmdk_sparse *sparse)
{
	/* QEMU neither adds its tables, nor updates its header's record of the next free sector. */
	if (sparse->kind != VMDK_HOSTED)
		return "it is an ESXi snapshot, which QEMU cannot write safely";
	if (sparse->is_compressed)
		return "it is a compressed VMDK, whose blocks are written only once";
	if (sparse->directory_sector == DIRECTORY_AT_END)
		return "it ends with a footer, which QEMU would bury under new data";
	return sparse->tracks_changes ? VMDK_TRACKS_CHANGES : NULL;
}

int vmdk_sparse_check(struct device *file, const struct vmdk_sparse *sparse, struct arena *arena,
		      struct container *container, struct error *error)
{
	uint64_t directory_bytes, grain_count;
	uint8_t *directory;
	int status;

	if (!has_possible_sizes(sparse))
		return container_refuse_damage(file, "its VMDK header has impossible sizes", error);
	container_forbid_writing(container, why_unwritable(sparse));
	/* Then it has a footer, which QEMU checks. */
	if (sparse->kind == VMDK_HOSTED && sparse->directory_sector == DIRECTORY_AT_END)
		return 0;
	directory_bytes = table_count(sparse) * entry_bytes(sparse);
	grain_count = table_count(sparse) * sparse->table_entries;
	if (!has_sectors(file, sparse->directory_sector, directory_bytes))
		return container_refuse_damage(file, CUT_SHORT, error);
	if (arena && grain_count <= MAPPED_GRAINS_MAX) {
		container->map =
			(struct block_map){sparse->grain_sectors * SECTOR, grain_count,
					   arena_allocate(arena, grain_count / 8 + 1, 1, error)};
		if (!container->map.present)
			return -1;
	}
	directory = container_load(file, sparse->directory_sector * SECTOR, directory_bytes, error);
	status = directory ? check_tables(file, sparse, directory, container, error) : -1;
	free(directory);
	return status == 0 && sparse->backup_sector ? check_backup(file, sparse, container, error)
						    : status;
}
