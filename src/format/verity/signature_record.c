/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "format/verity/signature_record.h"

#include <json.h>

#include "block/blocking.h"
#include "util/hex.h"

/* Room for a long chain of certificates. */
#define RECORD_MAX_BYTES (256 * KIB)

static const char *text_of(struct json_object *object, const char *key)
{
	struct json_object *value = json_object_object_get(object, key);

	return json_object_is_type(value, json_type_string) ? json_object_get_string(value) : NULL;
}

static int decode(struct arena *arena, struct json_object *object, struct signature_record *record,
		  struct error *error)
{
	const char *root = text_of(object, "rootHash"), *signature = text_of(object, "signature");

	if (!root || !signature || strlen(root) > 2 * sizeof(record->root.bytes) ||
	    !hex_decode(root, strlen(root), record->root.bytes))
		return 0;
	record->root.length = strlen(root) / 2;
	record->signature = arena_print(arena, error, "%s", signature);
	return record->signature ? 0 : -1;
}

int signature_record_read(struct arena *arena, struct device *device,
			  struct signature_record *record, struct error *error)
{
	const size_t length = min_u64(device->size_bytes, RECORD_MAX_BYTES);
	char *text = calloc(1, length + 1);
	int status = text ? device_read(device, 0, text, length, error) : error_no_memory(error);
	struct json_object *object = status == 0 ? json_tokener_parse(text) : NULL;

	*record = (struct signature_record){0};
	if (json_object_is_type(object, json_type_object))
		status = decode(arena, object, record, error);
	json_object_put(object);
	free(text);
	return status;
}

/* Neither hex nor base64 needs escapes. */
char *signature_record_print(struct arena *arena, const struct signature_record *record,
			     struct error *error)
{
	return arena_print(
		arena, error,
		"{\"rootHash\":\"%s\",\"certificateFingerprint\":\"%s\",\"signature\":\"%s\"}",
		hex_encode(record->root.bytes, record->root.length).text, record->fingerprint,
		record->signature);
}
