/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Which passphrases are offered to a layer, and in what order. */
#include "keys/credentials.h"

#include <string.h>

#include "keys/key_file.h"

#define DEFAULT_TRIES 3

/* A pipe or a person gives a passphrase only once. */
struct known_passphrase {
	struct known_passphrase *next;
	const char *path; /* NULL if it was typed, or is a line of standard input. */
	struct secret *passphrase;
	bool has_opened;
};

struct unlock_attempt {
	const struct key_request *request;
	passphrase_trial *trial;
	void *context;
};

bool key_is_given(const struct options *options)
{
	for (unsigned i = 0; i < options->count; i++) {
		if (options->settings[i].spec->type == OPTION_IS_KEY &&
		    strcmp(options->settings[i].spec->name, "new-keyfile") != 0)
			return true;
	}
	return false;
}

/* Takes the passphrase over. NULL passes through. */
static struct known_passphrase *keep(struct credentials *credentials, const char *path,
				     struct secret *passphrase, struct error *error)
{
	struct known_passphrase *known = NULL;

	if (secret_keep(&credentials->arena, passphrase, error))
		known = arena_allocate(&credentials->arena, 1, sizeof(*known), error);
	if (known) {
		*known = (struct known_passphrase){credentials->known, path, passphrase, false};
		credentials->known = known;
	}
	return known;
}

/* As a trial, with the likely slip added to the error. */
static int offer(const struct unlock_attempt *attempt, struct known_passphrase *known,
		 struct error *error)
{
	const struct secret *passphrase = known->passphrase;
	const int last = passphrase->length ? passphrase->bytes[passphrase->length - 1] : 0;
	const int opened = attempt->trial(attempt->context, passphrase, error);
	const char *hint = "";

	known->has_opened |= opened > 0;
	if (opened || attempt->request->ignores_line_ending)
		return opened;
	if (last == '\n')
		hint = "; the key file ends with a newline, which counts as part of the passphrase";
	else if (last == '\r')
		hint = "; it ends with a carriage return, which counts as part of it";
	else if (known->path && !key_is_typed(attempt->request))
		hint = "; a key file must match byte for byte";
	error_append(error, "%s", hint);
	return 0;
}

static int offer_key_file(const struct unlock_attempt *attempt, struct option_value file,
			  struct error *error)
{
	struct credentials *credentials = attempt->request->credentials;
	struct known_passphrase *known = credentials->tries_all ? credentials->known : NULL;

	while (known && known->path != file.text)
		known = known->next;
	if (!known)
		known = keep(credentials, file.text,
			     key_file_read_passphrase(attempt->request, file, false, error), error);
	return known ? offer(attempt, known, error) : -1;
}

/* The last goes first, as with any repeated option. If it opens, the others are not even read. */
static int offer_key_files(const struct unlock_attempt *attempt, struct error *error)
{
	const struct options *options = attempt->request->options;
	int opened = 0;

	for (unsigned i = options->count; !opened && i-- > 0;) {
		if (strcmp(options->settings[i].spec->name, "key-file") != 0)
			continue;
		opened = offer_key_file(attempt, options->settings[i].value, error);
		if (attempt->request->picks_key)
			break;
	}
	return opened;
}

static int offer_all_given(const struct unlock_attempt *attempt, struct error *error)
{
	int opened = 0;

	for (struct known_passphrase *known = attempt->request->credentials->known;
	     known && !opened; known = known->next)
		opened = known->path ? 0 : offer(attempt, known, error);
	return opened ? opened : offer_key_files(attempt, error);
}

static int offer_typed(const struct unlock_attempt *attempt, struct error *error)
{
	const struct key_request *request = attempt->request;
	const struct hooks *hooks = request->credentials->hooks;

	for (uint64_t tries = option_number_or(request->options, "tries", DEFAULT_TRIES);;) {
		struct known_passphrase typed = {
			.passphrase = key_read_passphrase(request, false, error)};
		int opened = typed.passphrase ? offer(attempt, &typed, error) : -1;

		if (opened > 0)
			return keep(request->credentials, NULL, typed.passphrase, error) ? 1 : -1;
		secret_free(typed.passphrase);
		if (opened < 0 || --tries == 0)
			return opened;
		if (hooks->warn)
			hooks->warn(hooks->context, error->message);
	}
}

int key_unlock_with_tokens(const struct key_request *request, passphrase_trial *trial,
			   token_trial *tokens, void *context, struct error *error)
{
	const struct unlock_attempt attempt = {request, trial, context};
	const struct option_value file = option(request->options, "key-file");
	struct credentials *credentials = request->credentials;
	const bool may_use_tokens = tokens && !file.text;
	const bool may_be_piped = credentials->hooks->owns_process && !key_is_typed(request);
	int opened = 0;

	if (credentials->tries_all && !((file.text || request->picks_key) && key_is_typed(request)))
		opened = offer_all_given(&attempt, error);
	if (!opened && may_use_tokens && !may_be_piped)
		opened = tokens(context);
	if (!opened && key_is_typed(request))
		opened = offer_typed(&attempt, error);
	else if (!opened && (!credentials->tries_all || (!file.text && !credentials->known)))
		opened = file.text ? offer_key_files(&attempt, error)
				   : offer_key_file(&attempt, file, error);
	/* Standard input has turned out to be empty, or to hold the data. */
	if (opened < 0 && error->kind == ERROR_USAGE && may_use_tokens && may_be_piped)
		opened = tokens(context);
	return opened > 0 ? 0 : -1;
}

int key_unlock(const struct key_request *request, passphrase_trial *trial, void *context,
	       struct error *error)
{
	return key_unlock_with_tokens(request, trial, NULL, context, error);
}

/* Two files may hold the same passphrase, of which only one is offered. */
static bool is_of_use(const struct credentials *credentials, const struct secret *passphrase)
{
	for (const struct known_passphrase *known = credentials->known; known;
	     known = known->next) {
		if (known->has_opened && known->passphrase->length == passphrase->length &&
		    memcmp(known->passphrase->bytes, passphrase->bytes, passphrase->length) == 0)
			return true;
	}
	return false;
}

int credentials_check_used(const struct credentials *credentials, struct error *error)
{
	for (const struct known_passphrase *known = credentials->known; known;
	     known = known->next) {
		const struct secret *key = known->passphrase;

		if (known->path && !is_of_use(credentials, key))
			return error_set(error, ERROR_DENIED, "the key file %s opens nothing; %s",
					 known->path,
					 key->length && key->bytes[key->length - 1] == '\n'
						 ? "it ends with a newline, which counts as part "
						   "of the passphrase"
						 : "correct it, or leave it out");
	}
	return 0;
}

void credentials_forget(struct credentials *credentials)
{
	arena_empty(&credentials->arena);
	credentials->known = NULL;
}
