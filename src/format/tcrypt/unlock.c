/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "format/tcrypt/unlock.h"

#include <dirent.h>
#include <errno.h>
#include <isa-l/crc.h>
#include <stdio.h>
#include <sys/stat.h>

#include "block/blocking.h"
#include "format/probe/noise.h"
#include "format/tcrypt/search.h"
#include "keys/key_file.h"

/* Key files go into a pool of the first size, or of the second if the passphrase is longer. */
#define SHORT_POOL_BYTES 64
#define POOL_BYTES 128
#define KEY_FILE_USED_BYTES MIB

/* The volume's own options, or those for the hidden volume that is to be protected. */
struct tcrypt_spellings {
	const char *hash, *pim, *key_file;
	const char *advice; /* For a wrong passphrase. */
};

struct tcrypt_unlocking {
	const struct tcrypt_spellings *spellings;
	struct tcrypt_search search;
	struct tcrypt_header *header;
	struct secret *pool; /* NULL if there are no key files. */
	bool has_tried;
};

static int read_candidate(struct device *device, uint64_t offset_bytes, size_t index,
			  struct tcrypt_search *search, struct error *error)
{
	/* An offset that is counted back from the end of a small device has wrapped round. */
	if (offset_bytes > device->size_bytes || device->size_bytes - offset_bytes < SECTOR_BYTES)
		return 0;
	if (device_read(device, offset_bytes, search->sectors[index], SECTOR_BYTES, error) < 0)
		return -1;
	search->has_sector[index] = sector_looks_random(search->sectors[index]);
	return 0;
}

static int read_candidates(struct device *device, bool is_backup, struct tcrypt_search *search,
			   struct error *error)
{
	const uint64_t end_bytes = device->size_bytes;
	uint64_t offset_bytes = search->is_hidden ? TCRYPT_HIDDEN_OFFSET : 0;

	if (search->is_system)
		offset_bytes = TCRYPT_SYSTEM_OFFSET;
	else if (is_backup)
		offset_bytes = end_bytes - (search->is_hidden ? TCRYPT_HIDDEN_BACKUP_BACK_BYTES
							      : TCRYPT_BACKUP_BACK_BYTES);
	if (read_candidate(device, offset_bytes, 0, search, error) < 0 ||
	    (search->is_hidden && !is_backup &&
	     read_candidate(device, end_bytes - TCRYPT_OLD_HIDDEN_BACK_BYTES, 1, search, error) <
		     0))
		return -1;
	if (search->has_sector[0] || search->has_sector[1])
		return 0;
	return error_set(error, ERROR_UNSUPPORTED,
			 "there is no %sTrueCrypt or VeraCrypt header, which would look random; %s",
			 search->is_hidden ? "hidden " : "",
			 search->is_system
				 ? "a system's is before the first partition, so give the "
				   "whole disk, or name it with --header"
			 : is_backup ? "volumes from before TrueCrypt 6 have no backup"
				     : "give --tcrypt-backup if it was overwritten, or "
				       "--tcrypt-system for a disk that Windows starts from");
}

/* After each byte, the state of a CRC is added to the next four bytes of the pool. */
static void add_to_pool(uint8_t *pool, const struct secret *file)
{
	uint32_t crc = 0;

	for (size_t i = 0; i < file->length; i++) {
		crc = crc32_gzip_refl_base(crc, file->bytes + i, 1);
		for (size_t j = 0; j < 4; j++)
			pool[(4 * i + j) % POOL_BYTES] += (uint8_t)(~crc >> (24 - 8 * j));
	}
	secret_wipe_traces();
}

static int add_key_file(struct layer *layer, struct option_value value, struct secret *pool,
			struct error *error)
{
	const struct key_request request = layer_key_request(layer);
	struct secret *file = key_file_read_start(&request, value, KEY_FILE_USED_BYTES, error);

	if (!file)
		return -1;
	add_to_pool(pool->bytes, file);
	secret_free(file);
	return 0;
}

