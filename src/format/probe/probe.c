/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Few programs erase all of what was there before them, so several signatures may be found. The
 * first of these wins:
 *
 * 1. A member of a group, or a container, by a signature at the end or after the first sector.
 * 2. A partition table. Partitioning keeps the first 440 bytes, and so an old header's magic.
 * 3. A header at the start. A container's beats the first too, unless that is an exact fixed VHD.
 * 4. Whatever else libblkid knows, with a good checksum or else with a bad one.
 * 5. The second copy of a super partition's geometry, or of a LUKS2 header.
 */
#include "format/probe/probe.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "block/blocking.h"
#include "format/avb/vbmeta.h"
#include "format/luks/header.h"
#include "format/partition/gpt.h"
#include "format/partition/mbr.h"
#include "format/probe/extent.h"
#include "format/probe/libblkid.h"
#include "format/probe/signatures.h"
#include "util/bytes.h"
#include "util/zeros.h"

#define PAGE_BYTES (4 * KIB)
/* File systems have their superblocks within the first, and RAID within the second. */
#define HEAD_BYTES (256 * KIB)
#define TAIL_BYTES (132 * KIB)
/* A failing disk can take seconds over each. */
#define FAILED_READS_MAX 4
/* What a stream is taken to have, since libblkid looks for nothing that would not fit. */
#define STREAM_SIZE_BYTES (4 * GIB * KIB)

/* What is examined: a range of a device, or else bytes in memory, or else a descriptor. */
struct subject {
	struct device *device;
	uint64_t offset_bytes;
	const uint8_t *bytes;
	int fd;
	const char *name;
	uint64_t size_bytes;
	uint64_t readable_bytes; /* Less than the size, for a stream. */
	bool is_out_of_memory;
};

/* What lies beyond the end reads as zeros, and so does all of it after a failure. */
static int fetch(struct subject *subject, uint64_t offset_bytes, uint8_t *to, size_t length_bytes,
		 struct error *error)
{
	size_t count = offset_bytes < subject->readable_bytes
			       ? min_u64(length_bytes, subject->readable_bytes - offset_bytes)
			       : 0;
	int status = 0;

	if (count && subject->device) {
		status = device_read(subject->device, subject->offset_bytes + offset_bytes, to,
				     count, error);
	} else if (count && subject->bytes) {
		memcpy(to, subject->bytes + offset_bytes, count);
	} else if (count) {
		ssize_t got = pread(subject->fd, to, count, (off_t)offset_bytes);

		if (got < 0)
			status = error_set_errno(error, errno, "cannot read %s", subject->name);
		count = (size_t)got;
	}
	if (status < 0) {
		subject->is_out_of_memory |= error->kind == ERROR_MEMORY;
		count = 0;
	}
	memset(to + count, 0, length_bytes - count);
	return status;
}

static void fetch_around_errors(struct subject *subject, uint64_t offset_bytes, uint8_t *to,
				size_t length_bytes)
{
	struct error ignored;
	unsigned failures = 0;

	if (fetch(subject, offset_bytes, to, length_bytes, &ignored) == 0)
		return;
	for (size_t at = 0; at < length_bytes && failures < FAILED_READS_MAX; at += PAGE_BYTES)
		failures += fetch(subject, offset_bytes + at, to + at,
				  min_u64(PAGE_BYTES, length_bytes - at), &ignored) < 0;
}

/* A GPT's header is in the second sector, and its backup in the last. 0 if neither is there. */
static uint32_t gpt_sector_sizes(const struct ends *ends)
{
	uint32_t primary = 0, backup = 0;

	for (uint32_t bytes = 512; bytes <= 4096; bytes *= 2) {
		size_t back_bytes = bytes + ends->size_bytes % bytes;

		if (memcmp(ends->head + bytes, GPT_MAGIC, strlen(GPT_MAGIC)) == 0)
			primary |= bytes;
		if (back_bytes <= ends->tail_bytes &&
		    memcmp(ends->tail + ends->tail_bytes - back_bytes, GPT_MAGIC,
			   strlen(GPT_MAGIC)) == 0)
			backup |= bytes;
	}
	return primary ? primary : backup;
}

