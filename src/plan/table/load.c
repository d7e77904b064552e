/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The table's own file, and the block devices that it names by number. */
#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "crypto/secret.h"
#include "graph/walk.h"
#include "plan/table/table.h"
#include "target/fields.h"

static struct secret *read_text(const struct graph *graph, const char *path, const char *name,
				struct error *error)
{
	const bool is_standard = strcmp(path, "-") == 0;
	int fd = is_standard ? STDIN_FILENO : open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
	struct secret *text = NULL;
	struct stat file;

	/* dmsetup's option of this name takes the lines themselves. */
	if (fd < 0 && strchr(path, ' ') && (isdigit((unsigned char)path[0]) || strchr(path, ',')))
		error_format(error, ERROR_USAGE,
			     "--table takes a file that holds the lines, or - for standard input");
	else if (fd < 0 || fstat(fd, &file) < 0)
		error_format_errno(error, errno, "cannot open the table %s", name);
	else if (store_same_file(&graph->input, &file))
		error_format(error, ERROR_USAGE,
			     "the table and the data cannot both come from %s; put one in a file",
			     name);
	else /* One byte beyond the limit tells the parser that it is passed. */
		text = secret_read(fd, name, TABLE_TEXT_MAX_BYTES + 1, false, error);
	if (!is_standard && fd >= 0)
		close(fd);
	return text;
}

/* The kernel's name for it, which is also its node's. Empty if there is no such device. */
static void name_device(unsigned major, unsigned minor, char *path, size_t path_bytes)
{
	char line[PATH_MAX];
	FILE *facts;

	snprintf(line, sizeof(line), "/sys/dev/block/%u:%u/uevent", major, minor);
	facts = fopen(line, "re");
	while (facts && fgets(line, sizeof(line), facts)) {
		const char *name = line + strlen("DEVNAME=");

		if (strncmp(line, "DEVNAME=", strlen("DEVNAME=")) == 0)
			snprintf(path, path_bytes, "/dev/%.*s", (int)strcspn(name, "\n"), name);
	}
	if (facts)
		fclose(facts);
}

/* After a restart, or on another machine, a number can be another disk's. So it is only read. */
static int resolve_number(struct graph *graph, struct node *node, struct error *error)
{
	const char *number = node->store->image;
	const char *colon = number + strspn(number, "0123456789");
	const unsigned major = (unsigned)min_u64(strtoull(number, NULL, 10), UINT_MAX);
	unsigned minor;
	struct stat file;
	char *path;

	if (colon == number || *colon != ':' || !field_is_digits(colon + 1))
		return 0;
	path = arena_allocate(&graph->arena, 1, NAME_MAX, error);
	if (!path)
		return -1;
	minor = (unsigned)min_u64(strtoull(colon + 1, NULL, 10), UINT_MAX);
	name_device(major, minor, path, NAME_MAX);
	if (stat(path, &file) < 0 || !S_ISBLK(file.st_mode) ||
	    file.st_rdev != makedev(major, minor))
		return error_set(
			error, ERROR_UNSUPPORTED,
			"the device '%s' is the number of no block device here; put a path "
			"or a table's name in its place",
			number);
	if (!graph->read_only)
		return error_set(error, ERROR_USAGE,
				 "the device '%s' is %s now, but numbers change, so it is not "
				 "written to; put the path in its place, or give --read-only",
				 number, path);
	node->name = node->store->image = path;
	return 0;
}

/* Lines with no name are called after the file. */
static int settle_names(struct graph *graph, struct node *top, const char *name,
			struct error *error)
{
	struct node_list list;
	int status = graph_walk(graph, top, NULL, &list, error);

	for (size_t i = 0; status == 0 && i < list.count; i++) {
		struct node *node = list.nodes[i];

		if (!node->name)
			node->name = name;
		if (node->store && resolve_number(graph, node, error) < 0)
			status = node_blame(node, error);
	}
	free(list.nodes);
	return status;
}

struct node *table_load(struct graph *graph, const char *path, const char *name,
			struct error *error)
{
	const char *file_name = strcmp(path, "-") == 0 ? "standard input" : path;
	struct secret *text =
		graph_keep_key(graph, read_text(graph, path, file_name, error), error);
	struct node *top =
		text ? table_parse(graph, (char *)text->bytes, text->length, name, error) : NULL;

	return top && settle_names(graph, top, file_name, error) == 0 ? top : NULL;
}
