/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The signature that vouches for a root hash, in a file or in a partition. */
#pragma once

#include "format/verity/area.h"
#include "format/verity/root_hash.h"

/* Whether an option names a signature or a certificate. */
bool signed_root_is_demanded(const struct layer *layer);

/* With --root-hash-certificate, fails unless a signature that it backs is given or on the disk. */
int signed_root_verify(const struct layer *layer, const struct verity_root *root,
		       struct error *error);

/* It starts zeroed. The owner closes the area, as its others. */
struct root_signer {
	struct area area;
	struct output *output;
	struct gnutls_privkey_st *key; /* NULL if nothing is to be signed. */
	struct small_file certificates;
};

/* Refuses what can be refused, and writes nothing. The partition is NULL if none is named. */
int root_signer_prepare(struct root_signer *signer, const struct layer *layer,
			struct node *partition, size_t digest_bytes, struct error *error);

/* Durably. */
int root_signer_write(struct root_signer *signer, const struct layer *layer,
		      const struct verity_root *root, struct error *error);
