/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "volume/check.h"

#include <stdio.h>
#include <stdlib.h>

#include "block/sweep.h"
#include "volume/builder.h"
#include "volume/partition/partition.h"
#include "volume/partition/table.h"
#include "volume/pass.h"
#include "volume/table/assembly.h"

void check_report(struct check *check, const struct finding *finding)
{
	check->findings++;
	check->unrepairable += !finding->repairable;
	check->found(check->context, check->layer, finding);
}

static int read_everything(struct volume *volume, struct check *check, struct error *error)
{
	const uint64_t size_bytes = volume->top->size_bytes;
	struct finding finding = {.part = "data", .message = "some or all of it cannot be read"};
	struct pass pass;
	struct unreadable unreadable;

	pass_init(&pass, &volume->request->hooks, size_bytes);
	if (sweep_find_unreadable(volume->top, &pass.options, &unreadable, error) < 0)
		return -1;
	for (uint64_t end = 0; end < size_bytes; end += unreadable.chunk_bytes) {
		finding.offset_bytes = end;
		while (end < size_bytes && unreadable_overlaps(&unreadable, end, 1))
			end = min_u64(end + unreadable.chunk_bytes, size_bytes);
		finding.length_bytes = end - finding.offset_bytes;
		if (finding.length_bytes)
			check_report(check, &finding);
	}
	free(unreadable.failures);
	return 0;
}

static bool can_repair(const struct volume *volume)
{
	for (unsigned i = 0; i < volume->stack.count; i++)
		if (volume->stack.layers[i].kind->ops->repair)
			return true;
	return volume->assembly && assembly_has_vdo(volume->assembly);
}

static int open_store(struct volume *volume, struct check *check, struct error *error)
{
	if (check->repairs &&
	    option_given(volume_option(&volume->request->options, OPTION_READ_ONLY)))
		return error_set(error, ERROR_USAGE, "--repair writes, so leave out --read-only");
	if (volume_open_checked_store(volume, !check->repairs, check, error) < 0)
		return -1;
	if (check->repairs && volume->store && !can_repair(volume))
		return error_set(
			error, ERROR_UNSUPPORTED,
			"--repair is supported only for a vdo layer, and the stack of %s has none",
			volume->store->name);
	return 0;
}

int check_one_layer(struct check *check, struct layer *layer, struct error *error)
{
	const struct layer_ops *ops = layer->kind->ops;

	check->layer = layer->kind->name;
	check->verified |= !layer->kind->checks_only_header;
	if (check->repairs && ops->repair && ops->repair(layer, error) < 0)
		return -1;
	return ops->check(layer, check, error);
}

/* A check that goes on into what it finds. */
struct descent {
	struct volume *volume;
	struct check *check;
	unsigned partitions_left; /* Tables inside tables could make any number. */
	bool met_luks, opened_luks;
	struct error denial; /* From a LUKS volume that the key did not open. */
};

struct stack_text {
	char text[STACK_LAYERS_MAX * sizeof(",partition=4294967295")];
};

static struct stack_text spell(const struct stack *stack)
{
	struct stack_text result = {""};
	size_t used = 0;

	for (unsigned i = 0; i < stack->count; i++) {
		const struct layer *layer = &stack->layers[i];

		used += (size_t)snprintf(result.text + used, sizeof(result.text) - used, "%s%s",
					 i ? "," : "", layer->kind->name);
		if (layer->kind == &partition_kind)
			used += (size_t)snprintf(result.text + used, sizeof(result.text) - used,
						 "=%u", (unsigned)layer->number);
	}
	return result;
}

static void skip(const struct descent *descent, const char *reason)
{
	const struct stack *stack = &descent->volume->stack;
	char message[2 * ERROR_MESSAGE_BYTES];

	snprintf(message, sizeof(message), "stopped at %s: %s",
		 stack->count ? spell(stack).text : "raw", reason);
	descent->check->skipped(descent->check->context, message);
}

