/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "export/listener.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <netdb.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "export/peer.h"

/* Where libnbd puts the socket of a server that it starts for itself. */
#define LIBNBD_SOCKET_PREFIX "/tmp/libnbd"

#define SOCKET_TYPE (SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC)
#define PORT_MAX 65535

static bool is_abandoned(const struct sockaddr_un *address)
{
	int fd = socket(AF_UNIX, SOCKET_TYPE, 0);
	bool abandoned = fd >= 0 &&
			 connect(fd, (const struct sockaddr *)address, sizeof(*address)) &&
			 errno == ECONNREFUSED;

	if (fd >= 0)
		close(fd);
	return abandoned;
}

static int clear_path(const struct sockaddr_un *address, struct error *error)
{
	const char *path = address->sun_path;
	struct stat status;

	if (lstat(path, &status))
		return 0;
	if (!S_ISSOCK(status.st_mode))
		return error_set(error, ERROR_USAGE,
				 "%s exists and is not a socket; choose another path", path);
	if (!is_abandoned(address))
		return error_set(error, ERROR_BUSY,
				 "the socket %s is in use; stop its server or choose another path",
				 path);
	return unlink(path) ? error_set_errno(error, errno, "cannot remove the old socket %s", path)
			    : 0;
}

/*
 * Scripts wait for the path and then connect, so the socket listens under a neighbouring name
 * first. Only a path within a few bytes of the limit leaves no room for that.
 */
static int listen_at(int fd, const struct sockaddr_un *address)
{
	struct sockaddr_un early = *address;
	int length = snprintf(early.sun_path, sizeof(early.sun_path), "%s.%x", address->sun_path,
			      (unsigned)getpid());
	bool renames = (size_t)length < sizeof(early.sun_path) && access(early.sun_path, F_OK);
	int code = 0;

	if (!renames)
		early = *address;
	if (fchmod(fd, S_IRUSR | S_IWUSR) || bind(fd, (struct sockaddr *)&early, sizeof(early)))
		return errno;
	if (listen(fd, SOMAXCONN) || (renames && link(early.sun_path, address->sun_path)))
		code = errno == EEXIST ? EADDRINUSE : errno;
	if (renames || code)
		unlink(early.sun_path);
	return code;
}

int listener_check_unix(const char *path, struct error *error)
{
	struct sockaddr_un address = {.sun_family = AF_UNIX};
	size_t length = strlen(path);

	if (length == 0 || length >= sizeof(address.sun_path))
		return error_set(error, ERROR_USAGE,
				 "a socket's path takes 1 to %zu bytes, not %zu: %s",
				 sizeof(address.sun_path) - 1, length, path);
	memcpy(address.sun_path, path, length + 1);
	if (clear_path(&address, error))
		return -1;
	if (access(dirname(address.sun_path), W_OK | X_OK))
		return error_set_errno(error, errno, "cannot listen on %s", path);
	return 0;
}

static int open_unix(struct listener *listener, const char *path, struct error *error)
{
	struct sockaddr_un address = {.sun_family = AF_UNIX};
	struct stat status;
	int code;

	if (listener_check_unix(path, error))
		return -1;
	snprintf(address.sun_path, sizeof(address.sun_path), "%s", path);
	listener->path = strdup(path);
	if (!listener->path)
		return error_no_memory(error);

	listener->fds[0] = socket(AF_UNIX, SOCKET_TYPE, 0);
	if (listener->fds[0] < 0)
		return error_set_errno(error, errno, "cannot make a socket");
	listener->count = 1;
	code = listen_at(listener->fds[0], &address);
	if (code || lstat(path, &status))
		return error_set_errno(error, code ? code : errno, "cannot listen on %s", path);
	listener->path_device = status.st_dev;
	listener->path_inode = status.st_ino;
	return 0;
}

/* Cuts text, in place, into a host without brackets and a port. */
static int parse_address(char *text, char **host, in_port_t *port)
{
	char *colon = strrchr(text, ':');
	unsigned long number;
	char *end;

	if (!colon || colon == text || colon[1] < '0' || colon[1] > '9')
		return -1;
	number = strtoul(colon + 1, &end, 10);
	if (*end || number > PORT_MAX)
		return -1;
	*port = htons((uint16_t)number);
	*colon = '\0';
	*host = text;
	if (text[0] != '[' || colon[-1] != ']')
		return strchr(text, ':') ? -1 : 0;
	colon[-1] = '\0';
	*host = text + 1;
	return 0;
}

