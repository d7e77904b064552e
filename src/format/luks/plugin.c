/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * A plug-in reads its token from libcryptsetup, which can only load a header from a path. So that
 * is given the metadata in a file in memory, with no keyslot's material: Lamina opens the keyslot.
 *
 * It runs in a forked child, since it may abort on a malformed token, and leaves keys in its heap.
 */
#include "format/luks/plugin.h"

#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "block/adapt.h"
#include "format/luks/cryptsetup.h"
#include "store/file.h"
#include "util/library.h"

#define REPLY_MAX_BYTES (64 * KIB)

int crypt_load(struct crypt_device *context, const char *type, void *parameters);
int crypt_token_json_get(struct crypt_device *context, int token, const char **json);
const char *crypt_token_external_path(void);
#define CRYPTSETUP_FUNCTIONS(EACH)                                                                 \
	EACH(crypt_init)                                                                           \
	EACH(crypt_free)                                                                           \
	EACH(crypt_set_log_callback)                                                               \
	EACH(crypt_load) EACH(crypt_token_json_get) EACH(crypt_token_external_path)
LIBRARY_DEFINE(cryptsetup, CRYPTSETUP_LIBRARY, CRYPTSETUP_FUNCTIONS);

/* Version 1.0 of the interface that plug-ins export, in the order of plugin_names. */
struct plugin {
	int (*validate)(struct crypt_device *context, const char *json);
	int (*open_pin)(struct crypt_device *context, int token, const char *pin, size_t pin_bytes,
			char **buffer, size_t *buffer_bytes, void *parameters);
};

static const char *const plugin_names[] = {"cryptsetup_token_validate", "cryptsetup_token_open_pin",
					   NULL};

static int load_plugin(const char *type, struct plugin *plugin, struct error *error)
{
	const char *folder;
	char path[PATH_MAX];

	if (cryptsetup_load(error) < 0)
		return -1;
	folder = cryptsetup.crypt_token_external_path();
	if (!folder)
		return error_set(error, ERROR_UNSUPPORTED, "this libcryptsetup has no plug-ins");
	snprintf(path, sizeof(path), "%s/libcryptsetup-token-%s.so", folder, type);
	return library_load(path, plugin_names, plugin, error);
}

static int write_metadata(const struct luks_header *header, int fd, struct error *error)
{
	struct luks_header copy = {
		.version = header->version, .luks2 = header->luks2, .json = header->json};

	if (ftruncate(fd, (off_t)luks_header_bytes(header)) < 0)
		return error_set_errno(error, errno, "cannot copy the header");
	copy.device = device_adapt(file_store_on(header->device->engine, fd, "the header's copy",
						 &(struct file_store_options){0}, error),
				   error);
	return copy.device
		       ? device_close_after(copy.device, luks_header_commit(&copy, error), error)
		       : -1;
}

/* The last error that is logged is the best account of a failure. */
static void keep_message(int level, const char *message, void *kept)
{
	const int error_level = 1;

	if (level == error_level)
		snprintf(kept, ERROR_MESSAGE_BYTES, "%.*s", (int)strcspn(message, "\n"), message);
}

static const char *reason_of(int code)
{
	switch (code) {
	case EAGAIN:
		return "its device is not there";
	case ENOANO:
		return "its PIN is missing or wrong";
	case EPERM:
		return "its device refuses to give the key";
	default:
		return strerror(code);
	}
}

/* The child's reply is the passphrase or a message, and then one of these as a byte. */
enum verdict {
	VERDICT_PASSPHRASE,
	VERDICT_NEEDS_PIN,
	VERDICT_FAILED,
};

static _Noreturn void reply(int channel, enum verdict verdict, const char *bytes, size_t length)
{
	uint8_t last = (uint8_t)verdict;
	const struct iovec parts[] = {{(char *)bytes, length}, {&last, 1}};

	_exit(TEMP_FAILURE_RETRY(writev(channel, parts, ARRAY_LENGTH(parts))) < 0);
}

static _Noreturn void fail(int channel, enum verdict verdict, const char *message)
{
	reply(channel, verdict, message, strlen(message));
}

