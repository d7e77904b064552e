/* SPDX-License-Identifier: GPL-2.0-or-later */
/* TrueCrypt and VeraCrypt: a crypt line for each cipher. The layer's key is a struct tcrypt_volume.
 */
#include <inttypes.h>

#include "block/blocking.h"
#include "crypto/libgcrypt.h"
#include "format/keyed.h"
#include "format/partition/table.h"
#include "format/probe/noise.h"
#include "format/tcrypt/search.h"
#include "format/tcrypt/unlock.h"
#include "graph/walk.h"
#include "target/fence.h"
#include "util/bytes.h"
#include "util/describe.h"

#define FOR_WRITING (ACTION_OPEN | ACTION_WRITE)
#define NTFS_START "\xeb\x52\x90NTFS "

struct tcrypt_volume {
	struct tcrypt_header header;
	struct tcrypt_header hidden; /* With --protect-hidden. */
};

/* clang-format off */
static const struct option_spec tcrypt_options[] = {
	{"type", "TYPE", OPTION_IS_TEXT, FOR_ALL, .help = "tcrypt, veracrypt or truecrypt"},
	PASSPHRASE_OPTIONS,
	TRIES_OPTION,
	{"tcrypt-keyfile", "FILE", OPTION_IS_KEY, FOR_OPENING,
	 "a key file that goes with the passphrase; repeatable", .implies = true},
	{"veracrypt-pim", "N", OPTION_IS_NUMBER, FOR_OPENING,
	 "the volume's PIM, if it has one", .maximum = TCRYPT_PIM_MAX, .implies = true},
	{"tcrypt-hidden", NULL, OPTION_IS_FLAG, FOR_OPENING,
	 "open the hidden volume", .implies = true},
	{"tcrypt-system", NULL, OPTION_IS_FLAG, FOR_OPENING,
	 "open a disk that Windows starts from", .implies = true},
	{"tcrypt-backup", NULL, OPTION_IS_FLAG, FOR_OPENING,
	 "use the header's backup, at the end", .implies = true},
	{"header", "FILE", OPTION_IS_PATH, FOR_OPENING, .help = "a file that holds the headers"},
	{"hash", "HASH", OPTION_IS_TEXT, FOR_OPENING, .help = "try only this hash, or argon2id"},
	{"cipher", "CIPHER", OPTION_IS_TEXT, FOR_OPENING,
	 .help = "try only this cipher, and cascades with it"},
	{"disable-veracrypt", NULL, OPTION_IS_FLAG, FOR_OPENING,
	 "try only TrueCrypt's derivations", .implies = true},
	{"veracrypt", NULL, OPTION_IS_FLAG, FOR_OPENING, .implies = true},
	{"veracrypt-query-pim", NULL, OPTION_IS_FLAG,
	 .help = "is not supported; give --veracrypt-pim"},
	{"protect-hidden", "FILE", OPTION_IS_KEY, FOR_WRITING,
	 "the hidden volume's passphrase: write, but not over it", .implies = true},
	{"protection-keyfile", "FILE", OPTION_IS_KEY, FOR_WRITING,
	 .help = "the hidden volume's key file; repeatable"},
	{"protection-pim", "N", OPTION_IS_NUMBER, FOR_WRITING,
	 "the hidden volume's PIM", .maximum = TCRYPT_PIM_MAX},
	{"protection-hash", "HASH", OPTION_IS_TEXT, FOR_WRITING,
	 .help = "try only this hash for the hidden volume"},
	ALLOW_DISCARDS_OPTION,
	{0},
};
/* clang-format on */

static int check_options(const struct layer *layer, struct error *error)
{
	static const char *const conflicts[][2] = {
		{"tcrypt-system", "tcrypt-hidden"},  {"tcrypt-system", "tcrypt-backup"},
		{"protect-hidden", "tcrypt-hidden"}, {"protect-hidden", "tcrypt-system"},
		{"allow-discards", "tcrypt-hidden"},
	};
	static const char *const companions[] = {"protection-keyfile", "protection-pim",
						 "protection-hash"};
	const char *type = layer_option(layer, "type").text;

	if (type && format_of_type(type) != layer->format)
		return error_set(error, ERROR_USAGE, "--type %s contradicts --stack tcrypt", type);
	for (size_t i = 0; i < ARRAY_LENGTH(conflicts); i++) {
		if (layer_has(layer, conflicts[i][0]) && layer_has(layer, conflicts[i][1]))
			return error_set(error, ERROR_USAGE,
					 "--%s does not go with --%s; leave one out",
					 conflicts[i][0], conflicts[i][1]);
	}
	for (size_t i = 0; i < ARRAY_LENGTH(companions); i++) {
		if (layer_has(layer, companions[i]) && !layer_has(layer, "protect-hidden"))
			return error_set(error, ERROR_USAGE, "--%s needs --protect-hidden",
					 companions[i]);
	}
	return 0;
}

