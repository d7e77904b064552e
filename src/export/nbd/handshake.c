/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Fixed newstyle negotiation. One option is handled at a time: the next is not read until the
 * replies to this one have gone, so a client that never reads cannot make the server grow.
 */
#include <assert.h>
#include <stdlib.h>

#include "export/nbd/internal.h"
#include "util/bytes.h"

/* Room for an export's name and several queries, each of the greatest length. */
#define OPTION_MAX_BYTES (8 * NBD_STRING_MAX_BYTES)
#define REPLY_HEADER_BYTES 20
/* The longest is the list of names. */
#define REPLIES_MAX_BYTES                                                                          \
	((NBD_NAMES_MAX + 1) * (REPLY_HEADER_BYTES + sizeof(uint32_t) + NBD_NAME_MAX_BYTES))
#define EXPORT_NAME_PADDING_BYTES 124
#define PREFERRED_BLOCK_MIN_BYTES 4096

struct nbd_handshake {
	struct nbd_connection *connection;
	uint32_t client_flags;
	uint32_t option, option_bytes;
	enum {
		THEN_FLAGS,
		THEN_OPTION,
		THEN_TLS,
		THEN_SERVE,
		THEN_CLOSE
	} then;			     /* Once the replies have gone. */
	const struct nbd_name *name; /* The last that was asked for, if there is such a one. */

	struct stream_message message;
	uint8_t *replies_end;
	uint8_t replies[REPLIES_MAX_BYTES];
	uint8_t input[OPTION_MAX_BYTES];
};

/* Walks an option's data. Going past its end sets failed, and gives zeros and empty strings. */
struct option_reader {
	const uint8_t *at;
	size_t left_bytes;
	bool failed;
};

struct string {
	const uint8_t *bytes;
	size_t length;
};

static const uint8_t *read_bytes(struct option_reader *reader, size_t bytes)
{
	const uint8_t *at = reader->at;

	if (reader->failed || bytes > reader->left_bytes) {
		reader->failed = true;
		return NULL;
	}
	reader->at += bytes;
	reader->left_bytes -= bytes;
	return at;
}

static uint32_t read_be32(struct option_reader *reader)
{
	const uint8_t *at = read_bytes(reader, sizeof(uint32_t));

	return at ? get_be32(at) : 0;
}

static struct string read_string(struct option_reader *reader)
{
	uint32_t length = read_be32(reader);
	const uint8_t *bytes = read_bytes(reader, length);

	reader->failed |= length > NBD_STRING_MAX_BYTES;
	return (struct string){bytes, reader->failed ? 0 : length};
}

static bool string_is(struct string string, const char *text)
{
	return string.bytes && string.length == strlen(text) &&
	       !memcmp(string.bytes, text, string.length);
}

/* Appends a reply to the current option, and returns where its data goes. */
static uint8_t *add_reply(struct nbd_handshake *handshake, uint32_t type, size_t data_bytes)
{
	uint8_t *at = handshake->replies_end;

	handshake->replies_end += REPLY_HEADER_BYTES + data_bytes;
	assert(handshake->replies_end <= handshake->replies + REPLIES_MAX_BYTES);
	at = put_be32(put_be64(at, NBD_OPTION_REPLY_MAGIC), handshake->option);
	return put_be32(put_be32(at, type), (uint32_t)data_bytes);
}

static void refuse(struct nbd_handshake *handshake, uint32_t type, const char *why)
{
	struct string text = {(const uint8_t *)why, strlen(why)};

	memcpy(add_reply(handshake, type, text.length), text.bytes, text.length);
}

/* Refuses the option unless its data was read exactly. */
static bool accepts(struct nbd_handshake *handshake, const struct option_reader *reader)
{
	if (!reader->failed && !reader->left_bytes)
		return true;
	refuse(handshake, NBD_REP_ERR_INVALID, "the option's data is malformed");
	return false;
}

