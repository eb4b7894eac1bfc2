// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! One boot of a host: its ports, its addresses and its settings.

use super::calls::Calls;
use super::cm::Cm;
use super::fabric::HOSTS;
use crate::clock::Clock;
use std::cell::{Cell, RefCell};
use std::net::IpAddr;
use std::rc::Rc;

/// The module's parameters and sysctls.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub runs_rds_rdma: bool,
    pub ports: usize,
    pub failover: bool,
    pub packing: bool,
    pub flow_control: bool,
    pub path_retry: u8,
    pub max_sgl: usize,
    pub max_send_wr: usize,
    pub max_recv_wr: usize,
    pub max_unsignaled_wr: usize,
}

pub struct Machine {
    pub clock: Rc<Clock>,
    pub cm: Rc<Cm>,
    pub port: usize,
    pub settings: Settings,
    pub calls: Rc<Calls>,
    pub has_adapter: Cell<bool>,
    /// Those that are usable.
    pub addresses: RefCell<Vec<IpAddr>>,
}

impl Machine {
    pub fn ports(&self) -> impl Iterator<Item = usize> {
        (self.port..).step_by(HOSTS).take(self.settings.ports)
    }

    pub fn is_active(&self, port: usize) -> bool {
        self.cm.fabric.ports[port].pulls.get() == 0
    }

    pub fn has(&self, address: IpAddr) -> bool {
        self.addresses.borrow().contains(&address)
    }
}
