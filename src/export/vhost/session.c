/* SPDX-License-Identifier: GPL-2.0-or-later */
/* For each message: halt the queues that it affects, carry it out, and run those that are ready. */
#include "export/vhost/session.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <linux/virtio_ring.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "block/blocking.h"
#include "export/vhost/disk.h"
#include "export/vhost/queue.h"

#define PROTOCOL_FEATURES                                                                          \
	(VHOST_BIT(VHOST_PROTOCOL_F_MQ) | VHOST_BIT(VHOST_PROTOCOL_F_REPLY_ACK) |                  \
	 VHOST_BIT(VHOST_PROTOCOL_F_CONFIG) | VHOST_BIT(VHOST_PROTOCOL_F_INFLIGHT_SHMFD) |         \
	 VHOST_BIT(VHOST_PROTOCOL_F_BACKEND_REQ) |                                                 \
	 VHOST_BIT(VHOST_PROTOCOL_F_CONFIGURE_MEM_SLOTS))

/* Others that were not offered do no harm: a guest may have agreed them with an earlier server. */
#define REFUSED_FEATURES                                                                           \
	(VHOST_BIT(VHOST_F_LOG_ALL) | VHOST_BIT(VIRTIO_F_ACCESS_PLATFORM) |                        \
	 VHOST_BIT(VIRTIO_F_RING_PACKED))

#define CONFIG_HEADER_BYTES offsetof(union vhost_payload, config.bytes)

struct queue_slot {
	struct vhost_queue *queue; /* NULL until a message names it. */
	bool is_started, is_enabled, is_running;
};

struct vhost_session {
	const struct vhost_server_options *options;
	struct device *device;
	const struct vhost_channel *channel;
	uint64_t features;
	enum vhost_cache cache;
	bool has_cached; /* A queue has run without forcing its writes. */
	bool is_exposed; /* The death of this process could lose writes that were answered. */
	int notice_fd;	 /* Where the front end takes messages from this side, or -1. */
	/* The size that it has read, and the last that it has been asked to read. */
	uint64_t known_bytes, announced_bytes;
	struct vhost_inflight inflight;
	struct queue_slot slots[VHOST_QUEUES_MAX];
	struct vhost_memory memory;
};

/* One message being carried out. */
struct exchange {
	struct vhost_session *session;
	struct queue_slot *slot; /* The queue that it names, if any. */
	struct vhost_message request;
	struct vhost_message reply; /* It is sent if it has a payload. */
	struct error error;
};

static bool has_feature(const struct vhost_session *session, unsigned number)
{
	return session->features & VHOST_BIT(number);
}

static void halt_queues(struct queue_slot *slots, unsigned count)
{
	for (unsigned i = 0; i < count; i++) {
		if (slots[i].is_running)
			vhost_queue_halt(slots[i].queue);
	}
	for (unsigned i = 0; i < count; i++) {
		if (slots[i].is_running)
			vhost_queue_await_halt(slots[i].queue);
		slots[i].is_running = false;
	}
}

/* A guest that may not know of the cache sends no flush. */
static bool forces_writes(const struct vhost_session *session)
{
	return !has_feature(session, VIRTIO_BLK_F_FLUSH) ||
	       (has_feature(session, VIRTIO_BLK_F_CONFIG_WCE) &&
		session->cache != VHOST_CACHE_WRITE_BACK);
}

static void set_exposed(struct vhost_session *session, bool is_exposed)
{
	session->is_exposed = is_exposed;
	vhost_inflight_set_exposed(&session->inflight, is_exposed);
}

/* With every queue halted. A failure stays failed only in this process, so it is recorded too. */
static void empty_cache(struct vhost_session *session)
{
	struct error error;
	bool has_failed = device_flush(session->device, &error) < 0;

	if (has_failed)
		engine_warn(session->device->engine, "%s", error.message);
	set_exposed(session, has_failed);
}