static bool has_data_at(struct subject *subject, uint64_t offset_bytes)
{
	uint8_t page[PAGE_BYTES];
	struct error ignored;

	fetch(subject, offset_bytes, page, sizeof(page), &ignored);
	return !is_all_zeros(page, sizeof(page));
}

/* An MBR does not say what it counts in. Where its partitions would end, and start, may show it. */
static uint32_t mbr_sector_sizes(struct subject *subject, const struct boot_record *mbr)
{
	uint64_t first_sector = UINT32_MAX;

	for (size_t i = 0; i < ARRAY_LENGTH(mbr->entries); i++) {
		uint64_t start = get_le32(mbr->entries[i].start);
		uint64_t count = get_le32(mbr->entries[i].size);

		if (count && (start + count) * 4096 > subject->size_bytes)
			return 512;
		if (count)
			first_sector = min_u64(first_sector, start);
	}
	if (has_data_at(subject, first_sector * 512))
		return 512;
	return has_data_at(subject, first_sector * 4096) ? 4096 : 512 | 4096;
}

/* Pages of zeros stay holes. */
static int put_pages(int fd, uint64_t file_bytes, uint64_t offset_bytes, const uint8_t *bytes,
		     size_t length_bytes, struct error *error)
{
	length_bytes = min_u64(length_bytes, file_bytes - offset_bytes);
	for (size_t start = 0; start < length_bytes;) {
		size_t end = start;

		while (end < length_bytes &&
		       !is_all_zeros(bytes + end, min_u64(PAGE_BYTES, length_bytes - end)))
			end = min_u64(end + PAGE_BYTES, length_bytes);
		if (end > start && sparse_copy_put(fd, offset_bytes + start, bytes + start,
						   end - start, error) < 0)
			return -1;
		start = end + PAGE_BYTES;
	}
	return 0;
}

/* Under `ulimit -f` the library may be shown only the start. */
static int ask_library(const struct ends *ends, struct contents *found, bool *has_mbr,
		       struct error *error)
{
	const uint64_t file_bytes = min_u64(ends->size_bytes, sparse_copy_limit_bytes());
	struct partition_table table = {0};
	int fd = sparse_copy_create(file_bytes, error);
	int status;

	if (fd < 0)
		return -1;
	status = put_pages(fd, file_bytes, 0, ends->head, ends->head_bytes, error);
	if (status == 0 && file_bytes == ends->size_bytes)
		status = put_pages(fd, file_bytes, file_bytes - ends->tail_bytes, ends->tail,
				   ends->tail_bytes, error);
	if (status == 0 && file_bytes >= 512)
		status = sparse_copy_find_contents(fd, found, error);
	if (status == 0 && file_bytes >= 512 && is_boot_record((const void *)ends->head))
		status = sparse_copy_find_table(fd, false, 512, &table, error);
	*has_mbr = table.scheme;
	free(table.partitions);
	close(fd);
	return status;
}

static int fetch_luks(void *subject, uint64_t offset_bytes, struct luks2_binary *binary,
		      struct error *ignored)
{
	fetch(subject, offset_bytes, (uint8_t *)binary, sizeof(*binary), ignored);
	return 0;
}

static void find_second_luks(struct subject *subject, struct contents *contents)
{
	struct luks2_binary binary;
	struct error ignored;

	if (luks_secondary_find(fetch_luks, subject, &binary, &ignored) > 0)
		contents_of_second_luks((const uint8_t *)&binary, contents);
}

/*
 * The end of a disk may be its last partition's, and that of a file system its last file's. The
 * footer then leads to no vbmeta. Nor does a damaged one, but its data holds all the file system.
 */
