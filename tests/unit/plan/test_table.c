/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The parser of device-mapper tables. */
#include "unit.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "graph/print.h"
#include "graph/walk.h"
#include "plan/table/table.h"
#include "target/vdo/line.h"

#define KEY "8f3a61c07be94d25a1d6f08e53b7c429e07d1a96c4b83f52d9168ea0b5c7f341"
#define ROOT "1111111111111111111111111111111111111111111111111111111111111111"
#define UUID "3f2a9c1e-77b0-4c1d-9e55-0a1b2c3d4e5f"
#define CRYPT "0 8 crypt aes-xts-plain64 " KEY " 0 a 0"
#define VERITY "0 8 verity 1 a b 4096 4096 200 1 sha256 " ROOT " -"
#define FEC "use_fec_from_device c fec_start 2 fec_roots 3 fec_blocks"
#define VDO "0 8 vdo V4 a 100 4096 32768 16380"

struct table {
	struct graph graph;
	struct node *top;
	char *text; /* It has exactly the room that the parser may use. */
};

static void table_free(struct table *table)
{
	if (!table)
		return;
	graph_free(&table->graph);
	free(table->text);
	free(table);
}

static struct table *parse(const char *text, const char *name, struct error *error)
{
	struct table *table = calloc(1, sizeof(*table));

	assert_non_null(table);
	table->text = strdup(text);
	assert_non_null(table->text);
	table->top = table_parse(&table->graph, table->text, strlen(text), name, error);
	if (table->top)
		return table;
	table_free(table);
	return NULL;
}

static struct table *accept_table(const char *text, const char *name)
{
	struct error error;
	struct table *table = parse(text, name, &error);

	if (!table)
		fail_msg("%s: %s", text, error.message);
	return table;
}

static void assert_refused(const char *text, enum error_kind kind, const char *cause)
{
	struct error error = {0};

	if (parse(text, NULL, &error) || error.kind != kind || !strstr(error.message, cause))
		fail_msg("%.200s gave %d, \"%s\", and not \"%s\"", text, error.kind, error.message,
			 cause);
}

static int add_line(void *file, const char *text, struct error *error)
{
	fprintf(file, "%s\n", text);
	return 0;
}

/* What the text means, as Lamina prints it. That must mean the same again. */
static void assert_means(const char *text, const char *name, const char *expected)
{
	for (int round = 0; round < 2; round++) {
		struct table *table =
			round ? accept_table(expected, NULL) : accept_table(text, name);
		struct error error;
		size_t length;
		char *printed;
		FILE *file = open_memstream(&printed, &length);

		assert_int_equal(
			graph_print(&table->graph, table->top, true, add_line, file, &error), 0);
		assert_int_equal(fclose(file), 0);
		assert_string_equal(printed, expected);
		free(printed);
		table_free(table);
	}
}

static bool is_read_only(const char *text, const char *name)
{
	struct table *table = accept_table(text, name);
	const bool read_only = table->graph.read_only;

	table_free(table);
	return read_only;
}

static void test_text_as_people_save_it(void **state)
{
	static const char *const texts[] = {
		"v: 0 8 linear a 16\nv: 8 8 zero",
		"\xef\xbb\xbfv: 0 8 linear a 16\r\n\r\nv: 8 8 zero \r\n",
		("# a comment\r  v:\t0   8 LINEAR a 016 # another\rv : 8\xc2\xa0"
		 "8 Zero\n\n"),
		"v:0 8 linear \\a 16\nempty: \nv :8 8 zero",
	};

	for (size_t i = 0; i < ARRAY_LENGTH(texts); i++)
		assert_means(texts[i], NULL, "v: 0 8 linear a 16\nv: 8 8 zero\n");
	assert_refused("0 8 zero\r\n\r\n\r# x\n9 8 zero", ERROR_USAGE, "table line 5:");
}

