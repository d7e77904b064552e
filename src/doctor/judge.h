/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The five reports, each judged from the facts alone. docs/reference/doctor.md gives the rules. */
#pragma once

#include "doctor/finding.h"

enum verdict judge_sockets(const struct facts *facts, struct doctor_finding *finding);
enum verdict judge_budget(const struct facts *facts, struct doctor_finding *finding);
enum verdict judge_zones(const struct facts *facts, struct doctor_finding *finding);
enum verdict judge_latency(const struct facts *facts, struct doctor_finding *finding);
enum verdict judge_delay(const struct facts *facts, struct doctor_finding *finding);

/* Settings that are worth a try, as remedies alone. */
void judge_advice(const struct facts *facts, struct doctor_finding *finding);

/* What the judges share. */

/* The devices that are known to have the target. */
size_t count_devices(const struct facts *facts, enum target target);

/* Whether a device has the target. If not, it says so and sets the verdict, which may be open. */
bool has_target(const struct facts *facts, enum target target, struct doctor_finding *finding,
		enum verdict *verdict);

/* Whether the kernel is known to keep all work off its workqueues when a table asks it to. */
bool works_inline(const struct facts *facts);

/* Whether the threads were sampled. If not, it says why. */
bool has_sample(const struct facts *facts, struct doctor_finding *finding);

/* Ticks of the sample, as a number of CPUs. */
double cpus_worth(const struct facts *facts, uint64_t ticks);

/* What the target's threads did in the sample. */
struct thread_counters sum_threads(const struct facts *facts, enum target target);
