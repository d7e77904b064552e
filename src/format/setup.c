/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "format/setup.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <json.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct node *setup_open_file(struct setup *setup, const char *name, bool read_only,
			     struct error *error)
{
	struct node *node = graph_add_store(&setup->graph, name, read_only, error);

	return node && graph_open(&setup->graph, node, error) ? node_resolve(node) : NULL;
}

static int read_secret(struct setup_file *file, int fd, size_t most_bytes, struct arena *arena,
		       struct error *error)
{
	const struct secret *secret =
		secret_keep(arena, secret_read(fd, file->path, most_bytes, false, error), error);

	if (!secret)
		return -1;
	file->bytes = secret->bytes;
	file->length = secret->length;
	return 0;
}

static int read_public(struct setup_file *file, int fd, size_t most_bytes, struct arena *arena,
		       struct error *error)
{
	file->bytes = arena_adopt(arena, malloc(most_bytes), free, error);
	if (!file->bytes)
		return error_no_memory(error);
	while (file->length < most_bytes) {
		const ssize_t count = TEMP_FAILURE_RETRY(
			read(fd, file->bytes + file->length, most_bytes - file->length));

		if (count <= 0)
			return count ? error_set_errno(error, errno, "cannot read %s", file->path)
				     : 0;
		file->length += (size_t)count;
	}
	return 0;
}

const struct setup_file *setup_read_file(struct setup *setup, const char *path, size_t most_bytes,
					 bool is_secret, struct error *error)
{
	struct arena *arena = &setup->graph.arena;
	struct setup_file *file = setup->read_files;
	int fd, status;

	while (file && strcmp(file->path, path) != 0)
		file = file->next;
	if (file)
		return file;
	file = arena_allocate(arena, 1, sizeof(*file), error);
	if (!file)
		return NULL;
	*file = (struct setup_file){.next = setup->read_files, .path = path};
	fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
	if (fd < 0) {
		error_format_errno(error, errno, "cannot open %s", path);
		return NULL;
	}
	status = (is_secret ? read_secret : read_public)(file, fd, most_bytes + 1, arena, error);
	close(fd);
	if (status == 0 && file->length > most_bytes)
		status = error_set(error, ERROR_USAGE, "%s is over the limit of %zu bytes", path,
				   most_bytes);
	if (status < 0)
		return NULL;
	setup->read_files = file;
	return file;
}

struct output *setup_add_output(struct setup *setup, const char *name, bool in_place,
				struct error *error)
{
	const struct store_options options = {.timeout_seconds =
						      setup->graph.store_timeout_seconds};
	struct output *output;
	struct stat file;

	assert(setup->output_count < OUTPUTS_MAX);
	if (!store_is_path(name))
		output = output_open_remote(setup->graph.context.engine, name, &options, error);
	else if (stat(name, &file) == 0 && setup_check_distinct(setup, &file, name, error) < 0)
		return NULL;
	else
		output = output_open(name, in_place, &setup->hooks, error);
	if (output)
		setup->outputs[setup->output_count++] = output;
	return output;
}

static const char *place_of(const struct output *output)
{
	return output->path ? output->path : output->name;
}

int setup_check_output(const struct setup *setup, const struct output *output, struct error *error)
{
	if (output->kind == OUTPUT_STREAM)
		return error_set(error, ERROR_UNSUPPORTED,
				 "%s is neither a regular file nor a block device", output->name);
	/* An empty file, such as mktemp makes, has nothing to lose. */
	if (!setup_is_forced(setup) && (output->kind == OUTPUT_DEVICE || output->old_bytes > 0))
		return error_set(error, ERROR_USAGE,
				 "%s already exists; give --force to overwrite it", output->name);
	for (unsigned i = 0; setup->outputs[i] != output; i++) {
		if (strcmp(place_of(setup->outputs[i]), place_of(output)) == 0)
			return error_set(error, ERROR_USAGE,
					 "%s is the same file as %s; name another file",
					 output->name, setup->outputs[i]->name);
	}
	return 0;
}

struct node *setup_create_file(struct setup *setup, const char *name, uint64_t size_bytes,
			       struct error *error)
{
	struct output *output = setup_add_output(setup, name, false, error);

	if (!output || setup_check_output(setup, output, error) < 0)
		return NULL;
	return graph_adopt_store(
		&setup->graph, name,
		output_start(output, setup->graph.context.engine, size_bytes, false, error), error);
}

