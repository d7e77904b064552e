/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "format/container/chain.h"

#include <errno.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/vfs.h>
#include <unistd.h>

#define FILES_MAX (VMDK_EXTENTS_MAX + CHAIN_BACKING_MAX)
/* Linux's limit on one argument of a program. */
#define DESCRIPTION_MAX_BYTES (128 * KIB)

/* One file of the chain, from the top down. */
struct link {
	struct node *file;
	const struct container_kind *kind; /* NULL for raw bytes. */
	struct container *container;
	bool is_writable;
};

const struct container_kind *container_kind_find(const char *name)
{
	static const struct container_kind kinds[] = {
		{"qcow2", "qcow2", qcow2_read}, {"vmdk", "vmdk", vmdk_read},
		{"vhdx", "vhdx", vhdx_read},	{"vhd", "vpc", vhd_read},
		{"vdi", "vdi", vdi_read},
	};

	for (size_t i = 0; i < ARRAY_LENGTH(kinds); i++) {
		if (strcmp(name, kinds[i].name) == 0 || strcmp(name, kinds[i].driver) == 0)
			return &kinds[i];
	}
	return NULL;
}

bool container_named_file(const struct container *container, unsigned index, const char **role,
			  const char **name)
{
	if (container->backing && index-- == 0) {
		*role = "backing file";
		*name = container->backing;
	} else if (container->data_file && index-- == 0) {
		*role = "data file";
		*name = container->data_file;
	} else if (index < container->extent_count) {
		*role = "extent";
		*name = container->extents[index].name ? container->extents[index].name : "(zeros)";
	} else {
		return false;
	}
	return true;
}

static bool names_files(const struct container *container)
{
	return container->backing || container->data_file || container->extent_count;
}

static int refuse_named_files(const struct chain *chain, struct error *error)
{
	char list[ERROR_MESSAGE_BYTES / 2] = "";
	const char *role, *name;
	unsigned unlisted = 0;

	for (unsigned i = 0; container_named_file(&chain->top, i, &role, &name); i++) {
		const size_t used = strlen(list);

		if (i && (unlisted || used + strlen(role) + strlen(name) + 32 > sizeof(list)))
			unlisted++;
		else
			snprintf(list + used, sizeof(list) - used, "%s%s '%s'", i ? ", " : "", role,
				 name);
	}
	if (unlisted)
		snprintf(list + strlen(list), sizeof(list) - strlen(list), ", and %u more",
			 unlisted);
	return error_set(error, ERROR_USAGE,
			 "%s names other files: %s; if you trust it to read and change them, give "
			 "--follow-backing",
			 node_name(chain->layer->input), list);
}

/* A relative name starts from the folder of the file that has it. */
static struct node *open_named(const struct chain *chain, const struct node *by, const char *role,
			       const char *name, bool is_writable, struct error *error)
{
	struct setup *setup = chain->layer->setup;
	const char *image = by->store->image, *slash = strrchr(image, '/');
	const int folder_length = name[0] != '/' && slash ? (int)(slash + 1 - image) : 0;
	const char *path =
		arena_print(&setup->graph.arena, error, "%.*s%s", folder_length, image, name);
	struct node *node = NULL;
	struct stat file;

	if (path && !store_is_path(path))
		path = arena_print(&setup->graph.arena, error, "./%s", path);
	if (!path)
		return NULL;
	if (name[strcspn(name, ":/")] == ':' && stat(path, &file) < 0)
		error_format(error, ERROR_UNSUPPORTED,
			     "there is no file '%s', and only local files are followed", name);
	else if (stat(path, &file) < 0 || setup_check_distinct(setup, &file, path, error) == 0)
		node = setup_open_file(setup, path, !is_writable, error);
	if (!node)
		error_format_prefix(error, "the %s of %s", role, by->name);
	return node;
}

/* Gives the number by which qemu-nbd will know it, or 0. */
static unsigned add_file(struct chain *chain, int fd, const char *name, bool is_writable,
			 struct error *error)
{
	if (chain->image.file_count == FILES_MAX) {
		error_format(error, ERROR_UNSUPPORTED, "%s needs too many files; the limit is %d",
			     node_name(chain->layer->input), FILES_MAX);
		return 0;
	}
	chain->files[chain->image.file_count] = (struct sandbox_file){fd, is_writable, name};
	return QEMU_FIRST_FD + chain->image.file_count++;
}

/* A file in memory has no cache to bypass, and before Linux 6.6 it refuses O_DIRECT. */
static const char *caching_of(const struct chain *chain, int fd)
{
	struct statfs file_system;
	struct stat file;

	return chain->image.direct && fstat(fd, &file) == 0 && S_ISREG(file.st_mode) &&
			       fstatfs(fd, &file_system) == 0 && file_system.f_type == TMPFS_MAGIC
		       ? ",\"cache\":{\"direct\":false}"
		       : "";
}

