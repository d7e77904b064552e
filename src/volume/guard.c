/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Which of the refusals of refuse.h apply to which layer. */
#include "volume/builder.h"

#include "volume/partition/partition.h"
#include "volume/plain/plain.h"
#include "volume/refuse.h"

int volume_guard_layer(struct layer *layer, struct error *error)
{
	const char *header_name = layer->options[OPTION_HEADER].text;
	struct device *header;

	if (layer->lower->read_only || layer->request->force)
		return 0;
	if (layer->kind == &plain_kind)
		return refuse_overwriting(layer->lower, layer->options[OPTION_OFFSET].number * 512,
					  UINT64_MAX, error);
	if (!header_name)
		return 0;
	header = volume_open_file(layer->volume, header_name, true, error);
	return header ? refuse_other_header(layer->lower, header, error) : -1;
}

int volume_guard_inside(const struct volume *volume, struct error *error)
{
	if (volume->stack.count != 1 ||
	    option_given(volume_option(&volume->request->options, OPTION_STACK)))
		return 0;
	return refuse_inner_volume(volume->top, volume->stack.layers[0].kind->name, error);
}

int volume_explain(const struct layer *layer, struct error *error)
{
	const char *type = layer->kind->type;
	struct contents contents;
	struct error ignored;

	if (!type || option_given(layer->options[OPTION_HEADER]) ||
	    (error->kind != ERROR_DAMAGED && error->kind != ERROR_UNSUPPORTED) ||
	    probe_header(layer->lower, &contents, &ignored) < 0 || contents_are(&contents, type) ||
	    probe_device(layer->lower, &contents, &ignored) < 0 || contents_are(&contents, type) ||
	    contents.class == CONTENTS_UNKNOWN)
		return -1;
	return refuse_contents(layer->lower->name, &contents,
			       strcmp(type, TYPE_LUKS) == 0 ? "LUKS header" : "VDO signature",
			       error);
}

int volume_check_write(const struct volume *volume, const char *name,
		       const struct contents *contents, uint64_t length_bytes, struct error *error)
{
	const struct stack *stack = &volume->stack;
	const struct layer *top = stack->count ? &stack->layers[stack->count - 1] : NULL;

	if (refuse_overwriting(volume->top, 0, length_bytes, error) < 0)
		return -1;
	if (top && top->kind == &offset_kind &&
	    refuse_overwriting(top->lower, top->number, length_bytes, error) < 0)
		return -1;
	return refuse_sector_size(name, contents, volume->sector_bytes,
				  "give --force to write it anyway, or create the volume with "
				  "--sector-size",
				  error);
}
