/* SPDX-License-Identifier: GPL-2.0-or-later */
#include <errno.h>
#include <gnutls/gnutls.h>
#include <gnutls/x509.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "export/tls.h"
#include "util/library.h"

#define RECORD_BYTES 16384
/* The protocol asks for TLS 1.2 or later. Keys are exchanged with forward secrecy. */
#define PRIORITIES "-VERS-TLS1.0:-VERS-TLS1.1:-RSA:+ECDHE-PSK"

/* clang-format off */
#define FUNCTIONS(EACH) \
	EACH(gnutls_alert_send_appropriate) EACH(gnutls_bye) \
	EACH(gnutls_certificate_allocate_credentials) EACH(gnutls_certificate_free_credentials) \
	EACH(gnutls_certificate_server_set_request) EACH(gnutls_certificate_set_x509_crl_file) \
	EACH(gnutls_certificate_set_x509_key_file) EACH(gnutls_certificate_set_x509_trust_file) \
	EACH(gnutls_credentials_set) EACH(gnutls_deinit) EACH(gnutls_error_is_fatal) \
	EACH(gnutls_handshake) EACH(gnutls_init) EACH(gnutls_malloc) \
	EACH(gnutls_psk_allocate_server_credentials) EACH(gnutls_psk_free_server_credentials) \
	EACH(gnutls_psk_set_server_credentials_function) EACH(gnutls_record_get_direction) \
	EACH(gnutls_record_recv) EACH(gnutls_record_send) EACH(gnutls_session_get_ptr) \
	EACH(gnutls_session_set_ptr) EACH(gnutls_session_set_verify_cert2) \
	EACH(gnutls_set_default_priority_append) EACH(gnutls_strerror) \
	EACH(gnutls_transport_set_int2)
/* clang-format on */
LIBRARY_DEFINE(lib, "libgnutls.so.30", FUNCTIONS);

struct gnutls_state {
	struct tls_credentials base;
	struct psk *keys;
	gnutls_psk_server_credentials_t psk;
	gnutls_certificate_credentials_t certificates;
};

struct session {
	struct tls_session base;
	gnutls_session_t tls;
	bool established;
	bool input_ended;
	bool record_unsent; /* GnuTLS holds a record that the socket has not taken whole. */
	char record[RECORD_BYTES];
};

static struct session *session_of(struct tls_session *base)
{
	return CONTAINER_OF(base, struct session, base);
}

static bool would_block(ssize_t result)
{
	return result == GNUTLS_E_AGAIN || result == GNUTLS_E_INTERRUPTED;
}

static int session_handshake(struct tls_session *base, const char **why)
{
	struct session *session = session_of(base);
	int result = lib.gnutls_handshake(session->tls);

	session->established = result == 0;
	if (result == 0)
		return 0;
	if (would_block(result))
		return lib.gnutls_record_get_direction(session->tls) ? POLLOUT : POLLIN;
	if (!lib.gnutls_error_is_fatal(result))
		return POLLIN;
	lib.gnutls_alert_send_appropriate(session->tls, result);
	*why = lib.gnutls_strerror(result);
	return -1;
}

/* An end that is met after some bytes is reported by the next call. */
static ssize_t session_receive(struct tls_session *base, const struct iovec *parts, size_t count)
{
	struct session *session = session_of(base);
	size_t total_bytes = 0, part_bytes = 0;

	while (count && !session->input_ended) {
		ssize_t result;

		if (part_bytes == parts->iov_len) {
			part_bytes = 0;
			parts++;
			count--;
			continue;
		}
		result = lib.gnutls_record_recv(session->tls, (char *)parts->iov_base + part_bytes,
						parts->iov_len - part_bytes);
		if (would_block(result))
			break;
		session->input_ended = result <= 0;
		part_bytes += result > 0 ? (size_t)result : 0;
		total_bytes += result > 0 ? (size_t)result : 0;
	}
	if (total_bytes || session->input_ended)
		return (ssize_t)total_bytes;
	errno = EAGAIN;
	return -1;
}