static bool choose_name(struct nbd_handshake *handshake, struct string text)
{
	const struct nbd_server_options *options = handshake->connection->options;

	handshake->name = NULL;
	for (unsigned i = 0; i < options->name_count; i++) {
		if (string_is(text, options->names[i].text))
			handshake->name = &options->names[i];
	}
	return handshake->name;
}

static bool accepts_name(struct nbd_handshake *handshake, const struct option_reader *reader,
			 struct string text)
{
	if (!accepts(handshake, reader))
		return false;
	if (choose_name(handshake, text))
		return true;
	refuse(handshake, NBD_REP_ERR_UNKNOWN,
	       "no export has that name; use the empty one, or one given to --client");
	return false;
}

static void option_list(struct nbd_handshake *handshake)
{
	const struct nbd_server_options *options = handshake->connection->options;

	for (unsigned i = 0; i < options->name_count; i++) {
		struct string name = {(const uint8_t *)options->names[i].text,
				      strlen(options->names[i].text)};
		uint8_t *at = add_reply(handshake, NBD_REP_SERVER, sizeof(uint32_t) + name.length);

		memcpy(put_be32(at, (uint32_t)name.length), name.bytes, name.length);
	}
	add_reply(handshake, NBD_REP_ACK, 0);
}

static uint8_t *put_export(uint8_t *at, const struct nbd_connection *connection)
{
	const struct device *device = connection->port.device;
	uint16_t flags = NBD_FLAG_HAS_FLAGS | NBD_FLAG_SEND_FLUSH | NBD_FLAG_SEND_FUA |
			 NBD_FLAG_CAN_MULTI_CONN;

	if (connection->structured_replies)
		flags |= NBD_FLAG_SEND_DF;
	if (connection->read_only)
		flags |= NBD_FLAG_READ_ONLY;
	else
		flags |= NBD_FLAG_SEND_WRITE_ZEROES | NBD_FLAG_SEND_FAST_ZERO;
	if (!connection->read_only && device->discards)
		flags |= NBD_FLAG_SEND_TRIM;
	return put_be16(put_be64(at, device_size(device)), flags);
}

/* This option has no way to refuse but to hang up. */
static void option_export_name(struct nbd_handshake *handshake, struct option_reader *reader)
{
	struct string name = {read_bytes(reader, handshake->option_bytes), handshake->option_bytes};
	size_t padding_bytes =
		handshake->client_flags & NBD_FLAG_NO_ZEROES ? 0 : EXPORT_NAME_PADDING_BYTES;

	handshake->then = choose_name(handshake, name) ? THEN_SERVE : THEN_CLOSE;
	if (handshake->then == THEN_SERVE) {
		uint8_t *at = put_export(handshake->replies, handshake->connection);

		memset(at, 0, padding_bytes);
		handshake->replies_end = at + padding_bytes;
	}
}

static void option_info(struct nbd_handshake *handshake, struct option_reader *reader)
{
	const struct device *device = handshake->connection->port.device;
	struct string name = read_string(reader);
	const uint8_t *count = read_bytes(reader, sizeof(uint16_t));
	uint8_t *at;

	/* Whatever is asked for, all that there is to say is said. */
	read_bytes(reader, count ? get_be16(count) * sizeof(uint16_t) : 0);
	if (!accepts_name(handshake, reader, name))
		return;

	at = add_reply(handshake, NBD_REP_INFO, 2 * sizeof(uint16_t) + sizeof(uint64_t));
	put_export(put_be16(at, NBD_INFO_EXPORT), handshake->connection);

	at = add_reply(handshake, NBD_REP_INFO, sizeof(uint16_t) + 3 * sizeof(uint32_t));
	at = put_be32(put_be16(at, NBD_INFO_BLOCK_SIZE), device->block_bytes);
	at = put_be32(at,
		      (uint32_t)max_u64(PREFERRED_BLOCK_MIN_BYTES, device->natural_block_bytes));
	put_be32(at, NBD_PAYLOAD_MAX_BYTES);

	add_reply(handshake, NBD_REP_ACK, 0);
	if (handshake->option == NBD_OPT_GO)
		handshake->then = THEN_SERVE;
}

