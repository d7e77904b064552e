/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Keeps an NBD server's queue full, with few system calls: one takes the replies that have come,
 * and the next sends as many new requests. It takes half a queue at most, so that the server has
 * the other half to work on meanwhile. Prints the bytes moved and the seconds taken.
 */
#include <string.h>

#include "../load.h"
#include "socket.h"

struct client {
	struct load load;
	int fd;
	uint8_t *payload;
	size_t reply_bytes;
	uint8_t *input; /* Starts with a reply's header. */
	size_t input_bytes, input_room_bytes;
	/* A request's cookie is its slot. */
	bool is_in_flight[DEPTH_MAX];
	uint8_t headers[DEPTH_MAX][NBD_REQUEST_BYTES];
	struct iovec output[2 * DEPTH_MAX];
	size_t output_count;
};

static void connect_to(struct client *client, const char *path)
{
	const struct sockaddr_un address = address_of(path);
	uint8_t greeting[GREETING_BYTES], choice[CHOICE_BYTES], details[DETAILS_BYTES];
	uint8_t *at = put_be64(put_be32(choice, HANDSHAKE_FLAGS), NBD_OPTION_MAGIC);

	put_be32(put_be32(at, NBD_OPT_EXPORT_NAME), 0);
	client->fd = socket(AF_UNIX, SOCK_STREAM, 0);
	if (client->fd < 0 ||
	    connect(client->fd, (const struct sockaddr *)&address, sizeof(address)))
		err(1, "cannot connect to %s", path);
	if (!receive_all(client->fd, greeting, sizeof(greeting)) ||
	    !send_all(client->fd, choice, sizeof(choice)) ||
	    !receive_all(client->fd, details, sizeof(details)))
		errx(1, "the handshake failed");
}

static void offer(struct client *client, uint64_t slot)
{
	struct load *load = &client->load;
	uint8_t *at = put_be16(put_be32(client->headers[slot], NBD_REQUEST_MAGIC), 0);

	at = put_be64(put_be16(at, load->writes ? NBD_CMD_WRITE : NBD_CMD_READ), slot);
	put_be32(put_be64(at, load_next_offset_bytes(load)), (uint32_t)load->block_bytes);
	client->output[client->output_count++] =
		(struct iovec){client->headers[slot], NBD_REQUEST_BYTES};
	if (load->writes)
		client->output[client->output_count++] =
			(struct iovec){client->payload, load->block_bytes};
	client->is_in_flight[slot] = true;
}

/* Returns how many replies came. */
static unsigned exchange(struct client *client, bool goes_on)
{
	const uint8_t *reply = client->input;
	unsigned count = 0;
	ssize_t bytes;

	if (client->output_count && !send_parts(client->fd, client->output, client->output_count))
		err(1, "cannot send");
	client->output_count = 0;
	bytes = recv(client->fd, client->input + client->input_bytes,
		     client->input_room_bytes - client->input_bytes, 0);
	if (bytes <= 0)
		errx(1, "the server has hung up");
	for (client->input_bytes += (size_t)bytes; client->input_bytes >= client->reply_bytes;
	     client->input_bytes -= client->reply_bytes, reply += client->reply_bytes, count++) {
		uint64_t slot = get_be64(reply + 8);

		if (get_be32(reply) != NBD_SIMPLE_REPLY_MAGIC || get_be32(reply + 4) ||
		    slot >= DEPTH_MAX || !client->is_in_flight[slot])
			errx(1, "a request failed");
		client->is_in_flight[slot] = false;
		if (goes_on)
			offer(client, slot);
	}
	/* A read that failed brings no data, so its reply would never be whole. */
	if (client->input_bytes >= REPLY_BYTES && get_be32(reply + 4))
		errx(1, "a request failed");
	if (count)
		memmove(client->input, reply, client->input_bytes);
	return count;
}

static void run(struct client *client)
{
	const double start_seconds = seconds_on(CLOCK_MONOTONIC);
	uint64_t answers = 0;

	for (unsigned slot = 0; slot < client->load.depth; slot++)
		offer(client, slot);
	while (seconds_on(CLOCK_MONOTONIC) - start_seconds < client->load.seconds)
		answers += exchange(client, true);
	for (unsigned left = client->load.depth; left;)
		left -= exchange(client, false);
	load_report(&client->load, answers + client->load.depth, start_seconds);
}

int main(int argc, char **argv)
{
	static struct client client;
	struct load *load = &client.load;

	load_parse(load, argc, argv, DEPTH_MAX);
	client.reply_bytes = REPLY_BYTES + (load->writes ? 0 : load->block_bytes);
	client.input_room_bytes = (load->depth + 1) / 2 * client.reply_bytes;
	client.input = malloc(client.input_room_bytes);
	client.payload = malloc(load->block_bytes);
	if (!client.input || !client.payload)
		errx(1, "out of memory");
	load_fill_block(load, client.payload);
	connect_to(&client, load->socket_path);
	run(&client);
	return 0;
}