/* The next record's worth from skip_bytes on: in place if one part has it all, else gathered. */
static struct iovec next_record(struct session *session, const struct iovec *parts, size_t count,
				size_t skip_bytes)
{
	size_t used_bytes = 0;

	for (; count && used_bytes < RECORD_BYTES; parts++, count--) {
		size_t start_bytes = min_u64(skip_bytes, parts->iov_len);
		size_t bytes = min_u64(parts->iov_len - start_bytes, RECORD_BYTES - used_bytes);

		if (bytes == RECORD_BYTES)
			return (struct iovec){(char *)parts->iov_base + start_bytes, bytes};
		memcpy(session->record + used_bytes, (char *)parts->iov_base + start_bytes, bytes);
		skip_bytes -= start_bytes;
		used_bytes += bytes;
	}
	return (struct iovec){session->record, used_bytes};
}

static ssize_t session_send(struct tls_session *base, const struct iovec *parts, size_t count)
{
	struct session *session = session_of(base);
	size_t total_bytes = 0;
	ssize_t result;

	do {
		struct iovec record = {0};

		if (!session->record_unsent) {
			record = next_record(session, parts, count, total_bytes);
			if (!record.iov_len)
				return (ssize_t)total_bytes;
		}
		result = lib.gnutls_record_send(session->tls, record.iov_base, record.iov_len);
		session->record_unsent = would_block(result);
		total_bytes += result > 0 ? (size_t)result : 0;
	} while (result > 0);

	errno = would_block(result) ? EAGAIN : EPIPE;
	return total_bytes && would_block(result) ? (ssize_t)total_bytes : -1;
}

static void session_end(struct tls_session *base)
{
	struct session *session = session_of(base);

	if (session->established)
		lib.gnutls_bye(session->tls, GNUTLS_SHUT_WR);
	lib.gnutls_deinit(session->tls);
	free(session);
}

static const struct tls_session_ops session_ops = {
	.handshake = session_handshake,
	.receive = session_receive,
	.send = session_send,
	.end = session_end,
};

static int give_key(gnutls_session_t tls, const char *user, gnutls_datum_t *key)
{
	const struct gnutls_state *credentials = lib.gnutls_session_get_ptr(tls);
	const struct psk *psk = psk_find(credentials->keys, user);

	key->data = psk ? (*lib.gnutls_malloc)(psk->key->length) : NULL;
	if (!key->data)
		return -1;
	key->size = (unsigned)psk->key->length;
	memcpy(key->data, psk->key->bytes, key->size);
	return 0;
}

static int configure(gnutls_session_t tls, struct gnutls_state *credentials)
{
	static char purpose[] = GNUTLS_KP_TLS_WWW_CLIENT;
	static gnutls_typed_vdata_st for_clients = {GNUTLS_DT_KEY_PURPOSE_OID,
						    (unsigned char *)purpose, 0};

	lib.gnutls_session_set_ptr(tls, credentials);
	if (lib.gnutls_set_default_priority_append(tls, PRIORITIES, NULL, 0))
		return -1;
	if (credentials->psk)
		return lib.gnutls_credentials_set(tls, GNUTLS_CRD_PSK, credentials->psk);
	if (!credentials->base.options.any_client) {
		lib.gnutls_certificate_server_set_request(tls, GNUTLS_CERT_REQUIRE);
		lib.gnutls_session_set_verify_cert2(tls, &for_clients, 1, 0);
	}
	return lib.gnutls_credentials_set(tls, GNUTLS_CRD_CERTIFICATE, credentials->certificates);
}

static struct tls_session *start_session(struct tls_credentials *base, int fd)
{
	struct session *session = calloc(1, sizeof(*session));

	if (!session ||
	    lib.gnutls_init(&session->tls, GNUTLS_SERVER | GNUTLS_NONBLOCK | GNUTLS_NO_SIGNAL)) {
		free(session);
		return NULL;
	}
	session->base.ops = &session_ops;
	lib.gnutls_transport_set_int2(session->tls, fd, fd);
	if (!configure(session->tls, CONTAINER_OF(base, struct gnutls_state, base)))
		return &session->base;
	session_end(&session->base);
	return NULL;
}