static void option_meta_context(struct nbd_handshake *handshake, struct option_reader *reader)
{
	const size_t context_bytes = sizeof(NBD_CONTEXT_ALLOCATION) - 1;
	struct nbd_connection *connection = handshake->connection;
	bool lists = handshake->option == NBD_OPT_LIST_META_CONTEXT;
	struct string name = read_string(reader);
	uint32_t queries = read_be32(reader);
	bool matches = lists && !queries;

	for (; queries && !reader->failed; queries--) {
		struct string query = read_string(reader);

		matches |= string_is(query, NBD_CONTEXT_ALLOCATION) ||
			   (lists && string_is(query, "base:"));
	}
	if (!lists && !connection->structured_replies) {
		refuse(handshake, NBD_REP_ERR_INVALID, "structured replies must be agreed first");
		return;
	}
	if (!accepts_name(handshake, reader, name))
		return;
	if (matches) {
		uint8_t *at = add_reply(handshake, NBD_REP_META_CONTEXT,
					sizeof(uint32_t) + context_bytes);

		memcpy(put_be32(at, lists ? 0 : NBD_ALLOCATION_CONTEXT_ID), NBD_CONTEXT_ALLOCATION,
		       context_bytes);
		if (!lists)
			connection->allocation_context = handshake->name;
	}
	add_reply(handshake, NBD_REP_ACK, 0);
}

static void option_start_tls(struct nbd_handshake *handshake, const struct option_reader *reader)
{
	if (!handshake->connection->options->tls) {
		refuse(handshake, NBD_REP_ERR_UNSUP, "this server was started without TLS");
	} else if (handshake->connection->stream.tls) {
		refuse(handshake, NBD_REP_ERR_INVALID, "TLS is in use already");
	} else if (accepts(handshake, reader)) {
		add_reply(handshake, NBD_REP_ACK, 0);
		handshake->then = THEN_TLS;
	}
}

/* A server with TLS tells and agrees nothing in the clear. */
static bool must_wait_for_tls(const struct nbd_handshake *handshake)
{
	return handshake->connection->options->tls && !handshake->connection->stream.tls &&
	       handshake->option != NBD_OPT_STARTTLS && handshake->option != NBD_OPT_ABORT;
}

static void handle_option(struct nbd_handshake *handshake, struct option_reader *reader)
{
	switch (handshake->option) {
	case NBD_OPT_EXPORT_NAME:
		option_export_name(handshake, reader);
		break;
	case NBD_OPT_ABORT:
		add_reply(handshake, NBD_REP_ACK, 0);
		handshake->then = THEN_CLOSE;
		break;
	case NBD_OPT_LIST:
		if (accepts(handshake, reader))
			option_list(handshake);
		break;
	case NBD_OPT_STARTTLS:
		option_start_tls(handshake, reader);
		break;
	case NBD_OPT_INFO:
	case NBD_OPT_GO:
		option_info(handshake, reader);
		break;
	case NBD_OPT_STRUCTURED_REPLY:
		if (accepts(handshake, reader)) {
			handshake->connection->structured_replies = true;
			add_reply(handshake, NBD_REP_ACK, 0);
		}
		break;
	case NBD_OPT_SET_META_CONTEXT:
		/* Even a selection that fails replaces the one before it. */
		handshake->connection->allocation_context = NULL;
		option_meta_context(handshake, reader);
		break;
	case NBD_OPT_LIST_META_CONTEXT:
		option_meta_context(handshake, reader);
		break;
	default:
		refuse(handshake, NBD_REP_ERR_UNSUP, "this option is not supported");
	}
}

