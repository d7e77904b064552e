/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "store/rbd/cluster.h"

#include <errno.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "util/library.h"

/* clang-format off */
#define FUNCTIONS(EACH) \
	EACH(rados_conf_parse_env) EACH(rados_conf_read_file) EACH(rados_conf_set) \
	EACH(rados_connect) EACH(rados_create2) EACH(rados_ioctx_create) \
	EACH(rados_ioctx_destroy) EACH(rados_ioctx_set_namespace) EACH(rados_shutdown)
/* clang-format on */
LIBRARY_DEFINE(lib, "librados.so.2", FUNCTIONS);

/* The part of CEPH_ARGS that Ceph's tools read for themselves, and librados ignores. */
struct rbd_identity {
	char client[256];
	const char *cluster; /* NULL: the default. */
	const char *file;    /* NULL: CEPH_CONF, or else the usual places. */
};

struct rbd_attempt {
	struct work_task task;
	sem_t finished;
	struct rbd_cluster *cluster;
	const char *pool;
	const char *namespace;
	const struct remote_options *options;
	struct error *error;
	int status;
};

int rbd_cluster_error(struct error *error, int result, const char *action, const char *label)
{
	if (result == -ETIMEDOUT)
		return error_set(error, ERROR_IO,
				 "cannot %s %s: no answer in time; check the cluster, or raise "
				 "--store-timeout",
				 action, label);
	return error_set_errno(error, result, "cannot %s %s", action, label);
}

static int split_name(struct rbd_attempt *attempt, const char *name, struct error *error)
{
	struct rbd_cluster *cluster = attempt->cluster;
	const char *label = attempt->options->label;
	char *rest = cluster->parts = strdup(name + strlen("rbd:"));
	char *path;

	if (!rest)
		return error_no_memory(error);
	if (strchr(rest, ':'))
		return error_set(error, ERROR_USAGE,
				 "%s takes no settings after a colon; put them in CEPH_ARGS, or in "
				 "the file that CEPH_CONF names",
				 label);
	path = strsep(&rest, "@");
	cluster->snapshot = rest;
	attempt->pool = strsep(&path, "/");
	attempt->namespace = path && strchr(path, '/') ? strsep(&path, "/") : "";
	cluster->image = path;
	if (!attempt->pool[0] || !path || !path[0] || strchr(path, '/') || (rest && !rest[0]))
		return error_set(
			error, ERROR_USAGE,
			"%s is not of the form rbd:POOL/[NAMESPACE/]IMAGE[@SNAPSHOT]; if it "
			"is a file's name, put ./ in front",
			label);
	return 0;
}

static bool is_either(const char *word, const char *one, const char *other)
{
	return strcmp(word, one) == 0 || strcmp(word, other) == 0;
}

/* Ceph splits the variable at spaces, and knows no quotes. The result points into words. */
static struct rbd_identity read_identity(char *words)
{
	struct rbd_identity identity = {.client = "client.admin"};
	char *position;

	for (char *word = strtok_r(words, " ", &position); word;
	     word = strtok_r(NULL, " ", &position)) {
		char *value = word;
		const char *option = strsep(&value, "=");
		bool is_id = is_either(option, "--id", "--user");
		bool is_name = is_either(option, "--name", "-n");
		bool is_file = is_either(option, "--conf", "-c");

		if (!is_id && !is_name && !is_file && strcmp(option, "--cluster") != 0)
			continue;
		if (!value && !(value = strtok_r(NULL, " ", &position)))
			break;
		if (is_id || is_name)
			snprintf(identity.client, sizeof(identity.client), "%s%s",
				 is_id ? "client." : "", value);
		else if (is_file)
			identity.file = value;
		else
			identity.cluster = value;
	}
	return identity;
}

static int read_settings(rados_t *rados, const struct rbd_identity *identity, const char *label,
			 struct error *error)
{
	const char *file = identity->file ? identity->file : getenv("CEPH_CONF");
	int result = lib.rados_create2(rados, identity->cluster, identity->client, 0);

