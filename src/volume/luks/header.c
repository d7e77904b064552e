/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "volume/luks/header.h"

#include <endian.h>
#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "block/blocking.h"
#include "volume/refuse.h"

#define PRIMARY_MAGIC "LUKS\xba\xbe"
/* What cryptsetup puts in its place while it reencrypts a LUKS1 volume. */
#define REENCRYPTING_MAGIC "LUKS\xde\xad"
#define SECONDARY_MAGIC "SKUL\xba\xbe"

/* Each copy of LUKS2's metadata has a size that is a power of two in this range. */
#define METADATA_MIN_BYTES (16 * KIB)
#define METADATA_MAX_BYTES (4 * MIB)

#define LUKS1_METADATA_BYTES (4 * KIB)

/* The start of either copy. Numbers are big-endian. LUKS1 shares only the magic and the version. */
struct preamble {
	char magic[6];
	uint16_t version;
	uint64_t metadata_bytes;
	/* Among these is a salt, which is new whenever the copy is rebuilt. */
	unsigned char other[240];
	uint64_t offset_bytes;
};

/* What the start of a device shows. */
struct survey {
	struct preamble primary;
	struct preamble secondary;
	uint64_t secondary_offset_bytes; /* 0 if none was found. */
};

/* libcryptsetup starts its back ends, and counts their users, with no lock of its own. */
static pthread_mutex_t globals_lock = PTHREAD_MUTEX_INITIALIZER;

static bool has_magic(const struct preamble *preamble, const char *magic)
{
	return memcmp(preamble->magic, magic, sizeof(preamble->magic)) == 0;
}

static bool is_luks1(const struct survey *survey)
{
	return has_magic(&survey->primary, PRIMARY_MAGIC) && be16toh(survey->primary.version) == 1;
}

/* What lies beyond the device's end reads as zeros. */
static int read_preamble(struct device *device, uint64_t offset_bytes, struct preamble *preamble,
			 struct error *error)
{
	*preamble = (struct preamble){0};
	if (offset_bytes >= device->size_bytes)
		return 0;
	return device_read(device, offset_bytes, preamble,
			   min_u64(sizeof(*preamble), device->size_bytes - offset_bytes), error);
}

/* The second copy follows the first, whose size cannot be trusted, so try each size in turn. */
static int take_survey(struct device *device, struct survey *survey, struct error *error)
{
	*survey = (struct survey){0};
	if (read_preamble(device, 0, &survey->primary, error) < 0)
		return -1;
	if (is_luks1(survey))
		return 0;
	for (uint64_t offset = METADATA_MIN_BYTES; offset <= METADATA_MAX_BYTES; offset *= 2) {
		if (read_preamble(device, offset, &survey->secondary, error) < 0)
			return -1;
		if (has_magic(&survey->secondary, SECONDARY_MAGIC) &&
		    be64toh(survey->secondary.offset_bytes) == offset) {
			survey->secondary_offset_bytes = offset;
			break;
		}
	}
	return 0;
}

static bool shows_luks(const struct survey *survey)
{
	return has_magic(&survey->primary, PRIMARY_MAGIC) ||
	       has_magic(&survey->primary, REENCRYPTING_MAGIC) || survey->secondary_offset_bytes;
}

/* How much of the device libcryptsetup needs in order to load the header. */
static uint64_t metadata_span_bytes(const struct survey *survey)
{
	uint64_t claimed_bytes = be64toh(survey->primary.metadata_bytes);

	if (is_luks1(survey))
		return LUKS1_METADATA_BYTES;
	if (claimed_bytes > METADATA_MAX_BYTES)
		claimed_bytes = 0;
	return 2 *
	       max_u64(METADATA_MIN_BYTES, max_u64(claimed_bytes, survey->secondary_offset_bytes));
}

int luks_header_wipe(struct device *device, struct error *error)
{
	struct survey survey;

	if (take_survey(device, &survey, error) < 0)
		return -1;
	if (!shows_luks(&survey))
		return 0;
	return device_zero(device, 0, min_u64(metadata_span_bytes(&survey), device->size_bytes),
			   error);
}

int luks_check_not_reencrypting(struct device *device, struct error *error)
{
	struct preamble preamble;

	if (read_preamble(device, 0, &preamble, error) < 0)
		return -1;
	if (has_magic(&preamble, REENCRYPTING_MAGIC))
		return error_set(error, ERROR_UNSUPPORTED,
				 "%s: reencryption is unfinished; complete it with 'cryptsetup "
				 "reencrypt', in the folder where it was begun",
				 device->name);
	return 0;
}

