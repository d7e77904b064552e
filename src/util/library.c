/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "util/library.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <unistd.h>

/* Entries that are right already are left alone, since other threads may be calling them. */
static int resolve(void *handle, const char *const *names, char *entry)
{
	for (; *names; names++, entry += sizeof(void *)) {
		void *function = dlsym(handle, *names);

		if (!function)
			return -1;
		if (memcmp(entry, &function, sizeof(function)))
			memcpy(entry, &function, sizeof(function));
	}
	return 0;
}

/* dlopen sets no errno, so a second try at a descriptor shows whether they have run out. */
static int explain(const char *file, struct error *error)
{
	int fd = open("/", O_PATH | O_CLOEXEC);

	if (fd < 0 && (errno == EMFILE || errno == ENFILE))
		return error_set_errno(error, errno, "cannot load the library %s", file);
	if (fd >= 0)
		close(fd);
	return error_set(error, ERROR_UNSUPPORTED, "this needs the library %s; install it (%s)",
			 file, dlerror());
}

int library_load(const char *file, const char *const *names, void *functions, struct error *error)
{
	static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
	void *handle;
	int status = 0;

	pthread_mutex_lock(&mutex);
	handle = dlopen(file, RTLD_NOW | RTLD_LOCAL);
	if (!handle || resolve(handle, names, functions))
		status = explain(file, error);
	pthread_mutex_unlock(&mutex);
	return status;
}
