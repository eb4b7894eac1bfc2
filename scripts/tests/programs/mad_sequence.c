// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
/*
 * Usage: mad_sequence umad|rust_umad SEED STEPS
 *
 * Makes a seeded sequence of valid and invalid calls on port 2, and prints what
 * each gave. It waits for whatever a call sets off, so the output depends on
 * nothing but the seed and the device.
 */

#define _GNU_SOURCE
#include <stdbool.h>
#include <sys/mman.h>

#include "mad_calls.h"

#define PORT 2
#define PEER_PORT 1
#define AGENTS 32
#define ROOM 4096
#define OLD_HEADER ((int)sizeof(struct ib_user_mad_hdr_old))
#define FOREVER_MS 3600000
#define PICK(...) ((int[]){ __VA_ARGS__ }[below(sizeof((int[]){ __VA_ARGS__ }) / sizeof(int))])

static uint64_t seed;
static int file = -1, peer, header_size;
static bool registered_before;
static struct {
	bool exists, on_qp0, has_rmpp, by_user;
} agents[AGENTS];
/* ROOM bytes, and after them an unmapped page. */
static uint8_t *buffer;
static uint32_t next_transaction = 1000;

static unsigned int below(unsigned int limit)
{
	seed = seed * 6364136223846793005ULL + 1442695040888963407ULL;
	return (seed >> 33) % limit;
}

static int show(const char *call, int result)
{
	printf("%s: %s %d\n", call, result < 0 ? strerrorname_np(errno) : "ok", result);
	return result;
}

static void show_bytes(const uint8_t *bytes, int size)
{
	uint32_t hash = 0;

	for (int at = 0; at < size; at++)
		hash = hash * 16777619 + bytes[at];
	printf("\tbytes %08x\n", hash);
}

static void reopen(void)
{
	close(file);
	file = open_port(PORT, O_NONBLOCK);
	header_size = OLD_HEADER;
	registered_before = false;
	memset(agents, 0, sizeof(agents));
}

/* Sometimes the argument is unreadable, or can be read and not written. */
static int ioctl_on_copy(const char *call, unsigned long command, void *argument, int size)
{
	int fault = below(24), result;

	memcpy(buffer, argument, size);
	if (fault == 0)
		CHECK(!mprotect(buffer, ROOM, PROT_READ));
	result = show(call, ioctl(file, command, fault == 1 ? buffer + ROOM - 2 : buffer));
	CHECK(!mprotect(buffer, ROOM, PROT_READ | PROT_WRITE));
	memcpy(argument, buffer, size);
	show_bytes(buffer, size);
	return result;
}

static void register_one(void)
{
	struct ib_user_mad_reg_req2 new = { .id = 99, .mgmt_class_version = 1, .oui = OUI };
	int class = PICK(0, DIRECTED_ROUTE, DIRECTED_ROUTE, LID_ROUTED, VENDOR, VENDOR, VENDOR,
			 ADMINISTRATION, 0x04, 0x07);
	bool second_ioctl = below(2);

	new.mgmt_class = class;
	new.qpn = class ? class != DIRECTED_ROUTE && class != LID_ROUTED : below(2);
	new.rmpp_version = (class == VENDOR || class == ADMINISTRATION) && below(3);
	new.flags = second_ioctl && !below(5);
	/* Few methods, so that claims collide, and from each 32-bit word of the mask. */
	if (!below(2)) {
		int method = PICK(3, 40, 70, 127);

		new.method_mask[method / 64] = 1ULL << method % 64;
	}
	switch (below(24)) {
	case 0: new.qpn = PICK(2, 255); break;
	case 1: new.qpn ^= 1; break;
	case 2: new.flags = second_ioctl ? PICK(2, 3, INT32_MIN) : 0; break;
	case 3: new.mgmt_class = PICK(0x50, 0x80, 0xff); break;
	case 4: new.mgmt_class_version = PICK(0, 0x82, 0x83, 0xff); break;
	case 5: new.rmpp_version = PICK(1, 2); break;
	case 6: new.oui = PICK(0, 0x1000000); break;
	case 7: new.res = new.reserved[0] = 1; break;
	}

	if (second_ioctl) {
		if (ioctl_on_copy("register2", IB_USER_MAD_REGISTER_AGENT2, &new, sizeof(new)))
			return;
		if (!registered_before)
			header_size = HEADER;
	} else {
		struct ib_user_mad_reg_req old;

		memset(&old, 0, sizeof(old));
		memcpy(old.method_mask, new.method_mask, sizeof(old.method_mask));
		old.qpn = new.qpn;
		old.mgmt_class = new.mgmt_class;
		old.mgmt_class_version = new.mgmt_class_version;
		old.rmpp_version = new.rmpp_version;
		for (int at = 0; at < 3; at++)
			old.oui[at] = new.oui >> (16 - 8 * at);
		if (ioctl_on_copy("register", IB_USER_MAD_REGISTER_AGENT, &old, sizeof(old)))
			return;
		new.id = old.id;
	}
	registered_before = true;
	CHECK(new.id < AGENTS);
	agents[new.id].exists = true;
	agents[new.id].on_qp0 = !new.qpn;
	agents[new.id].has_rmpp = new.rmpp_version;
	agents[new.id].by_user = new.flags;
}

static void unregister_one(void)
{
	uint32_t id = PICK(0, 1, 2, 3, 31, 32, -1);

	if (!ioctl_on_copy("unregister", IB_USER_MAD_UNREGISTER_AGENT, &id, sizeof(id)))
		agents[id].exists = false;
}

