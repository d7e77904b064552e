/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "volume/stack.h"

#include <stdio.h>
#include <string.h>

#include "volume/partition/table.h"
#include "volume/refuse.h"

static int push(struct stack *stack, const struct layer_kind *kind, const char *argument,
		struct error *error)
{
	struct layer layer = {.kind = kind, .argument = argument};

	if (stack->count == STACK_LAYERS_MAX)
		return error_set(error, ERROR_USAGE, "--stack: too many layers; the limit is %d",
				 STACK_LAYERS_MAX);
	if (argument && kind->parse_argument(argument, &layer.number, error) < 0)
		return error_prefix(error, "--stack: %s", kind->name);
	stack->layers[stack->count++] = layer;
	return 0;
}

static int push_word(struct stack *stack, const char *word, struct error *error)
{
	size_t name_length = strcspn(word, "=");
	const struct layer_kind *kind = layer_kind_find(word, name_length);
	const char *argument = word[name_length] ? word + name_length + 1 : NULL;

	if (strcmp(word, "raw") == 0)
		return error_set(error, ERROR_USAGE,
				 "--stack: raw means no layers, so it stands alone");
	if (!kind)
		return error_set(error, ERROR_USAGE,
				 "--stack: unknown layer '%s'; --help lists the layers", word);
	if (argument && !kind->argument_name)
		return error_set(error, ERROR_USAGE, "--stack: %s takes no value", kind->name);
	if (!argument && kind->argument_name)
		return error_set(error, ERROR_USAGE, "--stack: write %s=%s", kind->name,
				 kind->argument_name);
	return push(stack, kind, argument, error);
}

static int parse(struct stack *stack, const char *text, struct error *error)
{
	char *rest = stack->words;

	if (strcmp(text, "raw") == 0)
		return 0;
	if (strlen(text) >= sizeof(stack->words))
		return error_set(error, ERROR_USAGE, "--stack is longer than %zu bytes",
				 sizeof(stack->words) - 1);
	snprintf(stack->words, sizeof(stack->words), "%s", text);
	while (rest) {
		if (push_word(stack, strsep(&rest, ","), error) < 0)
			return -1;
	}
	return 0;
}

/* --type is cryptsetup's, and so can name formats that are not LUKS. */
static int check_type(const char *type, struct error *error)
{
	static const char *const known[] = {"luks", "luks1", "luks2", "plain"};

	for (size_t i = 0; i < ARRAY_LENGTH(known); i++) {
		if (strcmp(type, known[i]) == 0)
			return 0;
	}
	if (refuse_foreign_type(type, error) < 0)
		return -1;
	return error_set(error, ERROR_USAGE, "--type: '%s' is neither luks1 nor luks2, nor plain",
			 type);
}

/* The users of the layers that the options imply. */
static int implied_users(const struct volume_options *options, unsigned *users, struct error *error)
{
	*users = 0;
	for (unsigned i = 0; i < options->count; i++) {
		const struct option_setting *setting = &options->settings[i];

		*users |= option_specs[setting->id].implies;
		if (setting->id != OPTION_TYPE)
			continue;
		if (check_type(setting->value.text, error) < 0)
			return -1;
		if (strcmp(setting->value.text, "plain") == 0)
			*users |= USER_PLAIN;
	}
	return 0;
}

int stack_from_options(struct stack *stack, const struct volume_options *options,
		       struct error *error)
{
	const char *text = volume_option(options, OPTION_STACK).text;
	unsigned users;

	if (implied_users(options, &users, error) < 0)
		return -1;
	if (text)
		return parse(stack, text, error) < 0 ? -1 : 1;
	if (!users)
		return 0;
	for (const struct layer_kind *const *kind = layer_kinds; *kind; kind++) {
		if ((*kind)->user == users)
			return push(stack, *kind, NULL, error) < 0 ? -1 : 1;
	}
	return error_set(error, ERROR_USAGE,
			 "the options call for several layers; give their order with --stack");
}

int stack_from_signature(struct stack *stack, struct device *store, struct error *error)
{
	struct partition_table table;
	struct contents contents;
	int status;

	if (probe_header(store, &contents, error) < 0 ||
	    (!contents.class && probe_device(store, &contents, error) < 0))
		return -1;
	if (layer_kind_of(&contents))
		return push(stack, layer_kind_of(&contents), NULL, error);
	stack->is_disk = contents.table;
	if (stack->is_disk && stack->takes_disk)
		return 0;
	/* A damaged table is the truer cause. */
	status = stack->is_disk ? partition_table_read(store, 512, &table, error) : 0;
	if (stack->is_disk)
		partition_table_release(&table);
	return status < 0 ? -1 : refuse_contents(store->name, &contents, NULL, error);
}