static void send_replies(struct nbd_handshake *handshake)
{
	struct stream *stream = &handshake->connection->stream;
	size_t bytes = (size_t)(handshake->replies_end - handshake->replies);

	handshake->message.parts[0] = (struct iovec){handshake->replies, bytes};
	if (bytes)
		stream_send(stream, &handshake->message);
	else
		stream_end_input(stream);
}

static void option_received(struct stream *stream)
{
	struct nbd_handshake *handshake = nbd_connection_of(stream)->handshake;
	struct option_reader reader = {
		.at = handshake->input,
		.left_bytes = handshake->option_bytes,
		.failed = handshake->option_bytes > OPTION_MAX_BYTES,
	};

	handshake->replies_end = handshake->replies;
	handshake->then = THEN_OPTION;
	if (!must_wait_for_tls(handshake))
		handle_option(handshake, &reader);
	else if (handshake->option != NBD_OPT_EXPORT_NAME)
		refuse(handshake, NBD_REP_ERR_TLS_REQD, "this server requires TLS");
	send_replies(handshake);
}

static void option_header_received(struct stream *stream)
{
	struct nbd_handshake *handshake = nbd_connection_of(stream)->handshake;

	if (get_be64(handshake->input) != NBD_OPTION_MAGIC) {
		stream_end_input(stream);
		return;
	}
	handshake->option = get_be32(handshake->input + 8);
	handshake->option_bytes = get_be32(handshake->input + 12);
	stream_expect(stream, handshake->option_bytes > OPTION_MAX_BYTES ? NULL : handshake->input,
		      handshake->option_bytes, option_received);
}

static void client_flags_received(struct stream *stream)
{
	struct nbd_handshake *handshake = nbd_connection_of(stream)->handshake;

	handshake->client_flags = get_be32(handshake->input);
	if (handshake->client_flags & ~(uint32_t)(NBD_FLAG_FIXED_NEWSTYLE | NBD_FLAG_NO_ZEROES))
		stream_end_input(stream);
	else
		stream_expect(stream, handshake->input, NBD_OPTION_HEADER_BYTES,
			      option_header_received);
}

static void start_tls(struct nbd_handshake *handshake)
{
	struct nbd_connection *connection = handshake->connection;
	struct tls_credentials *credentials = connection->options->tls;
	struct tls_session *session = credentials->start(credentials, connection->fd);

	if (session)
		stream_secure(&connection->stream, session);
	else
		stream_abort(&connection->stream);
	stream_expect(&connection->stream, handshake->input, NBD_OPTION_HEADER_BYTES,
		      option_header_received);
}

static void replies_released(struct stream_message *message)
{
	struct nbd_handshake *handshake = CONTAINER_OF(message, struct nbd_handshake, message);
	struct stream *stream = &handshake->connection->stream;

	if (handshake->then == THEN_CLOSE || stream->output_ended)
		stream_end_input(stream);
	else if (handshake->then == THEN_FLAGS)
		stream_expect(stream, handshake->input, sizeof(uint32_t), client_flags_received);
	else if (handshake->then == THEN_OPTION)
		stream_expect(stream, handshake->input, NBD_OPTION_HEADER_BYTES,
			      option_header_received);
	else if (handshake->then == THEN_TLS)
		start_tls(handshake);
	else
		nbd_connection_serve(handshake->connection, handshake->name);
}

bool nbd_handshake_start(struct nbd_connection *connection)
{
	struct nbd_handshake *handshake = malloc(sizeof(*handshake));
	uint8_t *at;

	if (!handshake)
		return false;
	connection->handshake = handshake;
	handshake->connection = connection;
	handshake->then = THEN_FLAGS;
	handshake->message = (struct stream_message){.released = replies_released};

	at = put_be64(put_be64(handshake->replies, NBD_MAGIC), NBD_OPTION_MAGIC);
	handshake->replies_end = put_be16(at, NBD_FLAG_FIXED_NEWSTYLE | NBD_FLAG_NO_ZEROES);
	send_replies(handshake);
	return true;
}
