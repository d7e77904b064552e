/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "format/probe/signatures.h"

#include <json.h>
#include <stdio.h>
#include <uuid.h>

#include "util/bytes.h"

#define TYPE_MD "linux_raid_member"
#define MD_MAGIC 0xa92b4efcU
#define EROFS_MAGIC 0xe0f5e1e2U
#define CRAMFS_MAGIC 0x28cd3d45U
#define SUPER_MAGIC "gDla\x34\0\0\0"
#define SUPER_BACKUP_OFFSET (8 * KIB)
#define VHD_FIXED 2
#define VHD_CHECKSUM_OFFSET 64
#define LUKS2_JSON_OFFSET (4 * KIB)
/* Where a header's length is not known: as far as the signatures reach. */
#define USUAL_HEADER_BYTES (8 * KIB)

#define HAS(bytes, offset, text) (memcmp((bytes) + (offset), text, sizeof(text) - 1) == 0)
#define MAGIC(offset, text) offset, text, sizeof(text) - 1

#define CONVERT "convert it with 'qemu-img convert -O raw', or serve it with qemu-nbd"

/* clang-format off */
static const struct known_type {
	enum contents_class class;
	bool is_expendable; /* A container that is no more than a file. */
	const char *type;
	const char *title;
	const char *advice;
	const char *word;
} known_types[] = {
	{CONTENTS_VOLUME, .type = TYPE_LUKS, "a LUKS volume", .word = "luks"},
	{CONTENTS_VOLUME, .type = TYPE_VDO, "a VDO volume", .word = "vdo"},
	{CONTENTS_VOLUME, .type = "BitLocker", "a BitLocker volume", .word = "bitlk"},
	{CONTENTS_VOLUME, .type = "cs_fvault2", "a FileVault2 volume", .word = "fvault2"},
	{CONTENTS_VOLUME, .type = "DM_verity_hash", "a verity hash tree",
	 "name the data as the image, and the tree with --hash-device"},
	{CONTENTS_VOLUME, .type = TYPE_INTEGRITY, "a dm-integrity volume", .word = "integrity"},
	{CONTENTS_VOLUME, .type = "DM_snapshot_cow", "the changes of a device-mapper snapshot"},
	{CONTENTS_MEMBER, .type = "ceph_bluestore", "a Ceph OSD"},
	{CONTENTS_MEMBER, .type = "bcache", "a member of a bcache set"},
	{CONTENTS_MEMBER, .type = "zfs_member", "a member of a ZFS pool"},
	{CONTENTS_MEMBER, .type = "LVM2_member", "an LVM physical volume"},
	{CONTENTS_MEMBER, .type = TYPE_MD, "a member of an md RAID array"},
	{CONTENTS_MEMBER, .type = TYPE_SUPER, "an Android super partition"},
	{CONTENTS_TABLE, .type = "gpt", "a GPT partition table"},
	{CONTENTS_TABLE, .type = "dos", "an MBR partition table"},
	{CONTENTS_PLAIN, .type = TYPE_AVB, "data"},
	{CONTENTS_PLAIN, .type = "swap", "swap space"},
	{CONTENTS_CONTAINER, .type = "qcow", "a qcow image", CONVERT},
	{CONTENTS_CONTAINER, .type = "qcow2", "a qcow2 image", .word = "qcow2"},
	{CONTENTS_CONTAINER, .type = "qed", "a QED image", CONVERT},
	{CONTENTS_CONTAINER, .type = "vmdk", "a VMDK image", .word = "vmdk"},
	{CONTENTS_CONTAINER, .type = "vhdx", "a VHDX image", .word = "vhdx"},
	{CONTENTS_CONTAINER, .type = "vhd", "a VHD image", .word = "vhd"},
	{CONTENTS_CONTAINER, .type = "vdi", "a VDI image", .word = "vdi"},
	{CONTENTS_CONTAINER, .type = "android_sparse", "an Android sparse image", .word = "sparse"},
	{CONTENTS_CONTAINER, .type = "xz", "data compressed with xz", .word = "unpack", .is_expendable = true},
	{CONTENTS_CONTAINER, .type = "zstd", "data compressed with zstd", .word = "unpack", .is_expendable = true},
	{CONTENTS_CONTAINER, .type = "gzip", "data compressed with gzip", .word = "unpack", .is_expendable = true},
	{CONTENTS_CONTAINER, .type = "bzip2", "data compressed with bzip2", .word = "unpack", .is_expendable = true},
};
/* clang-format on */

/* Contents that address blocks of some size work on sectors up to that size. */
static void set_block(struct contents *contents, uint64_t block_bytes)
{
	if (block_bytes < 512 || !is_power_of_2(block_bytes))
		return;
	contents->sector_bytes = (uint32_t)min_u64(block_bytes, 4096);
	contents->sector_sizes = SECTOR_SIZES_ALL & (2 * contents->sector_bytes - 1);
}

