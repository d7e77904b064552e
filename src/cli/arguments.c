/* SPDX-License-Identifier: GPL-2.0-or-later */
/* getopt_long does not fit: it accepts abbreviations, and knows no names such as --luks.hash. */
#include "cli/arguments.h"

#include <stdio.h>
#include <string.h>

#include "cli/command.h"

const struct argument_spec argument_specs[ARGUMENT_COUNT] = {
	[ARGUMENT_SOCKET] = {"socket", "PATH", "serve NBD on a Unix socket, of mode 0600"},
	[ARGUMENT_READ_ONLY_SOCKET] = {"read-only-socket", "PATH",
				       "the same, for clients that may not write"},
	[ARGUMENT_LISTEN] = {"listen", "HOST:PORT", "serve NBD over TCP; port 0 picks a free one"},
	[ARGUMENT_INSECURE] = {"insecure", NULL,
			       "open --listen to all users and hosts, in the clear"},
	[ARGUMENT_TLS_PSK] = {"tls-psk", "FILE", "require TLS, with the pre-shared keys in FILE"},
	[ARGUMENT_TLS_CERTIFICATES] = {"tls-certificates", "DIR",
				       "require TLS, with the certificates in DIR"},
	[ARGUMENT_TLS_ANY_CLIENT] = {"tls-any-client", NULL,
				     "let in clients that have no certificate"},
	[ARGUMENT_MOUNT] = {"mount", "PATH", "show the volume as a file, or in a folder, by FUSE"},
	[ARGUMENT_MOUNT_ACCESS] = {"mount-access", "WHO", "let root, or all, open that file too"},
	[ARGUMENT_MOUNT_FILES] = {"mount-files", "DIR",
				  "show its files in DIR as $folder, read-only"},
	[ARGUMENT_UBLK] = {"ublk", NULL, "make the volume a block device (needs root)"},
	[ARGUMENT_UBLK_RECOVER] = {"ublk-recover", NULL,
				   "the same, and it outlives a crash, for the next server"},
	[ARGUMENT_VHOST_USER] = {"vhost-user", "PATH", "serve a VM's disk by vhost-user-blk"},
	[ARGUMENT_LOGICAL_SECTOR_SIZE] = {"logical-sector-size", "BYTES",
					  "the sector that --ublk and --vhost-user offer"},
	[ARGUMENT_CLIENT] = {"client", "NAME[:TERMS]",
			     "share by weight=, class=, iops= and bandwidth="},
	[ARGUMENT_RUN] = {"run", "COMMAND",
			  "run a shell command with $uri, $file or $device, then stop"},
	[ARGUMENT_ADMIN] = {"admin", "PATH",
			    "the Unix socket for resize, read and info, of mode 0600"},
	[ARGUMENT_CONTROL] = {"control", "PATH", "the Unix socket for stats and top, of mode 0600"},
	[ARGUMENT_INTERVAL] = {"interval", "SECONDS", "the time that rates are for (default: 1)"},
	[ARGUMENT_PROMETHEUS] = {"prometheus", NULL, "print metrics in Prometheus's text format"},
	[ARGUMENT_JSON] = {"json", NULL, "print JSON, whose fields are stable"},
	[ARGUMENT_RECORD] = {"record", "DIR", "also copy what is read to DIR, a new folder"},
	[ARGUMENT_REPLAY] = {"replay", "DIR", "examine that recording instead of this host"},
};

static const struct argument_spec *find_own(const struct command *command, const char *name)
{
	for (unsigned i = 0; i < ARGUMENT_COUNT; i++) {
		if ((command->arguments & ARGUMENT_BIT(i)) &&
		    strcmp(argument_specs[i].name, name) == 0)
			return &argument_specs[i];
	}
	return NULL;
}

static int add_own(struct arguments *arguments, const struct argument_spec *spec, const char *value,
		   struct error *error)
{
	if (!spec->value_name && value)
		return error_set(error, ERROR_USAGE, "--%s: it takes no value", spec->name);
	if (spec->value_name && (!value || value[0] == '\0'))
		return error_set(error, ERROR_USAGE, "--%s: it needs a value (%s)", spec->name,
				 spec->value_name);
	if (arguments->count == ARGUMENTS_MAX)
		return error_set(error, ERROR_USAGE, "too many options; the limit is %d",
				 ARGUMENTS_MAX);
	arguments->given[arguments->count++] = (struct argument){
		.id = (enum argument_id)(spec - argument_specs),
		.value = value ? value : "",
	};
	return 0;
}

