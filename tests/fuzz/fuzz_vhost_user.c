/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * One vhost-user session. The input plays both the front end and its guest: it is a list of steps,
 * which send messages, write to shared memory and kick.
 */
#include <errno.h>
#include <fcntl.h>
#include <linux/virtio_ring.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "disk.h"
#include "export/flow.h"
#include "export/vhost/disk.h"
#include "export/vhost/session.h"

#define DISK_BLOCKS 64
#define MEMORY_BYTES (16 * KIB)
#define STEPS_MAX 64
#define FDS_MAX (VHOST_TABLE_REGIONS_MAX + 1)
/* Far above the descriptors that a run has open at once. */
#define FD_LIMIT 64

enum step {
	MESSAGE,
	STORE,
	STORE_IN_RECORD,
	KICK,
	TRUNCATE,
	LAST_WORDS,
	STEP_KINDS
};
enum mode {
	READ_ONLY = 1 << 0,
	DISCARDS = 1 << 1,
	CACHES_WRITES = 1 << 2,
	BAD_BLOCK = 1 << 3
};

/* What a message can pass. */
enum file {
	MEMORY,
	RECORD,
	KICKS,
	CALLS,
	FILES
};

struct front_end {
	int socket;
	int files[FILES];
	struct vhost_session *session;
	/* The memory as the guest wrote it, and which bytes were ever offered to the server. */
	uint8_t written[MEMORY_BYTES];
	bool shared[MEMORY_BYTES];
};

static void note_shared(struct front_end *front, uint64_t offset_bytes, uint64_t size_bytes)
{
	if (offset_bytes < MEMORY_BYTES)
		memset(front->shared + offset_bytes, true,
		       min_u64(size_bytes, MEMORY_BYTES - offset_bytes));
}

static void note_message(struct front_end *front, const struct vhost_message *message)
{
	const union vhost_payload *payload = &message->payload;

	if (message->header.type == VHOST_ADD_MEM_REG)
		note_shared(front, payload->single.region.offset_bytes,
			    payload->single.region.size_bytes);
	if (message->header.type == VHOST_SET_INFLIGHT_FD &&
	    message->fds[0] == front->files[MEMORY])
		note_shared(front, 0, MEMORY_BYTES);
	for (unsigned i = 0; message->header.type == VHOST_SET_MEM_TABLE && i < message->fd_count;
	     i++)
		note_shared(front, payload->table.regions[i].offset_bytes,
			    payload->table.regions[i].size_bytes);
}

static void send_with_fds(int socket, struct iovec parts[2], const int *fds, size_t count)
{
	union {
		struct cmsghdr header;
		char bytes[CMSG_SPACE(FDS_MAX * sizeof(int))];
	} control = {.bytes = {0}};
	const struct msghdr message = {.msg_iov = parts,
				       .msg_iovlen = 2,
				       .msg_control = &control,
				       .msg_controllen =
					       count ? CMSG_SPACE(count * sizeof(int)) : 0};

	control.header.cmsg_len = CMSG_LEN(count * sizeof(int));
	control.header.cmsg_level = SOL_SOCKET;
	control.header.cmsg_type = SCM_RIGHTS;
	memcpy(CMSG_DATA(&control.header), fds, count * sizeof(int));
	/* It fails once the server has lost the memory and hung up. */
	sendmsg(socket, &message, 0);
}

static void take_reply(struct front_end *front, const struct vhost_header *request)
{
	const struct vhost_channel channel = {.fd = front->socket, .stop_fd = -1};
	struct vhost_message reply;
	struct error error;
	char first;

	if (TEMP_FAILURE_RETRY(recv(front->socket, &first, 1, MSG_PEEK)) <= 0) {
		assert(!(request->flags & VHOST_FLAG_NEED_REPLY));
		return;
	}
	fuzz_expect(vhost_channel_receive(&channel, &reply, &error), &error);
	assert(reply.header.type == request->type && (reply.header.flags & VHOST_FLAG_REPLY));
	assert(reply.fd_count == (request->type == VHOST_GET_INFLIGHT_FD));
	if (reply.fd_count)
		assert(dup2(reply.fds[0], front->files[RECORD]) >= 0);
	vhost_message_close(&reply);
}

