/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Pre-shared keys. GnuTLS's own reader would open the file again, on a worker, for each client. */
#pragma once

#include "crypto/secret.h"

struct psk {
	struct psk *next;
	struct secret *key;
	bool is_untidy; /* Its line has more than USER:HEX, so libnbd and QEMU cannot use it. */
	char user[];
};

/* At least one key, in the file's order. */
struct psk *psk_file_read(const char *path, struct error *error);

/* Writes the key's line as psktool would. */
int psk_write(const struct psk *psk, int fd, struct error *error);

/* NULL if the user has no key. */
const struct psk *psk_find(const struct psk *list, const char *user);

void psk_free(struct psk *list);