/* A ring that is not in the memory waits: regions are changed by removing and then adding them. */
static void run_if_ready(struct vhost_session *session, struct queue_slot *slot)
{
	struct vhost_queue *queue = slot->queue;

	if (slot->is_running || !slot->is_started || queue->is_broken ||
	    (!slot->is_enabled && has_feature(session, VHOST_F_PROTOCOL_FEATURES)))
		return;
	queue->forces_writes = forces_writes(session);
	if (!session->device->read_only && !queue->forces_writes) {
		session->has_cached = true;
		if (session->options->caches_writes)
			set_exposed(session, true);
	}
	queue->ring.has_event_index = has_feature(session, VIRTIO_RING_F_EVENT_IDX);
	queue->ring.record =
		vhost_inflight_ring(&session->inflight, queue->index, queue->ring.size);
	if (session->inflight.header && !queue->ring.record) {
		vhost_queue_break(queue, "it does not fit the record of requests in flight");
	} else if (vhost_ring_open(&queue->ring, &session->memory)) {
		slot->is_running = true;
		vhost_queue_run(queue);
	}
}

static int reply_number(struct exchange *exchange, uint64_t number)
{
	exchange->reply.payload.number = number;
	exchange->reply.header.payload_bytes = sizeof(number);
	return 0;
}

static int expect_fds(struct exchange *exchange, unsigned count)
{
	if (exchange->request.fd_count == count)
		return 0;
	return error_set(&exchange->error, ERROR_USAGE, "it passes %u descriptors, and needs %u",
			 exchange->request.fd_count, count);
}

static int ignore(struct exchange *exchange)
{
	return 0;
}

static int get_features(struct exchange *exchange)
{
	return reply_number(exchange, vhost_disk_features(exchange->session->device) |
					      VHOST_BIT(VHOST_F_PROTOCOL_FEATURES));
}

static int set_features(struct exchange *exchange)
{
	exchange->session->features = exchange->request.payload.number;
	if (exchange->session->features & REFUSED_FEATURES)
		return error_set(&exchange->error, ERROR_UNSUPPORTED,
				 "packed rings, an IOMMU and live migration are not supported");
	return 0;
}

static int get_protocol_features(struct exchange *exchange)
{
	return reply_number(exchange, PROTOCOL_FEATURES);
}

static int get_queue_count(struct exchange *exchange)
{
	return reply_number(exchange, VHOST_QUEUES_MAX);
}

static int get_region_limit(struct exchange *exchange)
{
	return reply_number(exchange, VHOST_REGIONS_MAX);
}

static int set_memory_table(struct exchange *exchange)
{
	const struct vhost_message *request = &exchange->request;
	struct vhost_memory *memory = &exchange->session->memory;

	if (expect_fds(exchange, request->payload.table.count) < 0)
		return -1;
	vhost_memory_remove_all(memory);
	for (unsigned i = 0; i < request->fd_count; i++) {
		if (vhost_memory_add(memory, &request->payload.table.regions[i], request->fds[i],
				     &exchange->error) < 0)
			return -1;
	}
	return 0;
}

static int add_region(struct exchange *exchange)
{
	if (expect_fds(exchange, 1) < 0)
		return -1;
	return vhost_memory_add(&exchange->session->memory,
				&exchange->request.payload.single.region, exchange->request.fds[0],
				&exchange->error);
}

static int remove_region(struct exchange *exchange)
{
	return vhost_memory_remove(&exchange->session->memory,
				   &exchange->request.payload.single.region, &exchange->error);
}

static int set_ring_size(struct exchange *exchange)
{
	uint32_t size = exchange->request.payload.state.number;

	if (size > VHOST_RING_SIZE_MAX || !is_power_of_2(size))
		return error_set(&exchange->error, ERROR_USAGE,
				 "a ring's size is a power of two up to %d, not %u",
				 VHOST_RING_SIZE_MAX, size);
	exchange->slot->queue->ring.size = size;
	return 0;
}

static int set_ring_addresses(struct exchange *exchange)
{
	struct vhost_ring *ring = &exchange->slot->queue->ring;
	const struct vhost_memory *memory = &exchange->session->memory;

	ring->addresses = exchange->request.payload.addresses;
	if (!vhost_memory_at_user(memory, ring->addresses.descriptors, 1) ||
	    !vhost_memory_at_user(memory, ring->addresses.available, 1) ||
	    !vhost_memory_at_user(memory, ring->addresses.used, 1))
		return error_set(&exchange->error, ERROR_USAGE,
				 "a ring is outside the shared memory; QEMU needs a memory backend "
				 "with share=on");
	return 0;
}

