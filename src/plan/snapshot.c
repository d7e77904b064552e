/* SPDX-License-Identifier: GPL-2.0-or-later */
/* A transient snapshot, whose store is an unnamed file, encrypted under a key that nothing keeps.
 */
#include "plan/snapshot.h"

#include <inttypes.h>
#include <unistd.h>

#include "block/adapt.h"
#include "crypto/secret.h"
#include "crypto/sector_cipher.h"
#include "store/file.h"
#include "target/crypt/crypt.h"
#include "target/snapshot/snapshot.h"
#include "util/random.h"

#define CIPHER "aes-xts-plain64"
#define KEY_BYTES 64

static struct node *add_file(struct graph *graph, int fd, struct error *error)
{
	const char *folder = arena_print(&graph->arena, error, "%s", file_temporary_folder());
	const struct file_store_options options = {.grows_to_bytes = SCRATCH_STORE_BYTES};
	struct device *file = folder ? file_store_on(graph->context.engine, fd,
						     "the snapshot's file", &options, error)
				     : NULL;

	return graph_adopt_store(graph, folder, device_adapt(file, error), error);
}

static struct node *add_store(struct graph *graph, int fd, struct error *error)
{
	struct secret *key = graph_keep_key(graph, secret_new(KEY_BYTES, error), error);
	struct node *file = key ? add_file(graph, fd, error) : NULL;
	struct node *node =
		file ? graph_add_line(graph, &crypt_target, SCRATCH_STORE_BYTES, 1, error) : NULL;
	uint64_t run;

	if (!node || random_fill(key->bytes, key->length, error) < 0 ||
	    random_fill(&run, sizeof(run), error) < 0)
		return NULL;
	node->line.inputs->node = file;
	node->line.key = key;
	node->line.sector_bytes = SCRATCH_CHUNK_BYTES;
	*(struct crypt_parameters *)node->line.parameters =
		(struct crypt_parameters){.cipher = CIPHER, .allow_discards = true};
	/* No other server has these contents, so none may take over this one's clients. */
	node->identity = arena_print(&graph->arena, error, "%" PRIx64, run);
	return node->identity ? node : NULL;
}

struct node *snapshot_add(struct graph *graph, struct node *origin, int fd, struct error *error)
{
	const uint64_t size_bytes = origin->device->size_bytes;
	struct node *store = add_store(graph, fd, error);
	struct node *node =
		store ? graph_add_line(graph, &scratch_target, size_bytes, SNAPSHOT_INPUTS, error)
		      : NULL;

	if (!node)
		return NULL;
	node->line.inputs[SNAPSHOT_ORIGIN].node = origin;
	node->line.inputs[SNAPSHOT_STORE].node = store;
	return node;
}

int snapshot_load_cipher(struct error *error)
{
	struct secret *key = secret_new(KEY_BYTES, error);
	const struct sector_cipher_spec spec = {
		.name = CIPHER, .key = key, .sector_bytes = SCRATCH_CHUNK_BYTES, .contexts = 1};
	struct sector_cipher *cipher = key && random_fill(key->bytes, key->length, error) == 0
					       ? sector_cipher_new(&spec, error)
					       : NULL;

	secret_free(key);
	if (!cipher)
		return -1;
	sector_cipher_free(cipher);
	return 0;
}

struct node *snapshot_open_over(struct graph *graph, struct node *origin, struct error *error)
{
	const uint64_t size_bytes = origin->device->size_bytes;
	const int fd = file_open_temporary(error);
	struct node *node;

	if (fd < 0)
		return NULL;
	node = snapshot_add(graph, origin, fd, error);
	close(fd);
	if (node && size_bytes % SCRATCH_CHUNK_BYTES)
		node = graph_add_linear(graph, node, 0, size_bytes, error);
	graph->read_only = false;
	if (node && !graph_open(graph, node, error))
		node = NULL;
	graph->read_only = true;
	return node;
}
