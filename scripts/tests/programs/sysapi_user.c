// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

/*
 * Usage: sysapi_user describe|routes|time TYPE [CFG]
 *        sysapi_user edges|limits
 *
 * Built against Debian's libibsysapi, and run on that and on ours.
 */

#include <ibdm/ibsysapi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MOST_NODES 256
#define MOST_PORTS 40
#define MOST_ROUTES 1024
#define ROW 65
#define UNTOUCHED 12345

static const char *names[MOST_NODES];
static int table[MOST_ROUTES][ROW], *rows[MOST_ROUTES];

static void describe(char *node)
{
	printf("node %s\n", node);
	for (int port = 0; port <= MOST_PORTS; port++) {
		const char *name, *back;
		int far;

		if (!ibSysGetRemoteNodePort(node, port, &name, &far))
			printf("link %s %d %s %d\n", node, port, name, far);
		if (!ibSysGetNodePortSysPort(node, port, &name) &&
		    !ibSysGetNodePortOnSysPort((char *)name, &back, &far))
			printf("panel %s %d %s %s %d\n", node, port, name, back, far);
	}
}

static int routes(char *from, char *to, int print)
{
	int count = MOST_ROUTES;

	if (ibSysGetDrPathsToNode(from, to, &count, rows) || count == MOST_ROUTES)
		exit(3);
	for (int row = 0; print && row < count; row++) {
		printf("%s %s", from, to);
		for (int *port = rows[row]; *port != -1; port++)
			printf(" %d", *port);
		putchar('\n');
	}
	return count;
}

static const char *name;
static int number;

static void show(const char *call, int result)
{
	printf("%s: %d %s %d\n", call, result, name ? name : "NULL", number);
	name = "untouched";
	number = 2;
}

#define SHOW(call) show(#call, call)

/* What both libraries must answer alike. */
static void edges(void)
{
	show("start", 0);
	SHOW(ibSysGetNodes(&number, names));
	SHOW(ibSysGetNodePortSysPort("SYS/U1", 1, &name));
	SHOW(ibSysInit("mts3610", ""));
	SHOW(ibSysGetNodes(&number, names));
	SHOW(ibSysInit("MTS3610", "leaf1=4x,leaf3=R,leaf3=4X"));
	SHOW(ibSysGetNodes(&number, names));
	printf("%s %s %d\n", names[0], names[1], !names[2]);
	for (int port = -1; port <= 37; port += port == 1 ? 18 : 1) {
		SHOW(ibSysGetNodePortSysPort("SYS/leaf3/U1", port, &name));
		SHOW(ibSysGetRemoteNodePort("SYS/leaf3/U1", port, &name, &number));
	}
	SHOW(ibSysGetNodePortSysPort("SYS/none", 1, &name));
	SHOW(ibSysGetRemoteNodePort(NULL, 1, &name, &number));
	SHOW(ibSysGetNodePortOnSysPort("L99/P1", &name, &number));
	SHOW(ibSysGetDrPathsToNode("SYS/leaf1/U1", "SYS/none", &number, rows));
	routes("SYS/leaf1/U1", "SYS/leaf1/U1", 1);
	SHOW(ibSysInit("Gnu", "main=R"));
	SHOW(ibSysGetNodes(&number, names));
}

/* What the original overruns or dies of. */
static void limits(void)
{
	SHOW(ibSysInit(NULL, NULL));
	SHOW(ibSysInit("MTS3610", NULL));
	for (int room = -1; room <= 2; room++) {
		int count = room, result;

		table[room < 0 ? 0 : room][0] = UNTOUCHED;
		result = ibSysGetDrPathsToNode("SYS/leaf1/U1", "SYS/leaf2/U1", &count, rows);
		printf("room %d: %d %d %d\n", room, result, count, table[room < 0 ? 0 : room][0]);
	}
	SHOW(ibSysGetNodes(NULL, names));
	SHOW(ibSysGetNodes(&number, NULL));
	ibSysGetNodePortOnSysPort("quiet", &name, &number);
	ibSysVerbose = IBSYS_ERROR;
	ibSysGetNodePortOnSysPort("loud", &name, &number);
}

int main(int argc, char **argv)
{
	int count = MOST_NODES, total = 0;

	for (int row = 0; row < MOST_ROUTES; row++)
		rows[row] = table[row];
	if (argc == 2) {
		(strcmp(argv[1], "edges") ? limits : edges)();
		return 0;
	}
	if (argc < 3 || ibSysInit(argv[2], argc > 3 ? argv[3] : "") || ibSysGetNodes(&count, names))
		return 1;
	for (int from = 0; from < count; from++) {
		if (!strcmp(argv[1], "describe")) {
			describe((char *)names[from]);
			continue;
		}
		for (int to = 0; to < count; to++)
			total += routes((char *)names[from], (char *)names[to], !strcmp(argv[1], "routes"));
	}
	if (!strcmp(argv[1], "time"))
		printf("%d\n", total);
	return 0;
}
