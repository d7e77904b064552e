/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Reading one passphrase or key, by cryptsetup's rules. */
#include "keys/key_file.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "store/store.h"

struct key_file {
	struct option_value value;
	int fd;
	const char *name;
	uint64_t offset_bytes;
	uint64_t exact_bytes; /* 0: all that there is. */
	bool is_raw;	      /* It holds a key of exact_bytes, not a passphrase. */
	bool may_be_short;    /* A raw one that need not have as many. */
	bool is_further;      /* Its options are --new-keyfile and so on. */
};

static const char *option_of(const struct key_file *file)
{
	return file->is_further ? "--new-keyfile" : "--key-file";
}

/* What comes before -offset and -size. */
static const char *stem_of(const struct key_file *file)
{
	return file->is_further ? "--new-keyfile" : "--keyfile";
}

static bool is_standard_input(const struct hooks *hooks, const char *path)
{
	return hooks->owns_process && (!path || strcmp(path, "-") == 0);
}

static bool is_typed(const struct hooks *hooks, const char *path)
{
	return hooks->prompt &&
	       (hooks->owns_process ? is_standard_input(hooks, path) && isatty(STDIN_FILENO)
				    : !path);
}

bool key_is_typed(const struct key_request *request)
{
	return is_typed(request->credentials->hooks, option(request->options, "key-file").text);
}

static int skip(const struct key_file *file, struct error *error)
{
	uint64_t left_bytes = file->offset_bytes;

	/* The last byte is read even where seeking works, to learn that it exists. */
	if (left_bytes && lseek(file->fd, (off_t)left_bytes - 1, SEEK_CUR) >= 0)
		left_bytes = 1;
	while (left_bytes) {
		struct secret *skipped = secret_read(file->fd, file->name,
						     min_u64(left_bytes, 32 * KIB), false, error);
		const size_t got = skipped ? skipped->length : 0;

		if (skipped && !got)
			error_format(error, ERROR_USAGE, "%s-offset is beyond the end of %s",
				     stem_of(file), file->name);
		secret_free(skipped);
		if (!got)
			return -1;
		left_bytes -= got;
	}
	return 0;
}

static int check_length(const struct key_file *file, struct secret *key, bool is_regular,
			struct error *error)
{
	if (file->may_be_short && (key->length || is_regular))
		return 0;
	if (file->may_be_short)
		return error_set(error, ERROR_USAGE, "%s holds no key", file->name);
	if (file->is_raw && key->length < file->exact_bytes)
		return error_set(error, ERROR_USAGE,
				 "the key has %" PRIu64
				 " bytes, but %s gave only %zu; it must hold the raw key",
				 file->exact_bytes, file->name, key->length);
	/* An empty pipe is a command that failed, not an empty passphrase. */
	if (key->length == 0 && !is_regular)
		return error_set(error, ERROR_USAGE,
				 "%s holds no passphrase; give one there, or name a file with %s",
				 file->name, option_of(file));
	if (!file->value.text && key->length && key->bytes[key->length - 1] == '\n')
		key->length--;
	if (key->length < file->exact_bytes)
		return error_set(error, ERROR_USAGE,
				 "%s-size is %" PRIu64 ", but %s gave only %zu bytes",
				 stem_of(file), file->exact_bytes, file->name, key->length);
	if (!file->exact_bytes && key->length > PASSPHRASE_MAX_BYTES)
		return error_set(error, ERROR_USAGE,
				 "the key in %s is longer than %" PRIu64
				 " MiB; say how much to use with %s-size",
				 file->name, PASSPHRASE_MAX_BYTES / MIB, stem_of(file));
	return 0;
}

static struct secret *read_from(const struct key_request *request, const struct key_file *file,
				bool is_new, struct error *error)
{
	const struct hooks *hooks = request->credentials->hooks;
	struct stat status = {0};
	struct secret *key = NULL;
	bool is_regular;

	/* Only a regular file that was opened here has a position of its own. */
	fstat(file->fd, &status);
	is_regular = S_ISREG(status.st_mode) && file->fd != STDIN_FILENO;
	if (!is_regular && store_same_file(request->credentials->input, &status))
		error_format(error, ERROR_USAGE,
			     "the passphrase and the data cannot both come from %s; put one in a "
			     "file, such as with --key-file FILE",
			     file->name);
	else if (!file->is_raw && is_typed(hooks, file->value.text) && file->offset_bytes)
		error_format(error, ERROR_USAGE,
			     "%s-offset does not apply to a typed passphrase; give %s",
			     stem_of(file), option_of(file));
	else if (!file->is_raw && is_typed(hooks, file->value.text))
		return hooks->prompt(hooks->context, request->name, is_new, error);
	else if (isatty(file->fd) && file->is_raw)
		error_format(error, ERROR_USAGE, "%s is a terminal; name a file that holds the key",
			     file->name);
	else if (isatty(file->fd))
		error_format(error, ERROR_USAGE, "%s is a terminal; leave out %s to be asked",
			     file->name, option_of(file));
	else if (skip(file, error) == 0)
		key = secret_read(file->fd, file->name,
				  file->exact_bytes ? file->exact_bytes : PASSPHRASE_MAX_BYTES + 1,
				  !file->value.text, error);
	if (key && check_length(file, key, is_regular, error) == 0)
		return key;
	secret_free(key);
	return NULL;
}

