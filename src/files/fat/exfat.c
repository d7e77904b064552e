/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * exFAT: the boot region, and sets of entries. A set may go on in the folder's next cluster, so the
 * lowest bit of a file's number says whether that is simply the next on the disk.
 */
#include "files/fat/fat.h"

#include "util/bytes.h"

#define BOOT_REGION_SECTORS 12
#define SECTOR_MAX_BITS 12
#define CLUSTER_MAX_BITS 25
#define SECOND_TABLE_IS_ACTIVE 0x01

#define TYPE_END 0x00
#define TYPE_BITMAP 0x81
#define TYPE_CASE_TABLE 0x82
#define TYPE_FILE 0x85
#define TYPE_STREAM 0xc0
#define TYPE_NAME 0xc1
#define SECONDARY_IN_USE 0xc0

#define NO_CHAIN 0x02
#define PART_UNITS 15
#define ZONE_IS_KNOWN 0x80

struct entry_set {
	uint8_t file[FAT_ENTRY_BYTES], stream[FAT_ENTRY_BYTES];
	struct fat_name name;
	bool fails_checksum;
};

static uint16_t add_to_checksum(uint16_t sum, const uint8_t *bytes, size_t count)
{
	for (size_t i = 0; i < count; i++)
		sum = (uint16_t)(((unsigned)sum << 15 | sum >> 1) + bytes[i]);
	return sum;
}

/* Reads what follows the file's entry. It stops short of any entry that is no part of the set. */
static int read_set(struct fat_cursor *cursor, struct entry_set *set, struct error *error)
{
	uint16_t sum = add_to_checksum(add_to_checksum(0, set->file, 2), set->file + 4,
				       FAT_ENTRY_BYTES - 4);
	uint8_t entry[FAT_ENTRY_BYTES];
	unsigned count = 0;

	set->stream[0] = TYPE_END;
	set->name.count = 0;
	for (; count < set->file[1]; count++) {
		struct fat_cursor ahead = *cursor;

		if (!fat_next_entry(&ahead, entry) || entry[0] < SECONDARY_IN_USE)
			break;
		*cursor = ahead;
		sum = add_to_checksum(sum, entry, sizeof(entry));
		if (!count)
			memcpy(set->stream, entry, sizeof(entry));
		else if (entry[0] == TYPE_NAME && set->name.count < FAT_NAME_MAX_UNITS)
			for (size_t i = 1; i <= PART_UNITS; i++)
				set->name.units[set->name.count++] = get_le16(entry + 2 * i);
	}
	if (count < set->file[1] || set->stream[0] != TYPE_STREAM ||
	    set->name.count < set->stream[3])
		return error_set(error, ERROR_DAMAGED, "the entry of a file is incomplete");
	set->name.count = set->stream[3];
	set->fails_checksum =
		sum != get_le16(set->file + 2) && !cursor->fat->fs.options.skip_checksums;
	return 0;
}

/* These are in the root folder, which is read before any other. */
static void note_own_file(struct fat *fat, const uint8_t *entry)
{
	struct fat_file *file = NULL;

	if (entry[0] == TYPE_BITMAP && (entry[1] & 1U) == fat->active_table)
		file = &fat->allocation_bitmap;
	else if (entry[0] == TYPE_CASE_TABLE)
		file = &fat->case_table;
	if (!file || file->first_cluster)
		return;
	file->first_cluster = get_le32(entry + 20);
	file->size_bytes =
		min_u64(get_le64(entry + 24), (uint64_t)fat->clusters << fat->cluster_bits);
}

static int exfat_pass_names(struct fat_cursor *cursor, struct fat_name_sink *sink,
			    struct error *error)
{
	struct entry_set set;
	struct error damage;
	int status = 0;

	while (!status && fat_next_entry(cursor, set.file) && set.file[0] != TYPE_END) {
		const uint64_t number =
			(cursor->at / FAT_ENTRY_BYTES - 1) << 1 | cursor->is_contiguous;

		if (set.file[0] == TYPE_STREAM) {
			error_format(&damage, ERROR_DAMAGED, "the entry of a file lacks its start");
			fat_note_damage(cursor, &damage);
		}
		note_own_file(cursor->fat, set.file);
		if (set.file[0] != TYPE_FILE)
			continue;
		if (read_set(cursor, &set, &damage))
			fat_note_damage(cursor, &damage);
		else
			status = sink->take(sink, &set.name, NULL, number, error);
	}
	return status;
}

/* The zone is in quarters of an hour east of UTC, in 7 bits with a sign. */
static struct timespec time_of(const uint8_t *stamp, unsigned hundredths, uint8_t zone)
{
	const int quarters = zone & ZONE_IS_KNOWN ? (zone & 0x3f) - (zone & 0x40) : 0;

	return (struct timespec){fat_seconds(get_le16(stamp + 2), get_le16(stamp)) +
					 hundredths / 100 - (time_t)quarters * 15 * 60,
				 (long)(hundredths % 100 * (10 * NS_PER_MS))};
}