static void test_errors_name_the_line_the_field_and_the_value(void **state)
{
	static const struct {
		const char *text, *cause;
	} usage[] =
		{
			{"# nothing\n", "the table is empty"},
			{"No devices found", "line 1: the start 'No' is not a whole number"},
			{"8 8 zero", "the start '8' leaves a gap; it must be 0"},
			{"0 8 zero\n7 8 zero", "line 2: the start '7' overlaps; it must be 8"},
			{"0 0 zero", "the length '0' is too small"},
			{"0 -8 zero", "the length '-8' is not"},
			{"0 8 zero\n8 18014398509481976 zero",
			 "the length '18014398509481976' is too large"},
			{"0 8", "the target is missing"},
			{"0 8 zero a", "zero: the argument 'a' is one too many"},
			{"0 8 linear a", "linear: the offset is missing"},
			{"0 8 linear a 18446744073709551616",
			 "'18446744073709551616' is too large"},
			{"0 8 striped 2 4 a 0", "the count of stripes '2' needs"},
			{"0 8 striped 1 0 a 0", "the chunk size '0' is too small"},
			{"0 12 striped 2 4 a 0 b 0", "the length '12' is not whole chunks"},
			{"0 8 crypt aes-xts-plain64 " KEY "0 0 a 0", "the key has 65 hex digits"},
			{"0 8 crypt aes-xts-plain64 0x" KEY " 0 a 0", "its character 2 is not"},
			{CRYPT " allow_discards", "the count of options 'allow_discards' is not"},
			{CRYPT " 1 allow_discards iv_large_sectors",
			 "the count of options '1' must be 2"},
			{CRYPT " 1 sector_size:1536", "the sector_size '1536' is not a power"},
			{CRYPT " 1 sector_size:8192", "the sector_size '8192' is too large"},
			{"0 9 crypt aes-xts-plain64 " KEY " 0 a 0 1 sector_size:1024",
			 "the length '9'"},
			{"0 8 crypt aes-xts-plain64 " KEY " 1 a 0 1 sector_size:1024",
			 "the IV offset '1'"},
			{"0 8 verity 2 a b", "the version '2' is too large"},
			{"0 8 verity 1 a b 4096 4096 1 1 sha1 " ROOT " -",
			 "not the 40 hex digits of sha1"},
			{"0 8 verity 1 a b 4096 4096 1 1 sha256 " ROOT " abc", "the salt 'abc'"},
			{"0 8 verity 1 a b 4000 4096 1 1 sha256 " ROOT " -",
			 "data block size of 4000"},
			{"0 9 verity 1 a b 4096 4096 1 1 sha256 " ROOT " -",
			 "the length '9' is more"},
			{VERITY " 2 ignore_corruption panic_on_corruption", "conflict"},
			{VERITY " 1 fec_roots", "the fec_roots value is missing"},
			{VERITY " 2 use_fec_from_device c", "needs fec_blocks"},
			{VERITY " 8 " FEC " 202", "the fec_blocks value '202' is too small"},
			{"0 8 vdo a 100 4096 32768 16380", "the version, V4, is missing"},
			{"0 8 vdo V5 a", "the version '5' is too large"},
			{"0 9 vdo V4 a 100 4096 32768 16380", "the length '9' is not whole blocks"},
			{"0 8 vdo V4 a 100 1024 32768 16380", "the minimum I/O size '1024'"},
			{VDO " compression yes", "the compression setting 'yes' is neither"},
			{VDO " compresion on", "the option 'compresion': the value 'on'"},
			{"a: 0 8 zero\nb: 0 8 zero", "the table 'a' (line 1) or 'b' (line 2)"},
			{"luks-" UUID ": 0 8 zero\nb: 0 8 zero", "'luks-" UUID "' (line 1)"},
			{"x: " CRYPT "\nof-" KEY ": 0 8 linear x 0",
			 "line 2: the name holds the key of line 1"},
			{"a: 0 8 linear a 0", "line 1: linear: the device 'a' would lie on itself"},
			{"0 8 zero\na: 0 8 linear b 0\nb: 0 8 linear a 0",
			 "line 3: linear: the device 'a'"},
			{"a:\n0 8 linear a 0", "the device 'a' has no table"},
		},
	  unsupported[] = {
		  {"0 8 multipath 0 0", "line 1: the target 'multipath' is not supported"},
		  {"0 8 crypt aes-xts-plain64 :64:logon:cryptsetup:x 0 a 0", "keyring"},
		  {"0 8 crypt rot13-xts-plain64 " KEY " 0 a 0", "rot13"},
		  {"0 8 crypt aes-xts-plain64 0123456789 0 a 0", "line 1: crypt: "},
		  {"0 8 crypt capi:xts(aes)-random " KEY " 0 a 0 1 integrity:16:none",
		   "the option 'integrity:16:none' is not supported"},
		  {"0 8 integrity a 0 4 J 1 journal_mac:hmac(md9):" KEY,
		   "the journal_mac 'hmac(md9)' is not supported"},
		  {CRYPT " 1 allow_discard", "the option 'allow_discard' is not supported"},
		  {VERITY " 2 root_hash_sig_key_desc x",
		   "the option 'root_hash_sig_key_desc' is not"},
		  {"0 8 verity 1 a b 4096 4096 1 1 md0 " ROOT " -",
		   "the hash 'md0' is not supported"},
	  };

	for (size_t i = 0; i < ARRAY_LENGTH(usage); i++)
		assert_refused(usage[i].text, ERROR_USAGE, usage[i].cause);
	for (size_t i = 0; i < ARRAY_LENGTH(unsupported); i++)
		assert_refused(unsupported[i].text, ERROR_UNSUPPORTED, unsupported[i].cause);
}

