/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Keeps one queue of a vhost-user-blk server full, as a guest that sleeps until an interrupt does.
 * Prints the bytes moved and the seconds taken.
 */
#include <endian.h>
#include <err.h>
#include <linux/virtio_blk.h>

#include "../load.h"
#include "front_end.h"
#include "util/macros.h"

#define CHAIN_LENGTH 3
#define WAIT_LIMIT_MS 30000
#define SLOTS_OFFSET_BYTES FRONT_END_RING_BYTES
#define DATA_OFFSET_BYTES MIB
#define FEATURES                                                                                   \
	(VHOST_BIT(VIRTIO_F_VERSION_1) | VHOST_BIT(VIRTIO_RING_F_EVENT_IDX) |                      \
	 VHOST_BIT(VIRTIO_BLK_F_FLUSH))

struct slot {
	_Alignas(CACHE_LINE_BYTES) struct virtio_blk_outhdr header;
	uint8_t status;
};

struct guest {
	struct load load;
	struct front_end *front_end;
	struct slot *slots;
};

static void describe(struct guest *guest, unsigned index, const void *data, uint64_t length_bytes,
		     uint16_t flags)
{
	uint64_t offset_bytes = (uint64_t)((const uint8_t *)data - guest->front_end->memory);

	guest->front_end->queues[0].ring.desc[index] = (struct vring_desc){
		htole64(FRONT_END_GUEST_ADDRESS + offset_bytes), htole32((uint32_t)length_bytes),
		htole16(flags), htole16((uint16_t)(index + 1))};
}

static void lay_out(struct guest *guest, unsigned number)
{
	uint8_t *data =
		guest->front_end->memory + DATA_OFFSET_BYTES + number * guest->load.block_bytes;
	struct slot *slot = &guest->slots[number];
	unsigned head = number * CHAIN_LENGTH;

	load_fill_block(&guest->load, data);
	slot->header.type = htole32(guest->load.writes ? VIRTIO_BLK_T_OUT : VIRTIO_BLK_T_IN);
	describe(guest, head, &slot->header, sizeof(slot->header), VRING_DESC_F_NEXT);
	describe(guest, head + 1, data, guest->load.block_bytes,
		 VRING_DESC_F_NEXT | (guest->load.writes ? 0 : VRING_DESC_F_WRITE));
	describe(guest, head + 2, &slot->status, 1, VRING_DESC_F_WRITE);
}

static void offer(struct guest *guest, unsigned number)
{
	guest->slots[number].header.sector =
		htole64(load_next_offset_bytes(&guest->load) / VHOST_SECTOR_BYTES);
	guest->slots[number].status = VIRTIO_BLK_S_IOERR;
	front_end_offer(guest->front_end, 0, (uint16_t)(number * CHAIN_LENGTH));
}

static void run(struct guest *guest)
{
	double start_seconds = seconds_on(CLOCK_MONOTONIC);
	unsigned in_flight = guest->load.depth;
	uint64_t answers = 0;

	for (unsigned i = 0; i < guest->load.depth; i++)
		offer(guest, i);
	while (in_flight) {
		bool goes_on = seconds_on(CLOCK_MONOTONIC) - start_seconds < guest->load.seconds;
		struct vring_used_elem answer;

		front_end_kick(guest->front_end, 0);
		if (!front_end_wait(guest->front_end, 0, WAIT_LIMIT_MS))
			errx(1, "the server does not answer");
		for (; front_end_reap(guest->front_end, 0, &answer); answers++) {
			unsigned number = answer.id / CHAIN_LENGTH;

			if (number >= guest->load.depth ||
			    guest->slots[number].status != VIRTIO_BLK_S_OK)
				errx(1, "a request failed");
			if (goes_on)
				offer(guest, number);
			else
				in_flight--;
		}
	}
	load_report(&guest->load, answers, start_seconds);
}

int main(int argc, char **argv)
{
	struct guest guest;
	struct load *load = &guest.load;

	load_parse(load, argc, argv, FRONT_END_RING_SIZE / CHAIN_LENGTH);
	/* All of it lies in the first of the two regions. */
	guest.front_end = front_end_create(
		2 * round_up(DATA_OFFSET_BYTES + load->depth * load->block_bytes, MIB), 1);
	guest.slots = (void *)(guest.front_end->memory + SLOTS_OFFSET_BYTES);
	for (unsigned i = 0; i < load->depth; i++)
		lay_out(&guest, i);
	if (!front_end_connect(guest.front_end, load->socket_path, FEATURES))
		errx(1, "cannot set up the disk at %s", load->socket_path);
	run(&guest);
	front_end_destroy(guest.front_end);
	return 0;
}
