// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
/*
 * Usage: rds_bench round-trip|stream|rdma FROM TO [--size BYTES] [--count N]
 *                  [--role both|leader|follower]
 *
 * The work of `rds-check bench` as an ordinary program does it: two processes,
 * a large send buffer, and only a glance at each message. A fifth more than N
 * are sent, as there. It prints no time, since the rig counts instructions.
 */

#include <arpa/inet.h>
#include <err.h>
#include <getopt.h>
#include <linux/rds.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define LEADER_PORT 4100
#define FOLLOWER_PORT 4101
#define SEND_BUFFER (4 << 20)
/* Never full. rds_rdma does not wake a sender when a local port stops being congested. */
#define RECEIVE_BUFFER (1 << 29)

enum work { ROUND_TRIP, STREAM, RDMA };
enum role { BOTH, LEADER, FOLLOWER };

static const char *const works[] = { "round-trip", "stream", "rdma", NULL };
static const char *const roles[] = { "both", "leader", "follower", NULL };

struct end {
	int socket;
	struct sockaddr_in peer;
	char *buffer;
	size_t size;
};

union control {
	struct cmsghdr header;
	char room[CMSG_SPACE(sizeof(struct rds_rdma_args))];
};

static _Noreturn void usage(void)
{
	errx(2, "usage: rds_bench round-trip|stream|rdma FROM TO [--size BYTES] [--count N] "
		"[--role both|leader|follower]");
}

static int choice(const char *const *names, const char *name)
{
	for (int i = 0; names[i]; i++)
		if (!strcmp(names[i], name))
			return i;
	usage();
}

static struct sockaddr_in address(const char *host, int port)
{
	struct sockaddr_in it = { .sin_family = AF_INET, .sin_port = htons(port) };

	if (inet_pton(AF_INET, host, &it.sin_addr) != 1)
		errx(2, "%s is not an IPv4 address", host);
	return it;
}

static int open_socket(struct sockaddr_in own)
{
	int send = SEND_BUFFER, receive = RECEIVE_BUFFER;
	int it = socket(AF_RDS, SOCK_SEQPACKET, 0);

	if (it < 0 || setsockopt(it, SOL_SOCKET, SO_SNDBUFFORCE, &send, sizeof(send)) ||
	    setsockopt(it, SOL_SOCKET, SO_RCVBUFFORCE, &receive, sizeof(receive)) ||
	    bind(it, (struct sockaddr *)&own, sizeof(own)))
		err(1, "cannot open a socket at %s", inet_ntoa(own.sin_addr));
	return it;
}

/*
 * The pages are touched in a random order, so that next to none are neighbours
 * in physical memory. How many were would depend on what ran before.
 */
static char *allocate(size_t size)
{
	size_t page = getpagesize(), pages = (size + page - 1) / page;
	char *buffer = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	size_t *order = calloc(pages, sizeof(*order));

	if (buffer == MAP_FAILED || !order)
		err(1, "cannot allocate %zu bytes", size);
	/* This fails only on a kernel without huge pages. */
	madvise(buffer, size, MADV_NOHUGEPAGE);
	srandom(getpid());
	for (size_t i = 0; i < pages; i++) {
		size_t other = random() % (i + 1);

		order[i] = order[other];
		order[other] = i;
	}
	for (size_t i = 0; i < pages; i++)
		buffer[order[i] * page] = 1;
	free(order);
	return buffer;
}

static void stamp(struct end *end, uint32_t number)
{
	memcpy(end->buffer, &number, sizeof(number));
	memcpy(end->buffer + end->size - sizeof(number), &number, sizeof(number));
}

static void check(struct end *end, uint32_t number)
{
	if (memcmp(end->buffer, &number, sizeof(number)) ||
	    memcmp(end->buffer + end->size - sizeof(number), &number, sizeof(number)))
		errx(1, "message %u is wrong", number);
}

/* Sends the start of the buffer, and a control message if there is one. */
static void transmit(struct end *end, size_t length, union control *control)
{
	struct iovec data = { end->buffer, length };
	struct msghdr message = {
		.msg_name = &end->peer,
		.msg_namelen = sizeof(end->peer),
		.msg_iov = &data,
		.msg_iovlen = 1,
		.msg_control = control,
		.msg_controllen = control ? control->header.cmsg_len : 0,
	};

	if (sendmsg(end->socket, &message, 0) != (ssize_t)length)
		err(1, "cannot send");
}

static void transmit_control(struct end *end, int type, const void *data, size_t length)
{
	union control control = {
		.header = { .cmsg_len = CMSG_LEN(length), .cmsg_level = SOL_RDS, .cmsg_type = type },
	};

	memcpy(CMSG_DATA(&control.header), data, length);
	transmit(end, 0, &control);
}

