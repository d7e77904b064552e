/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What every use of libcryptsetup 2 needs. It is loaded on first use, and need not be installed. */
#pragma once

#define CRYPTSETUP_LIBRARY "libcryptsetup.so.12"

struct crypt_device;
int crypt_init(struct crypt_device **context, const char *device);
void crypt_free(struct crypt_device *context);
void crypt_set_log_callback(struct crypt_device *context,
			    void (*log)(int level, const char *message, void *argument),
			    void *argument);
