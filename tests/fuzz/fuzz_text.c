/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The small parsers of text. The first byte chooses one. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "crypto/psk_file.h"
#include "fuzz.h"
#include "plan/options.h"
#include "plan/stack.h"
#include "util/size.h"
#if HAVE_NBD_STORE
#include "store/nbd/internal.h"
#endif

enum parser {
	SIZE,
	OPTIONS,
	PSK_FILE,
	URI,
	PARSERS
};

/* Whether the text starts with this number, and no further digit. */
static bool starts_with_number(const char *text, uint64_t number)
{
	char digits[24];
	size_t length = number ? (size_t)snprintf(digits, sizeof(digits), "%" PRIu64, number) : 0;

	text += strspn(text, "0");
	return strspn(text, "0123456789") == length && strncmp(text, digits, length) == 0;
}

static void run_size(struct fuzz_input *input)
{
	char *text = fuzz_take_text(input);
	struct error error = {0};
	uint64_t value;

	if (size_parse_number(text, &value, &error) == 0)
		assert(value <= SIZE_LIMIT_BYTES && starts_with_number(text, value));
	else
		fuzz_check_error(&error);
	if (size_parse(text, &value, &error) == 0) {
		const char *units = "BbKkMmGgTt";
		size_t shift =
			strcspn(units, (char[]){text[strspn(text, "0123456789")], 0}) / 2 * 10;

		assert(value <= SIZE_LIMIT_BYTES && value >> shift << shift == value);
		assert(starts_with_number(text, value >> shift));
		assert(strchr(size_format(value).text, 'B'));
	} else {
		fuzz_check_error(&error);
	}
	free(text);
}

static void check_stack(const struct options *options, enum action action)
{
	struct setup setup = {action, .options = *options};
	struct stack stack = {0};
	struct error error = {0};

	if (stack_check_action(&setup, &error) < 0 ||
	    stack_from_options(&stack, &setup, &error) < 0 ||
	    stack_assign_options(&stack, &setup, &error) < 0 ||
	    stack_check_options_used(&stack, &setup, &error) < 0)
		fuzz_check_error(&error);
	/* No layer gets an option that is another's. */
	for (const struct layer *layer = stack.layers; layer < stack.layers + stack.count;
	     layer++) {
		for (unsigned i = 0; i < layer->options.count; i++) {
			const struct option_setting *setting = &layer->options.settings[i];

			assert(option_spec_find(layer->format->options, setting->spec->name));
			assert(!setting->qualifier || setting->qualifier == layer->format->name);
		}
	}
	graph_free(&setup.graph);
}

/* Texts of the form NAME or NAME=VALUE. */
static void run_options(struct fuzz_input *input)
{
	struct option_setting settings[OPTIONS_MAX];
	struct options options = {settings, 0};
	char *words[OPTIONS_MAX];
	struct error error = {0};
	size_t count = 0;

	while (input->bytes && count < ARRAY_LENGTH(words)) {
		char *value = words[count++] = fuzz_take_text(input);
		const char *name = strsep(&value, "=");

		if (options_parse(name, value, &settings[options.count], &error) < 0)
			fuzz_check_error(&error);
		else
			options.count++;
	}
	for (unsigned i = 0; i < options.count; i++) {
		const struct option_spec *spec = settings[i].spec;
		uint64_t number = settings[i].value.number;

		assert(number >= spec->minimum && (!spec->maximum || number <= spec->maximum));
	}
	check_stack(&options, ACTION_OPEN);
	check_stack(&options, ACTION_CREATE);
	check_stack(&options, ACTION_RESIZE);
	while (count)
		free(words[--count]);
}

static void run_psk_file(struct fuzz_input *input)
{
	struct error error = {0};
	struct psk *list = psk_file_read(fuzz_take_file(input), &error);

	if (!list)
		fuzz_check_error(&error);
	for (const struct psk *psk = list; psk; psk = psk->next)
		assert(psk->user[0] && psk->key->length && psk_find(list, psk->user) == psk);
	psk_free(list);
}

/* Only the check: nothing connects. */
static void run_uri(struct fuzz_input *input)
{
#if HAVE_NBD_STORE
	const struct device device = {.engine = fuzz_engine(), .name = "store"};
	char *uri = fuzz_take_text(input);
	struct error error = {0};

	if (strstr(uri, "://")) {
		if (nbd_store_check_uri(&device, uri, &error) < 0)
			fuzz_check_error(&error);
		else if (strncmp(uri, "nbds", strlen("nbds")) == 0)
			assert(strstr(uri, "tls-psk-file=") || strstr(uri, "tls-certificates="));
	}
	free(uri);
#endif
}

void fuzz_set_up(void)
{
}

static void seed(enum parser parser, const char *text)
{
	fuzz_put_number(parser, 1);
	fuzz_put(text, strlen(text));
	fuzz_end_seed();
}

static void seed_options(const struct option_spec *spec)
{
	for (; spec && spec->name; spec++) {
		fuzz_put_number(OPTIONS, 1);
		fuzz_put_text(strlen(spec->name) % 2 ? "stack=luks,vdo"
						     : "stack=plain,luks,luks,verity");
		fuzz_put_text("luks.key-file=a");
		fuzz_put_text("luks.key-file=b");
		fuzz_put(spec->name, strlen(spec->name));
		fuzz_put_text(spec->type == OPTION_IS_FLAG ? "" : "=512");
		fuzz_end_seed();
	}
}

void fuzz_make_seeds(void)
{
	seed(SIZE, "512MiB");
	seed(SIZE, "8388607T");
	seed(SIZE, "9223372036854775807");
	seed(PSK_FILE, "\xef\xbb\xbf# keys\r\nfirst:00ff\r\n\n second : 0123456789abcdef\n");
	seed(URI, "nbds://user@host/disk?tls-psk-file=keys;tls-certificates=a%20b#end");
	seed(URI, "nbds+unix:///?socket=s&tls-certificates=a%20b");
	seed_options(action_options);
	seed_options(volume_options);
	for (const struct format *const *format = formats; *format; format++)
		seed_options((*format)->options);
}

void fuzz_run(struct fuzz_input *input)
{
	static void (*const runs[PARSERS])(struct fuzz_input *) = {[SIZE] = run_size,
								   [OPTIONS] = run_options,
								   [PSK_FILE] = run_psk_file,
								   [URI] = run_uri};

	runs[fuzz_take_number(input, 1) % PARSERS](input);
}
