/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What a signature partition holds: one JSON object, and then zeros. */
#pragma once

#include "format/verity/pairs.h"

struct signature_record {
	struct verity_root root;
	const char *signature;	 /* PKCS#7, in base64. */
	const char *fingerprint; /* The certificate's SHA-256, in hex. It is not read. */
};

/* If the device holds no such record, the root's length is 0. The texts are in the arena. */
int signature_record_read(struct arena *arena, struct device *device,
			  struct signature_record *record, struct error *error);

char *signature_record_print(struct arena *arena, const struct signature_record *record,
			     struct error *error);
