/* SPDX-License-Identifier: GPL-2.0-or-later */
/* URIs that libnbd would take with less protection than they seem to ask for, or would misread. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "crypto/psk_file.h"
#include "store/nbd/internal.h"
#include "util/hex.h"

/* libnbd would take it for part of the TLS user's name, and send and show it. */
static bool has_password(const char *uri)
{
	const char *authority = strstr(uri, "://") + 3;
	const char *user_end = memrchr(authority, '@', strcspn(authority, "/?#"));

	return user_end && memchr(authority, ':', (size_t)(user_end - authority));
}

/* What follows the prefix in the last parameter that has it, which is the one that libnbd uses. */
static const char *find_parameter(const char *uri, const char *prefix)
{
	const char *value = NULL;

	for (const char *at = uri + strcspn(uri, "?#"); *at && *at != '#';
	     at += strcspn(at, "&;#")) {
		at++;
		if (strncmp(at, prefix, strlen(prefix)) == 0)
			value = at + strlen(prefix);
	}
	return value;
}

static void decode_path(const char *value, char path[PATH_MAX])
{
	const char *end = value + strcspn(value, "&;#");
	size_t length = 0;

	while (value < end && length < PATH_MAX - 1) {
		if (value[0] == '%' && hex_decode(value + 1, 2, (uint8_t *)path + length))
			value += 3;
		else
			path[length] = *value++;
		length++;
	}
	path[length] = '\0';
}

/* Without this file, libnbd 1.14 goes on and accepts any server's certificate. */
static int check_authority(const char *value, const char *label, struct error *error)
{
	char folder[PATH_MAX], path[PATH_MAX + sizeof("/ca-cert.pem")];

	decode_path(value, folder);
	snprintf(path, sizeof(path), "%s/ca-cert.pem", folder);
	if (access(path, R_OK) < 0)
		return error_set_errno(error, errno, "cannot check the server of %s against %s",
				       label, path);
	return 0;
}

int nbd_store_check_uri(const struct device *device, const char *uri, struct error *error)
{
	const char *certificates = find_parameter(uri, "tls-certificates=");
	bool has_key = find_parameter(uri, "tls-psk-file=");

	if (has_password(uri))
		return error_set(error, ERROR_USAGE,
				 "%s: NBD has no passwords; use nbds with tls-psk-file=FILE or "
				 "tls-certificates=FOLDER",
				 device->name);
	if (strncmp(uri, "nbds", strlen("nbds")) != 0) {
		if (!certificates && !has_key)
			return 0;
		return error_set(error, ERROR_USAGE,
				 "%s names files for TLS, but would connect in the clear; begin it "
				 "with nbds",
				 device->name);
	}
	if (has_key)
		return 0;
	if (!certificates)
		return error_set(error, ERROR_USAGE,
				 "%s has nothing to check the server against; add "
				 "tls-certificates=FOLDER or tls-psk-file=FILE to its query",
				 device->name);
	if (check_authority(certificates, device->name, error) < 0)
		return -1;
	if (strncmp(uri, "nbds+", strlen("nbds+")) == 0)
		engine_warn(device->engine,
			    "%s names no host, so the server's certificate may go unchecked; "
			    "tls-psk-file=FILE would prove who it is",
			    device->name);
	return 0;
}

static int copy_keys(const struct psk *keys, int *fd, struct error *error)
{
	*fd = memfd_create("keys", MFD_CLOEXEC);
	if (*fd < 0)
		return error_set_errno(error, errno, "cannot copy the pre-shared keys");
	for (const struct psk *key = keys; key; key = key->next)
		if (psk_write(key, *fd, error) < 0)
			return -1;
	return 0;
}

/* A pipe can be read only once, so that is left to libnbd. */
static int copy_keys_if_untidy(const char *value, int *fd, struct error *error)
{
	char path[PATH_MAX];
	struct stat file;
	struct psk *keys;
	int status = 0;

	decode_path(value, path);
	if (stat(path, &file) < 0 || !S_ISREG(file.st_mode))
		return 0;
	keys = psk_file_read(path, error);
	if (!keys)
		return -1;
	for (const struct psk *key = keys; key && *fd < 0 && status == 0; key = key->next)
		if (key->is_untidy)
			status = copy_keys(keys, fd, error);
	psk_free(keys);
	return status;
}

char *nbd_store_tidy_uri(const char *uri, int *keys_fd, struct error *error)
{
	const char *value = find_parameter(uri, "tls-psk-file=");
	char *tidy;

	if (value && copy_keys_if_untidy(value, keys_fd, error) < 0)
		return NULL;
	if (!value || *keys_fd < 0)
		tidy = strdup(uri);
	else if (asprintf(&tidy, "%.*s/proc/self/fd/%d%s", (int)(value - uri), uri, *keys_fd,
			  value + strcspn(value, "&;#")) < 0)
		tidy = NULL;
	if (!tidy)
		(void)error_no_memory(error);
	return tidy;
}