/* A system's header is on the disk, even where the layer has only one of its partitions. */
static struct device *open_headers(struct layer *layer, struct error *error)
{
	const char *name = layer_option(layer, "header").text;
	struct node *node = layer->input;
	uint64_t start_bytes = 0;

	if (name)
		node = setup_open_file(layer->setup, name, true, error);
	else if (layer_has(layer, "tcrypt-system"))
		node = node_locate(node, &start_bytes);
	return node ? graph_open(layer->graph, node, error) : NULL;
}

/* Even the size is encrypted, so the key is never skipped. */
static const struct tcrypt_volume *unlock(struct layer *layer, struct error *error)
{
	struct tcrypt_volume *volume;
	struct device *headers;
	struct secret *memory;

	if (layer->key)
		return (void *)layer->key->bytes;
	headers = check_options(layer, error) < 0 ? NULL : open_headers(layer, error);
	memory = headers ? secret_new(sizeof(*volume), error) : NULL;
	if (!memory)
		return NULL;
	volume = (void *)memory->bytes;
	if (tcrypt_unlock(layer, headers, &volume->header, error) < 0 ||
	    (layer_has(layer, "protect-hidden") &&
	     tcrypt_unlock_protected(layer, headers, &volume->hidden, error) < 0)) {
		error_format_prefix(error, "%s", headers->name);
		secret_free(memory);
		return NULL;
	}
	return keyed_keep(layer, memory, error) < 0 ? NULL : volume;
}

/* As in cryptsetup, the volume is then all that is encrypted, and no file system is at its start.
 */
static int warn_if_whole_drive(struct layer *layer, const struct tcrypt_header *header,
			       struct error *error)
{
	struct partition_table table;
	const int status = partition_table_read(layer->lower, header->sector_bytes, &table, error);
	bool is_partition = !table.count;

	for (unsigned i = 0; i < table.count; i++)
		is_partition |= table.partitions[i].offset_bytes == header->area_offset_bytes;
	partition_table_release(&table);
	if (status == 0 && !is_partition)
		engine_warn(layer->lower->engine,
			    "%s is encrypted as a whole drive, from byte %" PRIu64
			    "; add --volume partition=N for one of its file systems",
			    layer->lower->name, header->area_offset_bytes);
	return status < 0 && error->kind == ERROR_MEMORY ? -1 : 0;
}

/* A disk's first sector is in the clear. A copy of the volume may be on a device just as large. */
static int starts_as_disk(struct device *device, struct error *error)
{
	uint8_t sector[SECTOR_BYTES];

	if (device_read(device, 0, sector, sizeof(sector), error) < 0)
		return -1;
	return memcmp(sector, NTFS_START, strlen(NTFS_START)) != 0 &&
	       (get_le16(sector + 510) == 0xaa55 || !sector_looks_random(sector));
}

/* The input is a partition of the disk, or the disk, or with --header a copy of the volume alone.
 */
static int lay_out_system(struct layer *layer, const struct tcrypt_header *header,
			  struct tcrypt_layout *layout, struct error *error)
{
	const uint64_t input_bytes = layer->lower->size_bytes;
	const uint64_t first_bytes = header->area_offset_bytes;
	uint64_t start_bytes = 0;
	int is_disk = !layer_has(layer, "header");

	node_locate(layer->input, &start_bytes);
	if (start_bytes && !layer_has(layer, "header"))
		return tcrypt_lay_out_system(header, start_bytes, input_bytes, layout, error);
	if (tcrypt_lay_out_system(header, first_bytes, header->volume_bytes, layout, error) < 0)
		return -1;
	if (!is_disk && input_bytes >= first_bytes + header->volume_bytes)
		is_disk = starts_as_disk(layer->lower, error);
	if (is_disk < 0)
		return -1;
	if (is_disk) {
		layout->offset_bytes = first_bytes;
		return warn_if_whole_drive(layer, header, error);
	}
	if (input_bytes == header->volume_bytes)
		return 0;
	if (start_bytes)
		return tcrypt_lay_out_system(header, start_bytes, input_bytes, layout, error);
	return error_set(error, ERROR_UNSUPPORTED,
			 "it is neither the whole disk nor the system volume, of %" PRIu64
			 " bytes, so its sectors' numbers are unknown; give the whole disk, or a "
			 "copy of just that size",
			 header->volume_bytes);
}