void contents_init(struct contents *contents, const char *type, const char *usage,
		   uint64_t block_bytes)
{
	const struct known_type *known = NULL;

	*contents = (struct contents){.sector_sizes = SECTOR_SIZES_ALL, .sector_bytes = 512};
	snprintf(contents->type, sizeof(contents->type), "%s", type);
	contents->is_file_system = strcmp(usage, "filesystem") == 0;
	for (size_t i = 0; i < ARRAY_LENGTH(known_types); i++) {
		if (contents_are(contents, known_types[i].type))
			known = &known_types[i];
	}
	if (known) {
		contents->class = known->class;
		contents->advice = known->advice;
		contents->word = known->word;
		snprintf(contents->title, sizeof(contents->title), "%s", known->title);
	} else if (type[0]) {
		contents->class = strcmp(usage, "raid") == 0	 ? CONTENTS_MEMBER
				  : strcmp(usage, "crypto") == 0 ? CONTENTS_VOLUME
								 : CONTENTS_PLAIN;
		snprintf(contents->title, sizeof(contents->title), "%s of type %s",
			 contents->class == CONTENTS_MEMBER   ? "a member of an array"
			 : contents->class == CONTENTS_VOLUME ? "a volume"
			 : strcmp(usage, "filesystem") == 0   ? "a file system"
							      : "data",
			 contents->type);
	}
	if (contents->class >= CONTENTS_VOLUME && !(known && known->is_expendable))
		contents->header_bytes = USUAL_HEADER_BYTES;
	/* Linux reads these in pages, whatever they say. */
	if (contents_are(contents, "swap") || contents_are(contents, "squashfs"))
		block_bytes = 4096;
	set_block(contents, block_bytes);
}

static void name_luks(const uint8_t *header, struct contents *contents)
{
	snprintf(contents->uuid, sizeof(contents->uuid), "%.40s", (const char *)header + 168);
	if (get_be16(header + 6) == 2)
		snprintf(contents->label, sizeof(contents->label), "%.48s",
			 (const char *)header + 24);
}

static uint64_t number_at(struct json_object *document, const char *path)
{
	struct json_object *value;

	if (!document || json_pointer_get(document, path, &value) < 0)
		return 0;
	return json_object_get_uint64(value);
}

/* Linux makes a crypt device's sectors no smaller than those below it, so those are the limit. */
static void read_luks(const struct ends *ends, struct contents *contents)
{
	const uint8_t *head = ends->head;
	uint64_t data_offset_bytes = 0;

	name_luks(head, contents);
	if (get_be16(head + 6) == 1) {
		data_offset_bytes = get_be32(head + 104) * UINT64_C(512);
		set_block(contents, 512);
	} else if (ends->head_bytes > ENDS_HEAD_MIN_BYTES) {
		struct json_object *document =
			json_tokener_parse((const char *)head + LUKS2_JSON_OFFSET);

		data_offset_bytes = number_at(document, "/segments/0/offset");
		set_block(contents, number_at(document, "/segments/0/sector_size"));
		json_object_put(document);
	}
	/* A detached header has no offset, and fills its device. */
	contents->header_bytes = data_offset_bytes ? data_offset_bytes : UINT64_MAX;
}

static void read_vdo(const struct ends *ends, struct contents *contents)
{
	uuid_unparse_lower(ends->head + 40, contents->uuid);
	contents->header_bytes = UINT64_MAX; /* Its metadata is all over the device. */
	set_block(contents, 4096);
}

static void read_verity(const struct ends *ends, struct contents *contents)
{
	uuid_unparse_lower(ends->head + 16, contents->uuid);
	set_block(contents, get_le32(ends->head + 68));
}

static void read_boot_sector(const struct ends *ends, struct contents *contents)
{
	set_block(contents, get_le16(ends->head + 11));
}