static void assert_shows_no_key(const char *text)
{
	struct error error = {0};

	table_free(parse(text, NULL, &error));
	for (const char *at = KEY; strlen(at) >= 6; at++) {
		if (memmem(error.message, sizeof(error.message), at, 6))
			fail_msg("%s gave %s", text, error.message);
	}
}

static void test_no_error_shows_a_key_wherever_it_stands(void **state)
{
	static const char *const lines[] = {CRYPT " 1 sector_size:512 ", VERITY " 8 " FEC " 203 ",
					    VDO " compression on cpu 2 ", "v: 0 8 striped 1 8 a 0 ",
					    "0 8 integrity a 0 4 J 1 journal_crypt:ctr(aes):" KEY
					    " "};
	static const char *const forms[] = {
		KEY,	    "0x" KEY ",",	"8f3a61c07be94d2-5a1d6f08e53b7c4-29",
		"aes-" KEY, "sector_size:" KEY, UUID "-" KEY};
	char text[1024];

	for (size_t i = 0; i < ARRAY_LENGTH(lines) * ARRAY_LENGTH(forms); i++) {
		const char *line = lines[i / ARRAY_LENGTH(forms)];

		for (const char *word = line; *word; word = strchr(word, ' ') + 1) {
			snprintf(text, sizeof(text), "%.*s%s%s", (int)(word - line), line,
				 forms[i % ARRAY_LENGTH(forms)], strchr(word, ' '));
			assert_shows_no_key(text);
		}
	}
	for (int cut = 1; cut < (int)strlen(KEY); cut++) {
		snprintf(text, sizeof(text), "0 8 crypt aes-cbc-plain %.*s %s 0 a 0", cut, KEY,
			 &KEY[cut]);
		assert_shows_no_key(text);
	}
}

static void test_optional_arguments(void **state)
{
	static const char *const vdos[] = {
		"0 8 vdo a 4096 disabled 0 32768 16380 on auto name ack=1,bio=4",
		"0 8 vdo V1 a 100 512 disabled 0 32768 16380 on auto name .",
		"0 8 vdo V2 a 100 4096 32768 16380 on auto name maxDiscard 1 ack 1",
		"0 8 vdo V3 a 100 4096 32768 16380 auto",
		"0 8 VDO v4 a 100 512 32768 16380 hash 1 logical 1 physical 1 compression OFF",
	};

	assert_means("0 8 crypt AES-XTS-plain64 " KEY " 18446744073709551608 a 0 8 "
		     "Allow_Discards same_cpu_crypt high_priority submit_from_crypt_cpus "
		     "no_read_workqueue no_write_workqueue sector_size:4096 iv_large_sectors",
		     NULL,
		     "crypt: 0 8 crypt aes-xts-plain64 " KEY " 18446744073709551608 a 0 3 "
		     "allow_discards sector_size:4096 iv_large_sectors\n");
	assert_means(VERITY " 13 restart_on_corruption panic_on_error ignore_zero_blocks "
			    "check_at_most_once try_verify_in_tasklet " FEC " 253",
		     NULL,
		     "verity: " VERITY " 10 ignore_zero_blocks check_at_most_once "
		     "use_fec_from_device c fec_start 2 fec_blocks 253 fec_roots 3\n");
	assert_means(VDO " indexSparse on indexMemory 0.25 slabSize 8192 compression on "
			 "indexMemory 2 deduplication off",
		     NULL, "vdo: " VDO " deduplication off compression on\n");
	assert_false(is_read_only(CRYPT, NULL));
	assert_true(is_read_only(VERITY, NULL));

	for (size_t i = 0; i < ARRAY_LENGTH(vdos); i++) {
		struct table *table = accept_table(vdos[i], NULL);
		const struct line *line = &node_line(table->top, 0)->line;
		const struct vdo_parameters *vdo = line->parameters;

		assert_string_equal(line->inputs->node->name, "a");
		assert_int_equal(vdo->physical_blocks, i ? 100 : 0);
		assert_true(vdo->deduplication && !vdo->compression);
		table_free(table);
	}
}

static void test_only_what_the_named_table_uses_matters(void **state)
{
	static const char text[] = "top: 0 8 striped 2 4 /dev/mapper/mid 0 ./mid 0\n"
				   "pool: 0 8 multipath x\n"
				   "other: " VERITY "\n"
				   "mid: 0 8 linear file 0";

	assert_means(text, "top",
		     "mid: 0 8 linear file 0\ntop: 0 8 striped 2 4 /dev/mapper/mid 0 ./mid 0\n");
	assert_false(is_read_only(text, "top"));
}

