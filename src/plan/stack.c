/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "plan/stack.h"

#include <stdio.h>
#include <string.h>

#include "format/probe/refuse.h"
#include "plan/options.h"

static int layer_init(struct layer *layer, struct setup *setup, const struct format *format,
		      struct error *error)
{
	*layer = (struct layer){.format = format, .setup = setup, .graph = &setup->graph};
	layer->options.settings = arena_allocate(&setup->graph.arena, setup->options.count,
						 sizeof(struct option_setting), error);
	return layer->options.settings ? 0 : -1;
}

int layer_set_argument(struct layer *layer, const char *argument, struct error *error)
{
	layer->argument = argument;
	if (!argument || !layer->format->parse_argument)
		return 0;
	return layer->format->parse_argument(argument, &layer->number, error);
}

int stack_push(struct stack *stack, struct setup *setup, const struct format *format,
	       const char *argument, struct error *error)
{
	struct layer *layer = &stack->layers[stack->count];

	if (stack->count == STACK_LAYERS_MAX)
		return error_set(error, ERROR_USAGE, "--stack: too many layers; the limit is %d",
				 STACK_LAYERS_MAX);
	if (layer_init(layer, setup, format, error) < 0)
		return -1;
	if (layer_set_argument(layer, argument, error) < 0)
		return error_prefix(error, "--stack: %s", format->name);
	stack->count++;
	return 0;
}

static int refuse_word(const char *word, struct error *error)
{
	char known[256] = "";

	if (strcmp(word, "raw") == 0)
		return error_set(error, ERROR_USAGE,
				 "--stack: raw means no layers, so it stands alone");
	for (const struct format *const *format = formats; *format; format++)
		snprintf(known + strlen(known), sizeof(known) - strlen(known), "%s, ",
			 (*format)->name);
	return error_set(error, ERROR_USAGE, "--stack: unknown layer '%s'; there are %sand raw",
			 word, known);
}

static int push_word(struct stack *stack, struct setup *setup, const char *word,
		     struct error *error)
{
	size_t name_length = strcspn(word, "=");
	const struct format *format = format_find(word, name_length);
	const char *argument = word[name_length] ? word + name_length + 1 : NULL;

	if (!format)
		return refuse_word(word, error);
	if (argument && !format->argument_name)
		return error_set(error, ERROR_USAGE, "--stack: %s takes no value", format->name);
	if (!argument && format_needs_argument(format))
		return error_set(error, ERROR_USAGE, "--stack: write %s=%s", format->name,
				 format->argument_name);
	return stack_push(stack, setup, format, argument, error);
}

static int parse(struct stack *stack, struct setup *setup, const char *text, struct error *error)
{
	char *rest = arena_print(&setup->graph.arena, error, "%s", text);

	stack->is_named = true;
	if (!rest)
		return -1;
	while (rest && strcmp(text, "raw") != 0) {
		if (push_word(stack, setup, strsep(&rest, ","), error) < 0)
			return -1;
	}
	return 1;
}

/* --type is cryptsetup's, and so can name formats that Lamina lacks. */
static int implied_by(const struct option_setting *setting, const struct format **implied,
		      struct error *error)
{
	const char *text = setting->value.text;

	*implied = NULL;
	if (strcmp(setting->spec->name, "type") == 0) {
		*implied = format_of_type(text);
		if (!*implied && refuse_foreign_type(text, error) == 0)
			error_format(error, ERROR_USAGE,
				     "--type: '%s' is neither luks1 nor luks2, nor plain, bitlk, "
				     "fvault2 or tcrypt",
				     text);
		return *implied ? 0 : -1;
	}
	for (const struct format *const *format = formats; !*implied && *format; format++) {
		const struct option_spec *spec =
			option_spec_find((*format)->options, setting->spec->name);

		if (spec && spec->implies)
			*implied = *format;
	}
	return 0;
}