bool setup_overwrites_device(const struct setup *setup)
{
	for (unsigned i = 0; i < setup->output_count; i++) {
		if (setup->outputs[i]->kind == OUTPUT_DEVICE)
			return true;
	}
	return false;
}

/* New names come first, since only they can be taken back if a later one fails. */
static int give_names(struct setup *setup, struct error *error)
{
	static const enum output_kind order[] = {OUTPUT_NEW, OUTPUT_REPLACED, OUTPUT_NEW_DISK};
	const char *new_paths[OUTPUTS_MAX];
	unsigned new_count = 0;
	int status = 0;

	for (size_t turn = 0; turn < ARRAY_LENGTH(order); turn++) {
		for (unsigned i = 0; status == 0 && i < setup->output_count; i++) {
			struct output *output = setup->outputs[i];

			if (output->kind != order[turn])
				continue;
			status = output_publish(output, error);
			if (status == 0 && output->kind == OUTPUT_NEW)
				new_paths[new_count++] = output->path;
		}
	}
	while (status < 0 && new_count > 0)
		unlink(new_paths[--new_count]);
	return status;
}

/* Signals wait, so that an image and its detached header appear together. */
int setup_publish(struct setup *setup, struct error *error)
{
	sigset_t all, before;
	int status;

	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, &before);
	status = give_names(setup, error);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	for (unsigned i = 0; status == 0 && i < setup->output_count; i++)
		status = output_sync_name(setup->outputs[i], error);
	return status;
}

/* Options that say so, such as those of verity's tree and FEC, may name one file. */
static bool may_share(const struct options *options, const char *name,
		      const struct option_setting *setting)
{
	for (unsigned i = 0; setting->spec->shares_file && i < options->count; i++) {
		if (options->settings[i].value.text == name)
			return options->settings[i].spec->shares_file;
	}
	return false;
}

int setup_check_distinct(const struct setup *setup, const struct stat *file, const char *name,
			 struct error *error)
{
	const char *other = NULL, *dashes = "";
	struct stat standard;
	bool is_standard_input;

	/* A terminal or a socket can be read and written at once, with no harm to either side. */
	if (!S_ISREG(file->st_mode) && !S_ISBLK(file->st_mode))
		return 0;
	is_standard_input = setup->hooks.owns_process && fstat(STDIN_FILENO, &standard) == 0 &&
			    store_same_file(&standard, file);
	if (is_standard_input)
		other = "standard input, which may hold a passphrase";
	for (unsigned i = 0; i < setup->options.count; i++) {
		const struct option_setting *setting = &setup->options.settings[i];
		const char *path = setting->value.text;

		if (option_is_path(setting->spec) && !setting->spec->is_data && path != name &&
		    !may_share(&setup->options, name, setting) &&
		    (strcmp(path, "-") == 0 ? is_standard_input : store_names_file(path, file))) {
			other = setting->spec->name;
			dashes = "--";
		}
	}
	for (unsigned i = 0; i <= setup_file_count(setup); i++) {
		if (i == 0 ? store_same_file(&setup->graph.input, file)
			   : setup->images[i - 1] != name &&
				     store_names_file(setup->images[i - 1], file)) {
			other = i == 0 ? "the input" : "the image";
			dashes = "";
		}
	}
	if (other)
		return error_set(error, ERROR_USAGE,
				 "%s is the same file as %s%s; name another file", name, dashes,
				 other);
	return 0;
}

int setup_set_output(struct setup *setup, const struct stat *file, const char *name,
		     struct error *error)
{
	setup->graph.output = *file;
	return setup_check_distinct(setup, file, name, error);
}

int setup_guard_standard_output(struct setup *setup, struct error *error)
{
	struct stat file;

	if (!setup->hooks.owns_process || fstat(STDOUT_FILENO, &file) < 0)
		return 0;
	return setup_set_output(setup, &file, "standard output", error);
}

int setup_record(const struct setup *setup, const char *list, struct json_object *object,
		 bool is_whole, struct error *error)
{
	int status = object && is_whole ? 0 : error_no_memory(error);

	if (status == 0 && setup->hooks.record)
		status = setup->hooks.record(setup->hooks.context, list, object, error);
	json_object_put(object);
	return status;
}

int setup_record_list(const struct setup *setup, const char *list, struct error *error)
{
	return setup->hooks.record ? setup->hooks.record(setup->hooks.context, list, NULL, error)
				   : 0;
}
