// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Finding out all that there is to know of each port.

use super::{
    check::Check,
    interface::{self, Interface, FULL_MEMBER},
    link, manager,
};
use crate::host::{self, Port};
use anyhow::{anyhow, ensure, Result};
use mad_port::{Backend, Querier};
use rds_traffic::socket::RdsSocket;
use std::{
    collections::BTreeMap,
    io,
    net::{IpAddr, SocketAddr},
    panic, thread,
    time::Duration,
};

#[derive(Default)]
pub struct Survey {
    pub port: Port,
    pub guid: u64,
    /// Without their membership bits.
    pub pkeys: Vec<u16>,
    pub has_lost_a_link: bool,
    pub interfaces: Vec<Interface>,
    /// On an InfiniBand port with a link.
    pub manager: Option<Check>,
    pub link: Vec<Check>,
    /// Why RDS cannot use an address, for those that it cannot. `None` without a transport.
    pub refusals: Option<BTreeMap<IpAddr, String>>,
}

pub fn has_failover() -> bool {
    let failover = host::read("/sys/module/rust_ib/parameters/failover");
    host::transport() == Some("rust_ib") && failover != "0"
}

fn querier(port: &Port, timeout: Duration) -> Result<Querier> {
    let opened = mad_port::Port::open(Backend::Auto, Some(&port.device), Some(port.port));
    let opened = opened.map_err(|error| match error.downcast_ref().map(io::Error::kind) {
        Some(io::ErrorKind::PermissionDenied) => anyhow!("that needs root"),
        _ => error,
    });
    let mut querier = Querier::new(opened?)?;
    querier.timeout = timeout / (querier.retries + 1);
    Ok(querier)
}

fn pkeys(port: &Port) -> Vec<u16> {
    let folder = port.folder().join("pkeys");
    let entries = host::names_in(&folder).into_iter();
    let pkeys = entries.filter_map(|it| host::read_hex(folder.join(it)));
    pkeys.filter(|it| it & !FULL_MEMBER != 0).collect()
}

fn bind(address: IpAddr) -> Result<()> {
    let socket = RdsSocket::bind(SocketAddr::new(address, 0), 0)?;
    ensure!(socket.uses_rdma()?, "RDS would use TCP for {address}");
    Ok(())
}

impl Survey {
    fn of(port: Port, assigned: &[if_addrs::Interface], timeout: Duration) -> Self {
        let mut survey = Self {
            guid: port.gid() as u64,
            interfaces: interface::of(&port, assigned),
            port,
            ..Self::default()
        };
        let stacks = survey.interfaces.iter().flat_map(Interface::stack);
        let addresses = stacks.flat_map(|it| &it.addresses).map(|it| it.addr());
        let refusals = addresses.filter_map(|it| Some((it, format!("{:#}", bind(it).err()?))));
        survey.refusals = host::transport().map(|_| refusals.collect());
        if survey.port.is_infiniband() {
            survey.ask_subnet(timeout);
        }
        survey
    }

    fn ask_subnet(&mut self, timeout: Duration) {
        let port = &self.port;
        if port.state == "DOWN" {
            self.has_lost_a_link = port.counter("link_downed").is_some_and(|it| it != 0);
            return;
        }
        let pkeys = pkeys(port);
        self.pkeys = pkeys.iter().map(|it| it & !FULL_MEMBER).collect();
        let mut querier = querier(port, timeout);
        self.link.push(link::training(port, &mut querier));
        self.link.extend(link::errors(port));
        self.manager = Some(if matches!(port.state.as_str(), "INIT" | "ARMED") {
            let finding = format!("{port} has a link, but no subnet manager has brought it up");
            manager::missing(port, finding)
        } else {
            manager::ask(port, &pkeys, querier.as_mut().ok(), timeout)
        });
    }
}

/// The ports are asked at the same time, so that their timeouts do not add up.
pub fn all(timeout: Duration) -> Vec<Survey> {
    let assigned = &if_addrs::get_if_addrs().unwrap_or_default();
    thread::scope(|scope| {
        let start = |port| scope.spawn(move || Survey::of(port, assigned, timeout));
        let threads = Vec::from_iter(host::ports().into_iter().map(start));
        let outcomes = threads.into_iter().map(|it| it.join());
        (outcomes.map(|it| it.unwrap_or_else(|it| panic::resume_unwind(it)))).collect()
    })
}