/* Windows' startup repair writes a boot sector in the clear, and VeraCrypt reads it as it is. */
static int find_repair(const struct layer *layer, struct tcrypt_layout *layout, struct error *error)
{
	char start[sizeof(NTFS_START) - 1];

	if (!layer_has(layer, "tcrypt-system") || layout->encrypted_bytes <= SECTOR_BYTES)
		return 0;
	/* A bad sector must not keep the others from being read. */
	if (device_read(layer->lower, layout->offset_bytes, start, sizeof(start), error) < 0)
		return error->kind == ERROR_MEMORY ? -1 : 0;
	if (memcmp(start, NTFS_START, sizeof(start)) == 0)
		layout->repaired_bytes = SECTOR_BYTES;
	return 0;
}

static bool is_all_encrypted(const struct tcrypt_layout *layout)
{
	return layout->encrypted_bytes == layout->size_bytes && !layout->repaired_bytes;
}

static int lay_out(struct layer *layer, const struct tcrypt_header *header,
		   struct tcrypt_layout *layout, struct error *error)
{
	uint64_t whole_bytes;

	if ((layer_has(layer, "tcrypt-system")
		     ? lay_out_system(layer, header, layout, error)
		     : tcrypt_lay_out(header, layer_has(layer, "tcrypt-hidden"),
				      layer->lower->size_bytes, layout, error)) < 0)
		return error_prefix(error, "%s", layer->lower->name);
	whole_bytes = layout->size_bytes;
	if (keyed_fit_input(layer, layout->offset_bytes, &layout->size_bytes, error) < 0)
		return -1;
	if (layout->size_bytes == whole_bytes)
		return find_repair(layer, layout, error);
	layout->encrypted_bytes = min_u64(layout->encrypted_bytes, layout->size_bytes);
	return 0;
}

/* The cipher that encrypts last lies on the input. */
static struct node *add_cascade(struct layer *layer, const struct tcrypt_header *header,
				const struct tcrypt_layout *layout, struct error *error)
{
	struct node *node = NULL;

	for (unsigned i = header->cascade->count; i-- > 0;) {
		const struct cascade_name name = cascade_line_name(header->cascade, i);
		const struct keyed_range range = {
			{name.text, .iv_offset_sectors = layout->iv_offset_sectors +
							 layout->repaired_bytes / SECTOR_BYTES},
			SECTOR_BYTES,
			node ? 0 : layout->offset_bytes + layout->repaired_bytes,
			layout->encrypted_bytes - layout->repaired_bytes};
		struct node *below = node ? node : layer->input;

		node = keyed_add_line(layer, &range, error);
		if (!node)
			return NULL;
		node->line.inputs->node = below;
		node->line.key = graph_keep_key(
			layer->graph, cascade_line_key(header->cascade, i, header->keys, error),
			error);
		if (!node->line.key)
			return NULL;
	}
	return node;
}

static struct node *add_partly_encrypted(struct layer *layer, const struct tcrypt_header *header,
					 const struct tcrypt_layout *layout, struct error *error)
{
	/* Of the three parts, the middle one is encrypted. */
	const uint64_t edges[] = {0, layout->repaired_bytes, layout->encrypted_bytes,
				  layout->size_bytes};
	struct node *table = graph_add_table(layer->graph, ARRAY_LENGTH(edges) - 1, error);

	for (size_t i = 0; table && i + 1 < ARRAY_LENGTH(edges); i++) {
		struct node *part;

		if (edges[i] == edges[i + 1])
			continue;
		part = i == 1 ? add_cascade(layer, header, layout, error)
			      : graph_add_linear(layer->graph, layer->input,
						 layout->offset_bytes + edges[i],
						 edges[i + 1] - edges[i], error);
		if (!part)
			return NULL;
		node_append(table, part);
	}
	return table;
}

/* Before TrueCrypt 6, the hidden header is in the outer volume too, after the hidden one. */
static struct node *add_fence(struct layer *layer, const struct tcrypt_header *hidden,
			      const struct tcrypt_layout *outer, struct node *below,
			      struct error *error)
{
	struct tcrypt_layout inner;
	struct node *node;

