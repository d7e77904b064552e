/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * As in a boot loader, a chain has one link: the demanded key signs a vbmeta, which names the keys
 * that may sign others. The footer counts only if there is no --vbmeta, or one chains to it.
 */
#include "format/avb/choice.h"

#include <stdio.h>

#define KEY_FILE_MAX_BYTES (64 * KIB)
#define STEM_BYTES 256

struct avb_sources {
	const struct layer *layer;
	struct avb_bytes key; /* Empty unless one is demanded. */
	struct vbmeta *files;
	unsigned file_count;
	struct vbmeta footer; /* Its name is NULL if there is none. */
	const char *partition;
};

static int load_key(const struct layer *layer, struct avb_bytes *key, struct error *error)
{
	const char *path = layer_option(layer, "avb-key").text;
	/* The PEM file may be a private key. */
	const struct setup_file *file =
		path ? setup_read_file(layer->setup, path, KEY_FILE_MAX_BYTES, true, error) : NULL;

	if (!file)
		return path ? -1 : 0;
	*key = (struct avb_bytes){file->bytes, file->length};
	if (avb_key_modulus_bytes(*key))
		return 0;
	if (!HAVE_TLS)
		return error_set(error, ERROR_UNSUPPORTED,
				 "--avb-key is not in AVB's form, and PEM needs GnuTLS, which was "
				 "left out of this build");
	return avb_key_from_pem(*key, &layer->graph->arena, key, error) < 0
		       ? error_prefix(error, "--avb-key")
		       : 0;
}

/* A partition that has a footer can stand in for its vbmeta. */
static int load_file(const struct layer *layer, const char *path, struct vbmeta *vbmeta,
		     struct error *error)
{
	const struct node *node = setup_open_file(layer->setup, path, true, error);
	struct avb_footer footer;
	const int status = node ? avb_footer_read(node->device, &footer, error) : -1;

	return status < 0 ? -1
			  : vbmeta_read(node->device, status ? &footer : NULL, &layer->graph->arena,
					vbmeta, error);
}

static int load_files(struct avb_sources *sources, struct error *error)
{
	const struct layer *layer = sources->layer;

	sources->files = arena_allocate(&layer->graph->arena, layer->options.count,
					sizeof(*sources->files), error);
	for (unsigned i = 0; sources->files && i < layer->options.count; i++) {
		const struct option_setting *setting = &layer->options.settings[i];

		if (strcmp(setting->spec->name, "vbmeta") == 0 &&
		    load_file(layer, setting->value.text, &sources->files[sources->file_count++],
			      error) < 0)
			return -1;
	}
	return sources->files ? 0 : -1;
}

static int load_footer(struct avb_sources *sources, struct error *error)
{
	const struct layer *layer = sources->layer;
	struct avb_footer footer;
	int status = avb_footer_read(layer->lower, &footer, error);

	if (status == 0 && !sources->file_count)
		return error_set(error, sources->key.length ? ERROR_DAMAGED : ERROR_UNSUPPORTED,
				 "%s has no AVB footer; give --vbmeta if its descriptor is "
				 "elsewhere, or --volume for a partition inside it",
				 layer->lower->name);
	if (status > 0)
		status = vbmeta_read(layer->lower, &footer, &layer->graph->arena, &sources->footer,
				     error);
	if (status == 0 || !sources->file_count || error->kind != ERROR_DAMAGED)
		return status;
	engine_warn(layer->lower->engine, "%s; going on with --vbmeta alone", error->message);
	sources->footer = (struct vbmeta){0};
	return 0;
}

/* A partition of NULL takes the first, which in a footer is the image's own. */
static const struct avb_descriptor *find(const struct vbmeta *vbmeta, const char *partition,
					 bool is_chain)
{
	for (size_t i = 0; i < vbmeta->descriptor_count; i++) {
		const struct avb_descriptor *descriptor = &vbmeta->descriptors[i];

		if ((descriptor->tag == AVB_CHAIN) == is_chain &&
		    (!partition || strcmp(descriptor->partition, partition) == 0))
			return descriptor;
	}
	return NULL;
}

const char *avb_name_of_input(const struct layer *layer, struct error *error)
{
	char stem[STEM_BYTES];
	const char *name = layer->input->label ? layer->input->label : stem, *suffix;

	node_stem(layer->input, stem, sizeof(stem));
	suffix = strrchr(name, '_');
	/* avbtool looks for a file by its partition's name, so a file's stays whole. */
	if (name == stem || !suffix || (strcmp(suffix, "_a") != 0 && strcmp(suffix, "_b") != 0))
		suffix = name + strlen(name);
	return arena_print(&layer->graph->arena, error, "%.*s", (int)(suffix - name), name);
}

/* With a key, a partition's label decides, so that no other signed image can take its place. */
static const char *choose_name(const struct avb_sources *sources, struct error *error)
{
	const struct layer *layer = sources->layer;
	const struct avb_descriptor *own = find(&sources->footer, NULL, false);
	const char *label = layer->input->label;

	if (layer_has(layer, "avb-partition"))
		return layer_option(layer, "avb-partition").text;
	if (own && (!label || !sources->key.length || strcmp(own->partition, label) == 0))
		return own->partition;
	return avb_name_of_input(layer, error);
}

static bool is_signed_by(const struct vbmeta *vbmeta, struct avb_bytes key)
{
	return vbmeta->signature == VBMETA_SIGNED && avb_bytes_equal(vbmeta->key, key);
}

