/* SPDX-License-Identifier: GPL-2.0-or-later */
/* getopt_long does not fit: it accepts abbreviations, and knows no names such as --luks.hash. */
#include "cli/arguments.h"

#include <stdio.h>
#include <string.h>

#include "cli/command.h"
#include "volume/store.h"

const struct argument_spec argument_specs[ARGUMENT_COUNT] = {
	[ARGUMENT_SOCKET] = {"socket", "PATH", "serve NBD on a Unix socket, of mode 0600"},
	[ARGUMENT_LISTEN] = {"listen", "HOST:PORT", "serve NBD over TCP; port 0 picks a free one"},
	[ARGUMENT_INSECURE] = {"insecure", NULL,
			       "open --listen to all users and hosts, in the clear"},
	[ARGUMENT_TLS_PSK] = {"tls-psk", "FILE", "require TLS, with the pre-shared keys in FILE"},
	[ARGUMENT_TLS_CERTIFICATES] = {"tls-certificates", "DIR",
				       "require TLS, with the certificates in DIR"},
	[ARGUMENT_TLS_ANY_CLIENT] = {"tls-any-client", NULL,
				     "let in clients that have no certificate"},
	[ARGUMENT_MOUNT] = {"mount", "FILE", "show the volume as FILE, through FUSE"},
	[ARGUMENT_MOUNT_ACCESS] = {"mount-access", "WHO", "let root, or all, open that file too"},
	[ARGUMENT_UBLK] = {"ublk", NULL, "make the volume a block device (needs root)"},
	[ARGUMENT_UBLK_RECOVER] = {"ublk-recover", NULL,
				   "the same, and it outlives a crash, for the next server"},
	[ARGUMENT_VHOST_USER] = {"vhost-user", "PATH", "serve a VM's disk by vhost-user-blk"},
	[ARGUMENT_CLIENT] = {"client", "NAME[:TERMS]",
			     "share by weight=, class=, iops= and bandwidth="},
	[ARGUMENT_RUN] = {"run", "COMMAND",
			  "run a shell command with $uri, $file or $device, then stop"},
	[ARGUMENT_CONTROL] = {"control", "PATH", "the Unix socket for stats and top, of mode 0600"},
	[ARGUMENT_INTERVAL] = {"interval", "SECONDS", "the time that rates are for (default: 1)"},
	[ARGUMENT_PROMETHEUS] = {"prometheus", NULL, "print metrics in Prometheus's text format"},
	[ARGUMENT_OUTPUT] = {"output", "FILE", "where to write (default: standard output)"},
	[ARGUMENT_SALVAGE] = {"salvage", NULL, "write zeros for what cannot be read, and list it"},
	[ARGUMENT_INPUT] = {"input", "FILE", "what to read (default: standard input)"},
	[ARGUMENT_SIZE] = {"size", "SIZE", "the size that clients see"},
	[ARGUMENT_FROM] = {"from", "FILE", "the contents; - is standard input"},
	[ARGUMENT_SPARSE] = {"sparse", NULL, "skip the holes of --from, and the space after it"},
	[ARGUMENT_FORCE] = {"force", NULL, "overwrite what exists, unless it is in use"},
	[ARGUMENT_JSON] = {"json", NULL, "print JSON, whose fields are stable"},
	[ARGUMENT_REPAIR] = {"repair", NULL, "first rebuild a VDO volume's counts from its map"},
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
	const struct option_spec *shared;
	int used = 1;
	char name[64];

	snprintf(name, sizeof(name), "%.*s", (int)name_length, word);
	own = find_own(command, name);
	shared = command->has_no_image ? NULL : option_find(name);
	if (!own && !shared)
		return error_set(error, ERROR_USAGE, "unknown option --%s; see 'lamina %s --help'",
				 name, command->name);
	if (!value && words[1] && (own ? own->value_name : shared->value_name))
		value = words[used++];
	if (own)
		return add_own(arguments, own, value, error) < 0 ? -1 : used;
	return volume_options_add(&arguments->volume.options, name, value, error) < 0 ? -1 : used;
}

static int set_image(struct arguments *arguments, const char *word, struct error *error)
{
	if (arguments->volume.image)
		return error_set(error, ERROR_USAGE,
				 "one IMAGE is enough, but both '%s' and '%s' "
				 "were given",
				 store_label(arguments->volume.image).text, store_label(word).text);
	arguments->volume.image = word;
	return 0;
}

static int check_image(const struct volume_request *request, const struct command *command,
		       struct error *error)
{
	bool has_table = option_given(volume_option(&request->options, OPTION_TABLE));

	for (unsigned i = 0; i < request->options.count; i++) {
		enum option_id id = request->options.settings[i].id;

		if (!command_can_take(command, id))
			return error_set(error, ERROR_USAGE,
					 "%s takes no --%s; give IMAGE and --stack", command->name,
					 option_specs[id].name);
	}
	if (!has_table && (!request->image || request->image[0] == '\0'))
		return error_set(error, ERROR_USAGE, "IMAGE is missing; usage: lamina %s %s",
				 command->name, command->synopsis);
	return 0;
}

int arguments_parse(struct arguments *arguments, const struct command *command, char *const *words,
		    struct error *error)
{
	bool options_ended = false;

	while (*words) {
		const char *word = *words;
		int used = 1;

		if (options_ended || word[0] != '-') {
			if (command->has_no_image)
				return error_set(error, ERROR_USAGE,
						 "%s takes no IMAGE; usage: lamina %s %s",
						 command->name, command->name, command->synopsis);
			if (set_image(arguments, word, error) < 0)
				return -1;
		} else if (strcmp(word, "--") == 0) {
			options_ended = true;
		} else if (strcmp(word, "--help") == 0) {
			arguments->wants_help = true;
			return 0;
		} else if (word[1] != '-') {
			return error_set(error, ERROR_USAGE,
					 "unknown option %s; options have long forms only: see "
					 "'lamina %s --help'",
					 word, command->name);
		} else {
			used = parse_option(arguments, command, words, error);
			if (used < 0)
				return -1;
		}
		words += used;
	}
	return command->has_no_image ? 0 : check_image(&arguments->volume, command, error);
}

const char *argument(const struct arguments *arguments, enum argument_id id)
{
	for (unsigned i = arguments->count; i-- > 0;) {
		if (arguments->given[i].id == id)
			return arguments->given[i].value;
	}
	return NULL;
}