int stack_from_options(struct stack *stack, struct setup *setup, struct error *error)
{
	const char *text = option(&setup->options, "stack").text;
	const char *type = option(&setup->options, "type").text;
	const struct format *typed = type ? format_of_type(type) : NULL;
	const struct format *format = NULL, *implied;

	for (unsigned i = 0; i < setup->options.count; i++) {
		const struct option_setting *setting = &setup->options.settings[i];

		if (implied_by(setting, &implied, error) < 0)
			return -1;
		/* Several formats take --header. */
		if (implied && typed && strcmp(setting->spec->name, "type") != 0 &&
		    option_spec_find(typed->options, setting->spec->name))
			implied = typed;
		if (!text && implied && format && implied != format)
			return error_set(error, ERROR_USAGE,
					 "the options call for several layers; give their order "
					 "with --stack");
		format = implied ? implied : format;
	}
	if (text)
		return parse(stack, setup, text, error);
	if (!format)
		return 0;
	return stack_push(stack, setup, format, NULL, error) < 0 ? -1 : 1;
}

/* The format's own declaration of the option, if the qualifier allows it. */
static const struct option_spec *spec_in(const struct format *format,
					 const struct option_setting *setting)
{
	if (setting->qualifier && setting->qualifier != format->name)
		return NULL;
	return option_spec_find(format->options, setting->spec->name);
}

static bool is_for_edited_layer(const struct option_spec *spec, enum action action)
{
	return (action & FOR_EDITING) && strcmp(spec->name, "key-slot") == 0;
}

static bool takes(const struct stack *stack, unsigned index, const struct option_setting *setting)
{
	const struct layer *layer = &stack->layers[index];
	const struct option_spec *spec = spec_in(layer->format, setting);
	const enum action action = layer->setup->action;

	if (!spec)
		return false;
	/* The layers below those that are created or edited are only opened. */
	if (index < stack->kept_count)
		return (spec->actions & ACTION_OPEN) && !is_for_edited_layer(spec, action);
	return spec->actions & action;
}

static void give(struct layer *layer, const struct option_setting *setting)
{
	layer->options.settings[layer->options.count++] = (struct option_setting){
		spec_in(layer->format, setting), setting->qualifier, setting->value};
}

/* How many of the first count settings have the same name as this one. */
static unsigned count_namesakes(const struct options *options, unsigned count,
				const struct option_setting *setting)
{
	unsigned found = 0;

	for (unsigned i = 0; i < count; i++)
		found += options->settings[i].spec == setting->spec &&
			 options->settings[i].qualifier == setting->qualifier;
	return found;
}

/* Where a format is in the stack several times, a qualified option is given once for each. */
int stack_assign_options(struct stack *stack, struct setup *setup, struct error *error)
{
	const struct options *options = &setup->options;

	for (unsigned index = 0; index < options->count; index++) {
		const struct option_setting *setting = &options->settings[index];
		const char *name = setting->spec->name;
		struct layer *fits[STACK_LAYERS_MAX];
		unsigned count = 0;

		for (unsigned i = 0; i < stack->count; i++) {
			if (takes(stack, i, setting))
				fits[count++] = &stack->layers[i];
		}
		/* A container shows only when it is opened whether it needs a key. */
		if (count > 1 && fits[0]->format->is_container) {
			give(fits[0], setting);
			fits[0]->shares_keys = true;
			memmove(fits, fits + 1, --count * sizeof(struct layer *));
		}
		if (count > 1 && (!setting->qualifier ||
				  count_namesakes(options, options->count, setting) != count))
			return error_set(
				error, ERROR_USAGE,
				"--%s fits %u layers; qualify it, as in --%s.%s, and give it once "
				"for each layer of that kind, from the store upward",
				name, count, fits[0]->format->name, name);
		if (count)
			give(fits[count > 1 ? count_namesakes(options, index, setting) : 0],
			     setting);
		stack->is_used[index] |= count;
	}
	return 0;
}

