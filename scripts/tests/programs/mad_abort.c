// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
/* A request whose receiver aborts its RMPP transfer is reported to its sender. */

#include "mad_calls.h"

enum { RMPP_ABORT = 4, ABORT_UNSPECIFIED = 127 };

int main(void)
{
	struct {
		struct record first;
		uint8_t rest[VENDOR_PAYLOAD];
	} transfer = { 0 };
	struct record refusal, report;
	int client, server, id;

	family = "rust_umad";
	client = open_port(2, O_NONBLOCK);
	server = open_port(1, 0);
	id = agent(client, VENDOR, 0, 1);
	CHECK(try_agent(server, VENDOR, 1 << GET, 1, IB_USER_MAD_USER_RMPP) == 0);

	transfer.first = request(id, VENDOR, port_attribute(1, "lid"), 7, PATIENCE_MS);
	/* Each segment waits only two seconds for its acknowledgement. */
	transfer.first.header.retries = 100;
	transfer.first.mad.rmpp_flags = RMPP_ACTIVE;
	CHECK(write(client, &transfer, sizeof(transfer)) == sizeof(transfer));

	refusal = take(server);
	refusal.mad.method = GET_RESPONSE;
	refusal.mad.rmpp_type = RMPP_ABORT;
	refusal.mad.rmpp_flags = RMPP_ACTIVE;
	refusal.mad.rmpp_status = ABORT_UNSPECIFIED;
	put(server, refusal);

	EVENTUALLY(counter(client, "send_failed") == 1);
	CHECK(read(client, &report, sizeof(report)) == HEADER + COMMON);
	CHECK(report.header.status == ETIMEDOUT && transaction_of(report) == 7);
	FAILS(read(client, &report, sizeof(report)), EAGAIN);
	CHECK(counter(client, "timed_out") == 0 && counter(client, "queued_qp1_send") == 0);
	puts("passed");
}
