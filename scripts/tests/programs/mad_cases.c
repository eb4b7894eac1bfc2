// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
/*
 * Usage: mad_cases umad|rust_umad CASE [NUMBER]
 *
 * Each case checks one promise of the MAD device, and prints "passed".
 */

#include <arpa/inet.h>
#include <signal.h>
#include <sys/wait.h>

#include "../../../include/uapi/rust_ib_mad.h"
#include "mad_calls.h"

#define IS_SM 2
#define LONGEST 100000
#define COUNT(array) ((int)(sizeof(array) / sizeof(*(array))))

static int number;

static int batch(int file, unsigned long command, void *buffer, int size, int count, int flags)
{
	struct rust_ib_mad_batch argument = { (uintptr_t)buffer, size, count, flags };

	return ioctl(file, command, &argument);
}

static int send_batch(int file, void *buffer, int size, int count)
{
	return batch(file, RUST_IB_MAD_SEND_BATCH, buffer, size, count, 0);
}

static int receive_batch(int file, void *buffer, int size, int count)
{
	return batch(file, RUST_IB_MAD_RECEIVE_BATCH, buffer, size, count, 0);
}

static void set_queues(int file, struct rust_ib_mad_queues sizes)
{
	CHECK(!ioctl(file, RUST_IB_MAD_SET_QUEUES, &sizes));
}

/* Forks. The parent goes on once the child is asleep in a call. */
static pid_t fork_sleeper(void)
{
	pid_t child = fork();
	char path[40], state = 0;

	snprintf(path, sizeof(path), "/proc/%d/stat", child);
	while (child && state != 'S') {
		FILE *stat = fopen(path, "r");

		CHECK(stat && fscanf(stat, "%*d %*s %c", &state) == 1 && state != 'Z');
		fclose(stat);
		usleep(1000);
	}
	return child;
}

#define SLEEPER(check) ({ pid_t child = fork_sleeper(); if (!child) { check; _exit(0); } child; })

static int status_of(pid_t child)
{
	int status;

	CHECK(waitpid(child, &status, 0) == child);
	return status;
}

static union {
	struct record start;
	uint8_t bytes[HEADER + LONGEST];
} out, in;

static void put_transfer(int file, struct record start, int length)
{
	out.start = start;
	out.start.mad.rmpp_flags = RMPP_ACTIVE;
	out.start.header.retries = 100;
	for (int at = VENDOR_HEADERS; at < length; at++)
		out.bytes[HEADER + at] = at % 251 + length;
	CHECK(write(file, &out, HEADER + length) == HEADER + length);
}

static void take_transfer(int file, int length)
{
	int payload = HEADER + VENDOR_HEADERS;

	await(file);
	if (length > MAD) {
		FAILS(read(file, &in, HEADER + MAD), ENOSPC);
		CHECK(in.start.header.length == HEADER + length);
	}
	CHECK(read(file, &in, sizeof(in)) == HEADER + length);
	CHECK(!memcmp(in.bytes + payload, out.bytes + payload, length - VENDOR_HEADERS));
}

static void kernel_rmpp(void)
{
	int lengths[] = { 40, 41, 255, 256, 257, 472, 473, number };
	int client = open_port(2, 0), server = open_port(1, 0);
	int asker = agent(client, VENDOR, 0, 1);

	agent(server, VENDOR, 1 << GET, 1);
	for (int at = 0; at < COUNT(lengths); at++) {
		put(client, request(asker, VENDOR, port_attribute(1, "lid"), at, PATIENCE_MS));
		struct record answer = take(server);

		CHECK(be16toh(answer.header.lid) == port_attribute(2, "lid"));
		answer.mad.method = GET_RESPONSE;
		put_transfer(server, answer, lengths[at]);
		take_transfer(client, lengths[at]);
		CHECK(transaction_of(in.start) == at);
	}
}

