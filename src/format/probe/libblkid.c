/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "format/probe/libblkid.h"

#include <blkid.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "block/blocking.h"
#include "format/probe/signatures.h"
#include "util/library.h"

/* libblkid's, whatever the sector size. */
#define UNIT_BYTES 512

/* clang-format off */
#define FUNCTIONS(EACH) \
	EACH(blkid_new_probe) EACH(blkid_free_probe) EACH(blkid_probe_set_device) \
	EACH(blkid_probe_set_sectorsize) EACH(blkid_probe_filter_partitions_type) \
	EACH(blkid_probe_get_partitions) EACH(blkid_partlist_get_table) \
	EACH(blkid_parttable_get_offset) EACH(blkid_partlist_numof_partitions) \
	EACH(blkid_partlist_get_partition) EACH(blkid_partition_get_partno) \
	EACH(blkid_partition_get_start) EACH(blkid_partition_get_size) \
	EACH(blkid_partition_is_extended) EACH(blkid_partition_get_type) \
	EACH(blkid_partition_get_type_string) EACH(blkid_partition_get_uuid) \
	EACH(blkid_partition_get_name) EACH(blkid_do_safeprobe) EACH(blkid_probe_lookup_value) \
	EACH(blkid_probe_set_superblocks_flags) EACH(blkid_probe_filter_superblocks_type)
/* clang-format on */
LIBRARY_DEFINE(libblkid, "libblkid.so.1", FUNCTIONS);

uint64_t sparse_copy_limit_bytes(void)
{
	struct rlimit limit = {.rlim_cur = RLIM_INFINITY};

	getrlimit(RLIMIT_FSIZE, &limit);
	return min_u64(limit.rlim_cur, INT64_MAX);
}

int sparse_copy_resize(int fd, uint64_t size_bytes, struct error *error)
{
	/* Passing the limit raises a signal. */
	if (size_bytes > sparse_copy_limit_bytes())
		return error_set(error, ERROR_IO,
				 "the disk is too large for the limit on file size; raise "
				 "'ulimit -f'");
	if (ftruncate(fd, (off_t)size_bytes) < 0)
		return error_set_errno(error, errno, "cannot make a file in memory for libblkid");
	return 0;
}

int sparse_copy_create(uint64_t size_bytes, struct error *error)
{
	int fd = memfd_create("blkid", MFD_CLOEXEC);

	if (fd < 0)
		return error_set_errno(error, errno, "cannot make a file in memory for libblkid");
	if (sparse_copy_resize(fd, size_bytes, error) == 0)
		return fd;
	close(fd);
	return -1;
}

int sparse_copy_put(int fd, uint64_t offset_bytes, const void *bytes, size_t length,
		    struct error *error)
{
	if (pwrite(fd, bytes, length, (off_t)offset_bytes) != (ssize_t)length)
		return error_no_memory(error);
	return 0;
}

int sparse_copy_fetch(int fd, struct device *device, uint64_t offset_bytes, uint64_t length_bytes,
		      struct error *error)
{
	void *buffer;
	int status;

	if (offset_bytes >= device->size_bytes || length_bytes == 0)
		return 0;
	length_bytes = min_u64(length_bytes, device->size_bytes - offset_bytes);
	buffer = malloc(length_bytes);
	if (!buffer)
		return error_no_memory(error);
	status = device_read(device, offset_bytes, buffer, length_bytes, error);
	if (status == 0)
		status = sparse_copy_put(fd, offset_bytes, buffer, length_bytes, error);
	free(buffer);
	return status;
}

static blkid_probe start_probe(int fd, struct error *error)
{
	blkid_probe probe;

	if (libblkid_load(error) < 0)
		return NULL;
	probe = libblkid.blkid_new_probe();
	if (probe && libblkid.blkid_probe_set_device(probe, fd, 0, 0) == 0)
		return probe;
	libblkid.blkid_free_probe(probe);
	(void)error_no_memory(error);
	return NULL;
}

static void copy_text(char *to, size_t room, const char *text)
{
	snprintf(to, room, "%s", text ? text : "");
}

/* What would overflow lies beyond any device. */
static uint64_t bytes_of(blkid_loff_t units)
{
	return min_u64((uint64_t)units, INT64_MAX / UNIT_BYTES) * UNIT_BYTES;
}