static int print_file(struct chain *chain, FILE *json, const char *key, int fd, const char *name,
		      bool is_writable, struct error *error)
{
	const unsigned number = add_file(chain, fd, name, is_writable, error);
	struct stat file;

	fprintf(json,
		",\"%s\":{\"driver\":\"%s\",\"locking\":\"off\",\"filename\":\"" QEMU_FILE_FORMAT
		"\"%s}",
		key, fstat(fd, &file) == 0 && S_ISBLK(file.st_mode) ? "host_device" : "file",
		number, caching_of(chain, fd));
	return number ? 0 : -1;
}

static void close_memory_file(void *fd)
{
	close(*(int *)fd);
}

static int make_memory_file(const struct chain *chain, struct error *error)
{
	int *fd = layer_allocate(chain->layer, sizeof(*fd), error);

	if (!fd)
		return -1;
	*fd = memfd_create("vmdk", MFD_CLOEXEC);
	if (*fd < 0)
		return error_set_errno(error, errno, "cannot make a file in memory");
	return arena_adopt(&chain->layer->graph->arena, fd, close_memory_file, error) ? *fd : -1;
}

/* Gives the descriptor of its file, or -1. */
static int add_extent(struct chain *chain, const struct link *link,
		      const struct vmdk_extent *extent, int descriptor_fd, struct error *error)
{
	const bool is_flat = !extent->name || strcmp(extent->type, "FLAT") == 0;
	const struct node *file = link->file;
	unsigned number;
	int fd;

	if (extent->name) {
		file = open_named(chain, file, "extent", extent->name, link->is_writable, error);
		if (!file || vmdk_read_extent(file->device, extent, link->container, error) < 0)
			return -1;
	}
	/* An empty file reads as zeros. */
	fd = extent->name ? file->store->fd : make_memory_file(chain, error);
	number = fd < 0 ? 0 : add_file(chain, fd, file->name, link->is_writable, error);
	if (!number)
		return -1;
	if (dprintf(descriptor_fd, "RW %" PRIu64 " %s \"" QEMU_FILE_FORMAT "\"", extent->sectors,
		    is_flat ? "FLAT" : extent->type, number) < 0 ||
	    dprintf(descriptor_fd, is_flat ? " %" PRIu64 "\n" : "\n", extent->offset_sectors) < 0)
		return error_set_errno(error, errno, "cannot write a file in memory");
	return fd;
}

/* No option overrides the names of extents, so QEMU gets a new descriptor. Gives that, or -1. */
static int rewrite_descriptor(struct chain *chain, const struct link *link, FILE *json,
			      struct error *error)
{
	const struct container *container = link->container;
	const int fd = make_memory_file(chain, error);

	if (fd < 0)
		return -1;
	if (dprintf(fd,
		    "# Disk DescriptorFile\nversion=1\nCID=%" PRIx32 "\nparentCID=%" PRIx32
		    "\ncreateType=\"vmfs\"\n",
		    container->content_id, container->parent_id) < 0)
		return error_set_errno(error, errno, "cannot write a file in memory");
	fputs(",\"extents\":[", json);
	for (unsigned i = 0; i < container->extent_count; i++) {
		const int extent_fd = add_extent(chain, link, &container->extents[i], fd, error);

		if (extent_fd < 0)
			return -1;
		fprintf(json, "%s{\"locking\":\"off\"%s}", i ? "," : "",
			caching_of(chain, extent_fd));
	}
	fputc(']', json);
	return fd;
}

static int heed_damage(const struct chain *chain, const struct link *link, struct error *error)
{
	const struct hooks *hooks = &chain->layer->setup->hooks;

	if (!link->container->damage)
		return 0;
	error_format(error, ERROR_DAMAGED, "%s is damaged: %s%s", link->file->name,
		     link->container->damage,
		     hooks->damaged ? "" : "; 'lamina read --salvage' gives what there is");
	if (!hooks->damaged)
		return -1;
	hooks->damaged(hooks->damage_context, error->message);
	return 0;
}

/* All its members but the backing file, and without the closing brace. */
static int print_link(struct chain *chain, const struct link *link, FILE *json, struct error *error)
{
	const struct container *container = link->container;
	const char *driver = link->kind && !container->is_flat ? link->kind->driver : "raw";
	int fd = link->file->store->fd;

	fprintf(json, "{\"driver\":\"%s\"", driver);
	if (container->is_flat)
		fprintf(json, ",\"size\":%" PRIu64, container->size_bytes);
	/* It would otherwise go by the geometry, and leave out the end of some disks. */
	if (strcmp(driver, "vpc") == 0)
		fputs(",\"force_size_calc\":\"current_size\"", json);
	if (container->is_encrypted)
		fputs(",\"encrypt\":{\"format\":\"luks\",\"key-secret\":\"" QEMU_SECRET "\"}",
		      json);
	chain->is_encrypted |= container->is_encrypted;
	if (container->data_file) {
		const struct node *data =
			open_named(chain, link->file, "data file", container->data_file,
				   link->is_writable, error);

		if (!data || print_file(chain, json, "data-file", data->store->fd, data->name,
					link->is_writable, error) < 0)
			return -1;
	}
	if (container->extent_count)
		fd = rewrite_descriptor(chain, link, json, error);
	if (fd < 0 || heed_damage(chain, link, error) < 0)
		return -1;
	return print_file(chain, json, "file", fd, link->file->name, link->is_writable, error);
}

