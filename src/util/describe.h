/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Building JSON. Each call that adds a member returns false if memory ran out. */
#pragma once

#include <json.h>
#include <stdbool.h>
#include <stdint.h>

/* Takes over the value, which is NULL if making it failed. */
bool describe_value(struct json_object *object, const char *key, struct json_object *value);
/* The same for an array, which may be NULL too. */
bool describe_element(struct json_object *array, struct json_object *value);

/* A NULL text gives null. */
bool describe_text(struct json_object *object, const char *key, const char *text);
/* So does an empty one here. */
bool describe_if_set(struct json_object *object, const char *key, const char *text);
bool describe_number(struct json_object *object, const char *key, uint64_t number);
bool describe_flag(struct json_object *object, const char *key, bool flag);

/* These add an empty object or array, which its parent owns. NULL if memory ran out. */
struct json_object *describe_item(struct json_object *array);
struct json_object *describe_object(struct json_object *parent, const char *key);
struct json_object *describe_array(struct json_object *parent, const char *key);
