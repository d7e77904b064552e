/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Changing a whole mirror.
 *
 * 1. The intent to change the range is made durable, unless it is already.
 * 2. The range is locked, so that changes which overlap reach all members in the same order.
 * 3. The change goes to all members. If any fails, it fails, and the array stays dirty.
 */
#include <errno.h>

#include "target/array/internal.h"

static bool next_member(struct request *request, unsigned seat, struct errand *errand)
{
	struct array_state *state = state_of(request);

	if (state->cursor == array_of(request)->spec.shape.members || state->status == -EOPNOTSUPP)
		return false;
	*errand = (struct errand){{(unsigned)state->cursor++, request->offset_bytes},
				  request->length_bytes,
				  request->data,
				  0};
	return true;
}

static void member_changed(struct request *request, const struct request *carrier, unsigned member,
			   unsigned tag)
{
	const bool has_declined = carrier->status == -EOPNOTSUPP && (carrier->flags & REQUEST_FAST);
	struct intent *intent = array_of(request)->intent;

	if (!carrier->status)
		return;
	state_of(request)->status = carrier->status;
	if (intent && !has_declined)
		intent_keep_dirty(intent);
}

static void all_changed(struct request *request)
{
	struct array_state *state = state_of(request);

	if (request->op != REQUEST_FLUSH)
		range_lock_release(&state->hold);
	request_complete(request, state->status);
}

static void change_all(struct request *request)
{
	static const struct job job = {next_member, member_changed, all_changed};
	struct array_state *state = state_of(request);

	state->cursor = 0;
	state->status = 0;
	crew_start(request, &job,
		   request->flags & REQUEST_FAST ? 1 : array_of(request)->spec.shape.members);
}

static void locked(struct range_hold *hold)
{
	struct request *request = request_of_state(CONTAINER_OF(hold, struct array_state, hold));

	request_resumes(request);
	change_all(request);
}

static void lock(struct request *request)
{
	struct range_hold *hold = &state_of(request)->hold;

	hold->granted = locked;
	hold->exclusive = true;
	request_waits(request);
	range_lock_take(array_of(request)->writes, hold, request->offset_bytes,
			request->length_bytes);
}

static void announced(struct work_task *task)
{
	struct request *request = CONTAINER_OF(task, struct request, task);

	if (request->status)
		request_complete(request, request->status);
	else
		lock(request);
}

void array_change(struct request *request)
{
	const struct array *array = array_of(request);

	if (!array->writes) {
		request_complete(request, 0); /* A flush, with nothing to do. */
	} else if (request->op == REQUEST_FLUSH) {
		change_all(request);
	} else if (!array->intent || intent_covers(array->intent, request)) {
		lock(request);
	} else {
		request->task.run = announced;
		request_waits(request);
		intent_announce(array->intent, request);
	}
}