/* The kernel sends three segments to a process that acknowledges them, and then the reverse. */
static void user_rmpp(void)
{
	int kernel = open_port(2, 0), user = open_port(1, 0), length = MAD + 2 * VENDOR_PAYLOAD;
	int sender = agent(kernel, VENDOR, 1 << GET, 1);
	struct record segments[3], ack;

	CHECK(try_agent(user, VENDOR, 1 << GET, 1, IB_USER_MAD_USER_RMPP) == 0);
	put_transfer(kernel, request(sender, VENDOR, port_attribute(1, "lid"), 7, 0), length);
	for (int at = 0; at < 3; at++) {
		do
			segments[at] = take(user);
		while (be32toh(segments[at].mad.segment) != at + 1);
		ack = segments[at];
		ack.mad.method = GET_RESPONSE;
		ack.mad.rmpp_type = RMPP_ACK;
		ack.mad.rmpp_flags = RMPP_ACTIVE;
		ack.mad.window = htobe32(at + 2);
		put(user, ack);
	}
	CHECK(segments[0].mad.rmpp_flags & RMPP_FIRST && segments[2].mad.rmpp_flags & RMPP_LAST);
	for (int at = 0; at < 3; at++) {
		/* All three are in progress at once, in one transaction. */
		segments[at].header.timeout_ms = PATIENCE_MS;
		put(user, segments[at]);
	}
	take_transfer(kernel, length);
}

static void batches(void)
{
	int file = open_port(1, 0), id = agent(file, DIRECTED_ROUTE, 0, 0), one = sizeof(struct record);
	struct rust_ib_mad_batch reserved = { .reserved = { 0, 0, 1 } };
	struct record records[8];

	for (int at = 0; at < 8; at++)
		records[at] = node_info(id, 1, at);
	FAILS(ioctl(file, RUST_IB_MAD_SEND_BATCH, &reserved), EINVAL);
	FAILS(batch(file, RUST_IB_MAD_SEND_BATCH, records, one, 1, 2), EINVAL);
	FAILS(ioctl(file, RUST_IB_MAD_SEND_BATCH, NULL), EFAULT);
	FAILS(send_batch(file, NULL, one, 1), EFAULT);
	FAILS(send_batch(file, records, one - 1, 1), EINVAL);
	FAILS(batch(file, RUST_IB_MAD_RECEIVE_BATCH, &in, one, 1, RUST_IB_MAD_BATCH_DONTWAIT), EAGAIN);
	CHECK(send_batch(file, records, one, 0) == 0 && counter(file, "sent") == 0);

	/* It stops at a bad record, at the count and at the end of the buffer. */
	records[3].header.id = 9;
	CHECK(send_batch(file, records, sizeof(records), 8) == 3);
	FAILS(send_batch(file, records + 3, 5 * one, 5), EIO);
	records[3].header.id = id;
	CHECK(send_batch(file, records + 3, 5 * one, 2) == 2);
	CHECK(send_batch(file, records + 5, 3 * one, 100) == 3);
	EVENTUALLY(counter(file, "replies") == 8);
	CHECK(counter(file, "sent") == 8 && counter(file, "address_handles") == 1);

	memset(records, 0, sizeof(records));
	FAILS(receive_batch(file, NULL, one, 1), EFAULT);
	FAILS(receive_batch(file, records, one - 1, 1), EINVAL);
	CHECK(receive_batch(file, records, sizeof(records), 2) == 2);
	CHECK(receive_batch(file, records + 2, 4 * one - 1, 8) == 3 && !records[5].header.length);
	CHECK(receive_batch(file, records + 5, 3 * one, 8) == 3);
	for (int at = 0; at < 8; at++)
		CHECK(transaction_of(records[at]) == at && records[at].mad.method == GET_RESPONSE &&
		      records[at].header.length == one);
}

static void batches_of_mixed_lengths(void)
{
	int client = open_port(2, 0), server = open_port(1, 0), lengths[] = { 41, 1001, 99 };
	int id = agent(client, VENDOR, 0, 1), size = 0;
	struct record *record;

	agent(server, VENDOR, 1 << GET, 1);
	for (int at = 0; at < 3; at++) {
		record = (void *)(out.bytes + size);
		*record = request(id, VENDOR, port_attribute(1, "lid"), lengths[at], 0);
		record->header.length = HEADER + lengths[at];
		record->header.retries = 100;
		record->mad.rmpp_flags = RMPP_ACTIVE;
		size += RUST_IB_MAD_RECORD_SPAN(record->header.length);
	}
	/* The long one needs an acknowledgement to go on, and so is complete last. */
	CHECK(!system("model hold node1 1 rmpp-ack --all"));
	CHECK(send_batch(client, &out, size, 3) == 3);
	EVENTUALLY(counter(server, "received") == 2);
	CHECK(!system("model release node1 1 >/dev/null"));
	EVENTUALLY(counter(server, "received") == 3);

	CHECK(receive_batch(server, &in, 1000, 3) == 2);
	record = (void *)(in.bytes + RUST_IB_MAD_RECORD_SPAN(in.start.header.length));
	CHECK(in.start.header.length == HEADER + 41 && record->header.length == HEADER + 99);
	FAILS(receive_batch(server, &in, 1000, 3), ENOSPC);
	CHECK(in.start.header.length == HEADER + 1001);
	CHECK(receive_batch(server, &in, HEADER + 1001, 3) == 1);

	put(client, request(id, VENDOR, DEAD_LID, 1, 1));
	CHECK(receive_batch(client, &in, sizeof(in), 3) == 1);
	CHECK(in.start.header.status == ETIMEDOUT && in.start.header.length == HEADER + COMMON);
}

