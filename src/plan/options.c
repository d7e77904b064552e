/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "plan/options.h"

#include <string.h>

#include "block/engine.h"
#include "format/format.h"

/* A table says what there is, so it is neither created nor resized. */
#define FOR_TABLES (FOR_OPENING & ~(unsigned)ACTION_RESIZE)

/* clang-format off */
const struct option_spec action_options[] = {
	{"admin", "PATH", OPTION_IS_PATH, ACTION_READ | ACTION_RESIZE | ACTION_DESCRIBE,
	 .help = "in place of IMAGE: the server with that --admin socket"},
	{"path", "PATH", OPTION_IS_TEXT, ACTION_READ | ACTION_LIST | ACTION_EXTRACT,
	 .help = "a file or folder in the volume's file system"},
	{"recursive", NULL, OPTION_IS_FLAG, ACTION_LIST,
	 .help = "list the folders inside too"},
	{"output", "PATH", OPTION_IS_PATH, ACTION_READ | ACTION_EXTRACT,
	 "where to write, instead of standard output", .is_data = true},
	{"tar", NULL, OPTION_IS_FLAG, ACTION_EXTRACT,
	 .help = "write a tar archive to standard output"},
	{"salvage", NULL, OPTION_IS_FLAG, ACTION_READ | ACTION_LIST | ACTION_EXTRACT | ACTION_BROWSE,
	 .help = "take what is there, even if it is damaged or old"},
	{"input", "FILE", OPTION_IS_PATH, ACTION_WRITE,
	 "what to read (default: standard input)", .is_data = true},
	{"size", "SIZE", OPTION_IS_SIZE, ACTION_CREATE | ACTION_RESIZE,
	 "the size that clients see", .minimum = 1},
	{"from", "FILE", OPTION_IS_PATH, ACTION_CREATE,
	 "the contents; - is standard input", .is_data = true},
	{"sparse", NULL, OPTION_IS_FLAG, ACTION_CREATE,
	 .help = "skip the holes of --from, and the space after it"},
	{"force", NULL, OPTION_IS_FLAG,
	 ACTION_EXTRACT | ACTION_OPEN | ACTION_READ | ACTION_WRITE | ACTION_CREATE | FOR_REWRITING |
	 ACTION_HEADER_BACKUP,
	 .help = "overwrite what exists, unless it is in use"},
	{"new-keyfile", "FILE", OPTION_IS_KEY, FOR_NEW_KEYS,
	 .help = "the new passphrase, byte for byte"},
	{"new-keyfile-offset", "BYTES", OPTION_IS_NUMBER, FOR_NEW_KEYS,
	 .help = "skip this much of that file"},
	{"new-keyfile-size", "BYTES", OPTION_IS_NUMBER, FOR_NEW_KEYS,
	 .help = "use exactly this much of it", .maximum = PASSPHRASE_EXACT_MAX_BYTES},
	{"new-key-slot", "N", OPTION_IS_NUMBER, ACTION_KEY_ADD,
	 "the keyslot to add (default: the first free one)", .maximum = 31},
	{"recovery-key", NULL, OPTION_IS_FLAG, ACTION_KEY_ADD,
	 .help = "add a random key in systemd's form, and print it"},
	{"header-backup-file", "FILE", OPTION_IS_PATH, ACTION_HEADER_BACKUP | ACTION_HEADER_RESTORE,
	 .help = "the backup"},
	{"repair", NULL, OPTION_IS_FLAG, ACTION_CHECK,
	 .help = "first mend LUKS2 headers, mirrors and VDO's counts"},
	{"showkeys", NULL, OPTION_IS_FLAG, ACTION_TABLE,
	 .help = "print the keys, and not zeros in their place"},
	{0},
};

