/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "util/describe.h"

bool describe_value(struct json_object *object, const char *key, struct json_object *value)
{
	if (value && json_object_object_add(object, key, value) == 0)
		return true;
	json_object_put(value);
	return false;
}

bool describe_element(struct json_object *array, struct json_object *value)
{
	if (array && value && json_object_array_add(array, value) == 0)
		return true;
	json_object_put(value);
	return false;
}

bool describe_text(struct json_object *object, const char *key, const char *text)
{
	if (!text)
		return json_object_object_add(object, key, NULL) == 0;
	return describe_value(object, key, json_object_new_string(text));
}

bool describe_if_set(struct json_object *object, const char *key, const char *text)
{
	return describe_text(object, key, text && text[0] ? text : NULL);
}

bool describe_number(struct json_object *object, const char *key, uint64_t number)
{
	return describe_value(object, key, json_object_new_uint64(number));
}

bool describe_flag(struct json_object *object, const char *key, bool flag)
{
	return describe_value(object, key, json_object_new_boolean(flag));
}

struct json_object *describe_item(struct json_object *array)
{
	struct json_object *item = json_object_new_object();

	return describe_element(array, item) ? item : NULL;
}

struct json_object *describe_object(struct json_object *parent, const char *key)
{
	struct json_object *object = json_object_new_object();

	return describe_value(parent, key, object) ? object : NULL;
}

struct json_object *describe_array(struct json_object *parent, const char *key)
{
	struct json_object *array = json_object_new_array();

	return describe_value(parent, key, array) ? array : NULL;
}
