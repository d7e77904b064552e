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

	if (library_check_may_wait(&failure) < 0)
		return library_fail(&failure, error);
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
	status = call_start(&call, action, image, options, &failure);
	if (status == 0)
		status = work(&call.plan, &failure);
	status = plan_end(&call.plan, status, &failure);
	pthread_setcancelstate(cancellation, NULL);
	if (status < 0 && call.is_cancelled)
		error_format(&failure, ERROR_CANCELLED, "cancelled");
	return status < 0 ? library_fail_with_options(&failure, options, error) : 0;
}

#define DEFINE_CALL(name, action)                                                                  \
	int lamina_##name(const char *image, const struct lamina_options *options,                 \
			  lamina_record_function *record, void *context,                           \
			  struct lamina_error **error)                                             \
	{                                                                                          \
		return perform(action, plan_##name, image, options, record, context, error);       \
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