static int set_ring_base(struct exchange *exchange)
{
	exchange->slot->queue->ring.next_available =
		(uint16_t)exchange->request.payload.state.number;
	return 0;
}

static int stop_ring(struct exchange *exchange)
{
	const struct vhost_queue *queue = exchange->slot->queue;

	exchange->slot->is_started = false;
	exchange->session->announced_bytes = 0;
	exchange->reply.payload.state.index = queue->index;
	exchange->reply.payload.state.number = queue->ring.next_available;
	exchange->reply.header.payload_bytes = sizeof(exchange->reply.payload.state);
	return 0;
}

static int enable_ring(struct exchange *exchange)
{
	exchange->slot->is_enabled = exchange->request.payload.state.number;
	return 0;
}

/* Workers read and write it, so it must not be anything that could keep them waiting. */
static int take_eventfd(struct exchange *exchange, int *place)
{
	struct vhost_message *request = &exchange->request;
	bool has_fd = !(request->payload.number & VHOST_VRING_NO_FD);
	int fd = has_fd ? request->fds[0] : -1;
	struct statfs status;

	if (expect_fds(exchange, has_fd) < 0)
		return -1;
	if (has_fd && (fstatfs(fd, &status) || status.f_type != ANON_INODE_FS_MAGIC ||
		       fcntl(fd, F_SETFL, O_NONBLOCK)))
		return error_set(&exchange->error, ERROR_USAGE, "its descriptor is not an eventfd");
	if (*place >= 0)
		close(*place);
	*place = fd;
	request->fds[0] = -1;
	return 0;
}

static int start_ring(struct exchange *exchange)
{
	struct vhost_queue *queue = exchange->slot->queue;

	if (take_eventfd(exchange, &queue->kick_fd) < 0)
		return -1;
	if (queue->kick_fd < 0 || !queue->ring.size)
		return error_set(&exchange->error, ERROR_USAGE,
				 "a ring needs a size and an eventfd to start");
	exchange->slot->is_started = true;
	queue->is_broken = false;
	return 0;
}

static int set_call_fd(struct exchange *exchange)
{
	return take_eventfd(exchange, &exchange->slot->queue->call_fd);
}

static int set_error_fd(struct exchange *exchange)
{
	return take_eventfd(exchange, &exchange->slot->queue->error_fd);
}

static int set_notice_fd(struct exchange *exchange)
{
	struct vhost_session *session = exchange->session;

	if (expect_fds(exchange, 1) < 0)
		return -1;
	if (session->notice_fd >= 0)
		close(session->notice_fd);
	session->notice_fd = exchange->request.fds[0];
	exchange->request.fds[0] = -1;
	return 0;
}

static bool has_started(const struct vhost_session *session)
{
	for (unsigned i = 0; i < VHOST_QUEUES_MAX; i++) {
		if (session->slots[i].is_started)
			return true;
	}
	return false;
}

/* QEMU ignores the message while its guest is not using the disk, and before 7.2 it crashes. */
void vhost_session_announce_size(struct vhost_session *session)
{
	const struct vhost_header notice = {VHOST_BACKEND_CONFIG_CHANGE, VHOST_FLAG_VERSION, 0};
	const uint64_t size_bytes = device_size(session->device);

	if (session->notice_fd >= 0 && size_bytes != session->known_bytes &&
	    size_bytes != session->announced_bytes && has_started(session) &&
	    send(session->notice_fd, &notice, sizeof(notice), MSG_DONTWAIT | MSG_NOSIGNAL) > 0)
		session->announced_bytes = size_bytes;
}

static void set_cache(struct vhost_session *session, enum vhost_cache cache)
{
	session->cache = cache;
	vhost_inflight_set_cache(&session->inflight, cache);
}

