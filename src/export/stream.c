/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "export/stream.h"

#include <assert.h>
#include <errno.h>
#include <linux/sockios.h>
#include <poll.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "util/macros.h"

#define SEND_PARTS_MAX 256
/* After this much in one direction, the worker's other work gets a turn. */
#define ROUND_BYTES (1024 * KIB)
#define PAUSE_STEP_NS (2 * NS_PER_US)
#define PAUSE_MAX_NS (80 * NS_PER_US)
/* Asking costs a system call, so a peer that keeps up is checked only once in this many sends. */
#define PACE_CHECK_SENDS 8

static void queue_round(struct stream *stream)
{
	if (!stream->round_queued) {
		stream->round_queued = true;
		work_at_batch_end(&stream->round);
	}
}

/* Uses up that many bytes of the queue, and releases the messages that are finished. */
static void retire_output(struct stream *stream, size_t bytes)
{
	while (stream->first) {
		struct stream_message *message = stream->first;

		for (struct iovec *part = message->parts; part < message->parts + 2; part++) {
			if (bytes < part->iov_len) {
				part->iov_base = (char *)part->iov_base + bytes;
				part->iov_len -= bytes;
				return;
			}
			bytes -= part->iov_len;
			part->iov_len = 0;
		}
		stream->first = message->next;
		message->released(message);
	}
}

/* Lists the start of the queued output, up to a round's worth. */
static size_t gather_output(const struct stream *stream, struct iovec parts[SEND_PARTS_MAX])
{
	size_t room_bytes = ROUND_BYTES;
	size_t count = 0;

	for (const struct stream_message *message = stream->first;
	     message && room_bytes && count + 2 <= SEND_PARTS_MAX; message = message->next) {
		for (const struct iovec *part = message->parts; part < message->parts + 2; part++) {
			size_t bytes = min_u64(part->iov_len, room_bytes);

			if (bytes)
				parts[count++] = (struct iovec){part->iov_base, bytes};
			room_bytes -= bytes;
		}
	}
	return count;
}

static void send_once(struct stream *stream)
{
	struct iovec parts[SEND_PARTS_MAX];
	struct msghdr header = {.msg_iov = parts, .msg_iovlen = gather_output(stream, parts)};
	ssize_t sent_bytes = stream->tls
				     ? stream->tls->ops->send(stream->tls, parts, header.msg_iovlen)
				     : sendmsg(stream->watch.fd, &header, MSG_NOSIGNAL);

	if (sent_bytes > 0) {
		stream->moved_bytes += (size_t)sent_bytes;
		retire_output(stream, (size_t)sent_bytes);
	} else if (errno != EAGAIN && errno != EINTR) {
		stream->output_ended = true;
	}
}

/*
 * A peer that has not yet read the last replies is the bottleneck, and answering each request at
 * once only slows it further: every message is a buffer to free, and contention for its socket. So
 * input is left to gather for a while. The pause grows while the peer stays behind, and shrinks
 * quickly once it has been left waiting; one that keeps up, as at depth 1, never meets it.
 */
static void pace_to_peer(struct stream *stream)
{
	int unread_bytes = 0;

	if (!stream->pause_ns && stream->unpaced_sends++ % PACE_CHECK_SENDS)
		return;
	ioctl(stream->watch.fd, SIOCOUTQ, &unread_bytes);
	if (unread_bytes)
		stream->pause_ns = min_u64(stream->pause_ns + PAUSE_STEP_NS, PAUSE_MAX_NS);
	else
		stream->pause_ns /= 2;
	if (stream->pause_ns > PAUSE_STEP_NS)
		work_timer_start(&stream->pause, work_now_ns(stream->scheduler) + stream->pause_ns);
}

static void transmit(struct stream *stream)
{
	if (stream->first && stream->writable && !stream->output_ended) {
		if (stream->is_local && !work_timer_running(&stream->pause))
			pace_to_peer(stream);
		send_once(stream);
		/* Whatever is left, the loop says when to go on. */
		stream->writable = !stream->first;
	}
	if (stream->output_ended)
		retire_output(stream, SIZE_MAX);
}

static void advance_destination(struct stream *stream, size_t bytes)
{
	if (stream->destination)
		stream->destination += bytes;
	stream->wanted_bytes -= bytes;
}

/* Meets expectations from the input buffer for as long as it can. */
static void deliver(struct stream *stream)
{
	while (stream->received) {
		void (*received)(struct stream *) = stream->received;
		size_t bytes =
			min_u64(stream->wanted_bytes, stream->input_end - stream->input_start);

		if (stream->destination)
			memcpy(stream->destination, stream->input + stream->input_start, bytes);
		stream->input_start += bytes;
		advance_destination(stream, bytes);
		if (stream->wanted_bytes)
			return;
		stream->received = NULL;
		received(stream);
	}
}

/* With the input buffer empty. Reads into the destination, and on into the buffer. */
static void receive_once(struct stream *stream)
{
	struct iovec parts[] = {
		{stream->destination, stream->destination ? stream->wanted_bytes : 0},
		{stream->input,
		 stream->destination ? stream->read_ahead_bytes : STREAM_INPUT_BYTES},
	};
	struct msghdr header = {.msg_iov = parts, .msg_iovlen = ARRAY_LENGTH(parts)};
	ssize_t result =
		stream->tls ? stream->tls->ops->receive(stream->tls, parts, ARRAY_LENGTH(parts))
			    : recvmsg(stream->watch.fd, &header, 0);
	size_t bytes = result > 0 ? (size_t)result : 0;
	size_t direct_bytes = min_u64(bytes, parts[0].iov_len);

	if (result == 0 || (result < 0 && errno != EAGAIN && errno != EINTR))
		stream_end_input(stream);
	/* A short read has emptied the socket: asking again would only say so. */
	stream->readable = stream->tls ? bytes > 0 : bytes == parts[0].iov_len + parts[1].iov_len;
	stream->moved_bytes += bytes;
	stream->input_start = 0;
	stream->input_end = bytes - direct_bytes;
	advance_destination(stream, direct_bytes);
}

