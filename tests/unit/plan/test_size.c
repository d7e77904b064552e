/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "unit.h"

#include <string.h>

#include "util/size.h"

static uint64_t parsed(const char *text)
{
	struct error error;
	uint64_t bytes = 0;

	assert_int_equal(size_parse(text, &bytes, &error), 0);
	return bytes;
}

static void assert_refused(const char *text, const char *cause)
{
	struct error error = {0};
	uint64_t bytes;

	assert_int_equal(size_parse(text, &bytes, &error), -1);
	assert_int_equal(error.kind, ERROR_USAGE);
	assert_non_null(strstr(error.message, cause));
}

static void units_are_powers_of_1024(void **state)
{
	assert_int_equal(parsed("7B"), 7);
	assert_int_equal(parsed("7K"), 7168);
	assert_int_equal(parsed("7m"), 7340032);
	assert_int_equal(parsed("7GiB"), 7516192768);
	assert_int_equal(parsed("7T"), 7696581394432);
}

static void leading_zero_is_not_octal(void **state)
{
	assert_int_equal(parsed("010K"), 10240);
}

/* "1KB" is 1000 to cryptsetup, and a bare number is sectors to some tools: never guess. */
static void anything_but_digits_and_a_unit_is_refused(void **state)
{
	static const char *const texts[] = {"",	   "K",	  "1",	 "1KB",	 "1P",	  "-1K",
					    "+1K", " 1K", "1 K", "1.5G", "0x10K", "1KK"};

	for (size_t i = 0; i < ARRAY_LENGTH(texts); i++)
		assert_refused(texts[i], "not a size");
}

static void overflow_is_refused_and_never_wraps(void **state)
{
	assert_int_equal(parsed("9223372036854775807B"), INT64_MAX);
	assert_int_equal(parsed("8388607T"), INT64_MAX - (1024 * GIB - 1));
	assert_refused("9223372036854775808B", "too large");
	assert_refused("8388608T", "too large");
	assert_refused("16777217T", "too large");
	assert_refused("18446744073709551617B", "too large");
}

static void number_takes_no_sign_or_unit(void **state)
{
	struct error error;
	uint64_t number = 0;

	assert_int_equal(size_parse_number("4096", &number, &error), 0);
	assert_int_equal(number, 4096);
	assert_int_equal(size_parse_number("4K", &number, &error), -1);
	assert_int_equal(size_parse_number("-1", &number, &error), -1);
	assert_int_equal(size_parse_number("", &number, &error), -1);
	assert_int_equal(size_parse_number("18446744073709551616", &number, &error), -1);
}

static void format_picks_the_unit_after_rounding(void **state)
{
	assert_string_equal(size_format(1023).text, "1023 B");
	assert_string_equal(size_format(1536).text, "1.5 KiB");
	assert_string_equal(size_format(MIB - 1).text, "1.0 MiB");
	assert_string_equal(size_format(UINT64_MAX).text, "16.0 EiB");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(units_are_powers_of_1024),
		cmocka_unit_test(leading_zero_is_not_octal),
		cmocka_unit_test(anything_but_digits_and_a_unit_is_refused),
		cmocka_unit_test(overflow_is_refused_and_never_wraps),
		cmocka_unit_test(number_takes_no_sign_or_unit),
		cmocka_unit_test(format_picks_the_unit_after_rounding),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
