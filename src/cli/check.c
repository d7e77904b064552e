/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Findings are printed as they come, so that any amount of damage takes little memory. */
#include <inttypes.h>
#include <unistd.h>

#include "cli/command.h"
#include "cli/terminal/message.h"
#include "cli/terminal/progress.h"
#include "cli/terminal/text.h"
#include "util/describe.h"
#include "volume/check.h"
#include "volume/store.h"

struct listing {
	struct check check;
	struct json_object *skipped; /* An array of messages. */
	bool out_of_memory;
};

static void note_skipped(void *context, const char *text)
{
	struct listing *listing = context;
	struct json_object *item = describe_item(listing->skipped);

	message("%s", text);
	listing->out_of_memory |= !item || !describe_text(item, "message", text);
}

static void print_line(void *context, const char *layer, const struct finding *finding)
{
	const struct listing *listing = context;

	message_end_status();
	if (listing->check.stack)
		printf("in %s: ", listing->check.stack);
	printf("%s %s: ", layer, finding->part);
	if (finding->file) {
		text_print(stdout, finding->file);
		fputs(finding->length_bytes ? ", " : ": ", stdout);
	}
	if (finding->length_bytes)
		printf("bytes %" PRIu64 " to %" PRIu64 ": ", finding->offset_bytes,
		       finding->offset_bytes + finding->length_bytes - 1);
	text_print(stdout, finding->message);
	puts(finding->repairable ? " (repairable)" : "");
}

static bool describe_range(struct json_object *item, const struct finding *finding)
{
	if (!finding->length_bytes)
		return describe_text(item, "offset_bytes", NULL) &&
		       describe_text(item, "length_bytes", NULL);
	return describe_number(item, "offset_bytes", finding->offset_bytes) &&
	       describe_number(item, "length_bytes", finding->length_bytes);
}

static void print_item(void *context, const char *layer, const struct finding *finding)
{
	struct listing *listing = context;
	struct json_object *item = json_object_new_object();
	const char *document = NULL;

	if (item && describe_text(item, "layer", layer) &&
	    describe_text(item, "stack", listing->check.stack) &&
	    describe_text(item, "part", finding->part) &&
	    describe_text(item, "file", finding->file) && describe_range(item, finding) &&
	    describe_flag(item, "repairable", finding->repairable) &&
	    describe_text(item, "message", finding->message))
		document = json_object_to_json_string_ext(
			item, JSON_C_TO_STRING_SPACED | JSON_C_TO_STRING_NOSLASHESCAPE);
	message_end_status();
	fputs(listing->check.findings == 1 ? "{\n  \"findings\": [\n    " : ",\n    ", stdout);
	if (document)
		text_print_json(stdout, document);
	else
		listing->out_of_memory = true;
	json_object_put(item);
}

static void print_json_end(const struct check *check, const char *skipped)
{
	fputs(check->findings ? "\n  ],\n" : "{\n  \"findings\": [],\n", stdout);
	fputs("  \"skipped\": ", stdout);
	text_print_json(stdout, skipped);
	puts(",");
	printf("  \"verified\": %s,\n", check->verified ? "true" : "false");
	printf("  \"status\": \"%s\"\n}\n", check->unrepairable ? "damaged"
					    : check->findings	? "repairable"
								: "clean");
}

static struct store_label label_of(const struct volume_request *request)
{
	return store_label(request->image ? request->image : "the table's volume");
}

static int check_volume(struct arguments *arguments, struct listing *listing, struct error *error)
{
	const struct check *check = &listing->check;
	const char *skipped;
	struct stat output;

	if (fstat(STDOUT_FILENO, &output) == 0 &&
	    volume_set_output(&arguments->volume, &output, "standard output", error) < 0)
		return -1;
	arguments->volume.hooks.progress = progress_of_pass;
	if (volume_check(&arguments->volume, &listing->check, error) < 0)
		return -1;
	skipped = json_object_to_json_string_ext(
		listing->skipped, JSON_C_TO_STRING_SPACED | JSON_C_TO_STRING_NOSLASHESCAPE);
	if (listing->out_of_memory || !skipped)
		return error_no_memory(error);
	if (argument(arguments, ARGUMENT_JSON))
		print_json_end(check, skipped);
	else if (!check->findings && json_object_array_length(listing->skipped))
		puts("no damage found, but the check stopped short of a volume inside");
	else if (!check->findings)
		puts(check->verified ? "no damage found"
				     : "no damage found: all of it can be read, but it has no "
				       "checksums to verify");
	fflush(stdout);
	if (check->findings && check->repair_helps && !check->repairs)
		message("%s failed its check; --repair rebuilds its counts from its map, so first "
			"copy out what matters",
			label_of(&arguments->volume).text);
	else if (check->unrepairable)
		message("%s failed its check; the findings say what is at fault",
			label_of(&arguments->volume).text);
	else if (check->findings)
		message("%s failed its check, but all the damage is repairable; 'lamina read' "
			"gives the true contents",
			label_of(&arguments->volume).text);
	return check->findings ? ERROR_DAMAGED : 0;
}

static int run(struct arguments *arguments, struct error *error)
{
	struct listing listing = {
		.check = {.found = argument(arguments, ARGUMENT_JSON) ? print_item : print_line,
			  .skipped = note_skipped,
			  .context = &listing,
			  .repairs = argument(arguments, ARGUMENT_REPAIR)},
		.skipped = json_object_new_array()};
	int status =
		listing.skipped ? check_volume(arguments, &listing, error) : error_no_memory(error);

	json_object_put(listing.skipped);
	return status;
}

const struct command check_command = {
	.name = "check",
	.synopsis = "IMAGE [VOLUME OPTIONS] [--json] [--repair]",
	.summary = "verify a whole volume, and list what is damaged",
	.details = "Lists each damaged range, what is at fault and whether it is repairable, and "
		   "exits\n"
		   "with 6 if there is any. Only --repair changes the image. A volume with no\n"
		   "checksums, such as LUKS alone, is opened and read from end to end.\n"
		   "Without --stack it goes on into the volumes and partitions that it finds.\n",
	.example = "root.img --hash-device root.hash --root-hash-file root.roothash",
	.arguments = ARGUMENT_BIT(ARGUMENT_JSON) | ARGUMENT_BIT(ARGUMENT_REPAIR),
	.run = run,
};
