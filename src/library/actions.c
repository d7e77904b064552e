/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The calls that do one thing with a volume, from start to end. */
#include <pthread.h>
#include <stdlib.h>

#include "library/internal.h"
#include "plan/actions.h"

static int perform(enum action action, int (*work)(struct plan *plan, struct error *error),
		   const char *image, const struct lamina_options *options,
		   lamina_record_function *record, void *context, struct lamina_error **error)
{
	struct library_call call = {.record = record, .record_context = context};
	struct error failure;
	int status, cancellation;
	bool is_verdict;

	if (library_check_may_wait(&failure) < 0)
		return library_fail(&failure, error);
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
	status = call_start(&call, action, image, options, &failure);
	if (status == 0)
		status = work(&call.plan, &failure);
	is_verdict = status < 0 && call.plan.has_verdict && !call.is_cancelled;
	status = plan_end(&call.plan, status, &failure);
	pthread_setcancelstate(cancellation, NULL);
	if (status >= 0)
		return 0;
	if (call.is_cancelled)
		error_format(&failure, ERROR_CANCELLED, "cancelled");
	status = library_fail_with_options(&failure, options, error);
	if (error && is_verdict)
		library_mark_verdict(*error);
	return status;
}

#define DEFINE_CALL(name, action) DEFINE_CALL_OF(name, action, plan_##name)
#define DEFINE_CALL_OF(name, action, work)                                                         \
	int lamina_##name(const char *image, const struct lamina_options *options,                 \
			  lamina_record_function *record, void *context,                           \
			  struct lamina_error **error)                                             \
	{                                                                                          \
		return perform(action, work, image, options, record, context, error);              \
	}

DEFINE_CALL(probe, ACTION_DESCRIBE)
DEFINE_CALL(scan, ACTION_SCAN)
DEFINE_CALL(describe, ACTION_DESCRIBE)
DEFINE_CALL(check, ACTION_CHECK)
DEFINE_CALL(create, ACTION_CREATE)
DEFINE_CALL(resize, ACTION_RESIZE)
DEFINE_CALL(copy_out, ACTION_READ)
DEFINE_CALL(copy_in, ACTION_WRITE)
DEFINE_CALL(table, ACTION_TABLE)
DEFINE_CALL(list, ACTION_LIST)
DEFINE_CALL(extract, ACTION_EXTRACT)
DEFINE_CALL_OF(key_list, ACTION_KEY_LIST, plan_edit)
DEFINE_CALL_OF(key_test, ACTION_KEY_TEST, plan_edit)
DEFINE_CALL_OF(key_add, ACTION_KEY_ADD, plan_edit)
DEFINE_CALL_OF(key_change, ACTION_KEY_CHANGE, plan_edit)
DEFINE_CALL_OF(key_remove, ACTION_KEY_REMOVE, plan_edit)
DEFINE_CALL_OF(header_backup, ACTION_HEADER_BACKUP, plan_edit)
DEFINE_CALL_OF(header_restore, ACTION_HEADER_RESTORE, plan_edit)
DEFINE_CALL_OF(reencrypt, ACTION_REENCRYPT, plan_edit)