static void receive(struct end *end, size_t length, union control *control)
{
	struct iovec data = { end->buffer, length };
	struct msghdr message = {
		.msg_iov = &data,
		.msg_iovlen = 1,
		.msg_control = control,
		.msg_controllen = control ? sizeof(*control) : 0,
	};
	ssize_t received = recvmsg(end->socket, &message, MSG_TRUNC);

	if (received < 0)
		err(1, "cannot receive");
	if (received != (ssize_t)length)
		errx(1, "a message has %zd bytes, not %zu", received, length);
}

/* Asks for a buffer, and writes to it. */
static void write_remotely(struct end *end, uint32_t number)
{
	struct rds_iovec local = { (uintptr_t)end->buffer, end->size };
	struct rds_rdma_args write = {
		.remote_vec.bytes = end->size,
		.local_vec_addr = (uintptr_t)&local,
		.nr_local = 1,
		.flags = RDS_RDMA_READWRITE,
	};
	union control offer = {};

	transmit(end, 0, NULL);
	receive(end, 0, &offer);
	if (offer.header.cmsg_type != RDS_CMSG_RDMA_DEST)
		errx(1, "offer %u has no cookie", number);
	memcpy(&write.cookie, CMSG_DATA(&offer.header), sizeof(write.cookie));
	/* Only the offer shows that the previous write is done with the buffer. */
	stamp(end, number);
	transmit_control(end, RDS_CMSG_RDMA_ARGS, &write, sizeof(write));
}

static void be_written(struct end *end)
{
	struct rds_get_mr_args region = {
		.vec = { (uintptr_t)end->buffer, end->size },
		.flags = RDS_RDMA_USE_ONCE,
	};

	receive(end, 0, NULL);
	transmit_control(end, RDS_CMSG_RDMA_MAP, &region, sizeof(region));
	receive(end, 0, NULL);
}

static void lead(struct end *end, enum work work, uint32_t count)
{
	end->buffer = allocate(end->size);
	for (uint32_t number = 0; number < count; number++) {
		if (work == RDMA) {
			write_remotely(end, number);
			continue;
		}
		stamp(end, number);
		transmit(end, end->size, NULL);
		if (work == ROUND_TRIP) {
			receive(end, end->size, NULL);
			check(end, ~number);
		}
	}
	receive(end, 0, NULL);
}

static void follow(struct end *end, enum work work, uint32_t count)
{
	end->buffer = allocate(end->size);
	for (uint32_t number = 0; number < count; number++) {
		if (work == RDMA)
			be_written(end);
		else
			receive(end, end->size, NULL);
		check(end, number);
		if (work == ROUND_TRIP) {
			stamp(end, ~number);
			transmit(end, end->size, NULL);
		}
	}
	transmit(end, 0, NULL);

	/* Closing would cancel that message. It has arrived once a ping behind it is answered. */
	end->peer.sin_port = 0;
	transmit(end, 0, NULL);
	receive(end, 0, NULL);
}

/* A leader would wait for ever for a follower that has failed. */
static void reap(int signal)
{
	int status;

	if (wait(&status) > 0 && status)
		_exit(1);
}

int main(int argc, char **argv)
{
	static const struct option options[] = {
		{ "size", required_argument, NULL, 's' },
		{ "count", required_argument, NULL, 'c' },
		{ "role", required_argument, NULL, 'r' },
		{},
	};
	int size = 64, count = 5000, option;
	struct end leader, follower;
	enum role role = BOTH;
	enum work work;

	while ((option = getopt_long(argc, argv, "", options, NULL)) != -1) {
		if (option == 's')
			size = atoi(optarg);
		else if (option == 'c')
			count = atoi(optarg);
		else if (option == 'r')
			role = choice(roles, optarg);
		else
			usage();
	}
	if (argc - optind != 3 || size < (int)(2 * sizeof(uint32_t)) || count < 1)
		usage();
	work = choice(works, argv[optind]);
	count += count / 5;
	follower = (struct end){ .peer = address(argv[optind + 1], LEADER_PORT), .size = size };
	leader = (struct end){ .peer = address(argv[optind + 2], FOLLOWER_PORT), .size = size };
	if (role != FOLLOWER)
		leader.socket = open_socket(follower.peer);
	if (role != LEADER)
		follower.socket = open_socket(leader.peer);

	if (role == FOLLOWER) {
		puts("ready");
		fflush(stdout);
		follow(&follower, work, count);
		return 0;
	}
	if (role == BOTH) {
		pid_t child;

		signal(SIGCHLD, reap);
		child = fork();
		if (child < 0)
			err(1, "cannot fork");
		if (!child) {
			prctl(PR_SET_PDEATHSIG, SIGKILL);
			follow(&follower, work, count);
			return 0;
		}
	}
	lead(&leader, work, count);
	reap(SIGCHLD);
	return 0;
}
