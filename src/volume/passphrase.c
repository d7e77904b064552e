/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "volume/passphrase.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "volume/store.h"

struct key_file {
	int fd;
	const char *name;
	uint64_t offset_bytes;
	uint64_t exact_bytes; /* 0: all that there is. */
	bool is_raw;	      /* It holds a key of exact_bytes, not a passphrase. */
	bool one_line;
	bool ended; /* The end of the file was reached. */
	struct secret *buffer;
	size_t used_bytes;
};

/* Without a prompt, standard input belongs to a program that has the library in it. */
static bool is_standard_input(const struct layer *layer, const char *path)
{
	return layer->request->hooks.prompt && (!path || strcmp(path, "-") == 0);
}

bool passphrase_is_typed(const struct layer *layer)
{
	return is_standard_input(layer, layer->options[OPTION_KEY_FILE].text) &&
	       isatty(STDIN_FILENO);
}

static int make_room(struct key_file *file, size_t limit_bytes, struct error *error)
{
	struct secret *larger;

	if (file->used_bytes < file->buffer->length)
		return 0;
	larger = secret_new(min_u64(2 * file->used_bytes, limit_bytes), error);
	if (!larger)
		return -1;
	memcpy(larger->bytes, file->buffer->bytes, file->used_bytes);
	secret_free(file->buffer);
	file->buffer = larger;
	return 0;
}

/* Returns how much arrived after the bytes in use, which is 0 at the end, or -1. */
static ssize_t read_some(struct key_file *file, uint64_t most_bytes, struct error *error)
{
	size_t length = min_u64(most_bytes, file->buffer->length - file->used_bytes);
	ssize_t got =
		TEMP_FAILURE_RETRY(read(file->fd, file->buffer->bytes + file->used_bytes, length));

	if (got < 0)
		return error_set_errno(error, errno, "cannot read the passphrase from %s",
				       file->name);
	file->ended = got == 0;
	return got;
}

static int skip(struct key_file *file, uint64_t length_bytes, struct error *error)
{
	if (length_bytes == 0)
		return 0;
	/* The last byte is read even where seeking works, to learn that it exists. */
	if (lseek(file->fd, (off_t)length_bytes - 1, SEEK_CUR) >= 0)
		length_bytes = 1;
	while (length_bytes > 0) {
		ssize_t got = read_some(file, length_bytes, error);

		if (got < 0)
			return -1;
		if (got == 0)
			return error_set(error, ERROR_USAGE,
					 "--keyfile-offset is beyond the end of %s", file->name);
		length_bytes -= (uint64_t)got;
	}
	return 0;
}

/* A line is read byte by byte: what follows it belongs to the next reader. */
static int fill(struct key_file *file, size_t limit_bytes, struct error *error)
{
	while (file->used_bytes < limit_bytes) {
		ssize_t got;

		if (make_room(file, limit_bytes, error) < 0)
			return -1;
		got = read_some(file, file->one_line ? 1 : limit_bytes - file->used_bytes, error);
		if (got <= 0)
			return (int)got;
		if (file->one_line && file->buffer->bytes[file->used_bytes] == '\n')
			return 0;
		file->used_bytes += (size_t)got;
	}
	return 0;
}

static int read_key(struct key_file *file, bool is_regular, struct error *error)
{
	uint64_t exact_bytes = file->exact_bytes;

	if (skip(file, file->offset_bytes, error) < 0 ||
	    fill(file, exact_bytes ? exact_bytes : PASSPHRASE_MAX_BYTES + 1, error) < 0)
		return -1;
	if (file->is_raw && file->used_bytes < exact_bytes)
		return error_set(error, ERROR_USAGE,
				 "the key has %" PRIu64
				 " bytes, but %s gave only %zu; it must hold "
				 "the raw key",
				 exact_bytes, file->name, file->used_bytes);
	/* An empty pipe is a command that failed, not an empty passphrase. */
	if (file->used_bytes == 0 && file->ended && !is_regular)
		return error_set(error, ERROR_USAGE,
				 "%s holds no passphrase; give one there, or name a file with "
				 "--key-file",
				 file->name);
	if (file->used_bytes < exact_bytes)
		return error_set(error, ERROR_USAGE,
				 "--keyfile-size is %" PRIu64 ", but %s gave only %zu bytes",
				 exact_bytes, file->name, file->used_bytes);
	if (!exact_bytes && file->used_bytes > PASSPHRASE_MAX_BYTES)
		return error_set(error, ERROR_USAGE,
				 "the key in %s is longer than %" PRIu64
				 " MiB; say how much to use with --keyfile-size",
				 file->name, PASSPHRASE_MAX_BYTES / MIB);
	file->buffer->length = file->used_bytes;
	return 0;
}

