/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The probe. An input picks a disk with some signature, and damages it. */
#include "disk.h"
#include "format/probe/refuse.h"

#define SECTOR_BYTES 512
#define SECTORS 1024
#define MARK(offset, text) offset, text, sizeof(text) - 1

/* Each mark lies within one sector. */
static const struct {
	const char *type;
	struct mark {
		size_t offset_bytes;
		const char *bytes;
		size_t length_bytes;
	} marks[2];
} samples[] = {
	{TYPE_LUKS,
	 {{MARK(0, "LUKS\xba\xbe\0\2")},
	  {MARK(4096, "{\"segments\":{\"0\":{\"offset\":\"65536\",\"sector_size\":1024}}}")}}},
	{TYPE_LUKS, {{MARK(16384, "SKUL\xba\xbe\0\2")}, {MARK(16384 + 262, "\x40")}}},
	{TYPE_VDO, {{MARK(0, "dmvdo001")}}},
	{"DM_verity_hash", {{MARK(0, "verity\0\0")}}},
	{"LVM2_member", {{MARK(512, "LABELONE")}, {MARK(536, "LVM2 001")}}},
	{"linux_raid_member", {{MARK(448 * KIB, "\xfc\x4e\x2b\xa9")}}},
	{"vhd", {{MARK(512 * KIB - 512, "conectix")}}},
	{"exfat", {{MARK(3, "EXFAT   ")}}},
	{"dos", {{MARK(450, "\x83\0\0\0\x08\0\0\0\x08")}, {MARK(510, "\x55\xaa")}}},
	{"gpt", {{MARK(450, "\xee")}, {MARK(510, "\x55\xaa")}}},
};

static struct fuzz_disk *disks[ARRAY_LENGTH(samples)];

void fuzz_set_up(void)
{
	for (size_t i = 0; i < ARRAY_LENGTH(samples); i++) {
		struct contents contents;
		struct error error;

		disks[i] = fuzz_disk_create(SECTORS, SECTOR_BYTES);
		for (size_t j = 0; j < ARRAY_LENGTH(samples[i].marks); j++) {
			const struct mark *mark = &samples[i].marks[j];

			if (mark->bytes)
				memcpy(fuzz_disk_edit(disks[i], mark->offset_bytes / SECTOR_BYTES) +
					       mark->offset_bytes % SECTOR_BYTES,
				       mark->bytes, mark->length_bytes);
		}
		fuzz_expect(
			probe_device(fuzz_disk_present(disks[i], true, false), &contents, &error),
			&error);
		assert(contents_are(&contents, samples[i].type));
	}
}

void fuzz_make_seeds(void)
{
	for (size_t i = 0; i < ARRAY_LENGTH(samples); i++) {
		fuzz_put_number(i, 1);
		fuzz_disk_put_damage(disks[i], samples[i].marks[0].offset_bytes / SECTOR_BYTES, 0,
				     255);
		fuzz_end_seed();
	}
}

static void check_contents(const struct contents *contents)
{
	assert((contents->class == CONTENTS_UNKNOWN) == (contents->type[0] == '\0'));
	assert((contents->class == CONTENTS_UNKNOWN) == (contents->title[0] == '\0'));
	assert(is_power_of_2(contents->sector_bytes));
	assert(contents->sector_sizes & contents->sector_bytes);
	assert(!(contents->sector_sizes & ~SECTOR_SIZES_ALL));
}

void fuzz_run(struct fuzz_input *input)
{
	struct fuzz_disk *disk =
		fuzz_disk_copy(disks[fuzz_take_number(input, 1) % ARRAY_LENGTH(disks)]);
	struct contents contents;
	struct error error = {0};
	struct device *device;

	fuzz_expect(probe_stream(input->data, input->bytes, &contents, &error), &error);
	check_contents(&contents);
	fuzz_disk_damage(disk, input);
	device = fuzz_disk_present(disk, false, false);
	if (probe_header(device, &contents, &error) < 0 ||
	    probe_device(device, &contents, &error) < 0) {
		/* Only the first page has to be readable. */
		bool is_unreadable = false;

		for (size_t i = 0; i < 4096 / SECTOR_BYTES; i++)
			is_unreadable |= disk->table[i].is_unreadable;
		assert(is_unreadable);
		fuzz_check_error(&error);
	} else {
		check_contents(&contents);
		if (refuse_overwriting(device, 0, UINT64_MAX, &error) < 0)
			fuzz_check_error(&error);
		else
			assert(!contents.header_bytes);
	}
	assert(disk->changes == 0);
	fuzz_disk_destroy(disk);
}
