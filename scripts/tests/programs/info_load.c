// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

/*
 * Usage: info_load
 *
 * Reads what rds-info reads, and the connections in debugfs, until its input
 * ends. Prints how many times.
 */

#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#include <linux/rds.h>

#define REST_MS 200

static const int tables[] = { RDS_INFO_COUNTERS, RDS_INFO_CONNECTIONS, RDS_INFO_IB_CONNECTIONS,
			      RDS6_INFO_IB_CONNECTIONS };

int main(void)
{
	struct pollfd input = { .fd = STDIN_FILENO, .events = POLLIN };
	int sock = socket(AF_RDS, SOCK_SEQPACKET, 0);
	static char records[8192];
	long rounds;

	for (rounds = 0; !poll(&input, 1, REST_MS); rounds++) {
		int file = open("/sys/kernel/debug/rust_ib/connections", O_RDONLY);

		if (read(file, records, sizeof(records)) < 0 && errno != ENOMEM)
			err(1, "debugfs");
		close(file);
		for (size_t at = 0; at < sizeof(tables) / sizeof(*tables); at++) {
			socklen_t length = sizeof(records);

			if (getsockopt(sock, SOL_RDS, tables[at], records, &length) < 0)
				err(1, "table %d", tables[at]);
		}
	}
	printf("%ld\n", rounds);
	return 0;
}