/* Type, flags, which file and how many copies of it, then the payload. False ends the session. */
static bool send_message(struct front_end *front, struct fuzz_input *input)
{
	struct vhost_message message = {.header.type = (uint32_t)fuzz_take_number(input, 1)};
	struct vhost_header *header = &message.header;
	struct iovec parts[] = {{header, sizeof(*header)}, {&message.payload, 0}};
	int fds[FDS_MAX];
	size_t count;

	header->flags = (uint32_t)fuzz_take_number(input, 1);
	fds[0] = message.fds[0] = front->files[fuzz_take_number(input, 1) % FILES];
	count = fuzz_take_number(input, 1) % (FDS_MAX + 1);
	for (size_t i = 1; i < count; i++)
		fds[i] = fds[0];
	message.fd_count = (unsigned)min_u64(count, VHOST_TABLE_REGIONS_MAX);
	header->payload_bytes = (uint32_t)fuzz_take_number(input, 2);
	parts[1].iov_len = min_u64(header->payload_bytes, sizeof(message.payload));
	fuzz_take(input, &message.payload, parts[1].iov_len);
	note_message(front, &message);
	send_with_fds(front->socket, parts, fds, count);
	if (!vhost_session_step(front->session))
		return false;
	take_reply(front, header);
	return true;
}

static void store(struct front_end *front, enum file file, struct fuzz_input *input)
{
	const uint64_t offset_bytes = fuzz_take_number(input, 2) % MEMORY_BYTES;
	const struct fuzz_input part = fuzz_take_part(
		input, min_u64(fuzz_take_number(input, 1), MEMORY_BYTES - offset_bytes));

	assert(pwrite(front->files[file], part.data, part.bytes, (off_t)offset_bytes) >= 0);
	if (file == MEMORY)
		memcpy(front->written + offset_bytes, part.data, part.bytes);
}

static void truncate_file(struct front_end *front, struct fuzz_input *input)
{
	const enum file file = fuzz_take_number(input, 1) % 2 ? RECORD : MEMORY;
	const uint64_t size_bytes = fuzz_take_number(input, 1) % 4 * 4 * KIB;

	assert(!ftruncate(front->files[file], (off_t)size_bytes));
	if (file == MEMORY)
		memset(front->written + size_bytes, 0, MEMORY_BYTES - size_bytes);
}

/* Bytes that need not be whole messages. They pass no file, so they share nothing more. */
static void send_last_words(struct front_end *front, struct fuzz_input *input)
{
	const struct fuzz_input part = fuzz_take_part(input, fuzz_take_number(input, 1));

	send(front->socket, part.data, part.bytes, 0);
	shutdown(front->socket, SHUT_WR);
	while (vhost_session_step(front->session))
		continue;
}

static void do_nothing(void *argument)
{
}

static bool take_step(struct front_end *front, struct fuzz_input *input)
{
	switch (fuzz_take_number(input, 1) % STEP_KINDS) {
	case MESSAGE:
		return send_message(front, input);
	case STORE:
		store(front, MEMORY, input);
		break;
	case STORE_IN_RECORD:
		store(front, RECORD, input);
		break;
	case KICK:
		eventfd_write(front->files[KICKS], 1);
		/* Lets the worker get round to it. A queue that is halted finishes what it took. */
		for (unsigned i = 0; i < 3; i++)
			engine_call(fuzz_engine(), 0, do_nothing, NULL);
		break;
	case TRUNCATE:
		truncate_file(front, input);
		break;
	default:
		send_last_words(front, input);
		return false;
	}
	return true;
}

static void check_memory(const struct front_end *front)
{
	static uint8_t memory[MEMORY_BYTES];
	ssize_t bytes = pread(front->files[MEMORY], memory, sizeof(memory), 0);

	for (const bool *at = front->shared, *end = at + bytes; at < end;) {
		const bool *next = memchr(at, !*at, (size_t)(end - at));
		size_t offset_bytes = (size_t)(at - front->shared);

		next = next ? next : end;
		assert(*at || !memcmp(memory + offset_bytes, front->written + offset_bytes,
				      (size_t)(next - at)));
		at = next;
	}
}

static unsigned count_fds(void)
{
	unsigned count = 0;

	for (int fd = 0; fd < FD_LIMIT; fd++)
		count += fcntl(fd, F_GETFD) >= 0;
	return count;
}

static void converse(const struct vhost_server_options *options, struct fuzz_input *input)
{
	static struct front_end front;
	struct vhost_channel channel = {.stop_fd = -1};
	int sockets[2];

	assert(!socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, sockets));
	channel.fd = sockets[0];
	front = (struct front_end){
		.socket = sockets[1],
		.files = {memfd_create("memory", 0), memfd_create("record", 0),
			  eventfd(0, EFD_NONBLOCK), eventfd(0, EFD_NONBLOCK)},
		.session = vhost_session_create(options, &channel),
	};
	assert(front.session && !ftruncate(front.files[MEMORY], MEMORY_BYTES));
	for (unsigned i = 0; i < STEPS_MAX && input->bytes && take_step(&front, input); i++)
		continue;
	vhost_session_destroy(front.session);
	check_memory(&front);
	for (unsigned i = 0; i < FILES; i++)
		close(front.files[i]);
	close(sockets[0]);
	close(sockets[1]);
}