static int check_config_range(struct exchange *exchange)
{
	const struct vhost_message *request = &exchange->request;
	uint64_t size_bytes = request->payload.config.size_bytes;

	if (request->payload.config.offset_bytes + size_bytes > VHOST_CONFIG_MAX_BYTES ||
	    CONFIG_HEADER_BYTES + size_bytes > request->header.payload_bytes)
		return error_set(&exchange->error, ERROR_USAGE,
				 "its range is outside the configuration, or the message");
	return 0;
}

static int get_config(struct exchange *exchange)
{
	struct vhost_session *session = exchange->session;
	union vhost_payload *payload = &exchange->reply.payload;
	union {
		uint8_t bytes[VHOST_CONFIG_MAX_BYTES];
		struct virtio_blk_config fields;
	} space = {{0}};

	if (check_config_range(exchange) < 0)
		return -1;
	/* A guest that is running may have turned the cache off under an earlier server. */
	if (session->cache == VHOST_CACHE_UNKNOWN && !session->announced_bytes)
		set_cache(session, VHOST_CACHE_WRITE_BACK);
	/* QEMU reads all of it, and the size is its first field. */
	if (exchange->request.payload.config.offset_bytes == 0)
		session->known_bytes = device_size(session->device);
	space.fields = vhost_disk_config(session->device, session->options->sector_bytes,
					 session->cache == VHOST_CACHE_WRITE_BACK);
	*payload = exchange->request.payload;
	memcpy(payload->config.bytes, space.bytes + payload->config.offset_bytes,
	       payload->config.size_bytes);
	exchange->reply.header.payload_bytes = exchange->request.header.payload_bytes;
	return 0;
}

/* The other fields are read-only. With the cache off, no flush will come for what it holds. */
static int set_config(struct exchange *exchange)
{
	struct vhost_session *session = exchange->session;
	const union vhost_payload *payload = &exchange->request.payload;
	size_t at = offsetof(struct virtio_blk_config, wce) - payload->config.offset_bytes;

	if (check_config_range(exchange) < 0)
		return -1;
	if (at >= payload->config.size_bytes)
		return 0;
	set_cache(session,
		  payload->config.bytes[at] ? VHOST_CACHE_WRITE_BACK : VHOST_CACHE_WRITE_THROUGH);
	if (session->cache == VHOST_CACHE_WRITE_THROUGH && !session->device->read_only)
		empty_cache(session);
	return 0;
}

static int get_inflight(struct exchange *exchange)
{
	struct vhost_message *reply = &exchange->reply;

	reply->payload = exchange->request.payload;
	reply->header.payload_bytes = exchange->request.header.payload_bytes;
	reply->fds[0] = vhost_inflight_create(&reply->payload.inflight, &exchange->error);
	reply->fd_count = 1;
	return reply->fds[0] < 0 ? -1 : 0;
}

/* QEMU neither reads nor writes the configuration again when it reconnects. */
static int set_inflight(struct exchange *exchange)
{
	struct vhost_session *session = exchange->session;
	enum vhost_cache recorded;

	if (expect_fds(exchange, 1) < 0 ||
	    vhost_inflight_open(&session->inflight, &session->memory,
				&exchange->request.payload.inflight, exchange->request.fds[0],
				&exchange->error) < 0)
		return -1;
	if (!vhost_inflight_claim(&session->inflight, session->options->volume_mark))
		return error_set(&exchange->error, ERROR_USAGE,
				 "its guest is using another image, or other layers; serve that as "
				 "it was, or restart the virtual machine");
	if (!session->is_exposed && vhost_inflight_is_exposed(&session->inflight))
		return error_set(
			&exchange->error, ERROR_IO,
			"its last server died or could not flush, and may have lost writes "
			"that the guest counts on; restart the virtual machine");
	set_exposed(session, session->is_exposed);
	recorded = vhost_inflight_cache(&session->inflight);
	set_cache(session, recorded == VHOST_CACHE_UNKNOWN ? session->cache : recorded);
	return 0;
}