/* A child has none of its parent's secrets, so the PIN comes through the channel. */
static _Noreturn void run_child(const struct luks_plugin_request *request,
				const struct plugin *plugin, int header_fd, int channel)
{
	char path[32], logged[ERROR_MESSAGE_BYTES] = "";
	struct crypt_device *context;
	struct error error;
	const struct secret *pin = secret_read(channel, "the PIN", REPLY_MAX_BYTES, false, &error);
	const char *json;
	char *passphrase;
	size_t length;
	int code;

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	prctl(PR_SET_DUMPABLE, 0);
	if (!pin)
		fail(channel, VERDICT_FAILED, error.message);
	snprintf(path, sizeof(path), "/proc/self/fd/%d", header_fd);
	if (cryptsetup.crypt_init(&context, path) < 0)
		fail(channel, VERDICT_FAILED,
		     "libcryptsetup cannot open the header's copy; is /proc mounted?");
	cryptsetup.crypt_set_log_callback(context, keep_message, logged);
	if (cryptsetup.crypt_load(context, "LUKS2", NULL) < 0 ||
	    cryptsetup.crypt_token_json_get(context, request->token, &json) < 0)
		fail(channel, VERDICT_FAILED, "libcryptsetup does not accept the header");
	if (plugin->validate(context, json) != 0)
		fail(channel, VERDICT_FAILED, "its fields are not valid");
	code = plugin->open_pin(context, request->token,
				pin->length ? (const char *)pin->bytes : NULL, pin->length,
				&passphrase, &length, request->parameters);
	if (code != 0)
		fail(channel, code == -ENOANO ? VERDICT_NEEDS_PIN : VERDICT_FAILED,
		     logged[0] ? logged : reason_of(abs(code)));
	reply(channel, VERDICT_PASSPHRASE, passphrase, length);
}

static struct secret *get_reply(const struct luks_plugin_request *request,
				const struct plugin *plugin, int header_fd, struct error *error)
{
	const struct secret *pin = request->pin;
	struct secret *answer = NULL;
	pid_t child = -1;
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0) {
		error_format_errno(error, errno, "cannot start its plug-in");
		return NULL;
	}
	if ((!pin || write(ends[0], pin->bytes, pin->length) >= 0) &&
	    shutdown(ends[0], SHUT_WR) == 0)
		child = fork();
	if (child == 0)
		run_child(request, plugin, header_fd, ends[1]);
	if (child < 0)
		error_format_errno(error, errno, "cannot start its plug-in");
	close(ends[1]);
	if (child > 0) {
		answer = secret_read(ends[0], "its plug-in's reply", REPLY_MAX_BYTES, false, error);
		shutdown(ends[0], SHUT_RD);
		(void)TEMP_FAILURE_RETRY(waitpid(child, NULL, 0));
	}
	close(ends[0]);
	return answer;
}

struct secret *luks_plugin_open(const struct luks_plugin_request *request, bool *needs_pin,
				struct error *error)
{
	struct secret *answer = NULL;
	struct plugin plugin = {0};
	int fd;

	*needs_pin = false;
	if (load_plugin(request->type, &plugin, error) < 0)
		return NULL;
	fd = memfd_create("luks-header", MFD_CLOEXEC);
	if (fd < 0) {
		error_format_errno(error, errno, "cannot copy the header");
		return NULL;
	}
	if (write_metadata(request->header, fd, error) == 0)
		answer = get_reply(request, &plugin, fd, error);
	close(fd);
	if (answer && answer->length) {
		const uint8_t verdict = answer->bytes[--answer->length];

		if (verdict == VERDICT_PASSPHRASE)
			return answer;
		*needs_pin = verdict == VERDICT_NEEDS_PIN;
		if (*needs_pin || verdict == VERDICT_FAILED) {
			error_format(error, ERROR_DENIED, "%.*s", (int)answer->length,
				     (const char *)answer->bytes);
			secret_free(answer);
			return NULL;
		}
	}
	if (answer)
		error_format(error, ERROR_DAMAGED, "its plug-in crashed");
	secret_free(answer);
	return NULL;
}