	if (tcrypt_lay_out(hidden, true, layer->lower->size_bytes, &inner, error) < 0) {
		error_format_prefix(error, "the hidden volume in %s", layer->lower->name);
		return NULL;
	}
	if (hidden->version < TCRYPT_MODERN_VERSION)
		inner.size_bytes += TCRYPT_OLD_HIDDEN_BACK_BYTES;
	node = graph_add_line(layer->graph, &fence_target, outer->size_bytes, 1, error);
	if (!node)
		return NULL;
	*node->line.inputs = (struct line_input){below, .length_bytes = outer->size_bytes};
	*(struct fence_parameters *)node->line.parameters = (struct fence_parameters){
		max_u64(inner.offset_bytes, outer->offset_bytes) - outer->offset_bytes,
		max_u64(inner.offset_bytes + inner.size_bytes, outer->offset_bytes) -
			outer->offset_bytes,
		"the hidden volume"};
	return node;
}

static const char *why_unwritable(const struct layer *layer, const struct tcrypt_layout *layout)
{
	if (!is_all_encrypted(layout))
		return "only a part of it is encrypted";
	if (setup_is_forced(layer->setup) || layer_has(layer, "protect-hidden") ||
	    layer_has(layer, "tcrypt-hidden"))
		return NULL;
	if (layer_has(layer, "tcrypt-system"))
		return "a system volume is written only with --force";
	return "writing could destroy a hidden volume, so it takes that one's passphrase, with "
	       "--protect-hidden FILE, or else --force";
}

/* The header has no UUID. Four bytes of a digest of the keys give nothing away. */
static const char *identify(struct layer *layer, const struct tcrypt_header *header,
			    const struct tcrypt_layout *layout, struct error *error)
{
	uint8_t digest[32];
	uint32_t start;

	gcry_md_hash_buffer(GCRY_MD_SHA256, digest, header->keys, sizeof(header->keys));
	start = get_le32(digest);
	secret_wipe_traces();
	return arena_print(&layer->graph->arena, error, "tcrypt %" PRIu64 " %" PRIu32,
			   layout->iv_offset_sectors, start);
}

static struct node *tcrypt_open(struct layer *layer, struct error *error)
{
	const struct tcrypt_volume *volume = unlock(layer, error);
	struct tcrypt_layout layout;
	struct node *node;

	if (!volume || lay_out(layer, &volume->header, &layout, error) < 0)
		return NULL;
	node = (is_all_encrypted(&layout) ? add_cascade : add_partly_encrypted)(
		layer, &volume->header, &layout, error);
	if (node && volume->hidden.cascade)
		node = add_fence(layer, &volume->hidden, &layout, node, error);
	if (!node)
		return NULL;
	node->unwritable = why_unwritable(layer, &layout);
	node->table_name = "tcrypt";
	node->identity = identify(layer, &volume->header, &layout, error);
	return node->identity ? node : NULL;
}

static int tcrypt_describe(struct layer *layer, struct json_object *object, struct error *error)
{
	const struct tcrypt_volume *volume = unlock(layer, error);
	const struct tcrypt_header *header = volume ? &volume->header : NULL;
	struct tcrypt_layout layout;

	if (!header || lay_out(layer, header, &layout, error) < 0)
		return -1;
	if (!describe_text(object, "type", header->is_veracrypt ? "veracrypt" : "truecrypt") ||
	    !describe_number(object, "version", header->version) ||
	    !describe_text(object, "hash", header->hash) ||
	    !describe_number(object, "iterations", header->iterations) ||
	    (header->memory_kib && !describe_number(object, "memory_kib", header->memory_kib)) ||
	    !describe_text(object, "cipher", cascade_name(header->cascade).text) ||
	    !describe_text(object, "mode",
			   strchr(cascade_line_name(header->cascade, 0).text, '-') + 1) ||
	    !describe_number(object, "sector_bytes", header->sector_bytes) ||
	    !describe_number(object, "offset_bytes", layout.offset_bytes) ||
	    !describe_number(object, "size_bytes", layout.size_bytes) ||
	    !describe_flag(object, "fully_encrypted", is_all_encrypted(&layout)))
		return error_no_memory(error);
	return 0;
}

const struct format tcrypt_format = {
	.name = "tcrypt",
	.options = tcrypt_options,
	.types = (const char *const[]){"tcrypt", "veracrypt", "truecrypt", NULL},
	.signature_title = "TrueCrypt or VeraCrypt header",
	.open = tcrypt_open,
	.describe = tcrypt_describe,
};