static struct secret *ask(const struct layer *layer, bool is_new, struct error *error)
{
	const struct volume_hooks *hooks = &layer->request->hooks;

	if (layer->options[OPTION_KEYFILE_OFFSET].number) {
		error_format(
			error, ERROR_USAGE,
			"--keyfile-offset does not apply to a typed passphrase; give --key-file");
		return NULL;
	}
	return hooks->prompt(hooks->context, layer->lower->name, is_new, error);
}

static struct secret *read_from(struct key_file *file, const struct layer *layer, bool is_new,
				struct error *error)
{
	const struct stat *input = layer->request->input;
	struct stat status = {0};
	bool is_regular;

	/* Only a regular file that was opened here has a position of its own. */
	fstat(file->fd, &status);
	is_regular = S_ISREG(status.st_mode) && file->fd != STDIN_FILENO;
	if (input && !is_regular && store_same_file(input, &status)) {
		error_format(error, ERROR_USAGE,
			     "the passphrase and the data cannot both come from %s; put one in a "
			     "file, such as with --key-file FILE",
			     file->name);
		return NULL;
	}
	if (!file->is_raw && passphrase_is_typed(layer))
		return ask(layer, is_new, error);
	if (isatty(file->fd)) {
		error_format(error, ERROR_USAGE, "%s is a terminal; %s", file->name,
			     file->is_raw ? "name a file that holds the key"
					  : "leave out --key-file to be asked");
		return NULL;
	}
	file->buffer = secret_new(4 * KIB, error);
	if (file->buffer && read_key(file, is_regular, error) == 0)
		return file->buffer;
	secret_free(file->buffer);
	return NULL;
}

static struct secret *copy_key(const struct key_file *file, const struct secret *key,
			       struct error *error)
{
	size_t length = file->is_raw ? file->exact_bytes : key->length;
	struct secret *copy;

	if (file->offset_bytes || (file->exact_bytes && !file->is_raw)) {
		error_format(error, ERROR_USAGE,
			     "--keyfile-offset and --keyfile-size do not apply to a key in memory; "
			     "give just its bytes");
		return NULL;
	}
	if (key->length < length) {
		error_format(error, ERROR_USAGE, "the key has %zu bytes, but only %zu were given",
			     length, key->length);
		return NULL;
	}
	copy = secret_new(length, error);
	if (copy)
		memcpy(copy->bytes, key->bytes, length);
	return copy;
}

static struct secret *read_option(struct key_file *file, const struct layer *layer,
				  enum option_id option, bool is_new, struct error *error)
{
	const char *path = layer->options[option].text;
	struct secret *secret;

	if (layer->options[option].key)
		return copy_key(file, layer->options[option].key, error);
	if (is_standard_input(layer, path)) {
		file->name = "standard input";
		file->fd = STDIN_FILENO;
		return read_from(file, layer, is_new, error);
	}
	if (!path) {
		error_format(error, ERROR_USAGE, "a passphrase is needed; give --key-file");
		return NULL;
	}
	file->name = path;
	file->fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
	if (file->fd < 0) {
		error_format_errno(error, errno, "cannot open the key file %s", path);
		return NULL;
	}
	secret = read_from(file, layer, is_new, error);
	close(file->fd);
	return secret;
}

/* Such as `echo "$UNSET"` gives. */
static bool is_blank(const struct secret *passphrase)
{
	for (size_t i = 0; i < passphrase->length; i++) {
		if (!isspace(passphrase->bytes[i]))
			return false;
	}
	return true;
}

struct secret *passphrase_read(const struct layer *layer, bool is_new, struct error *error)
{
	const char *path = layer->options[OPTION_KEY_FILE].text;
	struct key_file file = {.offset_bytes = layer->options[OPTION_KEYFILE_OFFSET].number,
				.exact_bytes = layer->options[OPTION_KEYFILE_SIZE].number,
				.one_line = !path};
	struct secret *passphrase = read_option(&file, layer, OPTION_KEY_FILE, is_new, error);

	if (!passphrase || !is_new || !is_blank(passphrase) ||
	    option_given(layer->options[OPTION_FORCE_PASSWORD]))
		return passphrase;
	error_format(error, ERROR_USAGE,
		     "the passphrase is empty or blank, so anyone could open %s; give another, or "
		     "--force-password",
		     layer->lower->name);
	secret_free(passphrase);
	return NULL;
}

struct secret *passphrase_read_key(const struct layer *layer, enum option_id option,
				   size_t key_bytes, struct error *error)
{
	struct key_file file = {.exact_bytes = key_bytes, .is_raw = true};

	if (option == OPTION_KEY_FILE)
		file.offset_bytes = layer->options[OPTION_KEYFILE_OFFSET].number;
	return read_option(&file, layer, option, false, error);
}
