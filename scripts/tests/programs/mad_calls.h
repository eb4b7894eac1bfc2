/* SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB */
/* Raw calls on a MAD device, for programs that use both ports of mlx4_0. */

#include <endian.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <rdma/ib_user_mad.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define HEADER ((int)sizeof(struct ib_user_mad_hdr))
#define MAD 256
#define COMMON 24
#define VENDOR_HEADERS 40
#define VENDOR_PAYLOAD (MAD - VENDOR_HEADERS)
/* Long enough that a busy host causes no timeout. */
#define PATIENCE_MS 120000
#define DEAD_LID 0xbeef
#define PERMISSIVE_LID 0xffff
#define OUI 0x001405

enum { LID_ROUTED = 0x01, ADMINISTRATION = 0x03, VENDOR = 0x31, DIRECTED_ROUTE = 0x81 };
enum { GET = 0x01, SET = 0x02, TRAP = 0x05, TRAP_REPRESS = 0x07, GET_RESPONSE = 0x81 };
enum { RMPP_DATA = 1, RMPP_ACK = 2 };
enum { RMPP_ACTIVE = 1, RMPP_FIRST = 2, RMPP_LAST = 4 };

struct mad {
	uint8_t base_version, class, class_version, method;
	uint16_t status;
	uint8_t hop_pointer, hop_count;
	uint32_t agent, transaction;
	uint16_t attribute, reserved;
	uint32_t modifier;
	union {
		struct {
			uint8_t rmpp_version, rmpp_type, rmpp_flags, rmpp_status;
			uint32_t segment, window;
			uint8_t unused, oui[3];
			uint8_t payload[VENDOR_PAYLOAD];
		};
		struct {
			uint8_t m_key[8];
			uint16_t source_lid, destination_lid;
			uint8_t gap[28], data[64], path[64], return_path[64];
		};
	};
};

struct record {
	struct ib_user_mad_hdr header;
	struct mad mad;
};

/* "umad" or "rust_umad" */
static const char *family;

#define CHECK(condition)                                                          \
	do {                                                                      \
		if (!(condition))                                                 \
			err(1, "line %d: %s; the last error", __LINE__, #condition); \
	} while (0)
#define FAILS(call, error) CHECK((call) == -1 && errno == (error))

static inline int open_node(const char *name, int number, int flags)
{
	char path[64];

	snprintf(path, sizeof(path), "/dev/infiniband/%s%d", name, number);
	return open(path, O_RDWR | flags);
}

static inline int open_port(int port, int flags)
{
	int file = open_node(family, port - 1, flags);

	CHECK(file >= 0);
	return file;
}

static inline unsigned int port_attribute(int port, const char *name)
{
	unsigned int value;
	char path[80];
	FILE *file;

	snprintf(path, sizeof(path), "/sys/class/infiniband/mlx4_0/ports/%d/%s", port, name);
	CHECK((file = fopen(path, "r")) && fscanf(file, "%x", &value) == 1);
	fclose(file);
	return value;
}

/* Returns the agent's id, or -1. */
static inline int try_agent(int file, int class, uint64_t methods, int rmpp_version, int flags)
{
	struct ib_user_mad_reg_req2 request = {
		.qpn = class != LID_ROUTED && class != DIRECTED_ROUTE,
		.mgmt_class = class,
		.mgmt_class_version = class == ADMINISTRATION ? 2 : 1,
		.flags = flags,
		.method_mask = { methods },
		.oui = OUI,
		.rmpp_version = rmpp_version,
	};

	return ioctl(file, IB_USER_MAD_REGISTER_AGENT2, &request) ? -1 : (int)request.id;
}

static inline int agent(int file, int class, uint64_t methods, int rmpp_version)
{
	int id = try_agent(file, class, methods, rmpp_version, 0);

	CHECK(id >= 0);
	return id;
}

static inline struct record request(int id, int class, int lid, uint32_t transaction, int timeout)
{
	struct record record = {
		.header = { .id = id, .timeout_ms = timeout, .length = sizeof(record),
			    .lid = htobe16(lid) },
		.mad = { .base_version = 1, .class = class, .class_version = 1, .method = GET,
			 .transaction = htobe32(transaction) },
	};

	if (class != LID_ROUTED && class != DIRECTED_ROUTE)
		record.header.qpn = htobe32(1);
	if (class == VENDOR)
		memcpy(record.mad.oui, (uint8_t[]){ OUI >> 16, OUI >> 8 & 0xff, OUI & 0xff }, 3);
	return record;
}

/* Asks the switch behind `port` for its NodeInfo, or with port 0 the adapter itself. */
static inline struct record node_info(int id, int port, uint32_t transaction)
{
	struct record record = request(id, DIRECTED_ROUTE, PERMISSIVE_LID, transaction, PATIENCE_MS);

	record.mad.attribute = htobe16(0x11);
	record.mad.hop_count = port != 0;
	record.mad.source_lid = record.mad.destination_lid = PERMISSIVE_LID;
	record.mad.path[1] = port;
	return record;
}

static inline int events(int file, int wanted, int timeout)
{
	struct pollfd entry = { .fd = file, .events = wanted };

	CHECK(poll(&entry, 1, timeout) >= 0);
	return entry.revents;
}

static inline void await(int file)
{
	CHECK(events(file, POLLIN, PATIENCE_MS) == POLLIN);
}

static inline void put(int file, struct record record)
{
	CHECK(write(file, &record, sizeof(record)) == sizeof(record));
}

/* The next message, which must be one packet or a timeout. */
static inline struct record take(int file)
{
	struct record record;
	int length;

	await(file);
	length = read(file, &record, sizeof(record));
	CHECK(length == HEADER + (record.header.status ? COMMON : MAD));
	return record;
}

static inline uint32_t transaction_of(struct record record)
{
	return be32toh(record.mad.transaction);
}

/* One of a file's counters in rust_ib. */
static inline long long counter(int file, const char *name)
{
	char path[40], line[80], prefix[40];
	long long value = -1;
	FILE *info;

	snprintf(path, sizeof(path), "/proc/self/fdinfo/%d", file);
	snprintf(prefix, sizeof(prefix), "mad_%s:", name);
	CHECK(info = fopen(path, "r"));
	while (fgets(line, sizeof(line), info))
		if (!strncmp(line, prefix, strlen(prefix)))
			value = atoll(line + strlen(prefix));
	fclose(info);
	CHECK(value >= 0);
	return value;
}

#define EVENTUALLY(condition)                                \
	for (int waited = 0; !(condition); waited += 5) {    \
		CHECK(waited < PATIENCE_MS || (condition)); \
		usleep(5000);                                \
	}