static bool owns_footer(struct subject *subject, const struct ends *ends,
			const struct contents *contents, const uint8_t *footer)
{
	const uint64_t used_bytes = probe_extent_in(ends->head, contents);
	uint8_t magic[VBMETA_MAGIC_BYTES];
	struct error ignored;

	if (used_bytes && used_bytes < ends->size_bytes &&
	    used_bytes <= get_be64(footer + AVB_FOOTER_ORIGINAL_BYTES))
		return true;
	if (fetch(subject, get_be64(footer + AVB_FOOTER_VBMETA_OFFSET), magic, sizeof(magic),
		  &ignored) < 0)
		return contents->class != CONTENTS_TABLE;
	return memcmp(magic, VBMETA_MAGIC, sizeof(magic)) == 0;
}

static void find_avb_footer(struct subject *subject, const struct ends *ends,
			    struct contents *contents)
{
	const uint8_t *footer = ends->tail + ends->tail_bytes - AVB_FOOTER_BYTES;
	size_t length;

	if (contents->class > CONTENTS_TABLE || ends->tail_bytes < AVB_FOOTER_BYTES ||
	    memcmp(footer, AVB_FOOTER_MAGIC, strlen(AVB_FOOTER_MAGIC)) != 0 ||
	    !owns_footer(subject, ends, contents, footer))
		return;
	if (contents->class == CONTENTS_UNKNOWN)
		contents_init(contents, TYPE_AVB, "", 0);
	contents->footer = TYPE_AVB;
	length = strlen(contents->title);
	snprintf(contents->title + length, sizeof(contents->title) - length, " with an AVB footer");
}

static int judge(struct subject *subject, const struct ends *ends, struct contents *contents,
		 struct error *error)
{
	const struct boot_record *mbr = (const void *)ends->head;
	const bool is_known = signature_at_start(ends, contents);
	/* BitLocker's header is a boot sector, whose code can look like a table. */
	const bool may_have_table = is_boot_record(mbr) && !contents_are(contents, "BitLocker");
	const char *table = NULL;
	uint32_t sector_sizes = 0;
	struct contents found = {0};
	bool has_mbr = false;

	if ((may_have_table || !is_known || contents->class == CONTENTS_MEMBER) &&
	    ask_library(ends, &found, &has_mbr, error) < 0)
		return -1;
	if (may_have_table && protects_gpt(mbr)) {
		sector_sizes = gpt_sector_sizes(ends);
		table = sector_sizes || !is_known ? "gpt" : NULL;
	} else if (may_have_table && has_mbr) {
		sector_sizes = mbr_sector_sizes(subject, mbr);
		table = "dos";
	}

	/* The end of a container's file may be its guest's data. */
	if (contents->class == CONTENTS_CONTAINER && !table && !signature_of_fixed_vhd(ends))
		return 0;
	if (signature_at_end(ends, table, contents) || contents->class == CONTENTS_MEMBER) {
		/* The library has more to say of it, unless it could not be shown enough. */
		if (contents_are(contents, found.type))
			*contents = found;
	} else if (found.class == CONTENTS_MEMBER || (found.class && !table && !is_known)) {
		*contents = found;
	} else if (table) {
		contents_init(contents, table, "", 0);
	} else if (!is_known && !signature_of_file_system(ends, contents) &&
		   !signature_of_second_super(ends, contents)) {
		find_second_luks(subject, contents);
	}
	contents->table = table;
	find_avb_footer(subject, ends, contents);
	if (sector_sizes) {
		contents->sector_sizes = sector_sizes;
		contents->sector_bytes = sector_sizes & -sector_sizes;
	}
	return 0;
}

static int probe(struct subject *subject, struct contents *contents, struct error *error)
{
	uint8_t *head = malloc(HEAD_BYTES + 1 + TAIL_BYTES);
	struct ends ends = {
		.size_bytes = subject->size_bytes, .head = head, .head_bytes = HEAD_BYTES};
	int status;

	contents_init(contents, "", "", 0);
	if (!head)
		return error_no_memory(error);
	head[HEAD_BYTES] = '\0';
	ends.tail = head + HEAD_BYTES + 1;
	ends.tail_bytes = min_u64(TAIL_BYTES, subject->size_bytes);
	status = fetch(subject, 0, head, PAGE_BYTES, error);
	if (status == 0) {
		fetch_around_errors(subject, PAGE_BYTES, head + PAGE_BYTES,
				    HEAD_BYTES - PAGE_BYTES);
		fetch_around_errors(subject, subject->size_bytes - ends.tail_bytes,
				    head + HEAD_BYTES + 1, ends.tail_bytes);
		status = judge(subject, &ends, contents, error);
	}
	free(head);
	return subject->is_out_of_memory ? error_no_memory(error) : status;
}