/* As in VeraCrypt, a folder stands for the files in it, but for those that start with a dot. */
static int add_key_folder(struct layer *layer, DIR *folder, const char *name, struct secret *pool,
			  struct error *error)
{
	const struct dirent *entry;
	bool has_file = false;

	while (errno = 0, entry = readdir(folder)) {
		const char *path;
		struct stat file;

		if (entry->d_name[0] == '.' ||
		    (fstatat(dirfd(folder), entry->d_name, &file, 0) == 0 &&
		     !S_ISREG(file.st_mode)))
			continue;
		path = arena_print(&layer->graph->arena, error, "%s/%s", name, entry->d_name);
		if (!path ||
		    add_key_file(layer, (struct option_value){.text = path}, pool, error) < 0)
			return -1;
		has_file = true;
	}
	if (errno)
		return error_set_errno(error, errno, "cannot list the key files in %s", name);
	return has_file ? 0 : error_set(error, ERROR_USAGE, "the folder %s has no key file", name);
}

static int read_key_files(struct layer *layer, struct tcrypt_unlocking *unlocking,
			  struct error *error)
{
	int status = 0;

	for (unsigned i = 0; status == 0 && i < layer->options.count; i++) {
		const struct option_value value = layer->options.settings[i].value;
		DIR *folder;

		if (strcmp(layer->options.settings[i].spec->name, unlocking->spellings->key_file) !=
		    0)
			continue;
		if (!unlocking->pool)
			unlocking->pool = secret_new(POOL_BYTES, error);
		if (!unlocking->pool)
			return -1;
		folder = value.key ? NULL : opendir(value.text);
		status = folder ? add_key_folder(layer, folder, value.text, unlocking->pool, error)
				: add_key_file(layer, value, unlocking->pool, error);
		if (folder)
			closedir(folder);
	}
	return status;
}

static int prepare(struct layer *layer, struct device *device, struct tcrypt_unlocking *unlocking,
		   struct error *error)
{
	struct tcrypt_search *search = &unlocking->search;

	search->scheduler = device->engine->scheduler;
	search->hooks = &layer->setup->hooks;
	search->hash = layer_option(layer, unlocking->spellings->hash).text;
	search->pim = (uint32_t)layer_option(layer, unlocking->spellings->pim).number;
	search->skips_veracrypt = layer_has(layer, "disable-veracrypt");
	if (tcrypt_check_search(search, error) < 0 ||
	    read_candidates(device, layer_has(layer, "tcrypt-backup"), search, error) < 0)
		return -1;
	return read_key_files(layer, unlocking, error);
}

static struct secret *mix_with_pool(const struct secret *passphrase, const struct secret *pool,
				    struct error *error)
{
	struct secret *mixed = secret_new(
		passphrase->length > SHORT_POOL_BYTES ? POOL_BYTES : SHORT_POOL_BYTES, error);

	for (size_t i = 0; mixed && i < POOL_BYTES; i++)
		mixed->bytes[i % mixed->length] +=
			(uint8_t)(pool->bytes[i] +
				  (i < passphrase->length ? passphrase->bytes[i] : 0));
	return mixed;
}

static int try_exactly(struct tcrypt_unlocking *unlocking, const struct secret *passphrase,
		       struct error *error)
{
	struct secret *mixed = NULL;
	int opened;

	unlocking->has_tried = true;
	if (passphrase->length > POOL_BYTES) {
		error_format(error, ERROR_DENIED,
			     "the passphrase is wrong: none has more than %d bytes (a key file in "
			     "TrueCrypt's sense goes after --%s)",
			     POOL_BYTES, unlocking->spellings->key_file);
		return 0;
	}
	if (unlocking->pool) {
		passphrase = mixed = mix_with_pool(passphrase, unlocking->pool, error);
		if (!mixed)
			return -1;
	}
	opened = tcrypt_search(&unlocking->search, passphrase, unlocking->header, error);
	secret_free(mixed);
	if (!opened)
		error_format(error, ERROR_DENIED, "%s%s", unlocking->spellings->advice,
			     unlocking->search.hash || unlocking->search.ciphers
				     ? ", and only the hash or cipher that you named was tried"
				     : "");
	return opened;
}

