/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The files in a plan's volume. */
#pragma once

#include "files/extract.h"
#include "plan/plan.h"

/* Opens the volume read-only, and the file system in it. Close that before the plan ends. */
struct file_system *plan_open_files(struct plan *plan, struct error *error);

/* What --path names. */
const char *plan_path(const struct plan *plan);

/* JSON cannot hold bytes that are not UTF-8, so any but ASCII are given in hex as well. */
bool describe_bytes(struct json_object *object, const char *key, const char *hex_key,
		    const char *text);

/* The record of a file that could not be listed or extracted. NULL if memory ran out. */
struct json_object *describe_problem(const char *path, const struct error *cause);

/* plan_copy_out with --path, once the output is chosen. check is given the file's size first. */
int plan_copy_file_out(struct plan *plan,
		       int (*check)(const struct setup *setup, uint64_t size_bytes,
				    struct error *error),
		       struct error *error);