static int load_keys(struct gnutls_state *credentials, struct error *error)
{
	credentials->keys = psk_file_read(credentials->base.options.psk_file, error);
	if (!credentials->keys)
		return -1;
	credentials->base.first_key = credentials->keys;
	if (lib.gnutls_psk_allocate_server_credentials(&credentials->psk))
		return error_no_memory(error);
	lib.gnutls_psk_set_server_credentials_function(credentials->psk, give_key);
	return 0;
}

/* GnuTLS would say only "Error while reading file". */
static int find_file(char path[PATH_MAX], const char *folder, const char *name, struct error *error)
{
	snprintf(path, PATH_MAX, "%s/%s", folder, name);
	return access(path, R_OK) ? error_set_errno(error, errno, "cannot read %s", path) : 0;
}

/* Takes how many certificates or lists the file gave, or an error of GnuTLS. */
static int check_loaded(int result, const char *path, struct error *error)
{
	if (result > 0)
		return 0;
	return error_set(error, ERROR_UNSUPPORTED, "cannot use %s: %s", path,
			 result ? lib.gnutls_strerror(result) : "it holds nothing in PEM form");
}

static int load_authority(gnutls_certificate_credentials_t certificates, const char *folder,
			  struct error *error)
{
	char path[PATH_MAX];

	if (find_file(path, folder, "ca-cert.pem", error) ||
	    check_loaded(lib.gnutls_certificate_set_x509_trust_file(certificates, path,
								    GNUTLS_X509_FMT_PEM),
			 path, error))
		return error_prefix(error,
				    "clients are checked against their authority's certificate");
	/* The list is optional, but a link that leads nowhere must not let revoked clients in. */
	if (find_file(path, folder, "ca-crl.pem", error))
		return lstat(path, &(struct stat){0}) && errno == ENOENT ? 0 : -1;
	return check_loaded(
		lib.gnutls_certificate_set_x509_crl_file(certificates, path, GNUTLS_X509_FMT_PEM),
		path, error);
}

static int load_certificates(struct gnutls_state *credentials, struct error *error)
{
	const struct tls_options *options = &credentials->base.options;
	char certificate[PATH_MAX], key[PATH_MAX];
	int result;

	if (lib.gnutls_certificate_allocate_credentials(&credentials->certificates))
		return error_no_memory(error);
	if (find_file(certificate, options->certificates, "server-cert.pem", error) ||
	    find_file(key, options->certificates, "server-key.pem", error))
		return -1;
	result = lib.gnutls_certificate_set_x509_key_file(credentials->certificates, certificate,
							  key, GNUTLS_X509_FMT_PEM);
	if (result < 0)
		return error_set(error, ERROR_UNSUPPORTED, "cannot use %s with %s: %s", certificate,
				 key, lib.gnutls_strerror(result));
	return options->any_client
		       ? 0
		       : load_authority(credentials->certificates, options->certificates, error);
}

static void destroy_credentials(struct tls_credentials *base)
{
	struct gnutls_state *credentials = CONTAINER_OF(base, struct gnutls_state, base);

	if (credentials->psk)
		lib.gnutls_psk_free_server_credentials(credentials->psk);
	if (credentials->certificates)
		lib.gnutls_certificate_free_credentials(credentials->certificates);
	psk_free(credentials->keys);
	free(credentials);
}

struct tls_credentials *tls_credentials_load(const struct tls_options *options, struct error *error)
{
	struct gnutls_state *credentials;

	if (lib_load(error))
		return NULL;
	credentials = calloc(1, sizeof(*credentials));
	if (!credentials) {
		error_no_memory(error);
		return NULL;
	}
	credentials->base.options = *options;
	credentials->base.start = start_session;
	credentials->base.destroy = destroy_credentials;
	if (!(options->psk_file ? load_keys(credentials, error)
				: load_certificates(credentials, error)))
		return &credentials->base;
	destroy_credentials(&credentials->base);
	return NULL;
}
