// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

/*
 * Usage: wild_calls SEED COUNT NODE...
 *
 * Makes COUNT arbitrary reads, writes and ioctls on the nodes, with lengths and
 * pointers at the edges. Prints how many succeeded and how many were refused.
 */

#include <sys/mman.h>
#include <sys/syscall.h>

#include "../../../include/uapi/rdma/mlx4_exp_abi.h"
#include "../../../include/uapi/rust_ib_mad.h"
#include "mad_calls.h"

#define ARENA 8192
#define PICK(...) ((unsigned long[]){ __VA_ARGS__ }[random() % \
	(sizeof((unsigned long[]){ __VA_ARGS__ }) / sizeof(long))])

/* The page after it is not mapped. */
static uint8_t *arena;

static unsigned long pointer(void)
{
	unsigned long start = (unsigned long)arena;

	return PICK(start, start, start, start, start + 1, start + ARENA - random() % 400, 0, -4096UL);
}

static unsigned long length(void)
{
	return PICK(0, random() % 400, HEADER + MAD, HEADER + MAD, HEADER + MAD, random() % ARENA,
		    1UL << 31, -1UL);
}

/* Most of a call must be right for it to get past the first check. */
static void fill(void)
{
	struct rust_ib_mad_batch batch = { .buffer = pointer(), .size = length(), .count = length() };
	struct record record = request(random() % 3, PICK(LID_ROUTED, ADMINISTRATION, VENDOR), DEAD_LID,
				       random(), random() % 20);

	memset(arena, 0, HEADER + MAD);
	switch (random() % 5) {
	case 0:
		memcpy(arena, &batch, sizeof(batch));
		break;
	case 1:
		strcpy((char *)arena, "mlx4_0");
		break;
	case 2:
		break;
	default:
		memcpy(arena, &record, sizeof(record));
	}
	for (int changes = random() % 5; changes; changes--)
		arena[random() % PICK(16, 100, HEADER + MAD)] = PICK(0, 1, 0xff, random());
}

static unsigned long command(void)
{
	unsigned long known = PICK(IB_USER_MAD_REGISTER_AGENT, IB_USER_MAD_REGISTER_AGENT2,
				   IB_USER_MAD_UNREGISTER_AGENT, IB_USER_MAD_ENABLE_PKEY,
				   RUST_IB_MAD_SEND_BATCH, RUST_IB_MAD_RECEIVE_BATCH,
				   RUST_IB_MAD_SET_QUEUES, MLX4_EXP_IOC_QUERY, MLX4_EXP_IOC_SIZE_RECV);

	return random() % 4 ? known : known ^ 1UL << random() % 32;
}

static int reopen(const char *node)
{
	int file = open(node, O_RDWR | O_NONBLOCK);

	CHECK(file >= 0);
	try_agent(file, LID_ROUTED, 0, 0, 0);
	try_agent(file, ADMINISTRATION, 0, 1, 0);
	try_agent(file, VENDOR, 0, 1, IB_USER_MAD_USER_RMPP);
	return file;
}

int main(int argc, char **argv)
{
	int file = -1, outcomes[2] = {};

	if (argc < 4)
		errx(2, "usage: wild_calls SEED COUNT NODE...");
	srandom(atoi(argv[1]));
	arena = mmap(NULL, 2 * ARENA, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	CHECK(arena != MAP_FAILED && !mprotect(arena + ARENA, ARENA, PROT_NONE));

	for (int call = 0; call < atoi(argv[2]); call++) {
		long result;

		if (call % 200 == 0) {
			close(file);
			file = reopen(argv[3 + call / 200 % (argc - 3)]);
		}
		fill();
		if (random() % 2)
			result = ioctl(file, command(), pointer());
		else
			result = syscall(PICK(SYS_write, SYS_write, SYS_read), file, pointer(), length());
		outcomes[result < 0]++;
	}
	printf("%d %d\n", outcomes[0], outcomes[1]);
	return 0;
}