static bool is_loopback(const void *address)
{
	sa_family_t family = ((const struct sockaddr *)address)->sa_family;

	if (family == AF_INET6) {
		const struct in6_addr *v6 = &((const struct sockaddr_in6 *)address)->sin6_addr;

		return IN6_IS_ADDR_LOOPBACK(v6) ||
		       (IN6_IS_ADDR_V4MAPPED(v6) && v6->s6_addr[12] == IN_LOOPBACKNET);
	}
	return family == AF_INET &&
	       ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr) >> IN_CLASSA_NSHIFT ==
		       IN_LOOPBACKNET;
}

static int check_reach(const void *address, const char *name, struct error *error)
{
	if (is_loopback(address))
		return 0;
	return error_set(
		error, ERROR_USAGE,
		"%s is not a loopback address: whoever reaches it could use the volume, with "
		"no key and in the clear; add --tls-psk or --tls-certificates, or else --insecure",
		name);
}

static int check_users(struct listener *listener, int fd, struct error *error)
{
	listener->judge_fd = peer_open_judge(fd, error);
	listener->checks_users = listener->judge_fd >= 0;
	if (listener->checks_users)
		return 0;
	return error_prefix(error,
			    "cannot keep other users out, so use --socket, TLS or --insecure");
}

static bool is_repeat(const struct addrinfo *first, const struct addrinfo *info)
{
	for (; first != info; first = first->ai_next)
		if (first->ai_addrlen == info->ai_addrlen &&
		    !memcmp(first->ai_addr, info->ai_addr, info->ai_addrlen))
			return true;
	return false;
}

/* Returns the socket, or a negative errno. A port of 0 is replaced by the one that was picked. */
static int listen_on(const struct addrinfo *info, in_port_t *port)
{
	union {
		struct sockaddr any;
		struct sockaddr_in v4;
		struct sockaddr_in6 v6;
	} address;
	in_port_t *field =
		info->ai_family == AF_INET6 ? &address.v6.sin6_port : &address.v4.sin_port;
	socklen_t length = info->ai_addrlen;
	int fd = socket(info->ai_family, SOCKET_TYPE, 0);
	int on = 1;

	if (fd < 0)
		return -errno;
	memcpy(&address, info->ai_addr, length);
	*field = *port;
	if (setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) ||
	    bind(fd, &address.any, length) || listen(fd, SOMAXCONN) ||
	    getsockname(fd, &address.any, &length)) {
		int code = errno;

		close(fd);
		return -code;
	}
	*port = *field;
	return fd;
}

/* Returns 0 or a negative errno. Skips addresses that this host lacks, as ::1 without IPv6. */
static int listen_on_all(struct listener *listener, const struct addrinfo *list, in_port_t *port)
{
	int fd = -EADDRNOTAVAIL;

	for (const struct addrinfo *info = list; info && listener->count < LISTENER_SOCKETS_MAX;
	     info = info->ai_next) {
		if (is_repeat(list, info))
			continue;
		fd = listen_on(info, port);
		if (fd >= 0)
			listener->fds[listener->count++] = fd;
		else if (fd != -EADDRNOTAVAIL && fd != -EAFNOSUPPORT)
			return fd;
	}
	return listener->count ? 0 : fd;
}

/* The caller frees the list, if it was set, after a failure too. */
static int resolve(const char *address, bool insecure, struct addrinfo **list, in_port_t *port,
		   struct error *error)
{
	const struct addrinfo hints = {.ai_socktype = SOCK_STREAM};
	char text[NI_MAXHOST];
	char *host;
	int status;

	if ((size_t)snprintf(text, sizeof(text), "%s", address) >= sizeof(text) ||
	    parse_address(text, &host, port))
		return error_set(error, ERROR_USAGE,
				 "\"%s\" is not HOST:PORT, such as 127.0.0.1:10809 or [::1]:10809",
				 address);
	status = getaddrinfo(host, NULL, &hints, list);
	if (status)
		return error_set(error, ERROR_UNSUPPORTED, "cannot find the host %s: %s", host,
				 gai_strerror(status));
	for (const struct addrinfo *info = *list; info && !insecure && !status;
	     info = info->ai_next)
		status = check_reach(info->ai_addr, host, error);
	return status;
}

