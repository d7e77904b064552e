/* SPDX-License-Identifier: GPL-2.0-or-later */
#include <ctype.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>

#include "export/nbd/server.h"

static void put_escaped(FILE *uri, const char *text, const char *allowed)
{
	for (; *text; text++) {
		if (isascii(*text) && (isalnum(*text) || strchr(allowed, *text)))
			fputc(*text, uri);
		else
			fprintf(uri, "%%%02X", (unsigned char)*text);
	}
}

static void put_parameter(FILE *uri, char *separator, const char *name, const char *path)
{
	char absolute[PATH_MAX];

	if (!path)
		return;
	/* So that it holds in any folder, unless that is too long for a socket's address. */
	if (path[0] != '/' && realpath(path, absolute) &&
	    strlen(absolute) < sizeof((struct sockaddr_un){0}.sun_path))
		path = absolute;
	fprintf(uri, "%c%s=", *separator, name);
	put_escaped(uri, path, "/-._~");
	*separator = '&';
}

char *nbd_uri(const struct listener *listener, const struct tls_credentials *tls,
	      const char *psk_file)
{
	char separator = '?';
	char *text = NULL;
	size_t length;
	FILE *uri = open_memstream(&text, &length);

	if (!uri)
		return NULL;
	fprintf(uri, "nbd%s%s://", tls ? "s" : "", listener->path ? "+unix" : "");
	if (tls && tls->first_key) {
		put_escaped(uri, tls->first_key->user, "-._~");
		fputc('@', uri);
	}
	fputs(listener->path ? "/" : listener->address, uri);
	put_parameter(uri, &separator, "socket", listener->path);
	if (tls) {
		put_parameter(uri, &separator, "tls-psk-file", psk_file);
		put_parameter(uri, &separator, "tls-certificates", tls->options.certificates);
	}
	if (!fclose(uri))
		return text;
	free(text);
	return NULL;
}
