/* SPDX-License-Identifier: GPL-2.0-or-later */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "store/file.h"

const char *file_temporary_folder(void)
{
	const char *folder = secure_getenv("TMPDIR");

	return folder && *folder ? folder : "/var/tmp";
}

/* Not with O_TMPFILE, which NFS lacks, as does the overlayfs of most containers. */
int file_open_temporary(struct error *error)
{
	char *path;
	int fd;

	if (asprintf(&path, "%s/lamina-XXXXXX", file_temporary_folder()) < 0)
		return error_no_memory(error);
	fd = mkostemp(path, O_CLOEXEC);
	if (fd < 0 || unlink(path) < 0) {
		error_format_errno(error, errno, "cannot make a temporary file in %s (TMPDIR)",
				   file_temporary_folder());
		if (fd >= 0)
			close(fd);
		fd = -1;
	}
	free(path);
	return fd;
}