static struct secret *copy_key(const struct key_file *file, struct error *error)
{
	const struct secret *key = file->value.key;
	size_t length = file->is_raw ? file->exact_bytes : key->length;
	struct secret *copy = NULL;

	if (file->may_be_short)
		length = min_u64(length, key->length);
	if (file->offset_bytes || (file->exact_bytes && !file->is_raw))
		error_format(error, ERROR_USAGE,
			     "%s-offset and %s-size do not apply to a key in memory; "
			     "give just its bytes",
			     stem_of(file), stem_of(file));
	else if (key->length < length)
		error_format(error, ERROR_USAGE, "the key has %zu bytes, but only %zu were given",
			     length, key->length);
	else
		copy = secret_new(length, error);
	if (copy)
		memcpy(copy->bytes, key->bytes, length);
	return copy;
}

static struct secret *read_key(const struct key_request *request, struct key_file *file,
			       bool is_new, struct error *error)
{
	const struct hooks *hooks = request->credentials->hooks;
	const char *path = file->value.text;
	struct secret *key;

	if (file->value.key)
		return copy_key(file, error);
	if (is_standard_input(hooks, path)) {
		file->name = "standard input";
		file->fd = STDIN_FILENO;
		return read_from(request, file, is_new, error);
	}
	if (!path && hooks->prompt)
		return hooks->prompt(hooks->context, request->name, is_new, error);
	if (!path) {
		error_format(error, ERROR_USAGE, "a passphrase is needed; give %s",
			     option_of(file));
		return NULL;
	}
	file->name = path;
	file->fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
	if (file->fd < 0) {
		error_format_errno(error, errno, "cannot open the key file %s", path);
		return NULL;
	}
	key = read_from(request, file, is_new, error);
	close(file->fd);
	return key;
}

struct secret *key_file_read_passphrase(const struct key_request *request,
					struct option_value value, bool is_new, struct error *error)
{
	struct key_file file = {.value = value,
				.offset_bytes = option(request->options, "keyfile-offset").number,
				.exact_bytes = option(request->options, "keyfile-size").number};

	return read_key(request, &file, is_new, error);
}

struct secret *key_file_read_start(const struct key_request *request, struct option_value value,
				   size_t most_bytes, struct error *error)
{
	struct key_file file = {
		.value = value, .exact_bytes = most_bytes, .is_raw = true, .may_be_short = true};

	return read_key(request, &file, false, error);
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

/* Takes the passphrase over, and gives it back if it will do for a new one. */
static struct secret *vet(const struct key_request *request, struct secret *passphrase,
			  struct error *error)
{
	if (!passphrase || !is_blank(passphrase) ||
	    option_given(request->options, "force-password"))
		return passphrase;
	error_format(error, ERROR_USAGE,
		     "the passphrase is empty or blank, so anyone could open %s; give another, or "
		     "--force-password",
		     request->name);
	secret_free(passphrase);
	return NULL;
}

struct secret *key_read_passphrase(const struct key_request *request, bool is_new,
				   struct error *error)
{
	struct secret *passphrase = key_file_read_passphrase(
		request, option(request->options, "key-file"), is_new, error);

	return is_new ? vet(request, passphrase, error) : passphrase;
}

struct secret *key_read_further(const struct key_request *request, const struct options *options,
				struct error *error)
{
	struct key_file file = {.value = option(options, "new-keyfile"),
				.offset_bytes = option(options, "new-keyfile-offset").number,
				.exact_bytes = option(options, "new-keyfile-size").number,
				.is_further = true};
	struct key_request further = *request;
	char name[ERROR_MESSAGE_BYTES];

	snprintf(name, sizeof(name), "the new key of %s", request->name);
	further.name = name;
	return vet(request, read_key(&further, &file, true, error), error);
}

struct secret *key_read_raw(const struct key_request *request, const char *option_name,
			    size_t key_bytes, struct error *error)
{
	struct key_file file = {.value = option(request->options, option_name),
				.exact_bytes = key_bytes,
				.is_raw = true};

	if (strcmp(option_name, "key-file") == 0)
		file.offset_bytes = option(request->options, "keyfile-offset").number;
	return read_key(request, &file, false, error);
}