static void test_names_as_dmsetup_and_udev_write_them(void **state)
{
	assert_means("docker-253:0-9-pool: 0 8 multipath 7:1 7:2\n"
		     "2 TB disk: 0 8 linear by-label/my\\x20disk 0\n"
		     "no table: \n"
		     "my files: 0 8 linear 2\\ TB\\ disk 0",
		     "my files",
		     "2\\ TB\\ disk: 0 8 linear by-label/my\\\\x20disk 0\n"
		     "my\\ files: 0 8 linear /dev/mapper/2\\ TB\\ disk 0\n");
	assert_refused("v 0 8 linear 7:0 0", ERROR_USAGE, "the start 'v' is not");
	assert_refused("0 8 linear a: x", ERROR_USAGE, "the offset 'x' is not");
}

static void test_concise_form(void **state)
{
	static const char *const texts[] = {
		"low,,,,0 8 linear a\\,b 0,8 8 zero;top,,,,0 8 linear /dev/dm-0 4",
		"low,LVM-x,7,rw, 0 8 linear a\\,b 0,\r\n 8 8 zero;\r\ntop,,1,RW,0 8 linear "
		"/dev/dm-7 4;\n",
		("\xef\xbb\xbf# boot\ndm-mod.create=\"top,,,,0 8 linear /dev/mapper/low 4;"
		 "low,,,rw,0 8 linear a\\,b 0,8 8 zero\"\n"),
	};

	for (size_t i = 0; i < ARRAY_LENGTH(texts); i++) {
		assert_means(texts[i], NULL,
			     "low: 0 8 linear a\\,b 0\nlow: 8 8 zero\n"
			     "top: 0 8 linear /dev/mapper/low 4\n");
		assert_false(is_read_only(texts[i], NULL));
	}
	assert_true(is_read_only("low,,,ro,0 8 linear a 0;top,,,rw,0 8 linear low 0", NULL));
	assert_refused("a,,,,0 8 zero;b,,,ra,0 8 zero", ERROR_USAGE, "line 2: the flags 'ra' are");
	assert_refused("a,,,,0 8 zero;b,0 8 zero", ERROR_USAGE, "NAME,UUID,MINOR,FLAGS,LINES");
	assert_refused("a,,,,0 8 zero;a,,,,8 8 zero", ERROR_USAGE, "'a' is given twice");
	assert_refused("a,,1,,0 8 zero;b,,1,,0 8 zero", ERROR_USAGE, "/dev/dm-1 is in use");
	assert_refused("a,,,,0 8 zero,9 8 zero", ERROR_USAGE, "line 2: the start '9' leaves");
}

enum shape {
	LINES,
	FILES,
	TABLES,
	LAYERS,
	NAME,
	DEPTH
};

static char *make_text(enum shape shape, int count)
{
	char *text;
	size_t length;
	FILE *file = open_memstream(&text, &length);

	assert_non_null(file);
	for (int i = 0; i < count; i++) {
		if (shape == LINES)
			fprintf(file, "%d 1 zero\n", i);
		if (shape == FILES)
			fprintf(file, "%d 1 linear f%d 0\n", i, i);
		if (shape == TABLES && i > 0)
			fprintf(file, "t%d: 0 1 zero\n%d 1 linear t%d 0\n", i, i - 1, i);
		if (shape == LAYERS)
			fprintf(file, "%d 1 crypt aes-cbc-plain " KEY " 0 a 0\n", i);
		if (shape == NAME)
			fputs(i + 1 < count ? "n" : "n: 0 1 zero", file);
		/* From the lowest up, so that each table is met again after it is known. */
		if (shape == DEPTH && i > 0)
			fprintf(file, "t%d: 0 1 linear t%d 0\n%d 1 linear t%d 0\n", i, i - 1, i - 1,
				i);
	}
	assert_int_equal(fclose(file), 0);
	return text;
}

static void test_limits_are_exact(void **state)
{
	static const int limits[] = {TABLE_LINES_MAX,	     TABLE_FILES_MAX,	   TABLE_MAPPED_MAX,
				     TABLE_DEVICE_LINES_MAX, TABLE_NAME_MAX_BYTES, TABLE_DEPTH_MAX};

	for (enum shape shape = LINES; shape <= DEPTH; shape++) {
		char *most = make_text(shape, limits[shape]);
		char *more = make_text(shape, limits[shape] + 1);
		char cause[32];

		snprintf(cause, sizeof(cause), "the limit is %d", limits[shape]);
		table_free(accept_table(most, NULL));
		assert_refused(more, ERROR_USAGE, cause);
		free(more);
		free(most);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_text_as_people_save_it),
		cmocka_unit_test(test_errors_name_the_line_the_field_and_the_value),
		cmocka_unit_test(test_no_error_shows_a_key_wherever_it_stands),
		cmocka_unit_test(test_optional_arguments),
		cmocka_unit_test(test_only_what_the_named_table_uses_matters),
		cmocka_unit_test(test_names_as_dmsetup_and_udev_write_them),
		cmocka_unit_test(test_concise_form),
		cmocka_unit_test(test_limits_are_exact),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