/* These passphrases are typed, so a file's line ending and byte order mark are hardly part of one.
 */
static int try_passphrase(void *context, const struct secret *passphrase, struct error *error)
{
	const size_t mark_bytes = strlen(BYTE_ORDER_MARK);
	struct secret line = {.bytes = passphrase->bytes, .length = passphrase->length};
	int opened;

	if (line.length >= mark_bytes && memcmp(line.bytes, BYTE_ORDER_MARK, mark_bytes) == 0) {
		line.bytes += mark_bytes;
		line.length -= mark_bytes;
	}
	while (line.length &&
	       (line.bytes[line.length - 1] == '\n' || line.bytes[line.length - 1] == '\r'))
		line.length--;
	opened = try_exactly(context, &line, error);
	if (opened || line.length == passphrase->length)
		return opened;
	return passphrase->length > POOL_BYTES ? 0 : try_exactly(context, passphrase, error);
}

/* Key files need no passphrase beside them. So if none was given, the empty one is tried. */
static int try_empty(struct tcrypt_unlocking *unlocking, struct error *error)
{
	struct error other;
	int opened;

	if (!unlocking->pool || unlocking->has_tried || error->kind != ERROR_USAGE)
		return -1;
	opened = try_exactly(unlocking, &(struct secret){0}, &other);
	if (opened < 0)
		*error = other;
	return opened > 0 ? 0 : -1;
}

int tcrypt_unlock(struct layer *layer, struct device *device, struct tcrypt_header *header,
		  struct error *error)
{
	static const struct tcrypt_spellings spellings = {
		"hash", "veracrypt-pim", "tcrypt-keyfile",
		"the passphrase is wrong, or this is no TrueCrypt or VeraCrypt volume; some also "
		"need --veracrypt-pim, --tcrypt-keyfile, --tcrypt-hidden or --tcrypt-system"};
	struct key_request request = layer_key_request(layer);
	const char *cipher = layer_option(layer, "cipher").text;
	struct tcrypt_unlocking unlocking = {&spellings,
					     {.is_system = layer_has(layer, "tcrypt-system"),
					      .is_hidden = layer_has(layer, "tcrypt-hidden")},
					     .header = header};
	int status;

	if (cipher && cascade_parse_ciphers(cipher, &unlocking.search.ciphers, error) < 0)
		return error_prefix(error, "--cipher");
	request.ignores_line_ending = true;
	status = prepare(layer, device, &unlocking, error);
	if (status == 0 && key_unlock(&request, try_passphrase, &unlocking, error) < 0)
		status = try_empty(&unlocking, error);
	secret_free(unlocking.pool);
	return status;
}

int tcrypt_unlock_protected(struct layer *layer, struct device *device,
			    struct tcrypt_header *header, struct error *error)
{
	static const struct tcrypt_spellings spellings = {
		"protection-hash", "protection-pim", "protection-keyfile",
		"the passphrase is wrong, or there is no hidden volume; some also need "
		"--protection-pim or --protection-keyfile"};
	struct tcrypt_unlocking unlocking = {&spellings, {.is_hidden = true}, .header = header};
	struct credentials credentials = {&layer->setup->hooks, .input = &layer->graph->input};
	/* It is asked for as any other passphrase is, by options of its own. */
	struct option_setting setting = {option_spec_find(layer->format->options, "key-file"),
					 .value = layer_option(layer, "protect-hidden")};
	const struct options options = {&setting, 1};
	char name[ERROR_MESSAGE_BYTES];
	const struct key_request request = {&credentials, &options, name,
					    .ignores_line_ending = true};
	int status = prepare(layer, device, &unlocking, error);

	snprintf(name, sizeof(name), "the hidden volume in %s", layer->lower->name);
	if (status == 0 && key_unlock(&request, try_passphrase, &unlocking, error) < 0)
		status = try_empty(&unlocking, error);
	credentials_forget(&credentials);
	secret_free(unlocking.pool);
	return status < 0 ? error_prefix(error, "--protect-hidden") : 0;
}