void fuzz_run(struct fuzz_input *input)
{
	const uint64_t mode = fuzz_take_number(input, 1);
	struct fuzz_disk *disk = fuzz_disk_create(DISK_BLOCKS, 4096);
	struct device *device = fuzz_disk_present(disk, mode & READ_ONLY, mode & DISCARDS);
	struct crowd crowd = {.last_seen_ns = 0};
	const struct vhost_server_options options = {
		.sector_bytes = 512,
		.port = export_port_whole(device, &crowd),
		.caches_writes = mode & CACHES_WRITES,
		.volume_mark = 1,
	};
	const unsigned fds = count_fds();

	/* So that a read which lands in the wrong place shows. */
	memset(fuzz_disk_edit(disk, 0), 0xa5, disk->device.block_bytes);
	disk->table[0].is_unreadable = mode & BAD_BLOCK;
	converse(&options, input);
	assert(!(mode & READ_ONLY) || !disk->changes);
	assert(count_fds() == fds);
	fuzz_disk_destroy(disk);
}

void fuzz_set_up(void)
{
}

/*
 * The seeds' guest has two regions, which are adjacent for it and apart in the file. Its ring is in
 * the first, and its data runs on into the second.
 */
#define RING_SIZE 8
#define USER_BASE 0x10000
#define FIRST_OFFSET 0x110
#define SECOND_OFFSET 0x2003
#define SECOND_BYTES 0x1001

enum address {
	DESCRIPTORS = 0,
	AVAILABLE = 0x100,
	USED = 0x200,
	HEADER = 0x300,
	INDIRECT = 0x400,
	STATUS = 0x500,
	DATA = 0xf00,
	SECOND = 0x1000,
};

static void put_message(enum vhost_message_type type, enum file file, unsigned count,
			const void *payload, size_t bytes)
{
	const uint8_t start[] = {MESSAGE, (uint8_t)type, VHOST_FLAG_VERSION | VHOST_FLAG_NEED_REPLY,
				 (uint8_t)file, (uint8_t)count};

	fuzz_put(start, sizeof(start));
	fuzz_put_number(bytes, 2);
	fuzz_put(payload, bytes);
}

static void put_short_message(enum vhost_message_type type, uint64_t number)
{
	put_message(type, MEMORY, 0, &number, sizeof(number));
}

static void put_state(enum vhost_message_type type, uint32_t number)
{
	put_message(type, MEMORY, 0, (uint32_t[]){0, number}, 2 * sizeof(number));
}

static void put_store(enum address address, const void *data, size_t bytes)
{
	fuzz_put_number(STORE, 1);
	fuzz_put_number(FIRST_OFFSET + address, 2);
	fuzz_put_number(bytes, 1);
	fuzz_put(data, bytes);
}

static void put_set_up(bool is_modern)
{
	const struct vhost_wire_region second = {SECOND, SECOND_BYTES, 2 * USER_BASE,
						 SECOND_OFFSET};
	const union vhost_payload table = {.table = {1, 0, {{0, SECOND, USER_BASE, FIRST_OFFSET}}}},
				  single = {.single.region = second},
				  addresses = {.addresses = {.descriptors = USER_BASE + DESCRIPTORS,
							     .used = USER_BASE + USED,
							     .available = USER_BASE + AVAILABLE}},
				  inflight = {.inflight = {.queue_count = 1,
							   .ring_size = RING_SIZE}},
				  config = {.config = {offsetof(struct virtio_blk_config, wce),
						       .size_bytes = 1}};
	const uint64_t queue = 0;

	put_message(VHOST_SET_MEM_TABLE, MEMORY, 1, &table, sizeof(table.single));
	put_message(VHOST_ADD_MEM_REG, MEMORY, 1, &single, sizeof(single.single));
	if (is_modern) {
		put_short_message(VHOST_SET_FEATURES, VHOST_BIT(VHOST_F_PROTOCOL_FEATURES) |
							      VHOST_BIT(VIRTIO_RING_F_EVENT_IDX) |
							      VHOST_BIT(VIRTIO_BLK_F_FLUSH));
		put_message(VHOST_GET_CONFIG, MEMORY, 0, &config, 16);
		put_message(VHOST_SET_CONFIG, MEMORY, 0, &config, 16);
		put_message(VHOST_GET_INFLIGHT_FD, MEMORY, 0, &inflight, sizeof(inflight.inflight));
		put_message(VHOST_SET_INFLIGHT_FD, RECORD, 1, &inflight, sizeof(inflight.inflight));
		put_state(VHOST_SET_VRING_BASE, 0);
		put_state(VHOST_SET_VRING_ENABLE, 1);
		put_message(VHOST_SET_VRING_CALL, CALLS, 1, &queue, sizeof(queue));
	}
	put_state(VHOST_SET_VRING_NUM, RING_SIZE);
	put_message(VHOST_SET_VRING_ADDR, MEMORY, 0, &addresses, sizeof(addresses.addresses));
	put_message(VHOST_SET_VRING_KICK, KICKS, 1, &queue, sizeof(queue));
}