/* clang-format off */
static const struct signature {
	const char *type;
	struct magic {
		size_t offset_bytes;
		const char *bytes;
		size_t length_bytes;
	} magics[3]; /* All must be there. */
	void (*read)(const struct ends *ends, struct contents *contents);
} signatures[] = {
	/* Version 1.2 comes first, since it leaves the first 4 KiB as they were. */
	{TYPE_MD, .magics = {{MAGIC(4096, "\xfc\x4e\x2b\xa9\x01\0\0\0")}}},
	{TYPE_MD, .magics = {{MAGIC(0, "\xfc\x4e\x2b\xa9\x01\0\0\0")}}},
	{TYPE_LUKS, {{MAGIC(0, "LUKS\xba\xbe")}}, read_luks},
	/* While cryptsetup reencrypts LUKS1. */
	{TYPE_LUKS, {{MAGIC(0, "LUKS\xde\xad")}}, read_luks},
	{TYPE_VDO, {{MAGIC(0, "dmvdo001")}}, read_vdo},
	{"DM_verity_hash", {{MAGIC(0, "verity\0\0")}}, read_verity},
	{TYPE_INTEGRITY, .magics = {{MAGIC(0, "integrt\0")}}},
	{"BitLocker", {{MAGIC(3, "-FVE-FS-")}}, read_boot_sector},
	/* BitLocker To Go passes for FAT, apart from this GUID. */
	{"BitLocker", {{MAGIC(3, "MSWIN4.1")},
		{MAGIC(424, "\x3b\xd6\x67\x49\x29\x2e\xd8\x4a\x83\x99\xf6\xa3\x39\xe3\xd0\x01")}},
	 read_boot_sector},
	{"BitLocker", {{MAGIC(3, "MSWIN4.1")},
		{MAGIC(424, "\x3b\x4d\xa8\x92\x80\xdd\x0e\x4d\x9e\x4e\xb1\xe3\x28\x4e\xae\xd8")}},
	 read_boot_sector},
	/* Version 1 of Core Storage's volume header, with a key of 16 bytes. */
	{"cs_fvault2",
	 .magics = {{MAGIC(8, "\x01\0")}, {MAGIC(88, "CS")}, {MAGIC(168, "\x10\0\0\0")}}},
	{"LVM2_member", .magics = {{MAGIC(0, "LABELONE")}, {MAGIC(24, "LVM2 001")}}},
	{"LVM2_member", .magics = {{MAGIC(512, "LABELONE")}, {MAGIC(536, "LVM2 001")}}},
	{"LVM2_member", .magics = {{MAGIC(1024, "LABELONE")}, {MAGIC(1048, "LVM2 001")}}},
	{"LVM2_member", .magics = {{MAGIC(1536, "LABELONE")}, {MAGIC(1560, "LVM2 001")}}},
	{"qcow", .magics = {{MAGIC(0, "QFI\xfb\0\0\0\x01")}}},
	{"qcow2", .magics = {{MAGIC(0, "QFI\xfb\0\0\0")}}},
	{"qed", .magics = {{MAGIC(0, "QED\0")}}},
	{"vmdk", .magics = {{MAGIC(0, "KDMV")}}},
	{"vmdk", .magics = {{MAGIC(0, "COWD")}}},
	{"vmdk", .magics = {{MAGIC(0, "# Disk DescriptorFile")}}},
	{"vhdx", .magics = {{MAGIC(0, "vhdxfile")}}},
	{"vhd", .magics = {{MAGIC(0, "conectix")}}},
	{"vdi", .magics = {{MAGIC(64, "\x7f\x10\xda\xbe")}}},
	{"android_sparse", .magics = {{MAGIC(0, "\x3a\xff\x26\xed\x01\0")}}},
	{"xz", .magics = {{MAGIC(0, "\xfd" "7zXZ\0")}}},
	{"zstd", .magics = {{MAGIC(0, "\x28\xb5\x2f\xfd")}}},
	/* pzstd starts with a frame that is to be skipped. */
	{"zstd", .magics = {{MAGIC(0, "\x50\x2a\x4d\x18")}, {MAGIC(12, "\x28\xb5\x2f\xfd")}}},
	{"gzip", .magics = {{MAGIC(0, "\x1f\x8b\x08")}}},
	{"bzip2", .magics = {{MAGIC(0, "BZh")}, {MAGIC(4, "1AY&SY")}}},
	/* Last, since a container may store the start of its disk at this very offset. */
	{TYPE_SUPER, .magics = {{MAGIC(4096, SUPER_MAGIC)}}},
};
/* clang-format on */

static bool matches(const struct signature *signature, const uint8_t *head)
{
	for (size_t i = 0; i < ARRAY_LENGTH(signature->magics); i++) {
		const struct magic *magic = &signature->magics[i];

		if (magic->bytes &&
		    memcmp(head + magic->offset_bytes, magic->bytes, magic->length_bytes) != 0)
			return false;
	}
	return true;
}

bool signature_at_start(const struct ends *ends, struct contents *contents)
{
	for (size_t i = 0; i < ARRAY_LENGTH(signatures); i++) {
		if (!matches(&signatures[i], ends->head))
			continue;
		contents_init(contents, signatures[i].type, "", 0);
		if (signatures[i].read)
			signatures[i].read(ends, contents);
		return true;
	}
	return false;
}