static int load_set(struct fat *fat, struct inode_id id, struct entry_set *set, struct error *error)
{
	const uint64_t slot = id.number >> 1, at = slot * FAT_ENTRY_BYTES;
	const uint64_t index = (at - fat->clusters_at) >> fat->cluster_bits;
	struct error damage = {0};
	struct fat_cursor cursor = {.fat = fat,
				    .at = at,
				    .left_bytes = FAT_FOLDER_MAX_BYTES,
				    .cluster = (uint32_t)index + FAT_FIRST_CLUSTER,
				    .is_contiguous = id.number & 1,
				    .damage = &damage};

	if (id.tree || slot >> 56 || index >= fat->clusters ||
	    !fat_next_entry(&cursor, set->file) || damage.kind || set->file[0] != TYPE_FILE)
		return error_set(error, ERROR_DAMAGED, "its entry is not that of a file");
	return read_set(&cursor, set, error);
}

static int exfat_load(struct file_system *fs, struct inode *inode, struct error *error)
{
	struct fat *fat = fat_of(fs);
	struct entry_set set;
	struct fat_file file;

	if (inode_id_equal(inode->id, fs->root)) {
		fat_fill_root(fat, inode);
		return 0;
	}
	if (load_set(fat, inode->id, &set, error))
		return -1;
	if (set.fails_checksum && !fs->options.salvage)
		return fat_refuse_checksum(error);
	file = (struct fat_file){.first_cluster = get_le32(set.stream + 20),
				 .is_contiguous = set.stream[1] & NO_CHAIN,
				 .fails_checksum = set.fails_checksum,
				 .size_bytes = get_le64(set.stream + 24),
				 .valid_bytes = get_le64(set.stream + 8)};
	if (file.size_bytes > (set.file[4] & FAT_FOLDER
				       ? FAT_FOLDER_MAX_BYTES
				       : (uint64_t)fat->clusters << fat->cluster_bits))
		return error_set(error, ERROR_DAMAGED, "its size is impossible");
	inode->modified = time_of(set.file + 12, set.file[21], set.file[23]);
	inode->accessed = time_of(set.file + 16, 0, set.file[24]);
	fat_fill_inode(inode, set.file[4], file);
	return 0;
}

/* Its last sector repeats the checksum of the others, less the fields that change in use. */
static bool region_is_sound(struct file_system *fs, uint64_t at, size_t sector_bytes)
{
	uint8_t sector[1 << SECTOR_MAX_BITS];
	struct error ignored;
	uint32_t sum = 0;

	for (size_t i = 0;; i++) {
		if (file_system_read(fs, at + i * sector_bytes, sector, sector_bytes, &ignored))
			return false;
		if (i == BOOT_REGION_SECTORS - 1)
			return get_le32(sector) == sum || fs->options.skip_checksums;
		for (size_t j = 0; j < sector_bytes; j++)
			if (i || (j != 106 && j != 107 && j != 112))
				sum = (sum << 31 | sum >> 1) + sector[j];
	}
}

/* The first, or else its copy, whose place depends on the size of a sector. */
static int read_boot_sector(struct file_system *fs, uint8_t *boot, size_t bytes,
			    struct error *error)
{
	for (uint64_t copy = 0; copy < 2; copy++) {
		for (unsigned bits = 9; bits <= SECTOR_MAX_BITS; bits++) {
			const uint64_t at = copy * BOOT_REGION_SECTORS << bits;

			if (!file_system_read(fs, at, boot, bytes, error) &&
			    !memcmp(boot + 3, "EXFAT   ", 8) && boot[108] == bits &&
			    region_is_sound(fs, at, (size_t)1 << bits))
				return 0;
		}
	}
	return error_set(error, ERROR_DAMAGED,
			 "its boot sectors, and their copy, fail their checksum");
}

static int exfat_open(struct file_system *fs, struct error *error)
{
	struct fat *fat = fat_of(fs);
	uint8_t boot[112];
	unsigned sector_bits;

	if (read_boot_sector(fs, boot, sizeof(boot), error))
		return -1;
	if (boot[105] != 1)
		return file_system_refuse(error, "revision %u.%02u of exFAT", boot[105], boot[104]);
	sector_bits = boot[108];
	fat->pass_names = exfat_pass_names;
	fat->link_bits = 32;
	fat->table_at = (uint64_t)get_le32(boot + 80) << sector_bits;
	fat->table_bytes = (uint64_t)get_le32(boot + 84) << sector_bits;
	fat->active_table = boot[110] == 2 && boot[106] & SECOND_TABLE_IS_ACTIVE;
	fat->table_at += fat->active_table * fat->table_bytes;
	fat->clusters_at = (uint64_t)get_le32(boot + 88) << sector_bits;
	fat->clusters = get_le32(boot + 92);
	fat->root_cluster = get_le32(boot + 96);
	fat->cluster_bits = sector_bits + boot[109];
	if (fat->cluster_bits > CLUSTER_MAX_BITS ||
	    fat->clusters_at < fat->table_at + fat->table_bytes)
		return error_set(error, ERROR_DAMAGED, "its boot sector is damaged");
	return fat_start(fat, error);
}

const struct file_system_type exfat_file_system = {
	.names = {"exfat"},
	.bytes = sizeof(struct fat),
	.open = exfat_open,
	.close = fat_close,
	.load = exfat_load,
	.list = fat_list,
	.find = fat_find,
	.map = fat_map,
};