/* Whether the file may name further keys. */
static bool is_root(const struct avb_sources *sources, const struct vbmeta *file)
{
	return !sources->key.length || is_signed_by(file, sources->key);
}

static bool is_chained(const struct avb_sources *sources, const struct vbmeta *vbmeta)
{
	for (const struct vbmeta *file = sources->files;
	     file < sources->files + sources->file_count; file++) {
		for (size_t i = 0; is_root(sources, file) && i < file->descriptor_count; i++) {
			if (file->descriptors[i].tag == AVB_CHAIN &&
			    is_signed_by(vbmeta, file->descriptors[i].key))
				return true;
		}
	}
	return false;
}

static int refuse_signer(const struct vbmeta *vbmeta, const char *wanted, struct error *error)
{
	return error_set(error, ERROR_DAMAGED, "the vbmeta of %s must be signed by %s, but %s",
			 vbmeta->name, wanted,
			 vbmeta->signature == VBMETA_SIGNED   ? "another key has signed it"
			 : vbmeta->signature == VBMETA_BROKEN ? "its signature is broken"
							      : "it has no signature");
}

/* For each vbmeta that is used, once its signer has passed. */
static int admit(const struct vbmeta *vbmeta, struct avb_choice *choice, struct error *error)
{
	if (vbmeta->signature == VBMETA_BROKEN)
		choice->broken = vbmeta;
	if (!(vbmeta->flags & VBMETA_FLAGS_DISABLING))
		return 0;
	choice->disabling = vbmeta;
	if (choice->is_vouched)
		return error_set(
			error, ERROR_DAMAGED,
			"the vbmeta of %s turns verification off, so --avb-key vouches for "
			"nothing",
			vbmeta->name);
	return 0;
}

static int take_from_file(const struct avb_sources *sources, const struct vbmeta *file,
			  struct avb_choice *choice, struct error *error)
{
	const struct avb_descriptor *descriptor = find(file, sources->partition, false);

	if (!is_root(sources, file) && !is_chained(sources, file))
		return refuse_signer(file, "--avb-key, or a key that it chains to", error);
	if (admit(file, choice, error) < 0)
		return -1;
	if (descriptor && choice->descriptor &&
	    !avb_bytes_equal(descriptor->digest, choice->descriptor->digest))
		return error_set(error, ERROR_DAMAGED,
				 "%s and %s describe the partition '%s' differently; give only the "
				 "--vbmeta of one build",
				 choice->vbmeta->name, file->name, sources->partition);
	if (descriptor && !choice->descriptor) {
		choice->descriptor = descriptor;
		choice->vbmeta = file;
	}
	return 0;
}

static int take_from_footer(const struct avb_sources *sources, struct avb_bytes key,
			    const char *signer, struct avb_choice *choice, struct error *error)
{
	const struct vbmeta *footer = &sources->footer;
	const struct avb_descriptor *own = find(footer, NULL, false);

	if (signer && !is_signed_by(footer, key))
		return refuse_signer(footer, signer, error);
	choice->vbmeta = footer;
	choice->descriptor = find(footer, sources->partition, false);
	if (!own)
		return error_set(error, ERROR_DAMAGED,
				 "the vbmeta of %s describes no data; if 'lamina create' was cut "
				 "off, run it again",
				 footer->name);
	if (!choice->descriptor)
		return error_set(error, ERROR_DAMAGED,
				 "the vbmeta of %s is for the partition '%s', not '%s'; if that is "
				 "meant, say so with --avb-partition",
				 footer->name, own->partition, sources->partition);
	return admit(footer, choice, error);
}

static int follow_chain(const struct avb_sources *sources, struct avb_choice *choice,
			struct error *error)
{
	char others[ERROR_MESSAGE_BYTES / 4] = "";

	for (const struct vbmeta *file = sources->files;
	     file < sources->files + sources->file_count; file++) {
		const struct avb_descriptor *chain = find(file, sources->partition, true);

		if (chain && is_root(sources, file) && sources->footer.name)
			return take_from_footer(sources, chain->key, "the key that --vbmeta names",
						choice, error);
		for (size_t i = 0; i < file->descriptor_count; i++) {
			if (file->descriptors[i].tag == AVB_CHAIN)
				snprintf(others + strlen(others), sizeof(others) - strlen(others),
					 "%s%s", others[0] ? ", " : ", or add the --vbmeta of ",
					 file->descriptors[i].partition);
		}
	}
	return error_set(error, ERROR_DAMAGED,
			 "no --vbmeta describes the partition '%s'; name another with "
			 "--avb-partition%s",
			 sources->partition, others);
}

int avb_choose(const struct layer *layer, struct avb_choice *choice, struct error *error)
{
	struct avb_sources *sources = layer_allocate(layer, sizeof(*sources), error);

	if (!sources)
		return -1;
	sources->layer = layer;
	if (load_key(layer, &sources->key, error) < 0 || load_files(sources, error) < 0 ||
	    load_footer(sources, error) < 0)
		return -1;
	sources->partition = choose_name(sources, error);
	if (!sources->partition)
		return -1;
	*choice = (struct avb_choice){.is_vouched = sources->key.length};
	if (!sources->file_count)
		return take_from_footer(sources, sources->key,
					choice->is_vouched ? "--avb-key" : NULL, choice, error);
	for (unsigned i = 0; i < sources->file_count; i++) {
		if (take_from_file(sources, &sources->files[i], choice, error) < 0)
			return -1;
	}
	return choice->descriptor ? 0 : follow_chain(sources, choice, error);
}
