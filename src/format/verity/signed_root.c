/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What is signed is the hash as it stands in the kernel's table: lower-case hex, and no newline. */
#include "format/verity/signed_root.h"

#include "block/blocking.h"
#include "format/verity/partitions.h"
#include "format/verity/signature_record.h"
#include "format/verity/signing_key.h"
#include "util/hex.h"

/* systemd reads no larger partition. */
#define PARTITION_MAX_BYTES (4 * MIB)
/* A bad signature can be made slow to refuse. */
#define BAD_SIGNATURES_MAX 16

static bool names_signature(const struct layer *layer)
{
	return layer_has(layer, "root-hash-signature") || layer_has(layer, "signature-partition");
}

#if HAVE_TLS
static struct hex text_of(const struct verity_root *root)
{
	return hex_encode(root->bytes, root->length);
}

/* 1 if the partition has a good signature, 0 if it has none of this root hash, or -1. */
static int try_partition(const struct layer *layer, struct node *node,
			 const struct small_file *certificates, const struct verity_root *root,
			 struct error *error)
{
	struct arena *arena = &layer->graph->arena;
	struct small_file signature = {.path = node_name(node)};
	struct signature_record record;

	if (signature_record_read(arena, node->device, &record, error) < 0)
		return -1;
	if (!verity_roots_match(&record.root, root))
		return 0;
	if (signature_from_base64(arena, record.signature, &signature, error) < 0 ||
	    signature_verify(&signature, certificates, text_of(root).text, error) < 0)
		return -1;
	return 1;
}

/* A disk may have several, for several slots or several signers. One good one is enough. */
static int search_disk(const struct layer *layer, struct partition_disk *disk,
		       const struct small_file *certificates, const struct verity_root *root,
		       struct error *error)
{
	struct error failure = {0};
	unsigned tried = 0, bad = 0;

	for (unsigned i = 0; i < disk->table.count && tried < PARTITIONS_EXAMINED_MAX; i++) {
		const struct partition *entry = &disk->table.partitions[i];
		struct node *node;
		int status;

		if (partition_kind_of(entry).role != PARTITION_SIGNATURE)
			continue;
		tried++;
		node = partition_add_node(layer->setup, disk, entry->number, error);
		status = node && graph_open(layer->graph, node, error)
				 ? try_partition(layer, node, certificates, root, error)
				 : -1;
		if (status > 0 || (status < 0 && error->kind != ERROR_DAMAGED))
			return status;
		if (status < 0 && ++bad > BAD_SIGNATURES_MAX)
			return error_prefix(error, "over %d signature partitions are bad",
					    BAD_SIGNATURES_MAX);
		if (status < 0)
			failure = *error;
	}
	*error = failure;
	return failure.kind ? -1 : 0;
}

static int verify(const struct layer *layer, const struct verity_root *root, struct error *error)
{
	struct small_file signature, certificates;
	struct node *node;
	int status;

	if (small_file_read(layer, "root-hash-certificate", &certificates, error) < 0)
		return -1;
	if (layer_has(layer, "root-hash-signature"))
		return small_file_read(layer, "root-hash-signature", &signature, error) < 0
			       ? -1
			       : signature_verify(&signature, &certificates, text_of(root).text,
						  error);
	if (layer_has(layer, "signature-partition")) {
		node = verity_open_partition(layer, "signature-partition", error);
		status = node ? try_partition(layer, node, &certificates, root, error) : -1;
	} else {
		node = partition_site_below(layer->input)->disk->node;
		status = search_disk(layer, partition_site_below(layer->input)->disk, &certificates,
				     root, error);
	}
	if (status == 0)
		return error_set(error, ERROR_DAMAGED,
				 "%s has no signature of the root hash of %s, which "
				 "--root-hash-certificate demands",
				 node_name(node), node_name(layer->input));
	return status < 0 ? -1 : 0;
}

