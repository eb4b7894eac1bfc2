// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

/*
 * Preloaded into qperf's server, which names the TCP port of an RDS test before
 * it listens there. A client that got there first would be refused.
 */

#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

int bind(int sock, const struct sockaddr *address, socklen_t length)
{
	socklen_t size = sizeof(int);
	int type;

	if (syscall(SYS_bind, sock, address, length) ||
	    getsockopt(sock, SOL_SOCKET, SO_TYPE, &type, &size))
		return -1;
	return type == SOCK_STREAM ? listen(sock, 1) : 0;
}
