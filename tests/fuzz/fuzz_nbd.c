/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * One NBD connection. After a byte of mode, the input is what the client sends. It goes either
 * blindly, or through a client that follows the protocol and checks every reply against a model.
 */
#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "block/memory_device.h"
#include "disk.h"
#include "export/flow.h"
#include "export/nbd/protocol.h"
#include "export/nbd/server.h"
#include "util/bytes.h"

#define BLOCK_BYTES 4096
#define DISK_BLOCKS 40
#define DISK_BYTES (DISK_BLOCKS * BLOCK_BYTES)
#define BATCH_MAX 64
/* A socket takes this much whether or not the server reads. */
#define BATCH_BYTES (32 * KIB)
#define ERROR_BIT 0x80000000U

enum mode {
	READ_ONLY = 1 << 0,
	DISCARDS = 1 << 1,
	BAD_BLOCK = 1 << 2,
	BLIND = 1 << 3,
	HANGS_UP = 1 << 4, /* If blind. */
};

struct sent {
	uint16_t flags, type;
	uint64_t offset_bytes;
	uint32_t length_bytes;
	const uint8_t *payload;
	bool is_answered;
};

static struct client {
	int fd;
	uint64_t mode;
	struct fuzz_disk *disk;
	bool is_structured;
	struct sent batch[BATCH_MAX]; /* A request's cookie is its place here. */
	unsigned count, changes;
	size_t output_bytes;
} client;

static uint8_t output[BATCH_BYTES + NBD_REQUEST_BYTES + 2 * DISK_BYTES];
static uint8_t model[DISK_BYTES], received[DISK_BYTES + 64];
static struct fuzz_disk *sample;
static struct listener *listener;
static struct sockaddr_un address = {.sun_family = AF_UNIX};
static socklen_t address_bytes = sizeof(address);

/* It fails if the server has hung up, which shows in the replies. */
static void transmit(const void *data, size_t bytes)
{
	ssize_t count = 1;

	for (size_t done = 0; done < bytes && count > 0; done += (size_t)count)
		count = TEMP_FAILURE_RETRY(
			send(client.fd, (const char *)data + done, bytes - done, 0));
}

/* libFuzzer's alarm cuts calls short. */
static bool try_receive(size_t bytes)
{
	ssize_t count = 1;

	assert(bytes <= sizeof(received));
	for (size_t done = 0; done < bytes && count > 0; done += (size_t)count)
		count = TEMP_FAILURE_RETRY(recv(client.fd, received + done, bytes - done, 0));
	return count > 0;
}

static const uint8_t *receive(size_t bytes)
{
	assert(try_receive(bytes));
	return received;
}

/* Returns the last, or 0 if the server has hung up. */
static uint32_t receive_option_replies(uint32_t option)
{
	uint32_t type;

	do {
		if (!try_receive(20))
			return 0;
		assert(get_be64(received) == NBD_OPTION_REPLY_MAGIC &&
		       get_be32(received + 8) == option);
		type = get_be32(received + 12);
		receive(get_be32(received + 16));
		if (type == NBD_REP_INFO && get_be16(received) == NBD_INFO_EXPORT)
			assert(get_be64(received + 2) == DISK_BYTES);
	} while (type != NBD_REP_ACK && !(type & ERROR_BIT));
	return type;
}

/* Returns whether requests come next. */
static bool negotiate(struct fuzz_input *input)
{
	uint8_t flags[4];

	assert(get_be64(receive(18)) == NBD_MAGIC);
	fuzz_take(input, flags, sizeof(flags));
	transmit(flags, sizeof(flags));
	while (input->bytes) {
		uint32_t option, bytes, last;

		fuzz_take(input, output, NBD_OPTION_HEADER_BYTES);
		option = get_be32(output + 8);
		bytes = get_be32(output + 12);
		if (bytes > DISK_BYTES) {
			transmit(output, NBD_OPTION_HEADER_BYTES);
			return false;
		}
		fuzz_take(input, output + NBD_OPTION_HEADER_BYTES, bytes);
		transmit(output, NBD_OPTION_HEADER_BYTES + bytes);
		if (option == NBD_OPT_EXPORT_NAME)
			return try_receive(flags[3] & NBD_FLAG_NO_ZEROES ? 10 : 134);
		last = receive_option_replies(option);
		if (!last || (last == NBD_REP_ACK && option == NBD_OPT_GO))
			return last;
		client.is_structured |= last == NBD_REP_ACK && option == NBD_OPT_STRUCTURED_REPLY;
	}
	return false;
}