const struct option_spec volume_options[] = {
	{"volume", "NAME", OPTION_IS_TEXT, FOR_TABLES,
	 .help = "what to open in a disk, as 'lamina scan' names it"},
	{"stack", "LAYERS", OPTION_IS_TEXT, FOR_ALL,
	 .help = "the layers, from the store upward, with commas between"},
	{"read-only", NULL, OPTION_IS_FLAG, FOR_OPENING,
	 "never change the image, and share it with other readers", .alias = "readonly"},
	{"snapshot", NULL, OPTION_IS_FLAG, ACTION_OPEN | ACTION_READ | ACTION_WRITE,
	 .help = "keep writes in a temporary file, and drop them at exit"},
	{"follow-backing", NULL, OPTION_IS_FLAG, FOR_ALL,
	 .help = "open the files that a qcow2 or VMDK image names"},
	{"direct", NULL, OPTION_IS_FLAG, FOR_ALL,
	 .help = "bypass the page cache for the image"},
	{"threads", "N", OPTION_IS_NUMBER, FOR_ALL,
	 "workers (default: one for each permitted CPU)", .minimum = 1, ENGINE_THREADS_MAX},
	{"memory", "SIZE", OPTION_IS_SIZE, FOR_ALL,
	 "memory for caches and data in flight (default: 256M)", .minimum = ENGINE_MEMORY_MIN_BYTES},
	{"store-timeout", "SECONDS", OPTION_IS_NUMBER, FOR_ALL,
	 "wait for NBD or RBD (default: 30 to connect, then 120)", .minimum = 1, 1000000},
	{"table", "FILE", OPTION_IS_PATH, FOR_TABLES,
	 .help = "dm tables in place of IMAGE; - is standard input"},
	{"table-name", "NAME", OPTION_IS_TEXT, FOR_TABLES,
	 .help = "which of several tables is the volume"},
	{"disable-external-tokens", NULL, OPTION_IS_FLAG, FOR_ALL,
	 .help = "do not try a LUKS2 header's TPM2, FIDO2 or PKCS#11 tokens"},
	{"batch-mode", NULL, OPTION_IS_FLAG, FOR_ALL,
	 "ignored, like --verbose, --use-urandom and --perf-*",
	 .alias = "@(verbose|debug|use-?(u)random|verify-passphrase|"
		  "disable-@(locks|keyring)|perf-@(same_cpu_crypt|"
		  "submit_from_crypt_cpus|no_@(read|write)_workqueue|high_priority))"},
	{0},
};
/* clang-format on */

/* The format that a name such as luks.hash is qualified with, or NULL. */
static const struct format *qualifier_of(const char *name)
{
	const char *dot = strchr(name, '.');

	return dot ? format_find(name, (size_t)(dot - name)) : NULL;
}

const struct option_spec *options_find(const char *name)
{
	const char *bare_name = qualifier_of(name) ? strchr(name, '.') + 1 : name;
	const struct option_spec *spec = option_spec_find(action_options, bare_name);

	if (!spec)
		spec = option_spec_find(volume_options, bare_name);
	for (const struct format *const *format = formats; !spec && *format; format++)
		spec = option_spec_find((*format)->options, bare_name);
	return spec;
}

int options_parse(const char *name, const char *value, struct option_setting *setting,
		  struct error *error)
{
	const struct format *qualifier = qualifier_of(name);
	const struct option_spec *spec = options_find(name);

	if (!spec)
		return error_set(error, ERROR_USAGE, "unknown option '%s'", name);
	if (!spec->actions && spec->help)
		return error_set(error, ERROR_USAGE, "--%s %s", spec->name, spec->help);
	if (!spec->actions)
		return error_set(error, ERROR_UNSUPPORTED, "--%s is not supported by this version",
				 spec->name);
	if (qualifier && !option_spec_find(qualifier->options, spec->name))
		return error_set(error, ERROR_USAGE, "--%s: that layer has no option --%s", name,
				 spec->name);
	*setting = (struct option_setting){spec, qualifier ? qualifier->name : NULL, {0}};
	if (option_parse(spec, value, &setting->value, error) < 0)
		return error_prefix(error, "--%s", name);
	return 0;
}
