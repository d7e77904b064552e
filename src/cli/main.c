/* SPDX-License-Identifier: GPL-2.0-or-later */
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "cli/help.h"
#include "cli/interrupt.h"
#include "cli/process.h"
#include "cli/terminal/message.h"
#include "cli/terminal/progress.h"
#include "cli/terminal/prompt.h"

static const struct command *find_command(const char *name)
{
	for (const struct command *const *command = commands; *command; command++) {
		if (strcmp((*command)->name, name) == 0)
			return *command;
	}
	return NULL;
}

static int run_command(char *const *words, struct document *document, struct error *error)
{
	const struct command *command = find_command(words[0]);
	struct arguments arguments = {0};
	struct lamina_error *failure;
	int status;

	if (!command)
		return error_set(error, ERROR_USAGE, "unknown command '%s'; see 'lamina --help'",
				 words[0]);
	if (lamina_options_create(&arguments.options, &failure))
		return command_fail(failure, error);
	lamina_own_libgcrypt();
	lamina_options_for_command_line(arguments.options, interrupt_remove_file, NULL);
	lamina_options_on_warning(arguments.options, message_warning, NULL);
	lamina_options_on_progress(arguments.options, progress_show, NULL);
	lamina_options_on_prompt(arguments.options, prompt_passphrase, NULL);
	status = arguments_parse(&arguments, command, words + 1, error);
	if (status == 0 && arguments.wants_help) {
		help_command(command);
	} else if (status == 0) {
		interrupt_install();
		status = command_run(command, &arguments, document, error);
	}
	lamina_options_destroy(arguments.options);
	return status;
}

static int run(char *const *words, struct document *document, struct error *error)
{
	if (!words[0])
		return error_set(error, ERROR_USAGE, "a command is missing; see 'lamina --help'");
	if (strcmp(words[0], "--help") == 0)
		help_program();
	else if (strcmp(words[0], "--version") == 0)
		puts("lamina " LAMINA_VERSION);
	else
		return run_command(words, document, error);
	return 0;
}

/* Not the parser's answer, since a mistake may have stopped that before it got so far. */
static bool asks_for_json(char *const *words)
{
	for (; *words && strcmp(*words, "--") != 0; words++) {
		if (strcmp(*words, "--json") == 0)
			return true;
	}
	return false;
}

int main(int count, char **words)
{
	struct document document = {0};
	struct error error = {0};
	int status = process_prepare(&error);

	words += count > 0;
	if (status == 0)
		status = run(words, &document, &error);
	if (status < 0 && asks_for_json(words))
		document_add_failure(&document, &error);
	document_end(&document);
	if ((fflush(stdout) != 0 || ferror(stdout)) && status >= 0)
		status = error_set(&error, ERROR_IO, "cannot write to standard output: %s",
				   strerror(errno));
	if (status >= 0)
		return status;
	message("%s", error.message);
	return (int)error.kind;
}