static bool modifies(const struct sent *sent)
{
	return sent->type == NBD_CMD_WRITE || sent->type == NBD_CMD_TRIM ||
	       sent->type == NBD_CMD_WRITE_ZEROES;
}

static bool is_inside(const struct sent *sent)
{
	return device_contains(&client.disk->device, sent->offset_bytes, sent->length_bytes);
}

static struct sent *answered(uint64_t cookie)
{
	assert(cookie < client.count && !client.batch[cookie].is_answered);
	client.batch[cookie].is_answered = true;
	return &client.batch[cookie];
}

/* Requests in flight together have no order, so data is known only if none of them changes it. */
static void check_data(const struct sent *sent, const uint8_t *data)
{
	assert(is_inside(sent));
	assert(client.changes || !memcmp(data, model + sent->offset_bytes, sent->length_bytes));
}

static void check_descriptors(const struct sent *sent, const uint8_t *at, const uint8_t *end)
{
	uint64_t done_bytes = 0;

	assert(is_inside(sent) && at < end && (end - at) % NBD_DESCRIPTOR_BYTES == 0);
	assert(!(sent->flags & NBD_CMD_FLAG_REQ_ONE) || end - at == NBD_DESCRIPTOR_BYTES);
	for (; at < end; at += NBD_DESCRIPTOR_BYTES) {
		uint32_t bytes = get_be32(at);

		assert(bytes && done_bytes + bytes <= sent->length_bytes);
		assert(client.changes || !(get_be32(at + 4) & NBD_STATE_ZERO) ||
		       !memcmp(model + sent->offset_bytes + done_bytes, fuzz_engine()->zeros,
			       bytes));
		done_bytes += bytes;
	}
}

/* Each of these returns the reply's error. */
static uint32_t receive_chunk(struct sent **sent)
{
	const uint16_t type = get_be16(receive(16) + 2);
	const uint32_t bytes = get_be32(received + 12);

	assert(client.is_structured && get_be16(received) == NBD_REPLY_FLAG_DONE);
	*sent = answered(get_be64(received + 4));
	receive(bytes);
	if (type == NBD_REPLY_TYPE_ERROR) {
		assert(bytes >= 6 && get_be32(received));
		return get_be32(received);
	}
	if (type == NBD_REPLY_TYPE_OFFSET_DATA) {
		assert((*sent)->type == NBD_CMD_READ && bytes == 8 + (*sent)->length_bytes &&
		       get_be64(received) == (*sent)->offset_bytes);
		check_data(*sent, received + 8);
	} else if (type == NBD_REPLY_TYPE_BLOCK_STATUS) {
		assert((*sent)->type == NBD_CMD_BLOCK_STATUS);
		check_descriptors(*sent, received + 4, received + bytes);
	} else {
		assert(type == NBD_REPLY_TYPE_NONE && !bytes && !(*sent)->length_bytes);
	}
	return 0;
}

static uint32_t receive_simple(struct sent **sent)
{
	const uint32_t error = get_be32(receive(12));

	*sent = answered(get_be64(received + 4));
	assert((*sent)->type != NBD_CMD_READ || !client.is_structured);
	if ((*sent)->type == NBD_CMD_READ && !error)
		check_data(*sent, receive((*sent)->length_bytes));
	return error;
}