static void send_queue(void)
{
	int file = open_port(1, 0), smp = agent(file, DIRECTED_ROUTE, 0, 0);
	int gmp = agent(file, VENDOR, 0, 0);
	struct rust_ib_mad_queues bad[] = {
		{ .qp1_receive = RUST_IB_MAD_QUEUE_MAX + 1 }, { .flags = 1 }, { .reserved = { 1 } }
	};
	struct record records[6];
	pid_t writer;

	for (int at = 0; at < COUNT(bad); at++)
		FAILS(ioctl(file, RUST_IB_MAD_SET_QUEUES, &bad[at]), EINVAL);
	set_queues(file, (struct rust_ib_mad_queues){ .qp0_send = 4 });
	for (int at = 0; at < 6; at++)
		records[at] = node_info(smp, 1, at);
	CHECK(send_batch(file, records, sizeof(records), 6) == 4);

	/* Unread replies keep their places. */
	EVENTUALLY(counter(file, "replies") == 4);
	CHECK(!events(file, POLLOUT, 0) && !fcntl(file, F_SETFL, O_NONBLOCK));
	FAILS(write(file, &records[4], sizeof(records[4])), EAGAIN);
	CHECK(counter(file, "send_queue_full") == 2 && !fcntl(file, F_SETFL, 0));
	writer = SLEEPER(put(file, records[4]));
	CHECK(!kill(writer, SIGTERM) && status_of(writer) == SIGTERM);

	writer = SLEEPER(put(file, records[4]));
	put(file, request(gmp, VENDOR, DEAD_LID, 0, 0));
	CHECK(transaction_of(take(file)) == 0 && status_of(writer) == 0);
	CHECK(counter(file, "peak_qp0_send") == 4 && counter(file, "peak_qp1_send") == 1);

	writer = SLEEPER(CHECK(events(file, POLLOUT, PATIENCE_MS) == POLLOUT));
	set_queues(file, (struct rust_ib_mad_queues){});
	CHECK(status_of(writer) == 0);
}

static void receive_queues(void)
{
	int client = open_port(1, 0), file = open_port(2, 0), lid = port_attribute(2, "lid");
	int asks[] = { agent(client, LID_ROUTED, 0, 0), agent(client, VENDOR, 0, 0) };
	int classes[] = { LID_ROUTED, VENDOR }, smp = agent(file, DIRECTED_ROUTE, 0, 0);

	agent(file, LID_ROUTED, 1 << TRAP, 0);
	agent(file, VENDOR, 1 << TRAP, 0);
	set_queues(file, (struct rust_ib_mad_queues){ .qp0_receive = 3, .qp1_receive = 5 });
	for (int qp = 1, arrived = 0; qp >= 0; qp--)
		for (int at = 0; at < 10; at++) {
			struct record trap = request(asks[qp], classes[qp], lid, at, 0);

			trap.mad.method = TRAP;
			put(client, trap);
			arrived++;
			EVENTUALLY(counter(file, "received") + counter(file, "dropped_qp0_full") +
				   counter(file, "dropped_qp1_full") == arrived);
		}
	CHECK(counter(file, "dropped_qp0_full") == 7 && counter(file, "dropped_qp1_full") == 5);
	CHECK(counter(file, "peak_qp0_receive") == 3 && counter(file, "peak_qp1_receive") == 5);

	put(file, node_info(smp, 2, 77));
	EVENTUALLY(counter(file, "replies") == 1);
	CHECK(transaction_of(take(file)) == 77);
	for (int at = 0; at < 6; at++) {
		struct record trap = take(file);

		CHECK(trap.mad.class == classes[at % 2] && transaction_of(trap) == at / 2);
	}
}

