// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! KUnit suites, built into the module by `make RUST_IB_KUNIT=y`.

mod exp;
mod os;
#[cfg(CONFIG_RUST_IB_RDS)]
mod payload;
mod queues;
#[cfg(CONFIG_RUST_IB_RDS)]
mod wire;