/* The first word starts with two dashes. Returns how many words were used, or -1. */
static int parse_option(struct arguments *arguments, const struct command *command,
			char *const *words, struct error *error)
{
	const char *word = words[0] + 2;
	size_t name_length = strcspn(word, "=");
	const char *value = word[name_length] ? word + name_length + 1 : NULL;
	const struct argument_spec *own;
	struct lamina_error *failure;
	int used = 1, takes_value = -1;
	char name[64];

	snprintf(name, sizeof(name), "%.*s", (int)name_length, word);
	own = find_own(command, name);
	if (own)
		takes_value = own->value_name != NULL;
	else if (command->action)
		takes_value = lamina_option_takes_value(name);
	if (takes_value < 0)
		return error_set(error, ERROR_USAGE, "unknown option --%s; see 'lamina %s --help'",
				 name, command->name);
	if (!value && words[1] && takes_value)
		value = words[used++];
	if (own)
		return add_own(arguments, own, value, error) < 0 ? -1 : used;
	arguments->needs_no_image |= strcmp(name, "table") == 0 || strcmp(name, "admin") == 0;
	if (strcmp(name, "stack") == 0)
		arguments->stack = value;
	if (lamina_options_set(arguments->options, name, value, &failure))
		return command_fail(failure, error);
	return used;
}

static int add_verb(struct arguments *arguments, const struct command *command, const char *word,
		    struct error *error)
{
	for (arguments->verb = command->verbs; arguments->verb->name; arguments->verb++) {
		if (strcmp(arguments->verb->name, word) == 0)
			return 1;
	}
	return error_set(error, ERROR_USAGE, "unknown command '%s %s'; usage: lamina %s %s",
			 command->name, word, command->name, command->synopsis);
}

static int add_image(struct arguments *arguments, const struct command *command, const char *word,
		     struct error *error)
{
	struct lamina_error *failure;

	if (!command->action)
		return error_set(error, ERROR_USAGE, "%s takes no IMAGE; usage: lamina %s %s",
				 command->name, command->name, command->synopsis);
	if (!arguments->image)
		arguments->image = word;
	else if (lamina_options_add_image(arguments->options, word, &failure))
		return command_fail(failure, error);
	return 1;
}

int arguments_parse(struct arguments *arguments, const struct command *command, char *const *words,
		    struct error *error)
{
	bool options_ended = false;

	for (int used = 1; *words; words += used, used = 1) {
		const char *word = *words;

		if (options_ended || word[0] != '-' || !word[1]) {
			used = (command->verbs && !arguments->verb ? add_verb : add_image)(
				arguments, command, word, error);
		} else if (strcmp(word, "--") == 0) {
			options_ended = true;
		} else if (strcmp(word, "--help") == 0) {
			arguments->wants_help = true;
			return 0;
		} else if (strcmp(word, "-q") == 0 && command->action) {
			/* cryptsetup's short form of --batch-mode, which changes nothing here. */
		} else if (word[1] != '-') {
			return error_set(error, ERROR_USAGE,
					 "unknown option %s; options have long forms only: see "
					 "'lamina %s --help'",
					 word, command->name);
		} else {
			used = parse_option(arguments, command, words, error);
		}
		if (used < 0)
			return -1;
	}
	if (command->verbs && !arguments->verb)
		return error_set(error, ERROR_USAGE, "say what to do; usage: lamina %s %s",
				 command->name, command->synopsis);
	if (command->action && !arguments->needs_no_image &&
	    (!arguments->image || !*arguments->image))
		return error_set(error, ERROR_USAGE, "IMAGE is missing; usage: lamina %s %s",
				 command->name, command->synopsis);
	return 0;
}

const char *argument(const struct arguments *arguments, enum argument_id id)
{
	for (unsigned i = arguments->count; i-- > 0;) {
		if (arguments->given[i].id == id)
			return arguments->given[i].value;
	}
	return NULL;
}
