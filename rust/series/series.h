/* SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB */
/*
 * The supported series of Linux, oldest first, and how their rds.ko differs. The build, the
 * packages and the tests all take the list from here. rds/ deals with each quirk.
 */

#include <linux/version.h>

#define SERIES_IS(major, minor) (LINUX_VERSION_MAJOR == major && LINUX_VERSION_PATCHLEVEL == minor)

#if SERIES_IS(7, 2)
#define RUST_IB_QUIRK_PUT_SLEEPS 1
#define RUST_IB_QUIRK_INFO_OUTLASTS_DEREGISTER 1
#define RUST_IB_QUIRK_PROBE_STARTS_MULTIPATH 1
#elif SERIES_IS(7, 3)
#define RUST_IB_QUIRK_PUT_SLEEPS 0
#define RUST_IB_QUIRK_INFO_OUTLASTS_DEREGISTER 0
#define RUST_IB_QUIRK_PROBE_STARTS_MULTIPATH 0
#else
#error "rust_ib does not know this series of Linux: see Documentation/kernels.rst"
#endif
