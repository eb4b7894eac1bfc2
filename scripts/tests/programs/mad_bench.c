// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
/*
 * Usage: mad_bench WINDOW COUNT
 *
 * Asks the neighbouring switch for its NodeInfo COUNT times through libibumad,
 * with WINDOW requests in flight, and checks every answer.
 */

#include <endian.h>
#include <err.h>
#include <infiniband/umad.h>
#include <infiniband/umad_sm.h>
#include <stdlib.h>

#define PORT 1
#define PERMISSIVE_LID 0xffff
#define NODE_TYPE_OFFSET 2
#define NODE_TYPE_SWITCH 2
/* Long enough that a busy host causes no retry. */
#define TIMEOUT_MS 60000

static void ask(int port, int agent, void *umad, uint32_t number)
{
	struct umad_smp *smp = umad_get_mad(umad);

	*smp = (struct umad_smp){
		.base_version = UMAD_BASE_VERSION,
		.mgmt_class = UMAD_CLASS_SUBN_DIRECTED_ROUTE,
		.class_version = 1,
		.method = UMAD_METHOD_GET,
		.hop_cnt = 1,
		.tid = htobe64(number),
		.attr_id = htobe16(UMAD_SM_ATTR_NODE_INFO),
		.dr_slid = PERMISSIVE_LID,
		.dr_dlid = PERMISSIVE_LID,
		.initial_path = { 0, PORT },
	};
	umad_set_addr(umad, PERMISSIVE_LID, 0, 0, 0);
	if (umad_send(port, agent, umad, sizeof(*smp), TIMEOUT_MS, 0))
		err(1, "cannot send request %u", number);
}

static void check_answer(int port, void *umad, uint32_t number)
{
	struct umad_smp *smp = umad_get_mad(umad);
	int length = sizeof(*smp);

	if (umad_recv(port, umad, &length, -1) < 0)
		err(1, "cannot receive answer %u", number);
	if (umad_status(umad) || (uint32_t)be64toh(smp->tid) != number ||
	    smp->data[NODE_TYPE_OFFSET] != NODE_TYPE_SWITCH)
		errx(1, "answer %u is wrong", number);
}

int main(int argc, char **argv)
{
	int window = argc == 3 ? atoi(argv[1]) : 0;
	int count = argc == 3 ? atoi(argv[2]) : 0;
	void *request, *answer;
	int port, agent;

	if (count < 1 || window < 1)
		errx(2, "usage: mad_bench WINDOW COUNT");
	port = umad_open_port(NULL, PORT);
	if (port < 0)
		errx(1, "cannot open port %d", PORT);
	agent = umad_register(port, UMAD_CLASS_SUBN_DIRECTED_ROUTE, 1, 0, NULL);
	request = umad_alloc(1, umad_size() + sizeof(struct umad_smp));
	answer = umad_alloc(1, umad_size() + sizeof(struct umad_smp));
	if (agent < 0 || !request || !answer)
		errx(1, "cannot register an agent");

	for (int sent = 0, answered = 0; answered < count; answered++) {
		while (sent < count && sent - answered < window)
			ask(port, agent, request, sent++);
		check_answer(port, answer, answered);
	}
	return 0;
}
