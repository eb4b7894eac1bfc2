// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

/*
 * Usage: mad_load [GID]
 *
 * Keeps requests going on the first port's MAD device until its input ends, and
 * checks that each completes exactly once. They are SMPs to the neighbouring
 * switch, or on RoCE vendor MADs to GID. When the adapter goes, it waits for the
 * next. A line of input ends it too, after a round that must all be answered.
 * Prints how many were answered.
 */

#include <arpa/inet.h>
#include <glob.h>

#include "mad_calls.h"

#define WINDOW 4
#define TIMEOUT_MS 300
#define REST_MS 100

static long answered;
static int retries = 1;

static int input_has_ended(void)
{
	return events(STDIN_FILENO, POLLIN, REST_MS);
}

static struct record question(int id, const char *gid, uint32_t number)
{
	struct record record = gid ? request(id, VENDOR, 0, number, 0) : node_info(id, 1, number);

	record.header.timeout_ms = TIMEOUT_MS;
	record.header.retries = retries;
	if (gid) {
		CHECK(inet_pton(AF_INET6, gid, record.header.gid) == 1);
		record.header.grh_present = 1;
		record.header.hop_limit = 64;
	}
	return record;
}

/* Returns 0 if the adapter has gone. */
static int converse(int file, int id, const char *gid, uint32_t first)
{
	long long failed = counter(file, "send_failed");
	unsigned int pending = 0;

	for (int at = 0; at < WINDOW; at++) {
		struct record record = question(id, gid, first + at);

		/* Without memory or a route it is refused, and must then never complete. */
		if (write(file, &record, sizeof(record)) > 0)
			pending |= 1 << at;
	}
	for (int waited = 0; pending;) {
		int happened = events(file, POLLIN, TIMEOUT_MS);
		struct record record;
		uint32_t at;

		if (!happened) {
			if (counter(file, "send_failed") - failed == __builtin_popcount(pending))
				break;
			CHECK((waited += TIMEOUT_MS) < PATIENCE_MS);
			continue;
		}
		if (read(file, &record, sizeof(record)) < 0) {
			CHECK(errno == EIO);
			return 0;
		}
		at = transaction_of(record) - first;
		CHECK(at < WINDOW && pending & 1 << at);
		pending &= ~(1 << at);
		answered += !record.header.status;
	}
	return !(events(file, POLLIN, 0) & POLLERR);
}

static int open_first_port(void)
{
	glob_t found;
	int file;

	if (glob("/dev/infiniband/rust_umad*", 0, NULL, &found))
		return -1;
	file = open(found.gl_pathv[0], O_RDWR);
	globfree(&found);
	return file;
}

static void insist(const char *gid, uint32_t first)
{
	long before = answered;
	int file = open_first_port();

	retries = PATIENCE_MS / TIMEOUT_MS;
	converse(file, agent(file, gid ? VENDOR : DIRECTED_ROUTE, 0, 0), gid, first);
	CHECK(answered == before + WINDOW);
}

int main(int argc, char **argv)
{
	const char *gid = argv[1];
	uint32_t number = 0;

	while (!input_has_ended()) {
		int file = open_first_port();
		int id = try_agent(file, gid ? VENDOR : DIRECTED_ROUTE, 0, 0, 0);

		while (id >= 0 && converse(file, id, gid, number += WINDOW) && !input_has_ended())
			;
		close(file);
	}
	if (getchar() != EOF)
		insist(gid, number + WINDOW);
	printf("%ld\n", answered);
	return 0;
}