static void keep_complaint(int level, const char *message, void *context)
{
	struct luks_header *header = context;
	const char *path = strstr(message, header->path);
	size_t length;

	if (level != CRYPT_LOG_ERROR || header->complaint[0])
		return;
	/* The copy's path would mean nothing to the user. */
	if (path)
		snprintf(header->complaint, sizeof(header->complaint), "%.*s%s%s",
			 (int)(path - message), message,
			 header->device ? header->device->name : "(new)",
			 path + strlen(header->path));
	else
		snprintf(header->complaint, sizeof(header->complaint), "%s", message);
	length = strcspn(header->complaint, "\n");
	if (length > 0 && header->complaint[length - 1] == '.')
		length--;
	header->complaint[length] = '\0';
}

/* It binds a file in memory too. */
static uint64_t file_size_limit_bytes(void)
{
	struct rlimit limit = {.rlim_cur = RLIM_INFINITY};

	getrlimit(RLIMIT_FSIZE, &limit);
	return limit.rlim_cur;
}

int luks_header_explain(const struct luks_header *header, int code, struct error *error)
{
	size_t used = strlen(error->message);

	if (luks_header_bytes(header) == file_size_limit_bytes())
		return error_set(error, ERROR_IO,
				 "the LUKS header is too large for the limit on file size; raise "
				 "'ulimit -f'");
	snprintf(error->message + used, sizeof(error->message) - used, " (libcryptsetup: %s)",
		 header->complaint[0] ? header->complaint : strerror(-code));
	if (code == -ENOMEM)
		error->kind = ERROR_MEMORY;
	return -1;
}

static int start_copy(struct luks_header *header, uint64_t size_bytes, struct error *error)
{
	int status;

	header->fd = memfd_create("luks-header", MFD_CLOEXEC);
	if (header->fd < 0 || ftruncate(header->fd, (off_t)size_bytes) < 0)
		return error_set_errno(error, errno, "cannot hold a LUKS header in memory");
	snprintf(header->path, sizeof(header->path), "/proc/self/fd/%d", header->fd);
	/* Until there is a context to log to, libcryptsetup would print its complaint. */
	pthread_mutex_lock(&globals_lock);
	status = access(header->path, R_OK) ? -errno : crypt_init(&header->crypt, header->path);
	pthread_mutex_unlock(&globals_lock);
	if (status < 0)
		return error_set(error, status == -ENOMEM ? ERROR_MEMORY : ERROR_UNSUPPORTED,
				 "libcryptsetup cannot open %s; is /proc mounted?", header->path);
	crypt_set_log_callback(header->crypt, keep_complaint, header);
	return 0;
}

static struct luks_header *create_copy(uint64_t size_bytes, struct error *error)
{
	struct luks_header *header = calloc(1, sizeof(*header));

	if (!header) {
		(void)error_no_memory(error);
		return NULL;
	}
	if (start_copy(header, size_bytes, error) < 0) {
		luks_header_free(header);
		return NULL;
	}
	return header;
}

struct luks_header *luks_header_new(struct error *error)
{
	/* The library reads a sector to test the cipher, and lengthens the file as it formats. */
	return create_copy(LUKS_SECTOR_MAX_BYTES, error);
}

uint64_t luks_header_bytes(const struct luks_header *header)
{
	return (uint64_t)lseek(header->fd, 0, SEEK_END);
}

static int fetch_piece(struct luks_header *header, uint64_t offset_bytes, void *buffer,
		       uint64_t length_bytes, struct error *error)
{
	if (device_read(header->device, offset_bytes, buffer, length_bytes, error) < 0)
		return -1;
	if (pwrite(header->fd, buffer, length_bytes, (off_t)offset_bytes) != (ssize_t)length_bytes)
		return error_no_memory(error);
	return 0;
}

static int store_piece(struct luks_header *header, uint64_t offset_bytes, void *buffer,
		       uint64_t length_bytes, struct error *error)
{
	if (pread(header->fd, buffer, length_bytes, (off_t)offset_bytes) != (ssize_t)length_bytes)
		return error_no_memory(error);
	return device_write(header->device, offset_bytes, buffer, length_bytes, error);
}

/* Moves a range between the device and the copy, as far as the copy reaches. */
static int transfer(struct luks_header *header, uint64_t start_bytes, uint64_t length_bytes,
		    int (*move)(struct luks_header *, uint64_t, void *, uint64_t, struct error *),
		    struct error *error)
{
	uint64_t end_bytes = min_u64(start_bytes + length_bytes, luks_header_bytes(header));
	void *buffer = malloc(DEVICE_PIECE_BYTES);
	int status = buffer ? 0 : error_no_memory(error);

	for (uint64_t at = start_bytes; status == 0 && at < end_bytes; at += DEVICE_PIECE_BYTES)
		status = move(header, at, buffer, min_u64(DEVICE_PIECE_BYTES, end_bytes - at),
			      error);
	free(buffer);
	return status;
}

int luks_header_store(struct luks_header *header, struct error *error)
{
	return transfer(header, 0, luks_header_bytes(header), store_piece, error);
}

