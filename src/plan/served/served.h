/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * What a server does to its open volume when asked through the admin socket. The clients reach the
 * volume through a valve. One thread at a time, and not a worker. Records go to the plan's hook.
 */
#pragma once

#include "plan/plan.h"

/* An error unless the way in which the volume was opened lets it grow. */
int plan_check_growable(const struct plan *plan, struct error *error);

/*
 * As plan_resize, with 0 for a size that is to stay. The plan still has its volume keys. The layers
 * are closed and opened again. If that fails, they are opened read-only, or else the valve is left
 * with nothing below it; the next call then begins by trying again.
 */
int plan_resize_in_use(struct plan *plan, struct device *valve, uint64_t size_bytes,
		       uint64_t physical_bytes, struct error *error);

/*
 * What the layers' headers say, as an array for the caller to release. It is made ahead of time,
 * since a server can open no files later. NULL if out of memory.
 */
struct json_object *plan_read_headers(struct plan *plan);

/* As plan_describe. The headers may be NULL. */
int plan_describe_in_use(struct plan *plan, const struct device *valve, struct json_object *headers,
			 struct error *error);

/* Loads what backups need, while the server still can. */
int backup_prepare(struct error *error);

/* Fixes the instant. Old blocks go to the file, which is empty and stays the caller's. */
struct backup *backup_start(struct plan *plan, struct device *valve, int fd, struct error *error);

/* The volume as it was. See target/snapshot/instant.h. */
struct device *backup_view(const struct backup *backup);

/* To be called about ten times a second. It watches the room that is left around the file. */
void backup_tend(struct backup *backup);

/* Once the view is idle. An error says why that had failed. */
int backup_end(struct backup *backup, struct error *error);
