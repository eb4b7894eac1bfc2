// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

/*
 * Usage: join_groups FIRST COUNT [Q_KEY]
 *
 * Creates or joins multicast groups, one after another, and prints the status
 * of the first join that is refused.
 */

#include <endian.h>
#include <infiniband/umad.h>
#include <infiniband/umad_sa.h>
#include <infiniband/umad_sa_mcm.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define TIMEOUT_MS 60000
#define CREATING                                                                               \
	(UMAD_SA_MCM_COMP_MASK_MGID | UMAD_SA_MCM_COMP_MASK_PORT_GID | UMAD_SA_MCM_COMP_MASK_SL | \
	 UMAD_SA_MCM_COMP_MASK_QKEY | UMAD_SA_MCM_COMP_MASK_TCLASS | UMAD_SA_MCM_COMP_MASK_PKEY | \
	 UMAD_SA_MCM_COMP_MASK_FLOW_LABEL | UMAD_SA_MCM_COMP_MASK_JOIN_STATE)

int main(int argc, char **argv)
{
	umad_port_t port;

	if (argc < 3 || umad_get_port(NULL, 0, &port))
		return 2;

	int file = umad_open_port(NULL, 0), first = atoi(argv[1]), count = atoi(argv[2]);
	int agent = umad_register(file, UMAD_CLASS_SUBN_ADM, UMAD_SA_CLASS_VERSION, 0, NULL);
	void *message = umad_alloc(1, umad_size() + sizeof(struct umad_sa_packet));
	struct umad_sa_packet *packet = umad_get_mad(message);

	for (int group = first; group < first + count; group++) {
		struct umad_sa_mcmember_record record = {
			.mgid = { 0xff, 0x12, [14] = group >> 8, group },
			.qkey = htobe32(argc > 3 ? atoi(argv[3]) : 0),
			.pkey = 0xffff,
			.scope_state = UMAD_SA_MCM_JOIN_STATE_FULL_MEMBER,
		};
		int length = sizeof(*packet);

		memcpy(record.portgid, &port.gid_prefix, 8);
		memcpy(record.portgid + 8, &port.port_guid, 8);
		*packet = (struct umad_sa_packet){
			.mad_hdr = { .base_version = UMAD_BASE_VERSION,
				     .mgmt_class = UMAD_CLASS_SUBN_ADM,
				     .class_version = UMAD_SA_CLASS_VERSION,
				     .method = UMAD_METHOD_SET,
				     .tid = htobe64(group + 1),
				     .attr_id = htobe16(UMAD_SA_ATTR_MCMEMBER_REC) },
			.comp_mask = htobe64(CREATING),
		};
		memcpy(packet->data, &record, sizeof(record));
		umad_set_addr(message, port.sm_lid, 1, 0, UMAD_QKEY);
		if (umad_send(file, agent, message, length, TIMEOUT_MS, 0) ||
		    umad_recv(file, message, &length, TIMEOUT_MS) < 0 || umad_status(message)) {
			fprintf(stderr, "no answer for group %d\n", group);
			return 2;
		}
		if (packet->mad_hdr.status) {
			printf("%#06x\n", be16toh(packet->mad_hdr.status));
			return 1;
		}
	}
	return 0;
}