/* What keeps a layer that was found from opening does not end the check. 1 if it is damaged. */
static int absorb(struct descent *descent, struct error *error)
{
	const struct finding finding = {.part = "header", .message = error->message};

	if (error->kind == ERROR_MEMORY)
		return -1;
	if (error->kind == ERROR_DAMAGED || error->kind == ERROR_IO) {
		check_report(descent->check, &finding);
		return 1;
	}
	if (error->kind == ERROR_DENIED)
		descent->denial = *error;
	skip(descent, error->message);
	return 0;
}

static int descend(struct descent *descent, bool is_read, struct error *error);

static int check_found(struct descent *descent, bool is_read, struct error *error)
{
	struct volume *volume = descent->volume;
	struct check *check = descent->check;
	struct layer *layer = volume_layer(volume, volume->stack.count - 1);
	const bool is_luks = layer->kind->user == USER_LUKS;
	const uint64_t unrepairable = check->unrepairable;

	check->layer = layer->kind->name;
	descent->met_luks |= is_luks;
	if (layer->kind->ops->check && check_one_layer(check, layer, error) < 0)
		return absorb(descent, error);
	if (is_luks && !option_given(layer->options[OPTION_KEY_FILE]) &&
	    !option_given(layer->options[OPTION_VOLUME_KEY_FILE])) {
		skip(descent, "that volume is encrypted; give --key-file to check it");
		return 0;
	}
	if (check->unrepairable > unrepairable && !layer->kind->checks_only_header)
		return 1;
	if (volume_open_layer(volume, volume->stack.count - 1, error) < 0)
		return absorb(descent, error);
	descent->opened_luks |= is_luks;
	return descend(descent, is_read || check->verified, error) < 0 ? -1 : 1;
}

/* Checks a layer on the highest device, and takes it off again. 0 if it had to be skipped. */
static int enter(struct descent *descent, const struct layer_kind *kind, unsigned number,
		 bool is_read, struct error *error)
{
	struct volume *volume = descent->volume;
	struct check *check = descent->check;
	const unsigned layer_count = volume->stack.count, device_count = volume->device_count;
	const char *outer_stack = check->stack, *outer_layer = check->layer;
	struct device *top = volume->top;
	struct stack_text stack;
	struct error ignored;
	int status;

	if (layer_count == STACK_LAYERS_MAX) {
		skip(descent, "there are too many layers inside it");
		return 0;
	}
	if (stack_push_found(&volume->stack, kind, number, &volume->request->options, error) < 0)
		return -1;
	stack = spell(&volume->stack);
	check->stack = stack.text;
	status = check_found(descent, is_read, error);
	check->stack = outer_stack;
	check->layer = outer_layer;
	volume_drop_layers(volume, layer_count, device_count, &ignored);
	volume->top = top;
	return status;
}

static int enter_partitions(struct descent *descent, uint32_t sector_bytes, struct error *error)
{
	struct volume *volume = descent->volume;
	const struct option_value given =
		volume_option(&volume->request->options, OPTION_PARTITION_SECTOR_SIZE);
	const bool verified = descent->check->verified;
	struct partition_table table;
	int status = partition_table_read(
		volume->top, given.number ? (uint32_t)given.number : sector_bytes, &table, error);

	descent->check->layer = partition_kind.name;
	if (status < 0)
		status = absorb(descent, error);
	for (unsigned i = 0; status >= 0 && i < table.count; i++) {
		if (descent->partitions_left == 0) {
			skip(descent, "it has too many partitions");
			break;
		}
		descent->partitions_left--;
		if (!table.partitions[i].is_extended)
			status = enter(descent, &partition_kind, table.partitions[i].number, true,
				       error);
	}
	partition_table_release(&table);
	/* Checksums in one partition say nothing of the rest. */
	descent->check->verified = verified;
	return status < 0 ? -1 : 0;
}

