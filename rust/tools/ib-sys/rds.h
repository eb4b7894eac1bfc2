/* SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB */

/* SIOCRDSSETTOS is defined by a constant that <linux/rds.h> does not include. */
#include <linux/sockios.h>
#include <linux/rds.h>
