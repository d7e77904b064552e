/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "cli/help.h"

#include <stdio.h>
#include <string.h>

#define HELP_COLUMN 26
#define HELP_WIDTH 80

void help_program(void)
{
	puts("Usage: lamina COMMAND IMAGE [OPTIONS]\n"
	     "\n"
	     "Opens the kernel's volume formats without root, and serves them as a disk.\n"
	     "\n"
	     "Commands:");
	for (const struct command *const *command = commands; *command; command++)
		printf("  %-11s%s\n", (*command)->name, (*command)->summary);
	puts("\nExample:\n  lamina read disk.luks --key-file key --output plain.img\n");
	puts("'lamina COMMAND --help' lists the options; 'lamina --version' gives the version.\n"
	     "\n"
	     "Exit status:\n"
	     "  0  done                          4  missing, unrecognised or unsupported\n"
	     "  1  wrong usage                   5  busy\n"
	     "  2  wrong key or not permitted    6  damaged data or failed verification\n"
	     "  3  out of memory                 7  I/O error or no space");
}

static void print_option(const char *name, const char *value_name, const char *help)
{
	int width = printf("  --%s%s%s", name, value_name ? " " : "", value_name ? value_name : "");

	if (width + 2 > HELP_COLUMN) {
		putchar('\n');
		width = 0;
	}
	printf("%*s%s\n", HELP_COLUMN - width, "", help);
}

struct option_listing {
	const char *layer; /* Whose heading was printed last. */
	char layers[512];
};

static void print_listed(void *context, const char *layer, const char *name, const char *value_name,
			 const char *help)
{
	struct option_listing *listing = context;
	const size_t used = strlen(listing->layers);

	if (!name) {
		snprintf(listing->layers + used, sizeof(listing->layers) - used, " %s%s%s,", layer,
			 value_name ? "=" : "", value_name ? value_name : "");
		return;
	}
	if (layer && (!listing->layer || strcmp(layer, listing->layer) != 0))
		printf("\nVolume options for %s:\n", *layer ? layer : "every stack");
	listing->layer = layer;
	print_option(name, value_name, help);
}

/* From the declarations of the library and its formats. */
static void print_volume_help(const struct command *command)
{
	struct option_listing listing = {0};
	char *rest = listing.layers;
	int column;

	lamina_list_options(command->action, print_listed, &listing);
	column = printf("\nLAYERS are");
	for (const char *word; (word = strsep(&rest, ",")) && *word;) {
		if (column + (int)strlen(word) >= HELP_WIDTH)
			column = printf("\n ");
		column += printf("%s,", word);
	}
	puts("\n  or raw for none.\n"
	     "A SIZE has a unit: B, K, M, G or T, in powers of 1024.\n"
	     "An option that fits two layers is qualified, as in --luks.key-file.");
}

void help_command(const struct command *command)
{
	printf("Usage: lamina %s %s\n\n%s\nOptions:\n", command->name, command->synopsis,
	       command->details);
	for (unsigned i = 0; i < ARGUMENT_COUNT; i++) {
		const struct argument_spec *spec = &argument_specs[i];

		if (command->arguments & ARGUMENT_BIT(i))
			print_option(spec->name, spec->value_name, spec->help);
	}
	if (command->action)
		print_volume_help(command);
	printf("\nExample:\n  lamina %s %s\n", command->name, command->example);
}