	if (result < 0)
		return error_set(error, ERROR_USAGE,
				 "%s: CEPH_ARGS names no valid client, such as client.admin",
				 label);
	/* With no file named, CEPH_ARGS may say all that is needed. */
	result = lib.rados_conf_read_file(*rados, file);
	if (result < 0 && (file || result != -ENOENT))
		return error_set_errno(error, result, "%s: cannot read Ceph's settings from %s",
				       label, file ? file : "ceph.conf");
	if (lib.rados_conf_parse_env(*rados, NULL) < 0)
		return error_set(error, ERROR_USAGE, "%s: CEPH_ARGS is not valid", label);
	return 0;
}

static int impose_settings(rados_t rados, const struct remote_options *options, struct error *error)
{
	char connect_seconds[16], request_seconds[16];
	const char *const settings[][2] = {
		{"client_mount_timeout", connect_seconds},
		{"rados_mon_op_timeout", connect_seconds},
		{"rados_osd_op_timeout", request_seconds},
		/* A write is then answered once it is durable, and reports its own failure. */
		{"rbd_cache", "false"},
		/* Workers make the calls. */
		{"rbd_non_blocking_aio", "true"},
	};

	snprintf(connect_seconds, sizeof(connect_seconds), "%u", options->connect_seconds);
	snprintf(request_seconds, sizeof(request_seconds), "%u", options->request_seconds);
	for (size_t i = 0; i < ARRAY_LENGTH(settings); i++) {
		int result = lib.rados_conf_set(rados, settings[i][0], settings[i][1]);

		if (result < 0)
			return error_set_errno(error, result, "%s: cannot set %s", options->label,
					       settings[i][0]);
	}
	return 0;
}

static int configure(rados_t *rados, const struct remote_options *options, struct error *error)
{
	const char *arguments = getenv("CEPH_ARGS");
	char *words = strdup(arguments ? arguments : "");
	struct rbd_identity identity;
	int status;

	if (!words)
		return error_no_memory(error);
	identity = read_identity(words);
	status = read_settings(rados, &identity, options->label, error);
	explicit_bzero(words, arguments ? strlen(arguments) : 0); /* It may hold --key. */
	free(words);
	return status < 0 ? -1 : impose_settings(*rados, options, error);
}

static int reach_pool(const struct rbd_attempt *attempt, struct error *error)
{
	struct rbd_cluster *cluster = attempt->cluster;
	const char *label = attempt->options->label;
	int result;

	if (lib_load(error) < 0 || configure(&cluster->rados, attempt->options, error) < 0)
		return -1;
	result = lib.rados_connect(cluster->rados);
	if (result == -ENOENT)
		return error_set(error, ERROR_UNSUPPORTED,
				 "cannot connect to the cluster of %s: its monitors or its keyring "
				 "are not known; see CEPH_CONF and CEPH_ARGS",
				 label);
	if (result < 0)
		return rbd_cluster_error(error, result, "connect to the cluster of", label);
	result = lib.rados_ioctx_create(cluster->rados, attempt->pool, &cluster->pool);
	if (result < 0)
		return rbd_cluster_error(error, result, "open the pool of", label);
	lib.rados_ioctx_set_namespace(cluster->pool, attempt->namespace);
	return 0;
}

/* On a helper thread, so that the library's threads inherit a mask that blocks every signal. */
static void run_attempt(struct work_task *task)
{
	struct rbd_attempt *attempt = CONTAINER_OF(task, struct rbd_attempt, task);

	attempt->status = reach_pool(attempt, attempt->error);
	sem_post(&attempt->finished);
}

int rbd_cluster_connect(struct rbd_cluster *cluster, struct engine *engine, const char *name,
			const struct remote_options *options, struct error *error)
{
	struct rbd_attempt attempt = {
		.task.run = run_attempt, .cluster = cluster, .options = options, .error = error};

	*cluster = (struct rbd_cluster){0};
	attempt.status = split_name(&attempt, name, error);
	if (attempt.status == 0) {
		sem_init(&attempt.finished, 0, 0);
		work_offload(engine->scheduler, &attempt.task);
		TEMP_FAILURE_RETRY(sem_wait(&attempt.finished));
		sem_destroy(&attempt.finished);
	}
	if (attempt.status < 0)
		rbd_cluster_disconnect(cluster);
	return attempt.status;
}

void rbd_cluster_disconnect(struct rbd_cluster *cluster)
{
	if (cluster->pool)
		lib.rados_ioctx_destroy(cluster->pool);
	if (cluster->rados)
		lib.rados_shutdown(cluster->rados);
	free(cluster->parts);
	*cluster = (struct rbd_cluster){0};
}
