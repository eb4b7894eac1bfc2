// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The `net.rds.ib` sysctls, under the names and with the ranges of `rds_rdma`'s.

use kernel::{page::PAGE_SIZE, prelude::*};
use os::{
    net::Namespace,
    sysctl::{Setting, Table},
};
use proto::rds::FRAGMENT_SIZE;

const ANY_LENGTH: core::ops::RangeInclusive<usize> = 1..=u32::MAX as usize;

pub(super) static MAX_SEND_WR: Setting = Setting::new(c"max_send_wr", 256, ANY_LENGTH);
pub(super) static MAX_RECV_WR: Setting = Setting::new(c"max_recv_wr", 1024, ANY_LENGTH);
pub(super) static MAX_UNSIGNALED_WR: Setting = Setting::new(c"max_unsignaled_wr", 16, 1..=64);
static MAX_RECV_ALLOCATION: Setting = Setting::new(c"max_recv_allocation", 0, 0..=usize::MAX);
pub(super) static FLOW_CONTROL: Setting = Setting::new(c"flow_control", 0, 0..=u32::MAX as usize);

/// The most bytes that unread messages may take up.
#[inline]
pub(super) fn receive_memory() -> usize {
    MAX_RECV_ALLOCATION.get().saturating_mul(FRAGMENT_SIZE)
}

pub(super) fn register() -> Result<Table> {
    MAX_RECV_ALLOCATION.set(os::total_pages() / 3 * (PAGE_SIZE / FRAGMENT_SIZE));
    let settings = [
        &MAX_SEND_WR,
        &MAX_RECV_WR,
        &MAX_UNSIGNALED_WR,
        &MAX_RECV_ALLOCATION,
        &FLOW_CONTROL,
    ];
    Table::register(Namespace::initial(), c"net/rds/ib", &settings)
}