int stack_push_found(struct stack *stack, const struct layer_kind *kind, uint64_t number,
		     const struct volume_options *options, struct error *error)
{
	struct layer *layer;

	if (push(stack, kind, NULL, error) < 0)
		return -1;
	layer = &stack->layers[stack->count - 1];
	layer->number = number;
	for (unsigned i = 0; i < options->count; i++) {
		const struct option_setting *setting = &options->settings[i];
		const struct option_spec *spec = &option_specs[setting->id];

		/* One that picks the first layer, such as --header, is that layer's alone. */
		if ((spec->open_users & kind->user) && !spec->implies &&
		    (!setting->qualifier || setting->qualifier == kind->user))
			layer->options[setting->id] = setting->value;
	}
	return 0;
}

bool stack_seals(const struct stack *stack)
{
	return stack->count && stack->layers[stack->count - 1].kind->ops->seal;
}

/* Below a layer that is being sealed, the others are opened. */
static bool is_made(const struct stack *stack, unsigned index, bool creating)
{
	return creating && index >= (stack_seals(stack) ? stack->count - 1 : stack->kept_count);
}

static int refuse_unused(const struct stack *stack, const struct option_setting *setting,
			 bool creating, struct error *error)
{
	const struct option_spec *spec = &option_specs[setting->id];
	const char *making = spec->resizes ? "creating or resizing" : "creating";
	bool is_for_opening = creating && (spec->open_users & USER_VOLUME);
	bool is_for_making = !creating && (spec->create_users & USER_VOLUME);

	for (unsigned i = 0; i < stack->count; i++) {
		unsigned user = stack->layers[i].kind->user;

		if (setting->qualifier && setting->qualifier != user)
			continue;
		is_for_opening |= (spec->open_users & user) != 0;
		is_for_making |= (spec->create_users & user) != 0;
	}
	if (is_for_opening || is_for_making)
		return error_set(error, ERROR_USAGE,
				 "--%s is used only when %s a volume; leave it out", spec->name,
				 is_for_opening ? "opening" : making);
	if (stack->is_disk)
		return error_set(
			error, ERROR_USAGE,
			"a whole disk takes no --%s; leave it out to list the partitions, or "
			"name one with --stack",
			spec->name);
	return error_set(error, ERROR_USAGE,
			 "no layer of the stack uses --%s; leave it out, or check --stack",
			 spec->name);
}

/* How many of the first count settings have the same name as this one. */
static unsigned count_namesakes(const struct volume_options *options, unsigned count,
				const struct option_setting *setting)
{
	unsigned found = 0;

	for (unsigned i = 0; i < count; i++) {
		found += options->settings[i].id == setting->id &&
			 options->settings[i].qualifier == setting->qualifier;
	}
	return found;
}

/* Where a kind is in the stack several times, a qualified option is given once for each. */
static int assign(struct stack *stack, const struct volume_options *options, unsigned index,
		  bool creating, struct error *error)
{
	const struct option_setting *setting = &options->settings[index];
	const struct option_spec *spec = &option_specs[setting->id];
	unsigned whole = USER_VOLUME | (stack->is_disk ? USER_PARTITION : 0);
	struct layer *fits[STACK_LAYERS_MAX];
	unsigned count = 0;
	unsigned chosen = 0;

	if (option_users(spec, creating, stack->resizing) & whole)
		return 0;
	for (unsigned i = 0; i < stack->count; i++) {
		unsigned users = option_users(spec, is_made(stack, i, creating), stack->resizing);

		if (setting->qualifier)
			users &= setting->qualifier;
		if (stack->layers[i].kind->user & users)
			fits[count++] = &stack->layers[i];
	}
	if (count == 0 && stack->may_grow && (spec->open_users & (USER_LUKS | USER_PARTITION)))
		return 0;
	if (count == 0)
		return refuse_unused(stack, setting, creating, error);
	if (count > 1) {
		if (!setting->qualifier ||
		    count_namesakes(options, options->count, setting) != count)
			return error_set(
				error, ERROR_USAGE,
				"--%s fits %u layers; qualify it, as in --%s.%s, and give it "
				"once for each layer of that kind, from the store upward",
				spec->name, count, fits[0]->kind->name, spec->name);
		chosen = count_namesakes(options, index, setting);
	}
	fits[chosen]->options[setting->id] = setting->value;
	return 0;
}

int stack_assign_options(struct stack *stack, const struct volume_options *options, bool creating,
			 struct error *error)
{
	for (unsigned i = 0; i < options->count; i++) {
		if (assign(stack, options, i, creating, error) < 0)
			return -1;
	}
	return 0;
}
