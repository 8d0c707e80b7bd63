/* SPDX-License-Identifier: BSD-2-Clause */
#include "test/model/hosts.h"

#include <err.h>
#include <fcntl.h>
#include <sched.h>
#include <sys/time.h>
#include <unistd.h>

struct sockaddr_in host_address(int host, uint16_t port)
{
	return (struct sockaddr_in){
		.sin_family = AF_INET,
		.sin_port = htons(port),
		.sin_addr.s_addr = htonl(10 << 24 | 77 << 16 | host),
	};
}

int open_bound(int host, uint16_t port)
{
	struct sockaddr_in address = host_address(host, port);
	struct timeval patience = { .tv_sec = 10 };
	int sock = socket(AF_INET, SOCK_DGRAM, 0);

	if (bind(sock, (struct sockaddr *)&address, sizeof(address)) ||
	    setsockopt(sock, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience)))
		err(1, "port %u on host %d", port, host);
	return sock;
}

static void enter(const char *host)
{
	int fd = open(host, O_RDONLY);

	if (fd < 0 || setns(fd, CLONE_NEWNET))
		err(1, "%s", host);
	close(fd);
}

int open_peer(uint16_t port, uint16_t port_on_host_1)
{
	struct sockaddr_in destination = host_address(1, port_on_host_1);
	int sock;

	enter("/run/netns/h2");
	sock = open_bound(2, port);
	if (connect(sock, (struct sockaddr *)&destination, sizeof(destination)))
		err(1, "connect");
	enter("/run/netns/h1");
	return sock;
}