static void receive_reply(void)
{
	const uint32_t magic = get_be32(receive(4));
	struct sent *sent;
	uint32_t error;
	bool is_allowed;

	assert(magic == NBD_SIMPLE_REPLY_MAGIC || magic == NBD_STRUCTURED_REPLY_MAGIC);
	error = magic == NBD_SIMPLE_REPLY_MAGIC ? receive_simple(&sent) : receive_chunk(&sent);
	is_allowed = is_inside(sent) && !(modifies(sent) && (client.mode & READ_ONLY));
	assert(error || is_allowed || sent->type == NBD_CMD_FLUSH); /* Which has no range. */
	assert(!error || !is_allowed || sent->flags || (client.mode & BAD_BLOCK) ||
	       (sent->type != NBD_CMD_READ && !modifies(sent)));
	if (!error && sent->type == NBD_CMD_WRITE)
		memcpy(model + sent->offset_bytes, sent->payload, sent->length_bytes);
	if (!error && sent->type == NBD_CMD_WRITE_ZEROES)
		memset(model + sent->offset_bytes, 0, sent->length_bytes);
	/* What a discard leaves is undefined, and so is what a failure does. */
	if (modifies(sent) && is_allowed && (error || sent->type == NBD_CMD_TRIM))
		client.changes += 2;
}

static void load_model(void)
{
	for (size_t block = 0; block < DISK_BLOCKS; block++)
		memcpy(model + block * BLOCK_BYTES, fuzz_disk_peek(client.disk, block),
		       BLOCK_BYTES);
}

static void finish_batch(void)
{
	transmit(output, client.output_bytes);
	for (unsigned i = 0; i < client.count; i++)
		receive_reply();
	if (client.changes > 1)
		load_model();
	for (size_t block = 0; client.changes == 1 && block < DISK_BLOCKS; block++)
		assert(!memcmp(model + block * BLOCK_BYTES, fuzz_disk_peek(client.disk, block),
			       BLOCK_BYTES));
	client.count = client.changes = 0;
	client.output_bytes = 0;
}

/* A request with an odd cookie waits for the next. False if it is the last that can be sent. */
static bool add_request(struct fuzz_input *input)
{
	uint8_t header[NBD_REQUEST_BYTES], *at;
	struct sent sent;
	size_t payload_bytes;
	bool waits;

	fuzz_take(input, header, sizeof(header));
	sent = (struct sent){get_be16(header + 4), get_be16(header + 6), get_be64(header + 16),
			     .length_bytes = get_be32(header + 24)};
	payload_bytes = sent.type == NBD_CMD_WRITE ? sent.length_bytes : 0;
	waits = get_be64(header + 8) % 2;
	if (get_be32(header) != NBD_REQUEST_MAGIC || sent.type == NBD_CMD_DISC ||
	    payload_bytes > 2 * DISK_BYTES) {
		finish_batch();
		transmit(header, sizeof(header));
		return false;
	}
	if (client.output_bytes + payload_bytes > BATCH_BYTES)
		finish_batch();
	put_be64(header + 8, client.count);
	at = mempcpy(output + client.output_bytes, header, sizeof(header));
	fuzz_take(input, at, payload_bytes);
	sent.payload = at;
	client.output_bytes += sizeof(header) + payload_bytes;
	client.batch[client.count++] = sent;
	client.changes += modifies(&sent);
	if (!waits || client.count == BATCH_MAX || !input->bytes)
		finish_batch();
	return true;
}

static void converse(struct fuzz_input *input)
{
	if (client.mode & BLIND) {
		transmit(input->data, min_u64(input->bytes, BATCH_BYTES));
		if ((client.mode & HANGS_UP) && try_receive(1))
			return;
	} else if (negotiate(input)) {
		load_model();
		while (input->bytes && add_request(input))
			continue;
	}
	shutdown(client.fd, SHUT_WR);
	while (try_receive(sizeof(received)))
		continue;
}

