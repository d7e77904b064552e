/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The messages of QEMU's vhost-user protocol. Their numbers are in the machine's byte order. */
#pragma once

#include <stdint.h>

#define VHOST_BIT(number) (UINT64_C(1) << (number))
#define VHOST_SECTOR_BYTES UINT64_C(512)

enum vhost_message_type {
	VHOST_GET_FEATURES = 1,
	VHOST_SET_FEATURES = 2,
	VHOST_SET_OWNER = 3,
	VHOST_RESET_OWNER = 4,
	VHOST_SET_MEM_TABLE = 5,
	VHOST_SET_VRING_NUM = 8,
	VHOST_SET_VRING_ADDR = 9,
	VHOST_SET_VRING_BASE = 10,
	VHOST_GET_VRING_BASE = 11,
	VHOST_SET_VRING_KICK = 12,
	VHOST_SET_VRING_CALL = 13,
	VHOST_SET_VRING_ERR = 14,
	VHOST_GET_PROTOCOL_FEATURES = 15,
	VHOST_SET_PROTOCOL_FEATURES = 16,
	VHOST_GET_QUEUE_NUM = 17,
	VHOST_SET_VRING_ENABLE = 18,
	VHOST_SET_BACKEND_REQ_FD = 21,
	VHOST_GET_CONFIG = 24,
	VHOST_SET_CONFIG = 25,
	VHOST_GET_INFLIGHT_FD = 31,
	VHOST_SET_INFLIGHT_FD = 32,
	VHOST_GET_MAX_MEM_SLOTS = 36,
	VHOST_ADD_MEM_REG = 37,
	VHOST_REM_MEM_REG = 38,
};

/* A message from the server, on the socket that VHOST_SET_BACKEND_REQ_FD has passed. */
#define VHOST_BACKEND_CONFIG_CHANGE 2

#define VHOST_FLAG_VERSION_MASK 3U
#define VHOST_FLAG_VERSION 1U
#define VHOST_FLAG_REPLY 4U
#define VHOST_FLAG_NEED_REPLY 8U

/* Bits among virtio's features. */
#define VHOST_F_LOG_ALL 26
#define VHOST_F_PROTOCOL_FEATURES 30

#define VHOST_PROTOCOL_F_MQ 0
#define VHOST_PROTOCOL_F_REPLY_ACK 3
#define VHOST_PROTOCOL_F_BACKEND_REQ 5
#define VHOST_PROTOCOL_F_CONFIG 9
#define VHOST_PROTOCOL_F_INFLIGHT_SHMFD 12
#define VHOST_PROTOCOL_F_CONFIGURE_MEM_SLOTS 15

/* The messages that pass a queue's eventfd name the queue in one byte. */
#define VHOST_QUEUES_MAX 256
#define VHOST_VRING_NO_FD 0x100U

#define VHOST_TABLE_REGIONS_MAX 8
#define VHOST_CONFIG_MAX_BYTES 256

struct vhost_header {
	uint32_t type;
	uint32_t flags;
	uint32_t payload_bytes;
};

/* Descriptors hold guest addresses. Rings are named by user addresses, the front end's own. */
struct vhost_wire_region {
	uint64_t guest_address;
	uint64_t size_bytes;
	uint64_t user_address;
	uint64_t offset_bytes;
};

struct vhost_wire_addresses {
	uint32_t index;
	uint32_t flags;
	uint64_t descriptors, used, available, log;
};

struct vhost_wire_inflight {
	uint64_t size_bytes;
	uint64_t offset_bytes;
	uint16_t queue_count;
	uint16_t ring_size;
};

/* Without the padding at its end. */
#define VHOST_WIRE_INFLIGHT_BYTES 20

union vhost_payload {
	uint64_t number;
	struct {
		uint32_t index;
		uint32_t number;
	} state;
	struct vhost_wire_addresses addresses;
	struct {
		uint32_t count;
		uint32_t padding;
		struct vhost_wire_region regions[VHOST_TABLE_REGIONS_MAX];
	} table;
	struct {
		uint64_t padding;
		struct vhost_wire_region region;
	} single;
	struct {
		uint32_t offset_bytes;
		uint32_t size_bytes;
		uint32_t flags;
		uint8_t bytes[VHOST_CONFIG_MAX_BYTES];
	} config;
	struct vhost_wire_inflight inflight;
};
