// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

/*
 * Usage: info_load
 *
 * Reads what rds-info reads, and the connections in netlink and in debugfs,
 * until its input ends. Prints how many times.
 */

#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include <linux/genetlink.h>
#include <linux/rds.h>

#include "../../../include/uapi/rust_ib_netlink.h"

#define REST_MS 200

static const int tables[] = { RDS_INFO_COUNTERS, RDS_INFO_CONNECTIONS, RDS_INFO_IB_CONNECTIONS,
			      RDS6_INFO_IB_CONNECTIONS };

/* Returns the family's number, if a reply has it. An injected failure may cut the replies short. */
static int ask(int family, int command, int flags, const char *name)
{
	struct {
		struct nlmsghdr header;
		struct genlmsghdr generic;
		struct nlattr attribute;
		char name[GENL_NAMSIZ];
	} request = {
		{ name ? sizeof(request) : NLMSG_LENGTH(GENL_HDRLEN), family, NLM_F_REQUEST | flags },
		{ command, RUST_IB_FAMILY_VERSION },
		{ NLA_HDRLEN + GENL_NAMSIZ, CTRL_ATTR_FAMILY_NAME },
	};
	static struct nlmsghdr replies[1024];
	int sock = socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK, NETLINK_GENERIC), found = 0;

	strncpy(request.name, name ?: "", GENL_NAMSIZ - 1);
	send(sock, &request, request.header.nlmsg_len, 0);
	while (recv(sock, replies, sizeof(replies), 0) > 0) {
		struct nlattr *it = NLMSG_DATA(replies) + GENL_HDRLEN;

		if (replies->nlmsg_type != GENL_ID_CTRL)
			continue;
		while (it->nla_type != CTRL_ATTR_FAMILY_ID)
			it = (void *)it + NLA_ALIGN(it->nla_len);
		found = *(__u16 *)(it + 1);
	}
	close(sock);
	return found;
}

int main(void)
{
	struct pollfd input = { .fd = STDIN_FILENO, .events = POLLIN };
	int sock = socket(AF_RDS, SOCK_SEQPACKET, 0);
	static char records[8192];
	int family = 0;
	long rounds;

	for (rounds = 0; !poll(&input, 1, REST_MS); rounds++) {
		int file = open("/sys/kernel/debug/rust_ib/connections", O_RDONLY);

		if (read(file, records, sizeof(records)) < 0 && errno != ENOMEM)
			err(1, "debugfs");
		close(file);
		family = family ?: ask(GENL_ID_CTRL, CTRL_CMD_GETFAMILY, 0, RUST_IB_FAMILY_NAME);
		if (family)
			ask(family, RUST_IB_CMD_CONN_GET, NLM_F_DUMP, NULL);
		for (size_t at = 0; at < sizeof(tables) / sizeof(*tables); at++) {
			socklen_t length = sizeof(records);

			if (getsockopt(sock, SOL_RDS, tables[at], records, &length) < 0)
				err(1, "table %d", tables[at]);
		}
	}
	printf("%ld\n", rounds);
	return 0;
}
