/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What FAT and exFAT have in common, apart from chains: modes, times, names and lookups. */
#include "files/fat/fat.h"

#include <assert.h>
#include <errno.h>
#include <string.h>
#include <wctype.h>

#define REPLACEMENT_CHARACTER 0xfffd

static_assert(sizeof(struct fat_file) <= sizeof(((struct inode *)NULL)->own), "it must fit");

int fat_open_converter(iconv_t *converter, const char *to, const char *from, struct error *error)
{
	iconv_t opened = iconv_open(to, from);

	if ((intptr_t)opened == -1)
		return error_set_errno(error, errno, "cannot convert names from %s to %s", from,
				       to);
	*converter = opened;
	return 0;
}

int fat_start(struct fat *fat, struct error *error)
{
	fat->fs.root.number = FAT_ROOT;
	fat->locale = newlocale(LC_CTYPE_MASK, "C.UTF-8", NULL);
	if (!fat->locale)
		return error_set_errno(error, errno, "cannot load the locale C.UTF-8");
	if (fat_open_converter(&fat->to_utf8, "UTF-8", FAT_UTF16, error) ||
	    fat_open_converter(&fat->from_utf8, FAT_UTF16, "UTF-8", error))
		return -1;
	return fat_start_chains(fat, error);
}

void fat_close(struct file_system *fs)
{
	struct fat *fat = fat_of(fs);

	fat_stop_chains(fat);
	if (fat->to_utf8)
		iconv_close(fat->to_utf8);
	if (fat->from_utf8)
		iconv_close(fat->from_utf8);
	if (fat->locale)
		freelocale(fat->locale);
}

struct fat_file fat_file_of(const struct inode *inode)
{
	struct fat_file own;

	memcpy(&own, inode->own, sizeof(own));
	return own;
}

/* As root's mount with the usual umask shows it. On a folder, read-only means something else. */
void fat_fill_inode(struct inode *inode, unsigned attributes, struct fat_file file)
{
	if (attributes & FAT_FOLDER)
		inode->mode = S_IFDIR | 0755;
	else
		inode->mode = S_IFREG | (attributes & FAT_READ_ONLY ? 0555 : 0755);
	inode->links = 1;
	inode->size_bytes = file.size_bytes;
	inode->changed = inode->modified;
	file.number = inode->id.number;
	memcpy(inode->own, &file, sizeof(file));
}

void fat_fill_root(const struct fat *fat, struct inode *inode)
{
	fat_fill_inode(inode, FAT_FOLDER,
		       (struct fat_file){.first_cluster = fat->root_cluster, .has_no_size = true});
}

time_t fat_seconds(unsigned date, unsigned time)
{
	return timegm(&(struct tm){.tm_year = 80 + (int)(date >> 9),
				   .tm_mon = (int)(date >> 5 & 15) - 1,
				   .tm_mday = (int)(date & 31),
				   .tm_hour = (int)(time >> 11),
				   .tm_min = (int)(time >> 5 & 63),
				   .tm_sec = (int)(time & 31) * 2});
}

static int pass_folder(struct fat *fat, const struct inode *folder, struct fat_name_sink *sink,
		       struct error *error)
{
	const struct fat_file own = fat_file_of(folder);
	struct error damage = {0};
	struct fat_cursor cursor = fat_open_folder(fat, &own, &damage);
	const int status = fat->pass_names(&cursor, sink, error);

	if (status)
		return status;
	if (!damage.kind)
		return own.fails_checksum ? fat_refuse_checksum(error) : 0;
	*error = damage;
	return -1;
}

/* Windows allows half of a surrogate pair in a name, and UTF-8 has no way to write that. */
static void mend_surrogates(struct fat_name *name)
{
	for (size_t i = 0; i < name->count; i++) {
		if ((name->units[i] & 0xfc00) == 0xd800 && i + 1 < name->count &&
		    (name->units[i + 1] & 0xfc00) == 0xdc00)
			i++;
		else if ((name->units[i] & 0xf800) == 0xd800)
			name->units[i] = REPLACEMENT_CHARACTER;
	}
}

/* Returns how many bytes it made: 0 if the text is not valid, or does not fit. */
static size_t convert(iconv_t converter, void *from, size_t from_bytes, void *to, size_t to_bytes)
{
	char *in = from, *out = to;

	if (iconv(converter, &in, &from_bytes, &out, &to_bytes) == (size_t)-1)
		return 0;
	return (size_t)(out - (char *)to);
}

struct fat_lister {
	struct fat_name_sink sink;
	struct fat *fat;
	struct name_sink *user;
};

static int list_name(struct fat_name_sink *sink, struct fat_name *name,
		     const struct fat_name *alias, uint64_t number, struct error *error)
{
	const struct fat_lister *lister = CONTAINER_OF(sink, struct fat_lister, sink);
	char text[FILE_NAME_MAX_BYTES];
	size_t bytes;

	mend_surrogates(name);
	bytes = convert(lister->fat->to_utf8, name->units, 2 * name->count, text, sizeof(text));
	return lister->user->take(lister->user, text, bytes, (struct inode_id){.number = number},
				  error);
}

int fat_list(struct file_system *fs, const struct inode *folder, struct name_sink *sink,
	     struct error *error)
{
	struct fat_lister lister = {{list_name}, fat_of(fs), sink};

	return pass_folder(lister.fat, folder, &lister.sink, error);
}

struct fat_finder {
	struct fat_name_sink sink;
	locale_t locale;
	struct fat_name name;
	uint64_t number; /* Of the best match so far. */
};

static bool is_like(const struct fat_finder *finder, const struct fat_name *name)
{
	if (!name || name->count != finder->name.count)
		return false;
	for (size_t i = 0; i < name->count; i++)
		if (towupper_l(name->units[i], finder->locale) !=
		    towupper_l(finder->name.units[i], finder->locale))
			return false;
	return true;
}

/* Systems differ on which letters have a case, so a folder may have two names that are alike. */
static int match_name(struct fat_name_sink *sink, struct fat_name *name,
		      const struct fat_name *alias, uint64_t number, struct error *error)
{
	struct fat_finder *finder = CONTAINER_OF(sink, struct fat_finder, sink);
	bool is_exact;

	mend_surrogates(name);
	is_exact = name->count == finder->name.count &&
		   !memcmp(name->units, finder->name.units, 2 * name->count);
	if (is_exact || (!finder->number && (is_like(finder, name) || is_like(finder, alias))))
		finder->number = number;
	return is_exact;
}

int fat_find(struct file_system *fs, const struct inode *folder, const char *name,
	     struct inode_id *id, struct error *error)
{
	struct fat *fat = fat_of(fs);
	struct fat_finder finder = {.sink.take = match_name, .locale = fat->locale};
	const size_t name_bytes = strnlen(name, FILE_NAME_MAX_BYTES);
	char text[FILE_NAME_MAX_BYTES];
	int status;

	finder.name.count = convert(fat->from_utf8, memcpy(text, name, name_bytes), name_bytes,
				    finder.name.units, sizeof(finder.name.units)) /
			    2;
	if (!finder.name.count)
		return 0;
	status = pass_folder(fat, folder, &finder.sink, error);
	*id = (struct inode_id){.number = finder.number};
	return finder.number ? 1 : status;
}