struct layer *stack_make_found_layer(struct stack *stack, struct setup *setup,
				     const struct format *format, struct error *error)
{
	struct layer *layer = arena_allocate(&setup->graph.arena, 1, sizeof(*layer), error);

	if (!layer || layer_init(layer, setup, format, error) < 0)
		return NULL;
	for (unsigned i = 0; i < setup->options.count; i++) {
		const struct option_spec *spec = spec_in(format, &setup->options.settings[i]);

		/* One that picks the first layer, such as --header, is that layer's alone. */
		if (spec && (spec->actions & setup->action) && !spec->implies) {
			give(layer, &setup->options.settings[i]);
			stack->is_used[i] = true;
		}
	}
	return layer;
}

/* An option that only other actions take. */
static int refuse_for_action(const struct option_spec *spec, struct error *error)
{
	static const char *const gerunds[] = {"serving",
					      "reading",
					      "writing",
					      "creating",
					      "resizing",
					      "describing",
					      "checking",
					      "printing",
					      "scanning",
					      "listing",
					      "extracting",
					      "mounting",
					      "listing the keys of",
					      "testing a key of",
					      "adding a key to",
					      "changing a key of",
					      "removing a key from",
					      "backing up the header of",
					      "restoring the header of",
					      "reencrypting"};
	char uses[512] = "opening";

	if (__builtin_popcount(spec->actions) <= (int)ARRAY_LENGTH(gerunds))
		uses[0] = '\0';
	for (size_t i = 0; uses[0] != 'o' && i < ARRAY_LENGTH(gerunds); i++) {
		if (spec->actions >> i & 1)
			snprintf(uses + strlen(uses), sizeof(uses) - strlen(uses), "%s%s",
				 uses[0] ? " or " : "", gerunds[i]);
	}
	return error_set(error, ERROR_USAGE, "--%s is used only when %s a volume; leave it out",
			 spec->name, uses);
}

int stack_check_calls_heeded(const struct stack *stack, const struct setup *setup,
			     struct error *error)
{
	for (unsigned index = 0; index < setup->options.count; index++) {
		const struct option_spec *spec = setup->options.settings[index].spec;

		if (spec->implies && !stack->is_used[index])
			return error_set(error, ERROR_USAGE,
					 "no layer of the stack uses --%s; add its layer to "
					 "--stack, or leave --stack out",
					 spec->name);
	}
	return 0;
}

int stack_check_options_used(const struct stack *stack, const struct setup *setup,
			     struct error *error)
{
	for (unsigned index = 0; index < setup->options.count; index++) {
		const struct option_setting *setting = &setup->options.settings[index];
		const struct option_spec *spec = setting->spec;

		if (stack->is_used[index] || option_spec_find(action_options, spec->name) ||
		    option_spec_find(volume_options, spec->name))
			continue;
		for (unsigned i = 0; i < stack->count; i++) {
			if (spec_in(stack->layers[i].format, setting))
				return refuse_for_action(spec_in(stack->layers[i].format, setting),
							 error);
		}
		return error_set(error, ERROR_USAGE,
				 "no layer of the stack uses --%s; leave it out, or check --stack",
				 spec->name);
	}
	return 0;
}

int stack_check_action(const struct setup *setup, struct error *error)
{
	for (unsigned i = 0; i < setup->options.count; i++) {
		const struct option_spec *spec = setup->options.settings[i].spec;

		if (spec->actions & setup->action)
			continue;
		if (strncmp(spec->name, "table", strlen("table")) == 0 ||
		    strcmp(spec->name, "volume") == 0)
			return error_set(
				error, ERROR_USAGE, "%s takes no --%s; give an image and --stack",
				setup->action == ACTION_CREATE ? "create" : "resize", spec->name);
		if (option_spec_find(action_options, spec->name) ||
		    option_spec_find(volume_options, spec->name))
			return refuse_for_action(spec, error);
	}
	return 0;
}