static void read_partition(blkid_partition found, bool gpt, struct partition *partition)
{
	partition->number = (unsigned)libblkid.blkid_partition_get_partno(found);
	partition->offset_bytes = bytes_of(libblkid.blkid_partition_get_start(found));
	partition->size_bytes = bytes_of(libblkid.blkid_partition_get_size(found));
	partition->is_extended = libblkid.blkid_partition_is_extended(found);
	if (gpt)
		copy_text(partition->type, sizeof(partition->type),
			  libblkid.blkid_partition_get_type_string(found));
	else
		snprintf(partition->type, sizeof(partition->type), "0x%02x",
			 (unsigned)libblkid.blkid_partition_get_type(found));
	copy_text(partition->uuid, sizeof(partition->uuid),
		  libblkid.blkid_partition_get_uuid(found));
	copy_text(partition->name, sizeof(partition->name),
		  libblkid.blkid_partition_get_name(found));
}

static int read_list(blkid_partlist list, bool gpt, struct partition_table *table,
		     struct error *error)
{
	blkid_parttable found = list ? libblkid.blkid_partlist_get_table(list) : NULL;
	int count = found ? libblkid.blkid_partlist_numof_partitions(list) : 0;

	/* Many a boot sector looks like an MBR without partitions. */
	if (!found || count < 0 || (count == 0 && !gpt))
		return 0;
	table->partitions = calloc((size_t)count + 1, sizeof(*table->partitions));
	if (!table->partitions)
		return error_no_memory(error);
	for (int i = 0; i < count; i++)
		read_partition(libblkid.blkid_partlist_get_partition(list, i), gpt,
			       &table->partitions[i]);
	table->count = (unsigned)count;
	table->scheme = gpt ? "gpt" : "mbr";
	table->is_backup = gpt && libblkid.blkid_parttable_get_offset(found) != table->sector_bytes;
	return 0;
}

int sparse_copy_find_table(int fd, bool gpt, uint32_t sector_bytes, struct partition_table *table,
			   struct error *error)
{
	char *types[] = {(char *)(gpt ? "gpt" : "dos"), NULL};
	blkid_probe probe = start_probe(fd, error);
	int status;

	if (!probe)
		return -1;
	table->sector_bytes = sector_bytes;
	if (libblkid.blkid_probe_set_sectorsize(probe, sector_bytes) < 0 ||
	    libblkid.blkid_probe_filter_partitions_type(probe, BLKID_FLTR_ONLYIN, types) < 0)
		status = error_no_memory(error);
	else
		status = read_list(libblkid.blkid_probe_get_partitions(probe), gpt, table, error);
	libblkid.blkid_free_probe(probe);
	return status;
}

static const char *value_of(blkid_probe probe, const char *name)
{
	const char *value = NULL;

	libblkid.blkid_probe_lookup_value(probe, name, &value, NULL);
	return value ? value : "";
}

static int find_among(int fd, int filter, char **types, int flags, struct contents *contents,
		      struct error *error)
{
	blkid_probe probe = start_probe(fd, error);
	int status = 0;

	if (!probe)
		return -1;
	libblkid.blkid_probe_set_superblocks_flags(probe, BLKID_SUBLKS_DEFAULT |
								  BLKID_SUBLKS_USAGE | flags);
	if (libblkid.blkid_probe_filter_superblocks_type(probe, filter, types) < 0) {
		status = error_no_memory(error);
	} else if (libblkid.blkid_do_safeprobe(probe) == 0) {
		contents_init(contents, value_of(probe, "TYPE"), value_of(probe, "USAGE"),
			      strtoull(value_of(probe, "BLOCK_SIZE"), NULL, 10));
		copy_text(contents->uuid, sizeof(contents->uuid), value_of(probe, "UUID"));
		copy_text(contents->label, sizeof(contents->label), value_of(probe, "LABEL"));
	}
	libblkid.blkid_free_probe(probe);
	return status;
}

/*
 * The library would take the second copy of an old LUKS header for a volume. Looking for ZFS costs
 * more than all the rest, so that comes later.
 *
 * Which checksums it verifies depends on its version. A superblock that fails one still says what
 * the device holds, unless there is a sound one too, or its magic is so short that noise has it.
 */
int sparse_copy_find_contents(int fd, struct contents *contents, struct error *error)
{
	char *short_magics_luks_zfs[] = {(char *)"jmicron_raid_member",
					 (char *)"via_raid_member",
					 (char *)"nilfs2",
					 (char *)TYPE_LUKS,
					 (char *)"zfs_member",
					 NULL};
	char **luks_zfs = short_magics_luks_zfs + 3, **zfs = luks_zfs + 1;
	int status = find_among(fd, BLKID_FLTR_NOTIN, luks_zfs, 0, contents, error);

	if (status == 0 && !contents->class)
		status = find_among(fd, BLKID_FLTR_ONLYIN, zfs, 0, contents, error);
	if (status == 0 && !contents->class)
		status = find_among(fd, BLKID_FLTR_NOTIN, short_magics_luks_zfs,
				    BLKID_SUBLKS_BADCSUM, contents, error);
	return status;
}