/* NUMBER requests on each queue pair, far more than the MAD core lets out at once. */
static void dead_node(void)
{
	int file = open_port(1, 0), classes[] = { LID_ROUTED, VENDOR };
	int ids[] = { agent(file, LID_ROUTED, 0, 0), agent(file, VENDOR, 0, 0) };
	char *seen = calloc(2, number);

	for (int at = 0; at < 2 * number; at++) {
		struct record record = request(ids[at % 2], classes[at % 2], DEAD_LID, at, 10);

		record.header.retries = at % 3 == 0;
		put(file, record);
	}
	for (int count = 0; count < 2 * number; count++) {
		struct record report = take(file);
		uint32_t at = transaction_of(report);

		CHECK(report.header.status == ETIMEDOUT && at < 2 * number);
		CHECK(report.header.id == ids[at % 2] && !seen[at]++);
	}
	/* With no send left in progress, nothing more can come. */
	CHECK(counter(file, "timed_out") == 2 * number && counter(file, "queued_bytes") == 0);
	CHECK(!events(file, POLLIN, 0));

	put(file, request(ids[0], LID_ROUTED, DEAD_LID, 0, PATIENCE_MS));
	CHECK(!ioctl(file, IB_USER_MAD_UNREGISTER_AGENT, &ids[0]));
	CHECK(counter(file, "send_cancelled") == 1 && !events(file, POLLIN, 0));
}

/* Takes the manager's place and stops. Once continued, it expects both receive queues full. */
static void stopped_manager(void)
{
	int file = open_port(1, 0), smp = agent(file, DIRECTED_ROUTE, 0, 0), requests = 100;
	int routed = agent(file, LID_ROUTED, 1 << TRAP, 0), replies = 0;

	agent(file, ADMINISTRATION, 1 << GET, 1);
	printf("stopping %d\n", getpid());
	fflush(stdout);
	raise(SIGSTOP);

	CHECK(counter(file, "dropped_qp0_full") && counter(file, "dropped_qp1_full"));
	for (int at = 0; at < requests; at++) {
		put(file, at % 2 ? node_info(smp, 1, at) : request(routed, LID_ROUTED, DEAD_LID, at, 1));
		/* One at a time, since a switch may drop a burst. */
		EVENTUALLY(counter(file, "replies") + counter(file, "timed_out") == at + 1);
	}
	for (int at = 0; at < requests; at++) {
		struct record result = take(file);

		CHECK(transaction_of(result) == at);
		replies += !result.header.status && result.mad.method == GET_RESPONSE;
	}
	CHECK(replies == requests / 2);
	CHECK(take(file).mad.method == TRAP && take(file).mad.class == ADMINISTRATION);
}

static void issm(void)
{
	const char *name = strcmp(family, "umad") ? "rust_issm" : "issm";
	int holder = open_node(name, 1, O_NONBLOCK);
	pid_t next;

	CHECK(holder >= 0 && port_attribute(2, "cap_mask") & IS_SM);
	FAILS(open_node(name, 1, O_NONBLOCK), EAGAIN);
	FAILS(read(holder, &in, MAD), EINVAL);
	FAILS(write(holder, &out, MAD), EINVAL);
	FAILS(ioctl(holder, IB_USER_MAD_ENABLE_PKEY), ENOTTY);
	next = SLEEPER(close(holder); CHECK(open_node(name, 1, 0) >= 0); raise(SIGSTOP));
	close(holder);
	CHECK(waitpid(next, NULL, WUNTRACED) == next && port_attribute(2, "cap_mask") & IS_SM);
	CHECK(!kill(next, SIGKILL) && status_of(next) == SIGKILL);
	CHECK(!(port_attribute(2, "cap_mask") & IS_SM));
}

/* The node NUMBER is Soft-RoCE, whose second GID is this address. */
static struct record on_roce(int id, uint32_t transaction)
{
	struct record record = request(id, VENDOR, 0, transaction, PATIENCE_MS);

	record.header.grh_present = record.header.gid_index = 1;
	record.header.hop_limit = 64;
	inet_pton(AF_INET6, "2001:db8:9::1", record.header.gid);
	return record;
}

