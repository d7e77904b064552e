/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "doctor/finding.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "util/describe.h"

#define LINE_BYTES 1024

#define UNQUOTED "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+./:,@"

static void add_line(struct doctor_finding *finding, struct json_object *array, const char *text)
{
	if (!describe_element(array, json_object_new_string(text)))
		finding->lacks_memory = true;
}

void finding_note(struct doctor_finding *finding, const char *format, ...)
{
	char text[LINE_BYTES];
	va_list values;

	va_start(values, format);
	vsnprintf(text, sizeof(text), format, values);
	va_end(values);
	add_line(finding, finding->evidence, text);
}

bool finding_lacks(struct doctor_finding *finding, const struct gap *gap)
{
	size_t count = json_object_array_length(finding->unread);
	const char *last = count ? json_object_get_string(
					   json_object_array_get_idx(finding->unread, count - 1))
				 : "";

	if (is_gap(gap) && strcmp(gap->text, last) != 0)
		add_line(finding, finding->unread, gap->text);
	return is_gap(gap);
}

void finding_remedy(struct doctor_finding *finding, const char *command, const char *format, ...)
{
	struct json_object *remedy = describe_item(finding->remedies);
	char text[LINE_BYTES];
	va_list values;

	va_start(values, format);
	vsnprintf(text, sizeof(text), format, values);
	va_end(values);
	if (!remedy || !describe_text(remedy, "action", text) ||
	    !describe_text(remedy, "command", command))
		finding->lacks_memory = true;
}

static bool is_printable(char byte)
{
	return byte >= ' ' && byte <= '~';
}

struct shell_word shell_word(const char *prefix, const char *name, const char *suffix)
{
	struct shell_word word;
	char plain[NAME_BYTES + 64];
	char *end = word.text;
	bool has_escapes = false;

	snprintf(plain, sizeof(plain), "%s%s%s", prefix, name, suffix);
	if (plain[0] && plain[strspn(plain, UNQUOTED)] == '\0') {
		stpcpy(end, plain);
		return word;
	}
	for (const char *byte = plain; *byte; byte++)
		has_escapes |= !is_printable(*byte);
	end = stpcpy(end, has_escapes ? "$'" : "'");
	for (const char *byte = plain; *byte; byte++) {
		/* Not \' for a quote: a shell that lacks $'...' would take it for the end. */
		if (has_escapes && (!is_printable(*byte) || *byte == '\'' || *byte == '\\'))
			end += snprintf(end, sizeof("\\000"), "\\%03o", (unsigned char)*byte);
		else if (*byte == '\'')
			end = stpcpy(end, "'\\''");
		else
			*end++ = *byte;
	}
	stpcpy(end, "'");
	return word;
}
