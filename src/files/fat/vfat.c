/* SPDX-License-Identifier: GPL-2.0-or-later */
/* FAT12, FAT16 and FAT32: the boot sector, and entries with long and short names. */
#include "files/fat/fat.h"

#include <errno.h>
#include <wctype.h>

#include "util/bytes.h"

#define FAT12_MAX_CLUSTERS 4084
#define ONE_TABLE_IS_ACTIVE 0x80

#define DELETED 0xe5
#define STANDS_FOR_DELETED 0x05
#define LABEL 0x08
#define LOWER_CASE_BASE 0x08
#define LOWER_CASE_EXTENSION 0x10

#define LONG_NAME 0x0f
#define LAST_PART 0x40
#define PART_UNITS 13
#define PARTS_MAX 20

/* Its parts come before the short entry, the last of them first. */
struct long_name {
	struct fat_name name;
	unsigned parts_left;
	uint8_t checksum;
};

static void add_part(struct long_name *building, const uint8_t *entry)
{
	static const uint8_t places[PART_UNITS] = {1, 3, 5, 7, 9, 14, 16, 18, 20, 22, 24, 28, 30};
	const size_t part = entry[0] & (uint8_t)~LAST_PART;

	if (entry[0] & LAST_PART && part <= PARTS_MAX) {
		building->name.count = part * PART_UNITS;
		building->parts_left = (unsigned)part;
		building->checksum = entry[13];
	}
	if (!part || part != building->parts_left || entry[13] != building->checksum) {
		building->name.count = building->parts_left = 0;
		return;
	}
	building->parts_left--;
	for (size_t i = 0; i < PART_UNITS; i++)
		building->name.units[(part - 1) * PART_UNITS + i] = get_le16(entry + places[i]);
}

/* A system that knows nothing of long names may have put another file's entry after one. */
static bool finish_long_name(struct long_name *building, const uint8_t *entry)
{
	struct fat_name *name = &building->name;
	uint8_t checksum = 0;
	size_t count = 0;

	for (size_t i = 0; i < 11; i++)
		checksum = (uint8_t)((checksum << 7 | checksum >> 1) + entry[i]);
	while (count < min_u64(name->count, FAT_NAME_MAX_UNITS) && name->units[count])
		count++;
	name->count = count;
	return count && !building->parts_left && checksum == building->checksum;
}

/* Linux keeps a letter in upper case if the code page lacks the lower one. */
static uint16_t to_lower_case(const struct fat *fat, uint16_t unit)
{
	const wint_t lower = towlower_l(unit, fat->locale);

	for (size_t i = 0; i < ARRAY_LENGTH(fat->code_page); i++)
		if (fat->code_page[i] == lower)
			return (uint16_t)lower;
	return unit;
}

static void add_short_field(const struct fat *fat, struct fat_name *name, const uint8_t *field,
			    size_t bytes, bool is_lower_case)
{
	bytes = strnlen((const char *)field, bytes);
	while (bytes && field[bytes - 1] == ' ')
		bytes--;
	for (size_t i = 0; i < bytes; i++) {
		const uint16_t unit = fat->code_page[field[i]];

		name->units[name->count++] = is_lower_case ? to_lower_case(fat, unit) : unit;
	}
}

static void decode_short_name(const struct fat *fat, uint8_t *entry, struct fat_name *name)
{
	size_t with_dot;

	if (entry[0] == STANDS_FOR_DELETED)
		entry[0] = DELETED;
	name->count = 0;
	add_short_field(fat, name, entry, 8, entry[12] & LOWER_CASE_BASE);
	name->units[name->count++] = '.';
	with_dot = name->count;
	add_short_field(fat, name, entry + 8, 3, entry[12] & LOWER_CASE_EXTENSION);
	if (name->count == with_dot)
		name->count--;
}

static bool is_file(const uint8_t *entry)
{
	return entry[0] && entry[0] != DELETED && !(entry[11] & LABEL);
}

/* The first entry that was never used ends a folder. */
static int vfat_pass_names(struct fat_cursor *cursor, struct fat_name_sink *sink,
			   struct error *error)
{
	struct long_name building = {0};
	uint8_t entry[FAT_ENTRY_BYTES];
	struct fat_name short_name;
	int status = 0;

	while (!status && fat_next_entry(cursor, entry) && entry[0]) {
		const uint64_t number = cursor->at / FAT_ENTRY_BYTES - 1;

		if (entry[11] == LONG_NAME && entry[0] != DELETED) {
			add_part(&building, entry);
			continue;
		}
		if (is_file(entry)) {
			const bool is_long = finish_long_name(&building, entry);

			decode_short_name(cursor->fat, entry, &short_name);
			if (is_long)
				status = sink->take(sink, &building.name, &short_name, number,
						    error);
			else if (short_name.count)
				status = sink->take(sink, &short_name, NULL, number, error);
		}
		building.name.count = building.parts_left = 0;
	}
	return status;
}

/* FAT has no time zone, so this is UTC. A month or a day of 0 counts as 1. */
static time_t seconds_of(unsigned date, unsigned time)
{
	return fat_seconds(date | (date & 0x1e0 ? 0 : 0x20U) | (date & 0x1f ? 0 : 1U), time);
}