/* Writes `length` bytes of MAD, of which the last `missing` are unreadable. */
static int write_one(const char *call, struct record record, int length, int missing)
{
	static uint8_t whole[ROOM];
	int size = header_size + length, present = missing < size ? size - missing : 0;

	for (int at = 0; at < size; at++)
		whole[at] = at * 7 + length;
	memcpy(whole, &record.header, header_size);
	memcpy(whole + header_size, &record.mad, record.mad.class == VENDOR ? VENDOR_HEADERS : MAD);
	memcpy(buffer + ROOM - present, whole, present);
	return show(call, write(file, buffer + ROOM - present, size));
}

/* Nobody answers and nothing times out, so those that succeed stay in progress. */
static void write_anything(void)
{
	int class = PICK(LID_ROUTED, DIRECTED_ROUTE, ADMINISTRATION, VENDOR, VENDOR, 4, 5, 6);
	int id = below(8) ? below(3) : PICK(31, 32, -1);
	int lid = DEAD_LID + below(2);
	struct record record = request(id, class, lid, below(2), FOREVER_MS);
	int length = below(2) ? MAD : PICK(-1, 0, 35, 36, 39, 40, 55, 56, 63, 64, 255, 257, 1000);
	int missing = below(8) ? 0 : PICK(1, 230, 260, ROOM);

	record.header.retries = 1000;
	record.header.pkey_index = below(16) ? 0 : 0x7fff;
	record.mad.method = PICK(GET, GET, GET_RESPONSE, TRAP_REPRESS);
	record.mad.modifier = htobe32(below(2));
	record.mad.agent = below(2);
	record.mad.rmpp_flags = below(2);
	if (!below(6)) {
		record.header.grh_present = 1;
		record.header.gid_index = PICK(0, 0, 200);
		record.header.gid[15] = below(2);
	}
	if (class == DIRECTED_ROUTE) {
		record.mad.source_lid = PERMISSIVE_LID;
		record.mad.hop_count = 200;
	}
	write_one("write", record, length, missing);
}

/* Tries buffers of every kind until the next message has been read. */
static void read_next(const char *call, int from, int header, int length)
{
	int result;

	await(from);
	show("poll", events(from, POLLIN | POLLOUT | POLLRDNORM | POLLWRNORM, 0));
	do {
		int size = header + PICK(-1, 0, COMMON - 1, COMMON, MAD - 1, MAD, length - 1, length);
		int missing = below(8) ? 0 : PICK(1, size);
		uint8_t *start = buffer + ROOM - size + missing;

		memset(buffer, 0xaa, ROOM);
		result = show(call, read(from, start, size));
		if (missing)
			continue;
		/* The core numbers agents as they come. */
		if (size >= header + COMMON)
			memset(start + header + offsetof(struct mad, agent), 0, 4);
		show_bytes(buffer, ROOM);
	} while (result < 0);
}

static void exchange(void)
{
	int id = below(4), length = MAD;
	struct record record;

	if (!agents[id].exists)
		return;
	if (!below(4)) {
		record = request(id, VENDOR, DEAD_LID, next_transaction++, 1);
		record.header.retries = below(3);
		record.header.length = below(1000);
		if (write_one("write to nobody", record, MAD, 0) > 0)
			read_next("read timeout", file, header_size, COMMON);
	} else if (agents[id].on_qp0) {
		record = node_info(id, PICK(0, PORT), next_transaction++);
		if (write_one("write SMP", record, MAD, 0) > 0)
			read_next("read reply", file, header_size, MAD);
	} else {
		record = request(id, VENDOR, port_attribute(PEER_PORT, "lid"), next_transaction++, 0);
		record.header.sl = below(4);
		length = PICK(VENDOR_HEADERS, 100, MAD);
		if (agents[id].has_rmpp && !agents[id].by_user && below(4)) {
			record.mad.rmpp_flags = RMPP_ACTIVE;
			record.header.retries = 1000;
			length = VENDOR_HEADERS + below(2000);
		}
		if (write_one("write to peer", record, length, 0) > 0)
			read_next("read request", peer, HEADER, record.mad.rmpp_flags ? length : MAD);
	}
}

static void step(void)
{
	int choice = below(100);

	if (choice < 2)
		reopen();
	else if (choice < 24)
		register_one();
	else if (choice < 28)
		unregister_one();
	else if (choice < 31 && !show("enable_pkey", ioctl(file, IB_USER_MAD_ENABLE_PKEY)))
		header_size = HEADER;
	else if (choice < 32)
		show("unknown ioctl", ioctl(file, PICK(0x1b00, 0x1b01, 0x1b05), buffer));
	else if (choice < 34)
		show("read nothing", read(file, buffer, PICK(0, 55, 56, 63, 64, ROOM)));
	else if (choice < 35)
		show("poll", events(file, POLLIN | POLLOUT, 0));
	else if (choice < 36)
		show("seek", lseek(file, 0, SEEK_SET));
	else if (choice < 70)
		write_anything();
	else
		exchange();
}

int main(int argc, char **argv)
{
	if (argc != 4)
		errx(2, "usage: mad_sequence umad|rust_umad SEED STEPS");
	family = argv[1];
	seed = atoi(argv[2]);
	buffer = mmap(NULL, 3 * ROOM, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	CHECK(buffer != MAP_FAILED && !mprotect(buffer, ROOM, PROT_READ | PROT_WRITE));
	peer = open_port(PEER_PORT, O_NONBLOCK);
	agent(peer, VENDOR, 1 << GET, 1);

	reopen();
	for (int steps = atoi(argv[3]); steps; steps--)
		step();
	reopen();
	for (int count = 0; count <= AGENTS; count++)
		show("fill", try_agent(file, VENDOR, 0, 0, 0));
	return 0;
}
