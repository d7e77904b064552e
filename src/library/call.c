/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Starting a plan for a caller, whose functions stand behind its hooks. */
#include <json.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "crypto/libgcrypt.h"
#include "keys/derive.h"
#include "library/internal.h"
#include "util/describe.h"

/* cryptsetup's limit. It ignores what follows, so a longer one would not open the volume there. */
#define TYPED_MAX_BYTES 512

static atomic_bool owns_libgcrypt;

void lamina_own_libgcrypt(void)
{
	atomic_store(&owns_libgcrypt, true);
}

static void warn(void *context, const char *message)
{
	const struct callbacks *callbacks = &((const struct library_call *)context)->callbacks;
	char text[ERROR_MESSAGE_BYTES];

	snprintf(text, sizeof(text), "%s", message);
	library_respell(text, callbacks);
	library_enter_callback();
	callbacks->warn(callbacks->warn_context, text);
	library_leave_callback();
}

/* NOLINTNEXTLINE(misc-redundant-expression) */
_Static_assert(LAMINA_PROGRESS_KEY_SEARCH == DERIVE_PROGRESS_TOTAL, "the header has its own name");

static bool progress(void *context, uint64_t done_bytes, uint64_t total_bytes)
{
	struct library_call *call = context;

	call->is_cancelled =
		call->is_cancelled || !call->callbacks.progress(call->callbacks.progress_context,
								done_bytes, total_bytes);
	return !call->is_cancelled;
}

static void temporary_file(void *context, const char *path)
{
	const struct callbacks *callbacks = &((const struct library_call *)context)->callbacks;

	callbacks->temporary_file(callbacks->temporary_file_context, path);
}

static struct secret *ask(const struct callbacks *callbacks, const char *name, bool is_repeat,
			  struct error *error)
{
	struct secret *typed = secret_new(TYPED_MAX_BYTES, error);
	const char *refusal;

	if (!typed)
		return NULL;
	refusal = callbacks->prompt(callbacks->prompt_context, name, is_repeat,
				    (char *)typed->bytes, &typed->length);
	if (!refusal && typed->length <= TYPED_MAX_BYTES)
		return typed;
	if (refusal)
		error_format(error, ERROR_USAGE, "%s", refusal);
	else
		error_format(error, ERROR_USAGE,
			     "a typed passphrase has at most %d bytes; use --key-file",
			     TYPED_MAX_BYTES);
	secret_free(typed);
	return NULL;
}

static struct secret *prompt(void *context, const char *name, bool is_new, struct error *error)
{
	const struct callbacks *callbacks = &((const struct library_call *)context)->callbacks;
	struct secret *first = ask(callbacks, name, false, error);
	struct secret *second;
	bool same;

	if (!first || !is_new)
		return first;
	second = ask(callbacks, name, true, error);
	same = second && second->length == first->length &&
	       memcmp(first->bytes, second->bytes, first->length) == 0;
	if (second && !same)
		error_format(error, ERROR_DENIED, "the passphrases do not match; try again");
	secret_free(second);
	if (same)
		return first;
	secret_free(first);
	return NULL;
}

static bool respell_member(const struct library_call *call, struct json_object *object,
			   const char *key)
{
	const char *message = json_object_get_string(json_object_object_get(object, key));
	char text[ERROR_MESSAGE_BYTES];

	if (!message || call->callbacks.is_command_line)
		return true;
	snprintf(text, sizeof(text), "%s", message);
	library_respell(text, &call->callbacks);
	return describe_text(object, key, text);
}

static int record(void *context, const char *list, struct json_object *object, struct error *error)
{
	struct library_call *call = context;
	const char *json = NULL;

	if (object && respell_member(call, object, "message") &&
	    respell_member(call, object, "problem") && respell_member(call, object, "hint"))
		json = json_object_to_json_string_ext(object, JSON_C_TO_STRING_NOSLASHESCAPE);
	if (object && !json)
		return error_no_memory(error);
	call->is_cancelled = call->is_cancelled || !call->record(call->record_context, list, json);
	return call->is_cancelled ? error_set(error, ERROR_CANCELLED, "cancelled") : 0;
}

static int record_secret(void *context, const char *name, const struct secret *text,
			 struct error *error)
{
	struct library_call *call = context;
	struct secret *json =
		secret_new(strlen(name) + text->length + sizeof("{\"\":\"\"}"), error);
	char *end;

	if (!json)
		return -1;
	end = stpcpy(stpcpy(stpcpy((char *)json->bytes, "{\""), name), "\":\"");
	stpcpy(mempcpy(end, text->bytes, text->length), "\"}");
	call->is_cancelled = call->is_cancelled ||
			     !call->record(call->record_context, NULL, (char *)json->bytes);
	secret_free(json);
	secret_wipe_traces();
	return call->is_cancelled ? error_set(error, ERROR_CANCELLED, "cancelled") : 0;
}

void call_set_record(struct library_call *call, lamina_record_function *function, void *context)
{
	call->record = function;
	call->record_context = context;
	call->plan.setup.hooks.record = function ? record : NULL;
}

int call_start(struct library_call *call, enum action action, const char *image,
	       const struct lamina_options *options, struct error *error)
{
	static const struct lamina_options defaults;
	const char *images[IMAGES_MAX];
	const struct callbacks *callbacks = &call->callbacks;
	struct plan_request request;

	options = options ? options : &defaults;
	call->callbacks = options->callbacks;
	memcpy(images, options->images, sizeof(images));
	images[0] = image;
	request = (struct plan_request){
		.action = action,
		.images = images + !image,
		.image_count = options->further_image_count + !!image,
		.options = {(struct option_setting *)options->settings, options->count},
		.hooks = {.warn = callbacks->warn ? warn : NULL,
			  .prompt = callbacks->prompt ? prompt : NULL,
			  .temporary_file = callbacks->temporary_file ? temporary_file : NULL,
			  .progress = callbacks->progress ? progress : NULL,
			  .record = call->record ? record : NULL,
			  .record_secret = call->record ? record_secret : NULL,
			  .context = call,
			  .owns_process = callbacks->is_command_line},
		.workers = options->workers ? options->workers->engine : NULL,
		.is_metered = options->is_metered,
	};
	if (!atomic_load(&owns_libgcrypt))
		libgcrypt_leave_to_host();
	return plan_start(&call->plan, &request, error);
}

int lamina_workers_create(unsigned threads, uint64_t memory_bytes, struct lamina_workers **created,
			  struct lamina_error **error)
{
	const struct engine_options options = {.threads = threads, .memory_bytes = memory_bytes};
	struct error failure;

	*created = NULL;
	if (library_check_may_wait(&failure) < 0)
		return library_fail(&failure, error);
	*created = malloc(sizeof(**created));
	if (*created)
		(*created)->engine = engine_create(&options, &failure);
	else
		(void)error_no_memory(&failure);
	if (*created && (*created)->engine)
		return 0;
	free(*created);
	*created = NULL;
	return library_fail_with_options(&failure, NULL, error);
}

void lamina_workers_destroy(struct lamina_workers *workers)
{
	if (workers)
		engine_destroy(workers->engine);
	free(workers);
}
