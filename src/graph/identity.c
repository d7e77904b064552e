/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "graph/identity.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#include "graph/internal.h"
#include "graph/walk.h"
#include "target/fields.h"

static ssize_t add_to_checksum(void *checksum, const char *bytes, size_t count)
{
	*(uint32_t *)checksum =
		(uint32_t)crc32_z(*(uint32_t *)checksum, (const uint8_t *)bytes, count);
	return (ssize_t)count;
}

static FILE *open_checksum(uint32_t *checksum)
{
	return fopencookie(checksum, "w", (cookie_io_functions_t){.write = add_to_checksum});
}

static int identify_store(const struct node_store *store, FILE *file, struct error *error)
{
	struct statx facts = {0};

	if (!store_is_path(store->image) ||
	    (store->origin != STORE_AS_NAMED && strcmp(store->image, "-") == 0))
		fputs(store->image, file);
	else if (statx(AT_FDCWD, store->image, 0, STATX_TYPE | STATX_INO | STATX_BTIME, &facts))
		return error_set_errno(error, errno, "cannot examine %s", store->image);
	else if (S_ISBLK(facts.stx_mode))
		fprintf(file, "%u:%u", facts.stx_rdev_major, facts.stx_rdev_minor);
	else /* A new file may get an old one's inode number, but not its time of birth. */
		fprintf(file, "%u:%u %llu %lld.%u", facts.stx_dev_major, facts.stx_dev_minor,
			facts.stx_ino, facts.stx_btime.tv_sec, facts.stx_btime.tv_nsec);
	fputc('\n', file);
	return 0;
}

static void print_index(struct printer *printer, const struct node *node)
{
	fprintf(printer->file, "%u", node_resolve((struct node *)node)->index);
}

int graph_identify(struct graph *graph, struct node *top, struct identity *identity,
		   struct error *error)
{
	FILE *images = open_checksum(&identity->image);
	struct printer printer = {open_checksum(&identity->contents), .print_name = print_index};
	struct node_list list = {0};
	int status = images && printer.file ? graph_walk(graph, top, NULL, &list, error)
					    : error_no_memory(error);

	*identity = (struct identity){0};
	for (size_t i = 0; status == 0 && i < list.count; i++) {
		const struct node *node = list.nodes[i];

		if (node->store)
			status = identify_store(node->store, images, error);
		else if (node->identity)
			fprintf(printer.file, "%s\n", node->identity);
		else if (node->kind == NODE_LINE)
			graph_print_line(&node->line, 0, &printer);
	}
	free(list.nodes);
	if (images)
		fclose(images);
	if (printer.file)
		fclose(printer.file);
	return status;
}
