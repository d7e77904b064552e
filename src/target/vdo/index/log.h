/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The open chapter: the records of all shards, in order of arrival. A thread of its own appends
 * each full chapter to the ring. If that falls three chapters behind, records are dropped.
 */
#pragma once

#include "target/vdo/index/region.h"

/*
 * Not on a worker. The region belongs to the log until it stops. Without one, the log only counts
 * chapters.
 */
struct uds_log *uds_log_start(struct uds_region *region, uint32_t chapter_records,
			      uint64_t open_chapter, struct error *error);

/* Any thread. */
uint64_t uds_log_open_chapter(const struct uds_log *log);

/* Any thread, and never blocks. Returns the record's chapter; for a dropped one, the last full. */
uint64_t uds_log_append(struct uds_log *log, const struct uds_record *record);

/*
 * Not on a worker, and after the last append. Waits until all full chapters are in the ring. False
 * if they are not, which it has warned of.
 */
bool uds_log_stop(struct uds_log *log);

/* The open chapter's, while nothing is being appended. Only with a region. */
const struct uds_record *uds_log_records(const struct uds_log *log, uint32_t *count);

/* Once it has stopped. NULL is fine. */
void uds_log_destroy(struct uds_log *log);
