/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The inside of the library, shared by its files. */
#pragma once

#include <pthread.h>

#include "library/private.h"
#include "plan/plan.h"

struct lamina_error {
	struct error cause;
	bool is_verdict;
};

/* The caller's functions, each of which is optional. */
struct callbacks {
	lamina_warning_function *warn;
	void *warn_context;
	lamina_progress_function *progress;
	void *progress_context;
	lamina_prompt_function *prompt;
	void *prompt_context;
	lamina_temporary_file_function *temporary_file;
	void *temporary_file_context;
	bool is_command_line;
};

/* They own their texts and keys. */
struct lamina_options {
	struct option_setting settings[OPTIONS_MAX];
	unsigned count;
	const char *images[IMAGES_MAX]; /* The first place is left for that of the call. */
	unsigned further_image_count;
	struct arena arena;
	struct callbacks callbacks;
	struct lamina_workers *workers;
	bool is_metered, allows_admin;
};

struct lamina_workers {
	struct engine *engine;
};

/* One call that waits: a plan, and the ways back to the caller. An open volume keeps it. */
struct library_call {
	struct plan plan;
	struct callbacks callbacks;
	lamina_record_function *record;
	void *record_context;
	bool is_cancelled;
};

struct lamina_files {
	struct file_system *fs; /* NULL in a volume that was not opened for its files. */
	pthread_mutex_t mutex;	/* Held while fs is used. */
};

/* Constant once it is open. */
struct lamina_volume {
	struct lamina_files files;
	struct library_call call;
	struct served_volume served;
	struct intake *intake;

	/* Only with library_allow_admin. The last two change, on the thread that does its work. */
	struct device *valve; /* Then also the device that is served. */
	struct json_object *headers;
	struct backup *backup;
};

/* Puts a valve on the open device, and gets ready for what the admin socket may ask. */
struct device *library_prepare_admin(struct lamina_volume *volume, struct device *device,
				     struct error *error);

/* The call starts zeroed, apart from its record function. End its plan even after a failure. */
int call_start(struct library_call *call, enum action action, const char *image,
	       const struct lamina_options *options, struct error *error);

/* Where the records of a call that has started go from now on. NULL drops them. */
void call_set_record(struct library_call *call, lamina_record_function *function, void *context);

/* Hands the caller a copy of the failure, if it wants one, and returns the kind. */
int library_fail(const struct error *failure, struct lamina_error **error);

/* The same for a message that may name options, which it spells for the caller. */
int library_fail_with_options(struct error *failure, const struct lamina_options *options,
			      struct lamina_error **error);

/* For an error that one of those two has handed out. */
void library_mark_verdict(struct lamina_error *error);

/*
 * Lamina's messages spell an option as --name. Unless the caller has a command line, this makes
 * that 'name', in place.
 */
void library_respell(char *message, const struct callbacks *callbacks);

/* Sets up an error that has an errno. Returns -1. */
#define library_refuse(failure, errno_code, ...)                                                   \
	(error_format(failure, __VA_ARGS__), (failure)->code = (errno_code), -1)

/* Around each call of the caller's code on a worker. */
void library_enter_callback(void);
void library_leave_callback(void);

/* Fails inside a callback, whose thread may be the one that would be waited for. */
int library_check_may_wait(struct error *failure);
