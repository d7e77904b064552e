/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What a partition's type says. */
#pragma once

#include "format/probe/libblkid.h"

enum partition_role {
	PARTITION_DATA,
	PARTITION_TREE,	     /* The verity tree of the data of its family. */
	PARTITION_SIGNATURE, /* The signature of that tree's root hash. */
	PARTITION_ROLES
};

/* The type's name is the family and then the suffix, as in root-x86-64 and -verity. */
struct partition_kind {
	const char *family; /* NULL if the type is not known. */
	const char *suffix;
	enum partition_role role;
	bool is_verifiable; /* The family has all the roles, and the pointer identifies it. */
};

struct partition_kind partition_kind_of(const struct partition *partition);
