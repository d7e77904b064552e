/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Knows whether a thread is inside a callback, of whichever volume. */
#include <errno.h>

#include "library/internal.h"

static _Thread_local unsigned depth;

void library_enter_callback(void)
{
	depth++;
}

void library_leave_callback(void)
{
	depth--;
}

int library_check_may_wait(struct error *failure)
{
	if (!depth)
		return 0;
	return library_refuse(failure, EDEADLK, ERROR_USAGE,
			      "a callback cannot wait; use a lamina_volume_start call, or leave "
			      "this to a thread of your own");
}
