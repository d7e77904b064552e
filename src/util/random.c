/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "util/random.h"

#include <errno.h>
#include <sys/random.h>
#include <unistd.h>

int random_fill(void *bytes, size_t length, struct error *error)
{
	for (size_t done = 0; done < length;) {
		ssize_t got = TEMP_FAILURE_RETRY(getrandom((char *)bytes + done, length - done, 0));

		if (got < 0)
			return error_set_errno(error, errno, "cannot get random bytes");
		done += (size_t)got;
	}
	return 0;
}