/* Where its format is not named, a header may be what a guest wrote to a raw disk. */
static int read_backing(const struct chain *chain, const struct link *above, struct link *link,
			struct error *error)
{
	const char *named = above->container->backing_driver, *driver = named;
	struct contents contents;

	if (!named && probe_container(link->file->device, &contents, error) < 0)
		return -1;
	if (!named)
		driver = contents.class && !contents_are_packed(&contents) ? contents.type : "raw";
	link->kind = container_kind_find(driver);
	if (!link->kind && strcmp(driver, "raw") != 0)
		return error_set(
			error, ERROR_UNSUPPORTED,
			"the backing file of %s has the format '%s', which is not supported",
			above->file->name, driver);
	if (link->kind && link->kind->read(link->file->device, &chain->layer->graph->arena,
					   link->container, error) < 0)
		return -1;
	if (!named && names_files(link->container))
		return error_set(
			error, ERROR_UNSUPPORTED,
			"%s does not name the format of its backing file %s, which may be a raw "
			"disk with a guest's %s header; record it with 'qemu-img rebase -u -F'",
			above->file->name, link->file->name, driver);
	if (above->kind->read == vmdk_read &&
	    above->container->parent_id != link->container->content_id)
		return error_set(error, ERROR_DAMAGED,
				 "%s has been changed since %s was made on top of it",
				 link->file->name, above->file->name);
	return 0;
}

/* Moves the link on to its backing file. */
static int descend(struct chain *chain, struct link *link, unsigned depth, struct error *error)
{
	const struct link above = *link;

	if (depth == CHAIN_BACKING_MAX)
		return error_set(error, ERROR_UNSUPPORTED,
				 "the backing files of %s form a loop, or there are more than the "
				 "limit of %d",
				 node_name(chain->layer->input), CHAIN_BACKING_MAX);
	*link = (struct link){
		.container = layer_allocate(chain->layer, sizeof(struct container), error)};
	if (!link->container)
		return -1;
	link->file = open_named(chain, above.file, "backing file", above.container->backing, false,
				error);
	return link->file ? read_backing(chain, &above, link, error) : -1;
}

static int print_chain(struct chain *chain, FILE *json, struct error *error)
{
	struct link link = {chain->layer->input, chain->kind, &chain->top, chain->is_writable};
	unsigned depth = 0;

	fputs("json:", json);
	for (;; depth++) {
		if (print_link(chain, &link, json, error) < 0)
			return -1;
		if (!link.container->backing)
			break;
		fputs(",\"backing\":", json);
		if (descend(chain, &link, depth, error) < 0)
			return -1;
	}
	if (link.kind && (link.kind->read == qcow2_read || link.kind->read == vmdk_read))
		fputs(",\"backing\":null", json);
	for (unsigned i = 0; i <= depth; i++)
		fputc('}', json);
	return 0;
}

int chain_build(struct chain *chain, struct error *error)
{
	struct layer *layer = chain->layer;
	const struct node_store *store = layer->input->store;
	char *text = NULL;
	size_t length;
	FILE *json;
	int status;

	if (names_files(&chain->top) && !option_given(&layer->setup->options, "follow-backing"))
		return refuse_named_files(chain, error);
	chain->is_writable = !store->options.read_only && !chain->top.unwritable;
	chain->files = layer_allocate(
		layer, (names_files(&chain->top) ? FILES_MAX : 1) * sizeof(*chain->files), error);
	json = chain->files ? open_memstream(&text, &length) : NULL;
	if (!json)
		return error_no_memory(error);
	chain->image = (struct qemu_image){chain->kind->driver, .files = chain->files,
					   .direct = store->options.direct};
	status = print_chain(chain, json, error);
	if ((ferror(json) | fclose(json) || !text) && status == 0)
		status = error_no_memory(error);
	if (status == 0 && length >= DESCRIPTION_MAX_BYTES)
		status = error_set(error, ERROR_UNSUPPORTED, "%s needs too many files for qemu-nbd",
				   node_name(layer->input));
	if (status == 0)
		chain->image.description = arena_print(&layer->graph->arena, error, "%s", text);
	free(text);
	/* An extent may have shown this. Discards would show which parts of a secret disk are in
	 * use. */
	chain->is_writable &= !chain->top.unwritable;
	chain->image.discards = !chain->is_encrypted;
	return chain->image.description ? 0 : -1;
}
