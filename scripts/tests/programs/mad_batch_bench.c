// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
/*
 * Usage: mad_batch_bench WINDOW COUNT
 *
 * Does what mad_bench does, with rust_ib's batches.
 */

#include "../../../include/uapi/rust_ib_mad.h"
#include "mad_calls.h"

#define PORT 1
#define NODE_TYPE_OFFSET 2
#define NODE_TYPE_SWITCH 2

static struct record records[RUST_IB_MAD_BATCH_MAX];

static int move(int file, unsigned long command, int count)
{
	struct rust_ib_mad_batch batch = { (uintptr_t)records, sizeof(records), count };

	return ioctl(file, command, &batch);
}

int main(int argc, char **argv)
{
	int window = argc == 3 ? atoi(argv[1]) : 0;
	int count = argc == 3 ? atoi(argv[2]) : 0;
	int file, id;

	if (count < 1 || window < 1 || window > RUST_IB_MAD_BATCH_MAX)
		errx(2, "usage: mad_batch_bench WINDOW COUNT");
	family = "rust_umad";
	file = open_port(PORT, 0);
	id = agent(file, DIRECTED_ROUTE, 0, 0);

	for (int sent = 0, answered = 0; answered < count;) {
		int ready = 0;

		while (sent < count && sent - answered < window)
			records[ready++] = node_info(id, PORT, sent++);
		CHECK(!ready || move(file, RUST_IB_MAD_SEND_BATCH, ready) == ready);
		CHECK((ready = move(file, RUST_IB_MAD_RECEIVE_BATCH, window)) > 0);
		for (struct record *answer = records; ready--; answer++, answered++)
			CHECK(!answer->header.status && be32toh(answer->mad.transaction) == answered &&
			      answer->mad.data[NODE_TYPE_OFFSET] == NODE_TYPE_SWITCH);
	}
	return 0;
}