/* The sector that starts so far before the last multiple of the alignment, or NULL. */
static const uint8_t *near_end(const struct ends *ends, uint64_t alignment_bytes,
			       uint64_t back_bytes, uint64_t *offset_bytes)
{
	back_bytes += ends->size_bytes % alignment_bytes;
	*offset_bytes = ends->size_bytes - back_bytes;
	return back_bytes <= ends->tail_bytes ? ends->tail + ends->tail_bytes - back_bytes : NULL;
}

static bool ends_with_md(const struct ends *ends, bool has_table)
{
	uint64_t offset_bytes;
	const uint8_t *super = near_end(ends, 4 * KIB, 8 * KIB, &offset_bytes);

	/* Version 1.0 records its own place, so the last partition's is not taken for the disk's.
	 */
	if (super && get_le32(super) == MD_MAGIC && get_le32(super + 4) == 1 &&
	    get_le64(super + 144) == offset_bytes / 512)
		return true;
	/* Version 0.90 does not, so libblkid sees whether a partition covers it. */
	super = near_end(ends, 64 * KIB, 64 * KIB, &offset_bytes);
	return super && !has_table &&
	       (get_le32(super) == MD_MAGIC || get_be32(super) == MD_MAGIC) &&
	       get_le32(super + 4) == 0;
}

uint64_t vhd_fixed_bytes(const uint8_t *footer)
{
	uint32_t sum = 0;

	for (size_t i = 0; i < VHD_FOOTER_BYTES; i++)
		sum += i / 4 == VHD_CHECKSUM_OFFSET / 4 ? 0 : footer[i];
	if (!HAS(footer, 0, "conectix") || get_be32(footer + 60) != VHD_FIXED ||
	    get_be32(footer + VHD_CHECKSUM_OFFSET) != ~sum)
		return 0;
	return get_be64(footer + 48);
}

bool signature_of_fixed_vhd(const struct ends *ends)
{
	uint64_t offset_bytes;
	const uint8_t *footer = near_end(ends, 1, VHD_FOOTER_BYTES, &offset_bytes);

	return footer && offset_bytes && vhd_fixed_bytes(footer) == offset_bytes;
}

bool signature_at_end(const struct ends *ends, bool has_table, struct contents *contents)
{
	uint64_t offset_bytes;
	const uint8_t *footer = near_end(ends, 1, 512, &offset_bytes);

	if (footer && HAS(footer, 0, "conectix"))
		contents_init(contents, "vhd", "", 0);
	else if (ends_with_md(ends, has_table))
		contents_init(contents, TYPE_MD, "", 0);
	else
		return false;
	return true;
}

static void read_erofs(const uint8_t *super, struct contents *contents)
{
	contents_init(contents, "erofs", "filesystem", UINT64_C(1) << (super[12] % 32));
	if (!uuid_is_null(super + 48))
		uuid_unparse_lower(super + 48, contents->uuid);
	snprintf(contents->label, sizeof(contents->label), "%.16s", (const char *)super + 64);
}

/* Its superblock may follow a boot sector. */
static bool find_cramfs(const uint8_t *head, struct contents *contents)
{
	for (const uint8_t *super = head; super <= head + 512; super += 512) {
		if (get_le32(super) != CRAMFS_MAGIC && get_be32(super) != CRAMFS_MAGIC)
			continue;
		contents_init(contents, "cramfs", "filesystem", 0);
		snprintf(contents->label, sizeof(contents->label), "%.16s",
			 (const char *)super + 48);
		return true;
	}
	return false;
}

/* libblkid 2.41 rejects a sound EROFS with blocks of up to 1 KiB, and a cramfs above 64 KiB. */
bool signature_of_file_system(const struct ends *ends, struct contents *contents)
{
	const uint8_t *head = ends->head;

	if (HAS(head, 3, "NTFS    "))
		contents_init(contents, "ntfs", "filesystem", get_le16(head + 11));
	else if (HAS(head, 3, "EXFAT   "))
		contents_init(contents, "exfat", "filesystem", UINT64_C(1) << (head[108] % 32));
	else if (get_le32(head + KIB) == EROFS_MAGIC)
		read_erofs(head + KIB, contents);
	else
		return find_cramfs(head, contents);
	return true;
}

bool signature_of_second_super(const struct ends *ends, struct contents *contents)
{
	if (!HAS(ends->head, SUPER_BACKUP_OFFSET, SUPER_MAGIC))
		return false;
	contents_init(contents, TYPE_SUPER, "", 0);
	return true;
}

void contents_of_second_luks(const uint8_t *header, struct contents *contents)
{
	contents_init(contents, TYPE_LUKS, "", 0);
	contents->header_bytes = UINT64_MAX;
	name_luks(header, contents);
}