int probe_range(struct device *device, uint64_t offset_bytes, uint64_t size_bytes,
		struct contents *contents, struct error *error)
{
	struct subject subject = {.device = device,
				  .offset_bytes = offset_bytes,
				  .size_bytes = size_bytes,
				  .readable_bytes = size_bytes};

	return probe(&subject, contents, error);
}

int probe_device(struct device *device, struct contents *contents, struct error *error)
{
	return probe_range(device, 0, device->size_bytes, contents, error);
}

int probe_header(struct device *device, struct contents *contents, struct error *error)
{
	uint8_t head[ENDS_HEAD_MIN_BYTES + 1] = {0};
	struct subject subject = {.device = device, .readable_bytes = device->size_bytes};
	const struct ends ends = {.head = head, .head_bytes = ENDS_HEAD_MIN_BYTES};

	contents_init(contents, "", "", 0);
	if (fetch(&subject, 0, head, ENDS_HEAD_MIN_BYTES, error) < 0 &&
	    (subject.is_out_of_memory || fetch(&subject, 0, head, PAGE_BYTES, error) < 0))
		return -1;
	if (signature_at_start(&ends, contents) && is_boot_record((const void *)head) &&
	    probe_device(device, contents, error) < 0)
		return -1;
	if (contents->class != CONTENTS_VOLUME)
		contents_init(contents, "", "", 0);
	return 0;
}

int probe_quickly(struct device *device, struct contents *contents, struct error *error)
{
	if (probe_header(device, contents, error) < 0)
		return -1;
	return contents->class ? 0 : probe_device(device, contents, error);
}

bool probe_container_magic(const void *start, struct contents *contents)
{
	uint8_t head[ENDS_HEAD_MIN_BYTES + 1] = {0};

	memcpy(head, start, PROBE_MAGIC_BYTES);
	contents_init(contents, "", "", 0);
	signature_at_start(&(struct ends){.head = head, .head_bytes = ENDS_HEAD_MIN_BYTES},
			   contents);
	return contents->class == CONTENTS_CONTAINER;
}

int probe_container(struct device *device, struct contents *contents, struct error *error)
{
	uint8_t start[PROBE_MAGIC_BYTES], end[VHD_FOOTER_BYTES];
	struct subject subject = {.device = device, .readable_bytes = device->size_bytes};
	const struct ends ends = {device->size_bytes, .tail = end, .tail_bytes = sizeof(end)};

	if (fetch(&subject, 0, start, sizeof(start), error) < 0)
		return -1;
	if (fetch(&subject, device->size_bytes - sizeof(end), end, sizeof(end), error) < 0 &&
	    subject.is_out_of_memory)
		return -1;
	if (signature_of_fixed_vhd(&ends))
		contents_init(contents, "vhd", "", 0);
	else if (probe_container_magic(start, contents) &&
		 probe_device(device, contents, error) < 0)
		return -1;
	if (contents->class != CONTENTS_CONTAINER)
		contents_init(contents, "", "", 0);
	return 0;
}

int probe_descriptor(int fd, const char *name, uint64_t size_bytes, struct contents *contents,
		     struct error *error)
{
	struct subject subject = {
		.fd = fd, .name = name, .size_bytes = size_bytes, .readable_bytes = size_bytes};

	return probe(&subject, contents, error);
}

int probe_stream(const void *bytes, size_t length_bytes, struct contents *contents,
		 struct error *error)
{
	struct subject subject = {
		.bytes = bytes,
		.size_bytes = length_bytes < PROBE_STREAM_BYTES ? length_bytes : STREAM_SIZE_BYTES,
		.readable_bytes = length_bytes};

	return probe(&subject, contents, error);
}