static struct vring_desc descriptor(enum address address, size_t bytes, unsigned flags,
				    uint16_t next)
{
	return (struct vring_desc){htole64(address), htole32((uint32_t)bytes),
				   htole16((uint16_t)flags), htole16(next)};
}

static void put_request(uint32_t type, size_t out_bytes, size_t in_bytes, bool is_indirect)
{
	const struct {
		struct virtio_blk_outhdr header;
		struct virtio_blk_discard_write_zeroes range;
	} request = {{htole32(type), 0, htole64(1)}, {htole64(1), htole32(9), 0}};
	const struct vring_desc chain[] = {
		descriptor(HEADER, sizeof(request.header), VRING_DESC_F_NEXT, 1),
		descriptor(out_bytes == sizeof(request.range) ? HEADER + sizeof(request.header)
							      : DATA,
			   out_bytes + in_bytes,
			   VRING_DESC_F_NEXT | (in_bytes ? VRING_DESC_F_WRITE : 0U), 2),
		descriptor(STATUS, 1, VRING_DESC_F_WRITE, 0),
	};
	const struct vring_desc link =
		descriptor(INDIRECT, sizeof(chain), VRING_DESC_F_INDIRECT, 0);

	put_store(HEADER, &request, sizeof(request));
	put_store(is_indirect ? INDIRECT : DESCRIPTORS, chain, sizeof(chain));
	if (is_indirect)
		put_store(DESCRIPTORS, &link, sizeof(link));
	put_store(AVAILABLE, (uint8_t[]){0, 0, 2, 0, 0, 0, 0, 0}, 8);
	fuzz_put_number(KICK, 1);
}

/* The queue finds a request that an earlier server took, and then loses a region and its record. */
static void put_restart(void)
{
	const union vhost_payload single = {.single.region = {SECOND, .size_bytes = SECOND_BYTES}};
	const uint64_t queue = 0;

	fuzz_put_number(STORE_IN_RECORD, 1);
	fuzz_put_number(CACHE_LINE_BYTES, 2);
	fuzz_put((uint8_t[]){6, 1, 0, 0, 0, 0, 1}, 7);
	put_message(VHOST_SET_VRING_ERR, CALLS, 1, &queue, sizeof(queue));
	put_message(VHOST_SET_VRING_KICK, KICKS, 1, &queue, sizeof(queue));
	fuzz_put_number(KICK, 1);
	put_message(VHOST_REM_MEM_REG, MEMORY, 0, &single, sizeof(single.single));
	fuzz_put((uint8_t[]){TRUNCATE, RECORD, 0, KICK}, 4);
}

void fuzz_make_seeds(void)
{
	static const struct {
		uint32_t type;
		size_t out_bytes, in_bytes;
	} requests[] = {
		{VIRTIO_BLK_T_IN, 0, 4096},    {VIRTIO_BLK_T_OUT, 1024, 0},
		{VIRTIO_BLK_T_FLUSH, 0, 0},    {VIRTIO_BLK_T_GET_ID, 0, VIRTIO_BLK_ID_BYTES},
		{VIRTIO_BLK_T_DISCARD, 16, 0}, {VIRTIO_BLK_T_WRITE_ZEROES, 16, 0},
	};

	for (size_t i = 0; i < 2 * ARRAY_LENGTH(requests); i++) {
		fuzz_put_number(i % 2 ? DISCARDS | CACHES_WRITES : 0, 1);
		put_set_up(i % 2);
		put_request(requests[i / 2].type, requests[i / 2].out_bytes,
			    requests[i / 2].in_bytes, i % 2);
		put_state(VHOST_GET_VRING_BASE, 0);
		if (i % 4 == 1)
			put_restart();
		fuzz_end_seed();
	}
}
