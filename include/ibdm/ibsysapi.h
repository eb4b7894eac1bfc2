/* SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB */
/*
 * libibsysapi: the chips of an InfiniBand chassis, from its IBNL description.
 *
 * Each function returns 0, or 1 on failure, and may be called from any thread.
 * There is one system for the whole process. The names that it hands out stay
 * valid until the next ibSysInit(). Chips have names such as "SYS/leaf1/U1",
 * panel ports such as "L1/P1", and a chip's ports count from 1.
 */

#ifndef IBDM_SYS_API_H
#define IBDM_SYS_API_H

#ifdef __cplusplus
extern "C" {
#endif

enum ibSysVerboseLevel {
	IBSYS_QUITE = 0,
	IBSYS_ERROR = 1, /* why a query failed */
	IBSYS_WARN = 2,  /* a result that was cut short */
	IBSYS_INFO = 4,  /* what ibSysInit() loaded */
	IBSYS_DEBUG = 8  /* each chip of it */
};

/* A mask of the above: what is written to standard error. It starts as 0. */
extern int ibSysVerbose;

/* No row of ibSysGetDrPathsToNode() needs more entries. */
#define IBSYS_MAX_PATH_LENGTH 65

/*
 * Loads a type. cfg is NULL, empty, or a list such as "leaf1=R, leaf2=12x".
 * A failure always says why on standard error, and leaves a system without chips.
 */
int ibSysInit(char *sysType, char *cfg);

/*
 * The shortest routes, in ascending order. *numPaths is the number of rows at
 * drPaths, and becomes the number that were filled. A row is 0, the port by
 * which each chip is left, and -1. It fails for routes of more than 63 hops.
 */
int ibSysGetDrPathsToNode(char *fromNode, char *toNode, int *numPaths, int **drPaths);

/* In byte order. *numNodes is the room at nodeNames, and becomes what was used. */
int ibSysGetNodes(int *numNodes, const char **nodeNames);

/* If the chip exists but that port is not on the panel, the name becomes NULL. */
int ibSysGetNodePortSysPort(char *nodeName, int portNum, const char **sysPortName);

int ibSysGetNodePortOnSysPort(char *sysPort, const char **nodeName, int *portNum);

/* If the chip exists but that port has no internal link, the name becomes NULL. */
int ibSysGetRemoteNodePort(char *nodeName, int portNum, const char **remNode, int *remPortNum);

#ifdef __cplusplus
}
#endif

#endif