void fuzz_run(struct fuzz_input *input)
{
	const uint64_t mode = fuzz_take_number(input, 1);
	struct fuzz_disk *disk = fuzz_disk_copy(sample);
	struct device *device = fuzz_disk_present(disk, mode & READ_ONLY, mode & DISCARDS);
	struct crowd crowd = {.last_seen_ns = 0};
	const struct export_port port = export_port_whole(device, &crowd);
	const struct nbd_name names[] = {{"", port}, {"named", port}};
	const struct nbd_server_options options = {
		.names = names,
		.name_count = ARRAY_LENGTH(names),
		.listeners = &listener,
		.listener_count = 1,
	};
	struct nbd_server *server;
	struct error error;

	disk->table[1].is_unreadable = mode & BAD_BLOCK;
	server = nbd_server_start(&options, &error);
	fuzz_expect(!server, &error);
	client = (struct client){.fd = socket(AF_UNIX, SOCK_STREAM, 0), .mode = mode, .disk = disk};
	assert(!connect(client.fd, (struct sockaddr *)&address, address_bytes));
	converse(input);
	close(client.fd);
	nbd_server_stop(server);
	assert(!(mode & READ_ONLY) || !disk->changes);
	fuzz_disk_destroy(disk);
}

void fuzz_set_up(void)
{
	int fd = socket(AF_UNIX, SOCK_STREAM, 0);
	struct error error;

	/* The kernel picks a name, which is no file and goes with the process. */
	assert(!bind(fd, (struct sockaddr *)&address, sizeof(address.sun_family)) &&
	       !listen(fd, 1) && !getsockname(fd, (struct sockaddr *)&address, &address_bytes));
	listener = listener_adopt(fd, true, &error);
	fuzz_expect(!listener, &error);
	sample = fuzz_disk_create(DISK_BLOCKS, BLOCK_BYTES);
	for (uint64_t block = 0; block < DISK_BLOCKS; block++)
		if (block % 5 < 2)
			fill_with_noise(fuzz_disk_edit(sample, block), BLOCK_BYTES, block);
}

static void put_option(enum nbd_option option, const void *data, uint32_t bytes)
{
	uint8_t header[NBD_OPTION_HEADER_BYTES];

	put_be32(put_be32(put_be64(header, NBD_OPTION_MAGIC), option), bytes);
	fuzz_put(header, sizeof(header));
	fuzz_put(data, bytes);
}

static void put_request(enum nbd_command_type type, uint64_t cookie, uint64_t offset_bytes,
			uint32_t length_bytes)
{
	uint8_t header[NBD_REQUEST_BYTES];
	uint8_t *at = put_be32(put_be32(header, NBD_REQUEST_MAGIC), type);

	put_be32(put_be64(put_be64(at, cookie), offset_bytes), length_bytes);
	fuzz_put(header, sizeof(header));
}

void fuzz_make_seeds(void)
{
	static const char query[] = "\0\0\0\0\0\0\0\1\0\0\0\17" NBD_CONTEXT_ALLOCATION;
	static const char go[] = "\0\0\0\0\0\1\0\3";
	static const uint8_t modes[] = {DISCARDS, 0, READ_ONLY, BAD_BLOCK, BLIND, BLIND | HANGS_UP};

	for (size_t i = 0; i < 2 * ARRAY_LENGTH(modes); i++) {
		const uint64_t cookie = i / 2 % 2;

		fuzz_put_number(modes[i / 2], 1);
		fuzz_put("\0\0\0\3", 4);
		if (i % 2) {
			put_option(NBD_OPT_STRUCTURED_REPLY, "", 0);
			put_option(NBD_OPT_SET_META_CONTEXT, query, sizeof(query) - 1);
			put_option(NBD_OPT_GO, go, sizeof(go) - 1);
		} else {
			put_option(NBD_OPT_LIST, "", 0);
			put_option(NBD_OPT_EXPORT_NAME, "named", cookie ? 5 : 0);
		}
		put_request(NBD_CMD_WRITE, cookie, BLOCK_BYTES - 2, 5);
		fuzz_put_text("data");
		put_request(NBD_CMD_READ, cookie, 1, DISK_BYTES - 1);
		put_request(NBD_CMD_WRITE_ZEROES, cookie, 100, 3 * BLOCK_BYTES);
		put_request(NBD_CMD_TRIM, cookie, 5 * BLOCK_BYTES, BLOCK_BYTES);
		put_request(NBD_CMD_BLOCK_STATUS, cookie, 0, DISK_BYTES);
		put_request(NBD_CMD_FLUSH, cookie, 0, 0);
		put_request(NBD_CMD_DISC, cookie, 0, 0);
		fuzz_end_seed();
	}
}