/* is_read: all of the highest device has been verified or read already. */
static int descend(struct descent *descent, bool is_read, struct error *error)
{
	struct volume *volume = descent->volume;
	const struct stack *stack = &volume->stack;
	struct contents contents;
	char reason[sizeof(contents.title) + 64];
	int status = 0;

	/* What cannot be read is a finding of the pass below. */
	if ((probe_header(volume->top, &contents, error) < 0 ||
	     (!contents.class && probe_device(volume->top, &contents, error) < 0)) &&
	    error->kind == ERROR_MEMORY)
		return -1;
	if (layer_kind_of(&contents))
		status = enter(descent, layer_kind_of(&contents), 0, is_read, error);
	if (status != 0)
		return status < 0 ? -1 : 0;
	if (!is_read && read_everything(volume, descent->check, error) < 0)
		return -1;
	/* Linux does not look for partitions in a partition, whose boot sector may repeat the
	 * table. */
	if (contents.table &&
	    !(stack->count && stack->layers[stack->count - 1].kind == &partition_kind))
		return enter_partitions(descent, contents.sector_bytes, error);
	if (contents.header_bytes && !layer_kind_of(&contents)) {
		snprintf(reason, sizeof(reason), "it holds %s, which is not checked",
			 contents.title);
		skip(descent, reason);
	}
	return 0;
}

static int check_inside(struct volume *volume, struct check *check, struct error *error)
{
	const bool is_luks = volume->stack.count && volume->stack.layers[0].kind->user == USER_LUKS;
	struct descent descent = {.volume = volume,
				  .check = check,
				  .partitions_left = PARTITIONS_EXAMINED_MAX,
				  .met_luks = is_luks,
				  .opened_luks = is_luks};

	if (descend(&descent, check->verified, error) < 0)
		return -1;
	if (check->findings)
		return 0;
	/* A key that opened nothing is wrong, and one that met nothing is wrong usage. */
	if (descent.denial.kind && !descent.opened_luks) {
		*error = descent.denial;
		return -1;
	}
	volume->stack.may_grow =
		descent.met_luks || descent.partitions_left < PARTITIONS_EXAMINED_MAX;
	return stack_assign_options(&volume->stack, &volume->request->options, false, error);
}

static int check_layers(struct volume *volume, struct check *check, struct error *error)
{
	const bool goes_on = volume->request->image && !check->repairs &&
			     !option_given(volume_option(&volume->request->options, OPTION_STACK));

	volume->stack.may_grow = volume->stack.takes_disk = goes_on;
	if (open_store(volume, check, error) < 0)
		return -1;
	if (check->unrepairable)
		return 0;
	check->verified = volume->assembly && assembly_is_checkable(volume->assembly);
	check->layer = volume->assembly ? "table" : "raw";
	for (unsigned i = 0; i < volume->stack.count; i++) {
		struct layer *layer = volume_layer(volume, i);
		const uint64_t unrepairable = check->unrepairable;

		check->layer = layer->kind->name;
		if (layer->kind->ops->check) {
			if (check_one_layer(check, layer, error) < 0)
				return volume_explain(layer, error);
			if (!layer->kind->checks_only_header &&
			    (check->unrepairable > unrepairable ||
			     (i + 1 == volume->stack.count && !goes_on)))
				return 0;
		}
		/* The findings may have said why it does not open. */
		if (volume_open_layer(volume, i, error) < 0)
			return check->unrepairable > unrepairable && error->kind == ERROR_DAMAGED
				       ? 0
				       : -1;
	}
	if (goes_on)
		return check_inside(volume, check, error);
	return check->verified ? 0 : read_everything(volume, check, error);
}

int volume_check(const struct volume_request *request, struct check *check, struct error *error)
{
	struct volume *volume = volume_new(request, error);

	if (volume && check_layers(volume, check, error) == 0)
		return volume_close(volume, error);
	volume_abandon(volume);
	return -1;
}