struct message_kind {
	int (*handle)(struct exchange *exchange);
	size_t least_payload_bytes;
	enum {
		HALTS_NONE,
		HALTS_INDEXED,	/* The queue that the payload's first field names. */
		HALTS_NUMBERED, /* The queue that the low byte of the payload's number names. */
		HALTS_ALL,
	} halts;
};

#define PAYLOAD_BYTES(member) sizeof(((union vhost_payload *)NULL)->member)

static const struct message_kind kinds[] = {
	[VHOST_GET_FEATURES] = {get_features, 0, HALTS_NONE},
	[VHOST_SET_FEATURES] = {set_features, PAYLOAD_BYTES(number), HALTS_ALL},
	[VHOST_SET_OWNER] = {ignore, 0, HALTS_NONE},
	[VHOST_RESET_OWNER] = {ignore, 0, HALTS_NONE},
	[VHOST_SET_MEM_TABLE] = {set_memory_table, PAYLOAD_BYTES(table.count), HALTS_ALL},
	[VHOST_SET_VRING_NUM] = {set_ring_size, PAYLOAD_BYTES(state), HALTS_INDEXED},
	[VHOST_SET_VRING_ADDR] = {set_ring_addresses, PAYLOAD_BYTES(addresses), HALTS_INDEXED},
	[VHOST_SET_VRING_BASE] = {set_ring_base, PAYLOAD_BYTES(state), HALTS_INDEXED},
	[VHOST_GET_VRING_BASE] = {stop_ring, PAYLOAD_BYTES(state), HALTS_INDEXED},
	[VHOST_SET_VRING_KICK] = {start_ring, PAYLOAD_BYTES(number), HALTS_NUMBERED},
	[VHOST_SET_VRING_CALL] = {set_call_fd, PAYLOAD_BYTES(number), HALTS_NUMBERED},
	[VHOST_SET_VRING_ERR] = {set_error_fd, PAYLOAD_BYTES(number), HALTS_NUMBERED},
	[VHOST_GET_PROTOCOL_FEATURES] = {get_protocol_features, 0, HALTS_NONE},
	[VHOST_SET_PROTOCOL_FEATURES] = {ignore, PAYLOAD_BYTES(number), HALTS_NONE},
	[VHOST_GET_QUEUE_NUM] = {get_queue_count, 0, HALTS_NONE},
	[VHOST_SET_VRING_ENABLE] = {enable_ring, PAYLOAD_BYTES(state), HALTS_INDEXED},
	[VHOST_SET_BACKEND_REQ_FD] = {set_notice_fd, 0, HALTS_NONE},
	[VHOST_GET_CONFIG] = {get_config, CONFIG_HEADER_BYTES, HALTS_NONE},
	[VHOST_SET_CONFIG] = {set_config, CONFIG_HEADER_BYTES, HALTS_ALL},
	/* Some front ends send the structure's padding, and some do not. */
	[VHOST_GET_INFLIGHT_FD] = {get_inflight, VHOST_WIRE_INFLIGHT_BYTES, HALTS_NONE},
	[VHOST_SET_INFLIGHT_FD] = {set_inflight, VHOST_WIRE_INFLIGHT_BYTES, HALTS_ALL},
	[VHOST_GET_MAX_MEM_SLOTS] = {get_region_limit, 0, HALTS_NONE},
	[VHOST_ADD_MEM_REG] = {add_region, PAYLOAD_BYTES(single), HALTS_ALL},
	[VHOST_REM_MEM_REG] = {remove_region, PAYLOAD_BYTES(single), HALTS_ALL},
};

static int halt_named_queue(struct exchange *exchange, uint32_t index)
{
	struct vhost_session *session = exchange->session;
	struct queue_slot *slot;

	if (index >= VHOST_QUEUES_MAX)
		return error_set(&exchange->error, ERROR_USAGE, "it names queue %u; the last is %d",
				 index, VHOST_QUEUES_MAX - 1);
	slot = exchange->slot = &session->slots[index];
	if (!slot->queue)
		slot->queue = vhost_queue_create(&session->options->port, &session->memory,
						 session->channel->fd, index,
						 (session->options->first_worker + index) %
							 session->device->engine->options.threads);
	if (!slot->queue)
		return error_no_memory(&exchange->error);
	halt_queues(slot, 1);
	return 0;
}