/* As it is to be stored. */
static int sign(const struct root_signer *signer, const struct layer *layer,
		const struct verity_root *root, struct small_file *result, struct error *error)
{
	struct arena *arena = &layer->graph->arena;
	struct new_signature made;
	char *text;

	if (signature_make(arena, signer->key, &signer->certificates, text_of(root).text, &made,
			   error) < 0)
		return -1;
	*result = made.der;
	if (signer->output)
		return 0;
	text = signature_record_print(
		arena, &(struct signature_record){*root, made.base64, made.fingerprint}, error);
	if (text)
		*result = (struct small_file){NULL, (unsigned char *)text, (unsigned)strlen(text)};
	return text ? 0 : -1;
}

static int load_key(struct root_signer *signer, const struct layer *layer, struct error *error)
{
	signer->key = signing_key_load(layer, error);
	return signer->key ? small_file_read(layer, "root-hash-certificate", &signer->certificates,
					     error)
			   : -1;
}
#else
static int refuse_build(struct error *error)
{
	return error_set(error, ERROR_UNSUPPORTED,
			 "this build has no --root-hash-signature; rebuild it with -Dtls=enabled");
}

static int verify(const struct layer *layer, const struct verity_root *root, struct error *error)
{
	return refuse_build(error);
}

static int sign(const struct root_signer *signer, const struct layer *layer,
		const struct verity_root *root, struct small_file *result, struct error *error)
{
	return refuse_build(error);
}

static int load_key(struct root_signer *signer, const struct layer *layer, struct error *error)
{
	return refuse_build(error);
}
#endif

bool signed_root_is_demanded(const struct layer *layer)
{
	return layer_has(layer, "root-hash-certificate") || names_signature(layer);
}

int signed_root_verify(const struct layer *layer, const struct verity_root *root,
		       struct error *error)
{
	if (!signed_root_is_demanded(layer))
		return 0;
	if (!layer_has(layer, "root-hash-certificate") ||
	    (!names_signature(layer) && !partition_site_below(layer->input)))
		return error_set(error, ERROR_USAGE,
				 "--%s and --root-hash-certificate go together; give both",
				 layer_has(layer, "signature-partition") ? "signature-partition"
									 : "root-hash-signature");
	return verify(layer, root, error);
}

int root_signer_prepare(struct root_signer *signer, const struct layer *layer,
			struct node *partition, size_t digest_bytes, struct error *error)
{
	const char *path = layer_option(layer, "root-hash-signature").text;
	const bool signs = layer_has(layer, "signing-key");
	struct small_file trial;

	if (signs != names_signature(layer) || signs != layer_has(layer, "root-hash-certificate"))
		return error_set(error, ERROR_USAGE,
				 "to sign the root hash, give --signing-key, its "
				 "--root-hash-certificate, and either --signature-partition or "
				 "--root-hash-signature");
	if (!signs)
		return 0;
	if (path) {
		signer->output = setup_add_output(layer->setup, path, false, error);
		if (!signer->output || setup_check_output(layer->setup, signer->output, error) < 0)
			return -1;
	}
	if (load_key(signer, layer, error) < 0 ||
	    sign(signer, layer, &(struct verity_root){.length = digest_bytes}, &trial, error) < 0)
		return -1;
	if (!partition)
		return 0;
	if (partition->line.size_bytes > PARTITION_MAX_BYTES &&
	    partition_kind_of(partition->partition->entry).role == PARTITION_SIGNATURE)
		return error_set(error, ERROR_USAGE,
				 "%s is too large: systemd reads no signature partition above 4M",
				 node_name(partition));
	/* Nothing but zeros may follow the record. */
	signer->area.node = partition;
	signer->area.ranges[0].end_bytes = max_u64(partition->line.size_bytes, trial.size_bytes);
	return area_open(&signer->area, layer, error);
}

int root_signer_write(struct root_signer *signer, const struct layer *layer,
		      const struct verity_root *root, struct error *error)
{
	struct node *node = signer->area.node;
	struct small_file stored;

	if (!signer->key)
		return 0;
	if (sign(signer, layer, root, &stored, error) < 0)
		return -1;
	if (signer->output)
		node = graph_adopt_store(layer->graph, signer->output->name,
					 output_start(signer->output, layer->lower->engine,
						      stored.size_bytes, false, error),
					 error);
	else if (device_zero(node->device, 0, node->line.size_bytes, error) < 0)
		return -1;
	return node ? device_write_durably(node->device, 0, stored.data, stored.size_bytes, error)
		    : -1;
}
