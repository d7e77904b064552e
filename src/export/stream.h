/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * A connected socket, for a protocol that says how many bytes it needs next. Small reads and writes
 * are batched into few system calls, and large ones go straight to and from their buffers.
 *
 * A stream belongs to the worker that started it: every call is made there. No callback runs
 * inside a call.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/uio.h>

#include "export/tls.h"
#include "work/loop.h"

#define STREAM_INPUT_BYTES 65536

struct stream_message {
	struct iovec parts[2]; /* Not both empty. Used up as they are sent. */
	/* Runs once: when the kernel has all of it, or when it is clear that it cannot be sent. */
	void (*released)(struct stream_message *message);
	struct stream_message *next;
};

struct stream {
	/* Ends each round of the stream's work. The only place to close it from. */
	void (*settled)(struct stream *stream);

	/* For the owner to read. */
	bool input_ended; /* What is expected will never come. */
	bool output_ended;
	bool has_hung_up; /* The peer sends no more, though some of it may be unread. */
	uint64_t moved_bytes;
	struct tls_session *tls;
	const char *tls_failure; /* Why its handshake failed, if it did. */

	struct lamina_scheduler *scheduler;
	struct work_watch watch;
	struct work_task round;
	bool round_queued;
	bool receiving;
	unsigned tls_awaits;	 /* While its handshake lasts: the event that it waits for. */
	bool readable, writable; /* As far as is known. */

	bool is_local; /* Only then can it be seen how far the peer has read. */
	unsigned unpaced_sends;
	uint64_t pause_ns;
	struct work_timer pause;

	void (*received)(struct stream *stream); /* NULL while nothing is expected. */
	char *destination;
	size_t wanted_bytes;
	size_t read_ahead_bytes;
	size_t input_start, input_end;

	struct stream_message *first, *last;
	char input[STREAM_INPUT_BYTES];
};

/* Takes over a non-blocking socket. */
void stream_start(struct stream *stream, struct lamina_scheduler *scheduler, int fd,
		  void (*settled)(struct stream *stream));

/* Calls received once that many bytes are in destination; a NULL destination drops them. One at a
 * time. */
void stream_expect(struct stream *stream, void *destination, size_t bytes,
		   void (*received)(struct stream *stream));

/*
 * How far to read beyond what is expected, at most STREAM_INPUT_BYTES. Reading ahead saves system
 * calls between small messages, and costs a copy of whatever it takes from a large one.
 */
void stream_read_ahead(struct stream *stream, size_t bytes);

/*
 * Takes over the session, for all that follows. Nothing may be queued or expected. Input that has
 * been read already came in the clear, from who knows whom, and aborts the stream.
 */
void stream_secure(struct stream *stream, struct tls_session *tls);

/* Messages go out in order, at the end of the worker's current batch. */
void stream_send(struct stream *stream, struct stream_message *message);

/* Each leads to a round. Aborting ends both directions, and releases the unsent messages. */
void stream_end_input(struct stream *stream);
void stream_abort(struct stream *stream);

/* Whether it is held up by a peer that does not read. */
bool stream_output_blocked(const struct stream *stream);

/* From settled. Closes the socket and returns true, unless there is output or a round to come. */
bool stream_close(struct stream *stream);
