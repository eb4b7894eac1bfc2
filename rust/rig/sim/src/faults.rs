// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The faults that a run draws from.

use crate::clock::{Clock, Time, MILLISECOND, SECOND};
use crate::cluster::Cluster;
use crate::model::calls;
use crate::model::fabric::{Fabric, HOSTS};
use std::cell::Cell;
use std::rc::Rc;

/// What can go wrong with one port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Harm {
    /// It passes nothing, and its host gets an event.
    Cable,
    /// The same without the event.
    Silence,
    /// It passes only MADs.
    DataLoss,
}

fn set_harm(cluster: &Cluster, port: usize, harm: Harm, change: i32) {
    let Fabric { ports, clock, .. } = &*cluster.cm.fabric;
    let add = |count: &Cell<u32>| count.set(count.get().wrapping_add_signed(change));
    clock.trace(format_args!("fault: {harm:?} on port {port}: {change:+}"));
    add(match harm {
        Harm::Cable | Harm::Silence => &ports[port].outages,
        Harm::DataLoss => &ports[port].data_losses,
    });
    if harm == Harm::Cable {
        add(&ports[port].pulls);
        for peer in cluster
            .host(port % HOSTS)
            .iter()
            .flat_map(|it| it.rust_ib())
        {
            clock.after(clock.latency(), peer, move |it| {
                it.port_changed(port, change > 0)
            });
        }
    }
}

pub fn harm(cluster: &Rc<Cluster>, port: usize, harm: Harm, duration: Time) {
    set_harm(cluster, port, harm, 1);
    let mend = move |it: &Rc<Cluster>| set_harm(it, port, harm, -1);
    cluster.clock.after(duration, cluster, mend);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Outage,
    Port(Harm),
    SwitchLoss,
    Loss,
    Delay,
    Reset,
    Reboot,
    AdapterRemoval,
    AddressMove,
    FailingCall,
    NoMemory,
    StalledReader,
}

pub const ALL: [Fault; 14] = [
    Fault::Outage,
    Fault::Port(Harm::Cable),
    Fault::Port(Harm::Silence),
    Fault::Port(Harm::DataLoss),
    Fault::SwitchLoss,
    Fault::Loss,
    Fault::Delay,
    Fault::Reset,
    Fault::Reboot,
    Fault::AdapterRemoval,
    Fault::AddressMove,
    Fault::FailingCall,
    Fault::NoMemory,
    Fault::StalledReader,
];

impl Fault {
    pub fn name(self) -> &'static str {
        match self {
            Self::Outage => "an outage",
            Self::Port(Harm::Cable) => "a pulled cable",
            Self::Port(Harm::Silence) => "a silent port",
            Self::Port(Harm::DataLoss) => "a port that drops data",
            Self::SwitchLoss => "a switch's loss",
            Self::Loss => "loss",
            Self::Delay => "delay",
            Self::Reset => "a reset",
            Self::Reboot => "a reboot",
            Self::AdapterRemoval => "an adapter's removal",
            Self::AddressMove => "an address's move",
            Self::FailingCall => "a failing call",
            Self::NoMemory => "no memory",
            Self::StalledReader => "a stalled reader",
        }
    }

    /// How long it lasts.
    pub fn draw_duration(self, clock: &Clock) -> Time {
        let longest = match self {
            Self::Reset => 0,
            // Duplicate address detection
            Self::AddressMove => clock.pick(&[0, 2 * SECOND]),
            Self::NoMemory if !clock.one_in(20) => SECOND,
            _ => clock.pick(&[MILLISECOND, SECOND, 10 * SECOND, 10 * SECOND, 80 * SECOND]),
        };
        clock.draw(0..=longest)
    }

    /// Strikes the host of one of the two addresses, and is mended after `duration`.
    pub fn strike(self, cluster: &Rc<Cluster>, duration: Time) {
        let clock = &cluster.clock;
        let side = clock.pick(&[0, 1]);
        let at = cluster.owner_of(side);
        let Some(host) = cluster.host(at) else {
            return;
        };
        let is_for_rust_ib = matches!(
            self,
            Self::AdapterRemoval | Self::FailingCall | Self::NoMemory
        );
        let has_rds_rdma = cluster.settings.iter().any(|it| it.runs_rds_rdma);
        // rds_rdma does not follow an address.
        if (is_for_rust_ib && host.machine.settings.runs_rds_rdma)
            || (self == Self::AddressMove && has_rds_rdma)
        {
            return;
        }
        clock.trace(format_args!(
            "fault: {} on host {at} for {duration} µs",
            self.name()
        ));
        clock.note(self.name());
        let fabric = &cluster.cm.fabric;
        let second = clock.pick(&[0, 0, HOSTS]);
        let port = at + second;
        match self {
            Self::Outage => {
                (host.machine.ports()).for_each(|it| harm(cluster, it, Harm::Silence, duration))
            }
            Self::Port(kind) => harm(cluster, port, kind, duration),
            Self::SwitchLoss => {
                (0..HOSTS).for_each(|it| harm(cluster, it + second, Harm::Cable, duration))
            }
            Self::Loss => {
                fabric.ports[port]
                    .loss_percent
                    .set(clock.pick(&[2, 20, 50]));
                clock.after(duration, fabric, move |it| {
                    it.ports[port].loss_percent.set(0)
                });
            }
            Self::Delay => {
                fabric.ports[port]
                    .delay
                    .set(clock.pick(&[MILLISECOND, 50 * MILLISECOND]));
                clock.after(duration, fabric, move |it| it.ports[port].delay.set(0));
            }
            Self::Reset if clock.one_in(2) => host.rust_ib().for_each(|it| it.request_reset()),
            Self::Reset => host.sockets[side].connection.reset(),
            Self::Reboot => {
                cluster.crash(at);
                clock.after(duration, cluster, move |it| it.boot(at));
            }
            Self::AdapterRemoval => {
                host.machine.has_adapter.set(false);
                host.rust_ib().for_each(|peer| peer.adapter_removed());
                clock.after(duration, &host, |it| it.machine.has_adapter.set(true));
            }
            Self::AddressMove => {
                let to = (cluster.owner_of(1) + clock.pick(&[1, 2])) % HOSTS;
                cluster.move_address(to, duration);
            }
            Self::FailingCall => {
                let call = clock.pick(&calls::all().collect::<Vec<_>>());
                let calls = &host.machine.calls;
                calls
                    .doomed
                    .set(Some((call, clock.pick(&[0, 0, 1, 2, 5, 20]))));
                clock.after(duration, calls, |it| it.doomed.set(None));
            }
            Self::NoMemory => host
                .machine
                .calls
                .no_memory_until
                .set(clock.now() + duration),
            Self::StalledReader => {
                host.sockets[side].stop_reading();
                clock.after(duration, &host.sockets[side], |it| it.resume_reading());
            }
        }
    }
}
