/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "format/bitlk/boot.h"

#include <stdlib.h>
#include <string.h>

#include "format/bitlk/metadata.h"

struct bitlk_boot {
	struct device device;
	const uint8_t *bytes;
};

static void boot_submit(struct device *device, struct request *request)
{
	const struct bitlk_boot *boot = CONTAINER_OF(device, struct bitlk_boot, device);

	if (request->op == REQUEST_READ)
		memcpy(request->data, boot->bytes + request->offset_bytes, request->length_bytes);
	else if (request->op == REQUEST_EXTENT)
		request->extent = (struct extent){.length_bytes = request->length_bytes};
	request_complete(request, 0);
}

static int boot_close(struct device *device, struct error *error)
{
	free(CONTAINER_OF(device, struct bitlk_boot, device));
	return 0;
}

static struct device *boot_open(const struct line *line, const struct target_context *context,
				struct error *error)
{
	static const struct device_ops ops = {.submit = boot_submit, .close = boot_close};
	struct bitlk_boot *boot = malloc(sizeof(*boot));

	if (!boot) {
		(void)error_no_memory(error);
		return NULL;
	}
	device_init(&boot->device, &ops, context->engine, "boot sector", 0);
	boot->device.size_bytes = line->size_bytes;
	boot->device.read_only = true;
	boot->bytes = line->parameters;
	return &boot->device;
}

const struct target bitlk_boot_target = {.name = "boot-sector",
					 .parameter_bytes = BITLK_SECTOR_MAX_BYTES,
					 .read_only = true,
					 .open = boot_open};