int listener_check_tcp(const char *address, bool insecure, struct error *error)
{
	struct addrinfo *list = NULL;
	in_port_t port;
	int status = resolve(address, insecure, &list, &port, error);

	if (list)
		freeaddrinfo(list);
	return status;
}

static int open_tcp(struct listener *listener, const char *address, bool insecure,
		    struct error *error)
{
	struct addrinfo *list = NULL;
	in_port_t port;
	int status = resolve(address, insecure, &list, &port, error);

	listener->is_tcp = true;
	if (!status && (status = listen_on_all(listener, list, &port)))
		status = error_set_errno(error, status, "cannot listen on %s", address);
	if (list)
		freeaddrinfo(list);
	if (!status && !insecure)
		status = check_users(listener, listener->fds[0], error);

	if (!status && asprintf(&listener->address, "%.*s:%u",
				(int)(strrchr(address, ':') - address), address, ntohs(port)) < 0) {
		listener->address = NULL;
		return error_no_memory(error);
	}
	return status;
}

static bool is_made_by_libnbd(const void *address)
{
	const struct sockaddr_un *local = address;

	return local->sun_family == AF_UNIX &&
	       strncmp(local->sun_path, LIBNBD_SOCKET_PREFIX, strlen(LIBNBD_SOCKET_PREFIX)) == 0;
}

/* It has no file, and so no permissions. */
static bool is_abstract(const void *address)
{
	const struct sockaddr_un *local = address;

	return local->sun_family == AF_UNIX && !local->sun_path[0];
}

static int adopt(struct listener *listener, int fd, bool insecure, struct error *error)
{
	struct sockaddr_storage address = {0};
	socklen_t length = sizeof(address);
	int listens = 0, type = 0;

	getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &(socklen_t){sizeof(int)});
	getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof(int)});
	if (!listens || type != SOCK_STREAM ||
	    getsockname(fd, (struct sockaddr *)&address, &length))
		return error_set(
			error, ERROR_USAGE,
			"descriptor %d is not a listening stream socket; a socket unit needs "
			"ListenStream= and Accept=no",
			fd);
	listener->is_tcp = address.ss_family == AF_INET || address.ss_family == AF_INET6;
	if (address.ss_family != AF_UNIX && !insecure &&
	    check_reach(&address, "the inherited socket's address", error))
		return -1;
	if ((listener->is_tcp || is_abstract(&address)) && !insecure &&
	    check_users(listener, fd, error))
		return -1;
	if (fcntl(fd, F_SETFD, FD_CLOEXEC) || fcntl(fd, F_SETFL, O_NONBLOCK))
		return error_set_errno(error, errno, "cannot take over descriptor %d", fd);
	listener->has_one_client = is_made_by_libnbd(&address);
	listener->fds[listener->count++] = fd;
	return 0;
}

static struct listener *kept_unless(int status, struct listener *listener)
{
	if (!status)
		return listener;
	listener_close(listener);
	return NULL;
}

struct listener *listener_open_unix(const char *path, struct error *error)
{
	struct listener *listener = calloc(1, sizeof(*listener));

	return kept_unless(listener ? open_unix(listener, path, error) : error_no_memory(error),
			   listener);
}

struct listener *listener_open_tcp(const char *address, bool insecure, struct error *error)
{
	struct listener *listener = calloc(1, sizeof(*listener));

	return kept_unless(listener ? open_tcp(listener, address, insecure, error)
				    : error_no_memory(error),
			   listener);
}

struct listener *listener_adopt(int fd, bool insecure, struct error *error)
{
	struct listener *listener = calloc(1, sizeof(*listener));

	return kept_unless(listener ? adopt(listener, fd, insecure, error) : error_no_memory(error),
			   listener);
}

void listener_close(struct listener *listener)
{
	struct stat status;

	if (!listener)
		return;
	/* Someone else may have put a file of their own there since. */
	if (listener->path_inode && !lstat(listener->path, &status) &&
	    status.st_dev == listener->path_device && status.st_ino == listener->path_inode)
		unlink(listener->path);
	for (unsigned i = 0; i < listener->count; i++)
		close(listener->fds[i]);
	if (listener->checks_users)
		close(listener->judge_fd);
	free(listener->path);
	free(listener->address);
	free(listener);
}
