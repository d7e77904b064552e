/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "cli/command.h"

const struct command header_command = {
	.name = "header",
	.synopsis = "backup|restore IMAGE [VOLUME OPTIONS] --header-backup-file FILE",
	.summary = "back up or restore the header of a LUKS volume",
	.details = "The backup has every keyslot, in the form that cryptsetup writes and reads.\n"
		   "Restoring brings back the keys of that time, and drops those added since.\n"
		   "Restoring another volume's header needs --force.\n",
	.example = "backup disk.luks --header-backup-file disk.header",
	.arguments = ARGUMENT_BIT(ARGUMENT_JSON),
	.action = LAMINA_ACTION_HEADER_BACKUP | LAMINA_ACTION_HEADER_RESTORE,
	.verbs = (const struct verb[]){{"backup", lamina_header_backup},
				       {"restore", lamina_header_restore},
				       {0}},
};