static void receive(struct stream *stream)
{
	uint64_t limit_bytes = stream->moved_bytes + ROUND_BYTES;

	stream->receiving = true;
	deliver(stream);
	while (stream->received && stream->readable && stream->moved_bytes < limit_bytes &&
	       !work_timer_running(&stream->pause)) {
		receive_once(stream);
		deliver(stream);
		/* Answering this much first lets the peer refill its queue while the rest is
		 * served. */
		if (stream->input_end == STREAM_INPUT_BYTES) {
			queue_round(stream);
			break;
		}
	}
	stream->receiving = false;
	if (stream->moved_bytes < limit_bytes || !stream->readable)
		return;
	/* The loop will say that there is more, unless TLS has taken it from the socket already. */
	if (stream->tls)
		queue_round(stream);
	else
		stream->readable = false;
}

static void continue_tls_handshake(struct stream *stream)
{
	int result = stream->input_ended
			     ? -1
			     : stream->tls->ops->handshake(stream->tls, &stream->tls_failure);

	stream->tls_awaits = result > 0 ? (unsigned)result : 0;
	stream->readable = result != POLLIN;
	if (result < 0)
		stream_abort(stream);
}

static void work_round(struct stream *stream)
{
	unsigned events;

	transmit(stream);
	if (stream->tls_awaits)
		continue_tls_handshake(stream);
	if (!stream->tls_awaits)
		receive(stream);
	events = stream->tls_awaits;

	/* While nothing is expected, the watch stays until input comes: most pauses are shorter. */
	if (!stream->readable && !stream->input_ended)
		events |= POLLIN;
	/* A hang-up must show while nothing is read. Beside other events it is free to watch. */
	if (!stream->has_hung_up && (events || !stream->received))
		events |= POLLRDHUP;
	if (stream_output_blocked(stream))
		events |= POLLOUT;
	if (work_watch_set(&stream->watch, events))
		stream_abort(stream);
	stream->settled(stream);
}

static void run_round(struct work_task *task)
{
	struct stream *stream = CONTAINER_OF(task, struct stream, round);

	stream->round_queued = false;
	work_round(stream);
}

static void socket_ready(struct work_watch *watch, unsigned events)
{
	struct stream *stream = CONTAINER_OF(watch, struct stream, watch);

	if (events & (POLLIN | POLLERR | POLLHUP))
		stream->readable = true;
	if (events & (POLLOUT | POLLERR | POLLHUP))
		stream->writable = true;
	if (events & (POLLRDHUP | POLLERR | POLLHUP))
		stream->has_hung_up = true;
	if (!stream->round_queued)
		work_round(stream);
}

static void pause_ended(struct work_timer *timer)
{
	queue_round(CONTAINER_OF(timer, struct stream, pause));
}

void stream_start(struct stream *stream, struct lamina_scheduler *scheduler, int fd,
		  void (*settled)(struct stream *stream))
{
	socklen_t length = sizeof(int);
	int domain = AF_UNSPEC;

	getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &domain, &length);

	/* Not the buffer: its pages cost nothing until a client fills them. */
	memset(stream, 0, offsetof(struct stream, input));
	stream->settled = settled;
	stream->scheduler = scheduler;
	stream->is_local = domain == AF_UNIX;
	stream->pause.expired = pause_ended;
	stream->watch.ready = socket_ready;
	stream->watch.fd = fd;
	stream->round.run = run_round;
	stream->writable = true;
	stream->read_ahead_bytes = STREAM_INPUT_BYTES;
	queue_round(stream);
}

void stream_expect(struct stream *stream, void *destination, size_t bytes,
		   void (*received)(struct stream *stream))
{
	assert(!stream->received);
	if (stream->input_ended) {
		queue_round(stream);
		return;
	}
	stream->destination = destination;
	stream->wanted_bytes = bytes;
	stream->received = received;
	if (!stream->receiving)
		queue_round(stream);
}

void stream_read_ahead(struct stream *stream, size_t bytes)
{
	stream->read_ahead_bytes = bytes;
}

void stream_secure(struct stream *stream, struct tls_session *tls)
{
	stream->tls = tls;
	stream->tls_awaits = POLLIN;
	if (stream->input_start < stream->input_end) {
		stream->tls_failure = "data came before it, in the clear";
		stream_abort(stream);
	}
	queue_round(stream);
}

void stream_send(struct stream *stream, struct stream_message *message)
{
	message->next = NULL;
	if (stream->first)
		stream->last->next = message;
	else
		stream->first = message;
	stream->last = message;
	if (stream->writable || stream->output_ended)
		queue_round(stream);
}

void stream_end_input(struct stream *stream)
{
	stream->input_ended = true;
	stream->received = NULL;
	queue_round(stream);
}

void stream_abort(struct stream *stream)
{
	if (!stream->input_ended || !stream->output_ended)
		shutdown(stream->watch.fd, SHUT_RDWR);
	stream->output_ended = true;
	stream_end_input(stream);
}

bool stream_output_blocked(const struct stream *stream)
{
	return stream->first && !stream->writable && !stream->output_ended;
}

bool stream_close(struct stream *stream)
{
	if (stream->first || stream->round_queued)
		return false;
	if (stream->tls)
		stream->tls->ops->end(stream->tls);
	work_timer_stop(&stream->pause);
	work_watch_set(&stream->watch, 0);
	close(stream->watch.fd);
	return true;
}
