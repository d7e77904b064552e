/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "crypto/psk_file.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "util/blank.h"
#include "util/hex.h"

#define LINE_MAX_BYTES 2048
#define KEYS_MAX 1000

static char *trimmed(char *text)
{
	const char *end = text + strlen(text);
	char *kept_end;

	while (blank_bytes(text, end))
		text += blank_bytes(text, end);
	kept_end = text;
	for (char *at = text; at < end;) {
		if (blank_bytes(at, end))
			at += blank_bytes(at, end);
		else
			kept_end = ++at;
	}
	*kept_end = '\0';
	return text;
}

static struct psk *psk_new(const char *user, const char *hex, struct error *error)
{
	size_t user_bytes = strlen(user) + 1;
	struct psk *psk = calloc(1, sizeof(*psk) + user_bytes);

	if (!psk) {
		error_no_memory(error);
		return NULL;
	}
	memcpy(psk->user, user, user_bytes);
	psk->key = secret_new(strlen(hex) / 2, error);
	if (!psk->key) {
		free(psk);
		return NULL;
	}
	hex_decode(hex, strlen(hex), psk->key->bytes);
	return psk;
}

static struct psk *parse_line(char *line, const struct psk *earlier, struct error *error)
{
	char *colon = strchr(line, ':');
	const char *hex = colon ? trimmed(colon + 1) : "";
	size_t digits = strspn(hex, "0123456789abcdefABCDEF");

	if (!colon || colon == line || !digits || digits % 2 || hex[digits]) {
		error_format(error, ERROR_USAGE, "expected USER:KEY, with the key in hex");
		return NULL;
	}
	*colon = '\0';
	if (psk_find(earlier, trimmed(line))) {
		error_format(error, ERROR_USAGE, "this user has a key on an earlier line too");
		return NULL;
	}
	return psk_new(line, hex, error);
}

static int parse_file(FILE *file, char line[LINE_MAX_BYTES], struct psk **list, struct error *error)
{
	struct psk **end = list;
	unsigned keys = 0;

	for (unsigned number = 1; fgets(line, LINE_MAX_BYTES, file); number++) {
		size_t line_bytes = strcspn(line, "\n");
		bool is_utf16 = number == 1 &&
				(!strncmp(line, "\xff\xfe", 2) || !strncmp(line, "\xfe\xff", 2));
		bool whole = strchr(line, '\n') || feof(file);
		char *text = trimmed(line);

		if (is_utf16)
			return error_set(error, ERROR_USAGE, "it is in UTF-16; save it as UTF-8");
		if (!whole)
			return error_set(error, ERROR_USAGE,
					 "line %u: it is not text of under %d bytes", number,
					 LINE_MAX_BYTES);
		if (!*text || *text == '#')
			continue;
		if (++keys > KEYS_MAX)
			return error_set(error, ERROR_USAGE, "the limit is %d keys", KEYS_MAX);
		*end = parse_line(text, *list, error);
		if (!*end)
			return error_prefix(error, "line %u", number);
		(*end)->is_untidy =
			line_bytes != strlen((*end)->user) + 1 + 2 * (*end)->key->length;
		end = &(*end)->next;
	}
	if (ferror(file))
		return error_set_errno(error, errno, "cannot read it");
	return *list ? 0 : error_set(error, ERROR_USAGE, "it holds no key; psktool makes one");
}

struct psk *psk_file_read(const char *path, struct error *error)
{
	FILE *file = fopen(path, "re");
	char line[LINE_MAX_BYTES];
	struct psk *list = NULL;

	if (!file) {
		error_format_errno(error, errno, "cannot open %s", path);
		return NULL;
	}
	/* So that no copy of a key stays behind in a buffer of the C library. */
	setvbuf(file, NULL, _IONBF, 0);
	if (parse_file(file, line, &list, error)) {
		error_format_prefix(error, "%s", path);
		psk_free(list);
		list = NULL;
	}
	explicit_bzero(line, sizeof(line));
	fclose(file);
	return list;
}

int psk_write(const struct psk *psk, int fd, struct error *error)
{
	char line[LINE_MAX_BYTES + 1];
	char *end = stpcpy(stpcpy(line, psk->user), ":");
	int code = 0;

	for (size_t i = 0; i < psk->key->length; i++)
		end += snprintf(end, sizeof("00"), "%02x", psk->key->bytes[i]);
	*end++ = '\n';
	errno = ENOSPC; /* For a write that is only short. */
	if (write(fd, line, (size_t)(end - line)) != end - line)
		code = errno;
	explicit_bzero(line, sizeof(line));
	return code ? error_set_errno(error, code, "cannot copy a pre-shared key") : 0;
}

const struct psk *psk_find(const struct psk *list, const char *user)
{
	while (list && strcmp(list->user, user))
		list = list->next;
	return list;
}

void psk_free(struct psk *list)
{
	while (list) {
		struct psk *next = list->next;

		secret_free(list->key);
		free(list);
		list = next;
	}
}
