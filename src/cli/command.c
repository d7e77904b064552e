/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "cli/command.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "cli/terminal/message.h"

/* One row for each, in the order of --help. NAME_command is defined in its own file. */
/* clang-format off */
#define COMMANDS(ROW) \
	ROW(scan) \
	ROW(serve) \
	ROW(ls) \
	ROW(extract) \
	ROW(read) \
	ROW(write) \
	ROW(create) \
	ROW(info) \
	ROW(table) \
	ROW(check) \
	ROW(resize) \
	ROW(key) \
	ROW(header) \
	ROW(reencrypt) \
	ROW(stats) \
	ROW(top) \
	ROW(doctor) \
	/* The end of the rows. */
/* clang-format on */

#define DECLARE(name) extern const struct command name##_command;
#define LIST(name) &name##_command,

COMMANDS(DECLARE)
const struct command *const commands[] = {COMMANDS(LIST) NULL};

struct printing {
	const struct command *command;
	bool is_json, is_out_of_memory;
	int secret_code; /* The errno, if a secret could not be printed. */
	struct document *document;
};

int command_fail(struct lamina_error *failure, struct error *error)
{
	error_format(error, (enum error_kind)lamina_error_kind(failure), "%s",
		     lamina_error_message(failure));
	lamina_error_free(failure);
	return -1;
}

/* Whether the record is the command's secret. json-c and stdio's buffer would both keep it. */
static bool print_secret(struct printing *printing, const char *json)
{
	const char *name = printing->command->secret_member;
	char start[64];
	size_t length;

	if (!name || !json)
		return false;
	length = (size_t)snprintf(start, sizeof(start), "{\"%s\":\"", name);
	if (strncmp(json, start, length) != 0)
		return false;
	json += length;
	length = strcspn(json, "\"");
	setvbuf(stdout, NULL, _IONBF, 0);
	if (printing->is_json) {
		document_begin_with(printing->document, name, json, length);
	} else {
		fwrite(json, 1, length, stdout);
		/* In a key file, a newline would count as part of the key. */
		if (!ferror(stdout) && isatty(STDOUT_FILENO))
			putchar('\n');
	}
	printing->secret_code = ferror(stdout) ? errno : 0;
	return true;
}

/* Records are printed as they come, so that any number of them takes little memory. */
static bool print_record(void *context, const char *list, const char *json)
{
	struct printing *printing = context;
	struct json_object *record;

	message_end_status();
	if (print_secret(printing, json))
		return true;
	record = json ? json_tokener_parse(json) : NULL;
	if (json && !record)
		printing->is_out_of_memory = true;
	else if (printing->is_json)
		printing->is_out_of_memory = document_add(printing->document, list, record) < 0;
	else if (record && printing->command->keep)
		printing->is_out_of_memory = !printing->command->keep(record);
	else if (record && printing->command->print)
		printing->command->print(list, record);
	json_object_put(record);
	return !printing->is_out_of_memory;
}

int command_run(const struct command *command, struct arguments *arguments,
		struct document *document, struct error *error)
{
	struct printing printing = {command, .is_json = argument(arguments, ARGUMENT_JSON),
				    .document = document};
	struct lamina_error *failure = NULL;

	if (command->run)
		return command->run(arguments, error);
	(arguments->verb ? arguments->verb->call : command->call)(
		arguments->image, arguments->options, print_record, &printing, &failure);
	if (failure && !lamina_error_is_verdict(failure))
		document_take_back(document);
	if (command->finish && !printing.is_json)
		command->finish(arguments, !failure);
	if (!failure && printing.secret_code)
		return error_set(error, ERROR_IO, "cannot write the new key to standard output: %s",
				 strerror(printing.secret_code));
	if (!failure)
		return 0;
	command_fail(failure, error);
	return printing.is_out_of_memory ? error_no_memory(error) : -1;
}