static int halt_for(struct exchange *exchange, const struct message_kind *kind)
{
	const union vhost_payload *payload = &exchange->request.payload;

	if (kind->halts == HALTS_INDEXED)
		return halt_named_queue(exchange, payload->state.index);
	if (kind->halts == HALTS_NUMBERED)
		return halt_named_queue(exchange, (uint8_t)payload->number);
	if (kind->halts == HALTS_ALL)
		halt_queues(exchange->session->slots, VHOST_QUEUES_MAX);
	return 0;
}

static int carry_out(struct exchange *exchange)
{
	struct vhost_session *session = exchange->session;
	const struct vhost_header *header = &exchange->request.header;
	const struct message_kind *kind =
		header->type < ARRAY_LENGTH(kinds) ? &kinds[header->type] : NULL;
	int status;

	if (!kind || !kind->handle)
		return error_set(&exchange->error, ERROR_UNSUPPORTED, "it is not supported");
	if (header->payload_bytes < kind->least_payload_bytes)
		return error_set(&exchange->error, ERROR_USAGE, "it has %u bytes, and needs %zu",
				 header->payload_bytes, kind->least_payload_bytes);
	if (halt_for(exchange, kind) < 0)
		return -1;
	vhost_memory_enter(&session->memory);
	status = kind->handle(exchange);
	for (unsigned i = 0; status == 0 && i < VHOST_QUEUES_MAX; i++)
		run_if_ready(session, &session->slots[i]);
	vhost_memory_leave();
	return status;
}

static int converse(struct exchange *exchange)
{
	const struct vhost_channel *channel = exchange->session->channel;
	const struct vhost_header *header = &exchange->request.header;
	struct vhost_message *reply = &exchange->reply;

	if (vhost_channel_receive(channel, &exchange->request, &exchange->error) < 0)
		return -1;
	if (carry_out(exchange) < 0)
		return error_prefix(&exchange->error, "message %u", header->type);
	if (!reply->header.payload_bytes && (header->flags & VHOST_FLAG_NEED_REPLY))
		reply_number(exchange, 0);
	reply->header.type = header->type;
	reply->header.flags = VHOST_FLAG_VERSION | VHOST_FLAG_REPLY;
	return reply->header.payload_bytes ? vhost_channel_send(channel, reply, &exchange->error)
					   : 0;
}

bool vhost_session_step(struct vhost_session *session)
{
	struct exchange exchange = {.session = session};
	int status = converse(&exchange);

	vhost_message_close(&exchange.request);
	vhost_message_close(&exchange.reply);
	if (vhost_memory_is_lost(&session->memory))
		status = error_set(&exchange.error, ERROR_IO,
				   "its memory file was cut short, or its file system is full");
	if (status < 0 && exchange.error.kind != ERROR_NONE)
		engine_warn(session->device->engine, "disconnecting a vhost-user front end: %s",
			    exchange.error.message);
	if (status == 0)
		vhost_session_announce_size(session);
	return status == 0;
}

struct vhost_session *vhost_session_create(const struct vhost_server_options *options,
					   const struct vhost_channel *channel)
{
	struct vhost_session *session = calloc(1, sizeof(*session));

	if (!session)
		return NULL;
	session->options = options;
	session->device = options->port.device;
	session->channel = channel;
	session->notice_fd = -1;
	session->known_bytes = device_size(session->device);
	return session;
}

void vhost_session_destroy(struct vhost_session *session)
{
	halt_queues(session->slots, VHOST_QUEUES_MAX);
	if (session->has_cached) {
		vhost_memory_enter(&session->memory);
		empty_cache(session);
		vhost_memory_leave();
	}
	for (unsigned i = 0; i < VHOST_QUEUES_MAX; i++) {
		if (session->slots[i].queue)
			vhost_queue_destroy(session->slots[i].queue);
	}
	vhost_memory_remove_all(&session->memory);
	vhost_mapping_close(&session->memory.inflight);
	if (session->notice_fd >= 0)
		close(session->notice_fd);
	free(session);
}