static int vfat_load(struct file_system *fs, struct inode *inode, struct error *error)
{
	const struct fat *fat = fat_of(fs);
	struct fat_file file = {0};
	uint8_t entry[FAT_ENTRY_BYTES] = {0};

	if (inode_id_equal(inode->id, fs->root)) {
		fat_fill_root(fat, inode);
		return 0;
	}
	if (!inode->id.tree && inode->id.number >= fat->root_at / FAT_ENTRY_BYTES &&
	    inode->id.number < fs->device->size_bytes / FAT_ENTRY_BYTES &&
	    file_system_read(fs, inode->id.number * FAT_ENTRY_BYTES, entry, sizeof(entry), error))
		return -1;
	if (!is_file(entry))
		return error_set(error, ERROR_DAMAGED, "its entry is not that of a file");
	file.first_cluster = get_le16(entry + 26);
	if (fat->link_bits > 16)
		file.first_cluster |= (uint32_t)get_le16(entry + 20) << 16;
	file.has_no_size = entry[11] & FAT_FOLDER;
	file.valid_bytes = file.size_bytes = file.has_no_size ? 0 : get_le32(entry + 28);
	inode->modified.tv_sec = seconds_of(get_le16(entry + 24), get_le16(entry + 22));
	inode->accessed.tv_sec = seconds_of(get_le16(entry + 18), 0);
	fat_fill_inode(inode, entry[11], file);
	return 0;
}

/* Nothing on the disk says which one short names are in. This is Linux's default. */
static int load_code_page(struct fat *fat, struct error *error)
{
	char bytes[ARRAY_LENGTH(fat->code_page)], *in = bytes, *out = (char *)fat->code_page;
	size_t in_bytes = sizeof(bytes), out_bytes = sizeof(fat->code_page);
	iconv_t converter;
	int status = 0;

	for (size_t i = 0; i < sizeof(bytes); i++)
		bytes[i] = (char)i;
	if (fat_open_converter(&converter, FAT_UTF16, "CP437", error))
		return -1;
	if (iconv(converter, &in, &in_bytes, &out, &out_bytes) == (size_t)-1)
		status = error_set_errno(error, errno, "cannot convert names from CP437");
	iconv_close(converter);
	return status;
}

static int decode_boot_sector(struct fat *fat, const uint8_t *boot, struct error *error)
{
	const uint64_t sector_bytes = get_le16(boot + 11), cluster_bytes = sector_bytes * boot[13];
	const uint64_t sectors = get_le16(boot + 19) ? get_le16(boot + 19) : get_le32(boot + 32);
	const bool is_fat32 = !get_le16(boot + 22);
	const unsigned tables = boot[16];

	fat->table_at = sector_bytes * get_le16(boot + 14);
	fat->table_bytes = sector_bytes * (is_fat32 ? get_le32(boot + 36) : get_le16(boot + 22));
	fat->root_at = fat->table_at + tables * fat->table_bytes;
	fat->root_bytes = (uint64_t)FAT_ENTRY_BYTES * get_le16(boot + 17);
	fat->clusters_at = fat->root_at + round_up(fat->root_bytes, sector_bytes);
	if (sector_bytes < 512 || sector_bytes > 4096 || !is_power_of_2(cluster_bytes) ||
	    !fat->table_at || !tables || fat->clusters_at >= sectors * sector_bytes ||
	    (!is_fat32 && !fat->root_bytes))
		return error_set(error, ERROR_DAMAGED, "its boot sector is damaged");
	fat->cluster_bits = (unsigned)__builtin_ctzll(cluster_bytes);
	fat->clusters =
		(uint32_t)((sectors * sector_bytes - fat->clusters_at) >> fat->cluster_bits);
	fat->link_bits = fat->clusters > FAT12_MAX_CLUSTERS ? 16 : 12;
	if (is_fat32) {
		fat->link_bits = 28;
		fat->root_cluster = get_le32(boot + 44);
		fat->root_bytes = 0;
	}
	if (is_fat32 && boot[40] & ONE_TABLE_IS_ACTIVE && (boot[40] & 15U) < tables)
		fat->table_at += (boot[40] & 15U) * fat->table_bytes;
	else if (tables > 1)
		fat->spare_table_at = fat->table_at + fat->table_bytes;
	return 0;
}

static int vfat_open(struct file_system *fs, struct error *error)
{
	struct fat *fat = fat_of(fs);
	uint8_t boot[48];

	fat->pass_names = vfat_pass_names;
	if (file_system_read(fs, 0, boot, sizeof(boot), error) ||
	    decode_boot_sector(fat, boot, error) || load_code_page(fat, error))
		return -1;
	return fat_start(fat, error);
}

const struct file_system_type vfat_file_system = {
	.names = {"vfat", "msdos"},
	.bytes = sizeof(struct fat),
	.open = vfat_open,
	.close = fat_close,
	.load = vfat_load,
	.list = fat_list,
	.find = fat_find,
	.map = fat_map,
};
