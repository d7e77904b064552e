/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The graph: what a volume is made of, whatever the user typed. A node is only a description until
 * graph_open makes a device of it. Nothing here is for a worker.
 */
#pragma once

#include <sys/stat.h>

#include "store/store.h"
#include "target/target.h"

enum node_kind {
	NODE_STORE, /* A file, a block device or a disk elsewhere. It has no inputs. */
	NODE_LINE,  /* A target, its parameters and its inputs. */
	NODE_TABLE, /* Its inputs end to end. Each is a line that nothing else uses. */
};

struct node {
	enum node_kind kind;
	unsigned line_number; /* Where the text of a table has it, or 0. */
	struct line line;     /* Of a table, only the size and the inputs. Of a store, the size. */
	struct node_store *store;

	/* Optional, and for whoever makes the node to set. */
	const char *name;	/* For messages. By default, that of the first input. */
	const char *table_name; /* What `lamina table` calls it. By default, its target. */
	const char *label;	/* Of a partition: the name that its table gives it. */
	const char *identity;	/* What tells it from other volumes, such as a UUID. No secret. */
	const char *unwritable; /* Why writing is not safe. The device is then read-only. */
	const struct partition_site *partition; /* If it is one: its disk, and its entry there. */

	/* The graph's own. */
	struct device *device; /* Adapted. NULL until it is open. */
	struct node *padded;   /* While salvaging: what stands in for it where it is too short. */
	unsigned visit;	       /* Of the last walk that met it. */
	unsigned index;	       /* In that walk's list. */
	bool is_checked;
	bool is_lost; /* Its check, or that of a node below, found damage beyond repair. */
};

/* What a store's bytes are to the image that it is named after. */
enum store_origin {
	STORE_AS_NAMED,
	STORE_PIPED,	    /* A copy, in a file that has no name. */
	STORE_UNPACKED,	    /* The same, without the compression. */
	STORE_IN_CONTAINER, /* The disk that it holds. */
};

struct node_store {
	enum store_origin origin;
	int fd;			 /* Of its file while that is open, or -1. */
	struct node *contents;	 /* The disk in it, once it has been opened as a container. */
	struct node *next_piece; /* If that container is split over several images. */
	const char *image; /* As it was given. It may hold a secret, which the node's name lacks. */
	struct store_options options;
	struct stat file;  /* Of a path, once it is open. */
	struct node *same; /* Another node that had opened the same file. */
	struct node *next; /* The one that was made before it. */
	bool is_held_back; /* It is writable, but shown as read-only while the graph looks. */
};

struct graph {
	struct target_context context;
	struct arena arena; /* For nodes, and all that they point to. */

	/* For whoever owns the graph to set, before anything is opened. */
	bool read_only;
	unsigned store_timeout_seconds;
	struct stat input, output; /* Files that data comes from and goes to, which no store is. */

	struct node *stores;
	bool has_used_keys; /* A line with a key has been opened. */

	/* Private. */
	struct arena keys;
	struct graph_device *newest_device;
	struct graph_owner *owners;
	unsigned visit;
	bool is_looking;
};

/* The engine and the hooks outlive it. */
void graph_init(struct graph *graph, struct engine *engine, const struct hooks *hooks);

/* From the top down, and without a flush. */
int graph_close_devices(struct graph *graph, struct error *error);

/* Once no device is open. */
void graph_free(struct graph *graph);

/* Making nodes. */

/* The name outlives the graph. The store is read-only if the graph is, whatever is asked here. */
struct node *graph_add_store(struct graph *graph, const char *image, bool read_only,
			     struct error *error);

/* A store that is open already, as an adapted device, which this takes over. NULL passes through.
 */
struct node *graph_adopt_store(struct graph *graph, const char *image, struct device *device,
			       struct error *error);

/* The same for a device that stays its owner's, and outlives the graph's devices. */
struct node *graph_borrow_store(struct graph *graph, struct device *device, struct error *error);

/* The caller fills the parameters and the inputs, which start zeroed. */
struct node *graph_add_line(struct graph *graph, const struct target *target, uint64_t size_bytes,
			    unsigned input_count, struct error *error);

struct node *graph_add_linear(struct graph *graph, struct node *input, uint64_t offset_bytes,
			      uint64_t size_bytes, struct error *error);

/* Room for that many lines, which node_append adds in order. */
struct node *graph_add_table(struct graph *graph, unsigned line_count, struct error *error);
void node_append(struct node *table, struct node *line);

/* Takes over a key, until graph_forget_keys. Returns it. NULL passes through. */
struct secret *graph_keep_key(struct graph *graph, struct secret *key, struct error *error);

/* No line that has a key can be opened or printed after this. */
void graph_forget_keys(struct graph *graph);

/* Opening them. */

/* Opens what it needs first. The result is adapted, and stays the graph's. */
struct device *graph_open(struct graph *graph, struct node *node, struct error *error);

/* Opens only what a line or a table needs, and checks that its ranges are there. */
int graph_open_inputs(struct graph *graph, struct node *node, struct error *error);

/*
 * While the graph looks, every device that it opens is read-only, so nothing is recovered on the
 * disk. Either call closes all devices but the stores, which keep their locks.
 */
int graph_look(struct graph *graph, bool is_looking, struct error *error);

/* Flushes every open device that is writable, from the top down. */
int graph_flush(struct graph *graph, struct error *error);

/*
 * Lengthens an open store, durably, if it is a regular file. The node gets a new device, and those
 * that were open already keep the old one. A smaller size only undoes that. If there is an
 * ending, the file grows by one write of those last bytes, so that no crash comes between the two.
 */
int graph_resize_store(struct graph *graph, struct node *node, uint64_t size_bytes,
		       const void *ending, size_t ending_bytes, struct error *error);

/* Whether an open store is of a kind that the next call can lengthen. */
bool graph_can_grow_store(struct node *node);

/* Lengthens it in place, durably, while no device is open on top of it. It needs no path. */
int graph_grow_store(struct node *node, uint64_t size_bytes, struct error *error);

/* The node itself, unless it is an open store that another had opened first. */
static inline struct node *node_resolve(struct node *node)
{
	return node->store && node->store->same ? node->store->same : node;
}

/* For a node that has been opened, or whose inputs have. */
const char *node_name(const struct node *node);

/* That name, without folders and from its first dot on. It is cut to fit. */
void node_stem(const struct node *node, char *stem, size_t stem_bytes);

/* Puts the node's place in the text of a table in front of the message, if it has one. Gives -1. */
int node_blame(const struct node *node, struct error *error);