int luks_header_parse(struct luks_header *header, struct error *error)
{
	struct luks1_header luks1;
	const char *json;

	luks_metadata_release(&header->metadata);
	if (!luks_header_is_luks2(header)) {
		if (pread(header->fd, &luks1, sizeof(luks1), 0) != sizeof(luks1))
			return error_no_memory(error);
		return luks_metadata_parse(&header->metadata, &luks1, sizeof(luks1), error);
	}
	/* The library has chosen between the two copies. */
	if (crypt_dump_json(header->crypt, &json, 0) < 0)
		return error_no_memory(error);
	return luks_metadata_parse(&header->metadata, json, strlen(json), error);
}

static bool copy_differs(const struct luks_header *header, uint64_t offset_bytes,
			 const struct preamble *original)
{
	struct preamble now;

	return pread(header->fd, &now, sizeof(now), (off_t)offset_bytes) == sizeof(now) &&
	       memcmp(&now, original, sizeof(now)) != 0;
}

/* The library does not say that it mended a copy of the metadata, but its work shows. */
static void warn_of_repair(const struct luks_header *header, const struct survey *survey)
{
	bool primary = copy_differs(header, 0, &survey->primary);

	if (primary || !survey->secondary_offset_bytes ||
	    copy_differs(header, survey->secondary_offset_bytes, &survey->secondary))
		engine_warn(header->device->engine,
			    "%s: the %s LUKS2 header is damaged or out of date, so the %s is used; "
			    "'cryptsetup repair' can mend it",
			    header->device->name, primary ? "primary" : "secondary",
			    primary ? "secondary" : "primary");
}

static int refuse_header(const struct luks_header *header, const struct survey *survey, int code,
			 struct error *error)
{
	const struct device *device = header->device;
	unsigned version = be16toh(survey->primary.version);

	if (has_magic(&survey->primary, PRIMARY_MAGIC) && version > 2 &&
	    !survey->secondary_offset_bytes)
		return error_set(error, ERROR_UNSUPPORTED,
				 "%s: the header is of LUKS version %u, which is not supported",
				 device->name, version);
	error_format(
		error, ERROR_DAMAGED,
		"%s: the LUKS header is damaged or cut short; give a backup of it with --header",
		device->name);
	return luks_header_explain(header, code, error);
}

static int validate(struct luks_header *header, const struct survey *survey, struct error *error)
{
	int status;

	pthread_mutex_lock(&globals_lock);
	status = crypt_load(header->crypt, is_luks1(survey) ? CRYPT_LUKS1 : CRYPT_LUKS2, NULL);
	pthread_mutex_unlock(&globals_lock);
	return status < 0 ? refuse_header(header, survey, status, error) : 0;
}

/* The library takes a hash that its back end lacks for damage, so it is shown one that all have. */
static int load_luks1(struct luks_header *header, const struct survey *survey, struct error *error)
{
	static const char stand_in[] = "sha256";
	struct luks1_header luks1 = {0};

	if (pread(header->fd, &luks1, sizeof(luks1), 0) < 0 ||
	    pwrite(header->fd, stand_in, sizeof(stand_in), offsetof(struct luks1_header, hash)) < 0)
		return error_no_memory(error);
	if (validate(header, survey, error) < 0)
		return -1;
	return luks_metadata_parse(&header->metadata, &luks1, sizeof(luks1), error);
}

static int load(struct luks_header *header, const struct survey *survey, struct error *error)
{
	if (transfer(header, 0, metadata_span_bytes(survey), fetch_piece, error) < 0)
		return -1;
	if (is_luks1(survey))
		return load_luks1(header, survey, error);
	if (validate(header, survey, error) < 0)
		return -1;
	warn_of_repair(header, survey);
	return luks_header_parse(header, error);
}

/* The library wants a file that could hold every keyslot. Its holes take no memory. */
static uint64_t copy_size_bytes(const struct device *device)
{
	return min_u64(min_u64(device->size_bytes, LUKS_HEADER_MAX_BYTES), file_size_limit_bytes());
}

struct luks_header *luks_header_load(struct device *device, struct error *error)
{
	struct luks_header *header;
	struct survey survey;

	if (luks_check_not_reencrypting(device, error) < 0 ||
	    take_survey(device, &survey, error) < 0)
		return NULL;
	if (!shows_luks(&survey)) {
		refuse_missing_luks(device, error);
		return NULL;
	}
	header = create_copy(copy_size_bytes(device), error);
	if (!header)
		return NULL;
	header->device = device;
	if (load(header, &survey, error) < 0) {
		luks_header_free(header);
		return NULL;
	}
	return header;
}

bool luks_header_is_luks2(const struct luks_header *header)
{
	return strcmp(crypt_get_type(header->crypt), CRYPT_LUKS2) == 0;
}

void luks_header_free(struct luks_header *header)
{
	if (!header)
		return;
	pthread_mutex_lock(&globals_lock);
	crypt_free(header->crypt);
	luks_metadata_release(&header->metadata);
	secret_free(header->key);
	pthread_mutex_unlock(&globals_lock);
	if (header->fd >= 0)
		close(header->fd);
	free(header);
}