static void roce(void)
{
	int file = open_node(family, number, 0), id = agent(file, VENDOR, 1 << GET, 0);
	struct record record = request(id, VENDOR, 1, 5, 0);

	FAILS(try_agent(file, DIRECTED_ROUTE, 0, 0, 0), EPROTONOSUPPORT);
	FAILS(write(file, &record, sizeof(record)), EINVAL);
	put(file, on_roce(id, 5));
	record = take(file);
	CHECK(record.header.grh_present && record.header.gid_index == 1 && record.header.gid[15] == 1);
	record.mad.method = GET_RESPONSE;
	put(file, record);
	record = take(file);
	CHECK(record.mad.method == GET_RESPONSE && transaction_of(record) == 5);
}

/* Waits in every way there is for the adapter of node NUMBER to be removed. */
static void removal(void)
{
	int file = open_node(family, number, 0), id = agent(file, VENDOR, 0, 0);
	int unread = open_node(family, number, 0), holder = open_node("rust_issm", number, 0);
	struct record record = holder < 0 ? on_roce(id, 1) : request(id, VENDOR, DEAD_LID, 1, PATIENCE_MS);
	pid_t sleepers[4];
	int count = 0;

	/* No agent has this method, and the core does not answer it. */
	record.mad.method = TRAP;
	put(file, record);
	CHECK(agent(unread, VENDOR, 0, 0) == id);
	record.header.timeout_ms = 1;
	put(unread, record);
	await(unread);
	set_queues(file, (struct rust_ib_mad_queues){ .qp1_send = 1 });
	record.mad.transaction++;
	sleepers[count++] = SLEEPER(FAILS(read(file, &in, sizeof(in)), EIO));
	sleepers[count++] = SLEEPER(FAILS(write(file, &record, sizeof(record)), EIO));
	sleepers[count++] = SLEEPER(CHECK(events(file, POLLIN, -1) == POLLERR));
	if (holder >= 0)
		sleepers[count++] = SLEEPER(FAILS(open_node("rust_issm", number, 0), ENXIO));
	puts("ready");
	fflush(stdout);

	while (count)
		CHECK(status_of(sleepers[--count]) == 0);
	EVENTUALLY(counter(unread, "dropped_unread") == 1);
	CHECK(counter(file, "send_cancelled") == 1 && counter(file, "queued_bytes") == 0);
	FAILS(read(unread, &in, sizeof(in)), EIO);
	FAILS(receive_batch(unread, &in, sizeof(in), 1), EIO);
	FAILS(write(unread, &record, sizeof(record)), EIO);
	FAILS(try_agent(file, VENDOR, 0, 0, 0), EPIPE);
	FAILS(ioctl(file, IB_USER_MAD_UNREGISTER_AGENT, &id), EINVAL);
}

/* Fails each allocation in turn, from the open to a send of many segments. */
static void no_memory(void)
{
	int control = open("/proc/thread-self/fail-nth", O_RDWR), failures = 0;
	char left[16] = "0";

	for (int nth = 1; !atoi(left); nth++) {
		int file, done;

		out.start = request(0, VENDOR, DEAD_LID, 1, PATIENCE_MS);
		out.start.mad.rmpp_flags = RMPP_ACTIVE;
		snprintf(left, sizeof(left), "%d", nth);
		CHECK(write(control, left, strlen(left)) > 0);
		done = (file = open_node(family, 1, 0)) >= 0 && try_agent(file, VENDOR, 0, 1, 0) == 0 &&
		       write(file, &out, HEADER + 500) > 0;
		CHECK(done || errno == ENOMEM);
		CHECK(pread(control, left, sizeof(left) - 1, 0) > 0 && write(control, "0", 1) == 1);
		CHECK(done || file < 0 || counter(file, "queued_bytes") == 0);
		failures += !done;
		close(file);
	}
	CHECK(failures >= 10);
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*run)(void);
	} cases[] = {
		{ "kernel-rmpp", kernel_rmpp },
		{ "user-rmpp", user_rmpp },
		{ "batches", batches },
		{ "batches-of-mixed-lengths", batches_of_mixed_lengths },
		{ "send-queue", send_queue },
		{ "receive-queues", receive_queues },
		{ "dead-node", dead_node },
		{ "stopped-manager", stopped_manager },
		{ "issm", issm },
		{ "roce", roce },
		{ "removal", removal },
		{ "no-memory", no_memory },
	};

	for (int at = 0; argc >= 3 && at < COUNT(cases); at++)
		if (!strcmp(argv[2], cases[at].name)) {
			family = argv[1];
			number = argc > 3 ? atoi(argv[3]) : 0;
			cases[at].run();
			puts("passed");
			return 0;
		}
	errx(2, "usage: mad_cases umad|rust_umad CASE [NUMBER]");
}
