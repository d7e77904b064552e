/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "format/luks/integrity.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "crypto/checksum.h"

struct kernel_name {
	char text[2 * LUKS_CIPHER_BYTES + 64];
};

/* The header has CIPHER-MODE-IV or CIPHER-IV, and the integrity apart. Linux has one name. */
static struct kernel_name name_for_kernel(const struct luks_segment *segment)
{
	const char *cipher = segment->cipher, *integrity = segment->integrity;
	const char *first = strchrnul(cipher, '-');
	/* Any further dash is part of the IV, as in essiv:sha3-256. */
	const char *second = *first ? strchr(first + 1, '-') : NULL, *iv = second ? second : first;
	const int cipher_length = (int)(first - cipher);
	char base[LUKS_CIPHER_BYTES + 8];
	struct kernel_name name;

	if (second)
		snprintf(base, sizeof(base), "%.*s(%.*s)", (int)(iv - first - 1), first + 1,
			 cipher_length, cipher);
	else
		snprintf(base, sizeof(base), "%.*s", cipher_length, cipher);
	if (strcmp(integrity, "aead") == 0)
		snprintf(name.text, sizeof(name.text),
			 strncmp(base, "ccm(", strlen("ccm(")) == 0 ? "capi:rfc4309(%s)%.24s"
								    : "capi:%s%.24s",
			 base, iv);
	else
		snprintf(name.text, sizeof(name.text),
			 strcmp(integrity, "poly1305") == 0 ? "capi:rfc7539(%2$s,%1$s)%3$.24s"
							    : "capi:authenc(%1$s,%2$s)%3$.24s",
			 integrity, base, iv);
	return name;
}

int luks_integrity_check(const struct luks_segment *segment, struct error *error)
{
	const struct kernel_name name = name_for_kernel(segment);

	return sector_aead_check(
		&(struct sector_aead_spec){name.text, segment->key_bytes,
					   .mac_key_bytes = segment->mac_key_bytes},
		error);
}

int luks_integrity_load(struct luks_segment *segment, const struct luks_header *header,
			struct device *device, struct integrity_layout *layout, struct error *error)
{
	struct json_object *json = luks_json_entry(header->json, "segments", 0);

	if (!luks_json_is(json, "integrity.journal_encryption", "none") ||
	    !luks_json_is(json, "integrity.journal_integrity", "none"))
		return error_set(error, ERROR_UNSUPPORTED,
				 "an integrity journal that is encrypted, or has a MAC, is not "
				 "supported");
	if (integrity_layout_load(layout, device, segment->offset_bytes, error) < 0)
		return error_prefix(error, "the data area of integrity protection (%s)",
				    segment->integrity);
	segment->size_bytes = luks_json_number(json, "size");
	if (!segment->size_bytes)
		segment->size_bytes = layout->size_bytes;
	if (layout->block_bytes == segment->sector_bytes && layout->interleave_shift &&
	    segment->size_bytes <= layout->size_bytes &&
	    segment->size_bytes % segment->sector_bytes == 0)
		return 0;
	segment->size_bytes = 0;
	return error_set(error, ERROR_DAMAGED,
			 "the dm-integrity superblock does not fit the LUKS2 header");
}

struct node *luks_integrity_add_lines(struct layer *layer, const struct luks_header *header,
				      const struct luks_segment *segment,
				      const struct integrity_layout *new_layout,
				      struct error *error)
{
	const struct kernel_name name = name_for_kernel(segment);
	const struct integrity_parameters parameters = {
		.mode = luks_json_listed(header->json, "config.flags", "no-journal")
				? INTEGRITY_DIRECT
				: INTEGRITY_JOURNAL,
		.new_layout = new_layout,
	};
	struct keyed_range range = {{name.text, .mac_key_bytes = segment->mac_key_bytes},
				    segment->sector_bytes,
				    .size_bytes = segment->size_bytes};
	struct luks_segment keyed = *segment;
	struct integrity_layout layout;
	struct node *tags, *node;
	int tag_bytes;

	keyed.key_bytes = layer->key->length;
	tag_bytes = luks_integrity_check(&keyed, error);
	if (new_layout)
		layout = *new_layout;
	if (tag_bytes < 0 ||
	    (!new_layout && luks_integrity_load(&keyed, header, layer->lower, &layout, error) < 0))
		return NULL;
	/* Nothing authenticates the superblock, so it is not allowed to shorten the MAC. */
	if (layout.tag_bytes != (uint32_t)tag_bytes) {
		error_format(error, ERROR_DAMAGED,
			     "%s has tags of %" PRIu32 " bytes, and its cipher needs %d",
			     node_name(layer->input), layout.tag_bytes, tag_bytes);
		return NULL;
	}
	range.crypt.tag_bytes = layout.tag_bytes;
	tags = integrity_add_line(layer, &layout, segment->offset_bytes, NULL, &parameters, error);
	node = tags ? keyed_add_line(layer, &range, error) : NULL;
	if (!node)
		return NULL;
	node->line.target = &crypt_authenticated_target;
	node->line.inputs->node = tags;
	/* Linux would pass them to a device that refuses them. */
	((struct crypt_parameters *)node->line.parameters)->allow_discards = false;
	return node;
}

int luks_integrity_choose(const struct layer *layer, struct luks_segment *segment,
			  struct error *error)
{
	const char *given = layer_option(layer, "integrity").text;

	if (!given)
		return 0;
	if (strncmp(given, "hmac-", strlen("hmac-")) == 0) {
		snprintf(segment->integrity, sizeof(segment->integrity), "hmac(%s)",
			 given + strlen("hmac-"));
		segment->key_bytes += checksum_bytes(segment->integrity);
		return 0;
	}
	if (strcmp(given, "aead") != 0 && strcmp(given, "poly1305") != 0)
		return error_set(
			error, ERROR_UNSUPPORTED,
			"--integrity %s is not supported for LUKS2; there are hmac-sha256, "
			"hmac-sha512, aead and poly1305",
			given);
	if (!strstr(segment->cipher, "-random"))
		return error_set(error, ERROR_USAGE,
				 "--integrity %s is safe only with random IVs; give --cipher %s",
				 given, given[0] == 'a' ? "aes-gcm-random" : "chacha20-random");
	snprintf(segment->integrity, sizeof(segment->integrity), "%s", given);
	return 0;
}

static int read_choices(const struct luks_segment *segment, struct integrity_choices *choices,
			struct error *error)
{
	const int tag_bytes = luks_integrity_check(segment, error);

	*choices = (struct integrity_choices){(uint32_t)tag_bytes,
					      .block_bytes = segment->sector_bytes};
	return tag_bytes;
}

int luks_integrity_measure(const struct luks_segment *segment, struct integrity_layout *layout,
			   struct demand *demand, struct error *error)
{
	struct integrity_choices choices;

	if (read_choices(segment, &choices, error) < 0 ||
	    integrity_measure(layout, &choices, demand, error) < 0)
		return -1;
	demand->size_bytes += segment->offset_bytes;
	return 0;
}

int luks_integrity_plan(struct luks_segment *segment, struct integrity_layout *layout,
			uint64_t end_bytes, struct error *error)
{
	struct integrity_choices choices;

	if (read_choices(segment, &choices, error) < 0 ||
	    integrity_plan(layout, &choices, end_bytes - segment->offset_bytes, true, error) < 0)
		return -1;
	segment->size_bytes = layout->size_bytes;
	return 0;
}
