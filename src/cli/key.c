/* SPDX-License-Identifier: GPL-2.0-or-later */
#include <inttypes.h>
#include <string.h>

#include "cli/command.h"
#include "cli/terminal/message.h"
#include "cli/terminal/text.h"
#include "util/size.h"

static void print_keyslot(struct json_object *slot)
{
	const uint64_t memory_bytes = record_number(slot, "memory_bytes");

	printf("keyslot %" PRIu64, record_number(slot, "slot"));
	if (record_text(slot, "pbkdf")) {
		fputs(": ", stdout);
		text_print(stdout, record_text(slot, "pbkdf"));
		printf(", %" PRIu64 " iterations", record_number(slot, "iterations"));
	}
	if (memory_bytes)
		printf(", %s of memory", size_format(memory_bytes).text);
	if (strcmp(record_text(slot, "priority"), "normal") != 0)
		printf(", priority %s", record_text(slot, "priority"));
	puts(record_number(slot, "unbound") ? ", unbound" : "");
}

static void print_token(struct json_object *token)
{
	struct json_object *slots = json_object_object_get(token, "keyslots");

	printf("token %" PRIu64 ": ", record_number(token, "token"));
	text_print(stdout, record_text(token, "type") ? record_text(token, "type") : "");
	for (size_t i = 0; i < json_object_array_length(slots); i++)
		printf(", keyslot %d", json_object_get_int(json_object_array_get_idx(slots, i)));
	putchar('\n');
}

static void print(const char *list, struct json_object *record)
{
	const char *done = record_text(record, "done"), *slot = record_text(record, "slot");
	struct json_object *twins = json_object_object_get(record, "also_removed");

	if (list)
		(strcmp(list, "tokens") == 0 ? print_token : print_keyslot)(record);
	else if (strcmp(done, "tested") != 0)
		message("%s keyslot %s of %s", done, slot, record_text(record, "image"));
	else if (slot)
		printf("the key opens keyslot %s\n", slot);
	else
		puts("the volume key is right");
	for (size_t i = 0; twins && i < json_object_array_length(twins); i++)
		message("also removed keyslot %d, which had the same passphrase",
			json_object_get_int(json_object_array_get_idx(twins, i)));
}

const struct command key_command = {
	.name = "key",
	.synopsis = "list|test|add|change|remove IMAGE [VOLUME OPTIONS] [--new-keyfile FILE]",
	.summary = "list, test, add, change or remove the keys of a LUKS volume",
	.details = "All but list need a key that opens the volume. change and remove leave no\n"
		   "keyslot that this key opens; with --key-slot they work on that one alone.\n"
		   "Removing the last key needs --force.\n"
		   "After a power cut, the old key or the new one opens the volume.\n",
	.example = "add disk.img --volume partition=2 --key-file key --new-keyfile spare.key",
	.arguments = ARGUMENT_BIT(ARGUMENT_JSON),
	.action = LAMINA_ACTION_KEY_LIST | LAMINA_ACTION_KEY_TEST | LAMINA_ACTION_KEY_ADD |
		  LAMINA_ACTION_KEY_CHANGE | LAMINA_ACTION_KEY_REMOVE,
	.verbs = (const struct verb[]){{"list", lamina_key_list},
				       {"test", lamina_key_test},
				       {"add", lamina_key_add},
				       {"change", lamina_key_change},
				       {"remove", lamina_key_remove},
				       {0}},
	.print = print,
	.secret_member = "recovery_key",
};
