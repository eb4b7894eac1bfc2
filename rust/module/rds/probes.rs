// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Sending failover's probes, each a REQ that the peer rejects.

use super::{connection::Conn, partners::path_of, transport::Connection};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    },
};
use os::{loan::Loan, net::Namespace, series::ENOKEY};
use proto::rds::{
    connection::Connection as _,
    failover::{Millis, Pair, Round, PROBE_LIFETIME},
};
use rdma::cm::{self, Handshake, Id, PathRecord};

/// What a probe's id and the list of probes share.
struct Probe {
    connection: Loan<Connection>,
    round: Round,
    pair: Pair,
    record: PathRecord,
    deadline: Millis,
    has_ended: Atomic<bool>,
    /// Whether the peer's CM took it for a duplicate of another probe that it was handling.
    has_collided: Atomic<bool>,
}

struct Events(Arc<Probe>);

impl Probe {
    fn advance(&self, handshake: &mut Handshake<'_>, event: cm::Event<'_>) -> Result<bool> {
        let (conn, record) = (Conn(&self.connection), &self.record);
        match event {
            cm::Event::AddrResolved if record.is_roce() => {
                let adapter = conn.transport().adapters.find(handshake.device()?)?;
                handshake.resolve_route(adapter.domain.device(), conn.tos())?;
            }
            cm::Event::AddrResolved | cm::Event::RouteResolved => {
                if !record.is_roce() {
                    handshake.set_path(record)?;
                }
                let call = self.round.call(&conn);
                let data = conn.with_link(|_, _, known| known.partner.seal(&call, path_of(record)));
                let [_, far_port] = self.pair.places();
                let sl = conn.service_level(handshake);
                handshake.probe(&data.flatten().ok_or(ENOKEY)?, sl, far_port)?;
            }
            cm::Event::Rejected(_, data) => {
                conn.with_link(|now, failover, known| {
                    failover.note_answer(now, &mut known.partner, data, path_of(record));
                });
                conn.transport().steering.now();
                return Ok(false);
            }
            cm::Event::Ended(ending) if ending.is_stale() => {
                self.has_collided.store(true, Relaxed);
                conn.transport().steering.now();
            }
            _ => return Ok(false),
        }
        Ok(true)
    }
}

impl cm::EventHandler for Events {
    fn event(&self, handshake: &mut Handshake<'_>, event: cm::Event<'_>) {
        if self.0.advance(handshake, event) != Ok(true) {
            self.0.has_ended.store(true, Relaxed);
        }
    }
}

/// The probes that wait for an answer. One that cannot be sent is like one that is lost.
#[derive(Default)]
pub(super) struct Probes(KVec<(Id, Arc<Probe>)>);

impl Probes {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn send(&mut self, conn: Conn<'_>, round: Round, now: Millis) {
        for pair in round.pairs.each() {
            let Some(record) = conn.record(pair) else {
                continue;
            };
            let probe = Probe {
                connection: conn.0.lend_for_life(),
                round,
                pair,
                record,
                deadline: now + PROBE_LIFETIME,
                has_ended: Atomic::new(false),
                has_collided: Atomic::new(false),
            };
            let _ = Arc::new(probe, GFP_KERNEL).map(|probe| self.start(probe));
        }
    }

    fn start(&mut self, probe: Arc<Probe>) -> Result {
        let conn = Conn(&probe.connection);
        let [ours, _] = probe.record.gids;
        let adapter = conn.transport().adapters.with_gid(ours)?;
        let (device, events) = (adapter.domain.device().clone(), Events(probe.clone()));
        let mut id = Id::for_path(Namespace::initial(), device, &probe.record, events)?;
        id.resolve_ports(&probe.record, conn.ends().call_port(probe.record.is_roce()))?;
        Ok(self.0.push((id, probe), GFP_KERNEL)?)
    }

    /// Destroys those that have ended, and sends those again that have collided.
    pub(super) fn sweep(&mut self, now: Millis) {
        for (id, probe) in core::mem::take(&mut self.0) {
            if now >= probe.deadline || probe.has_ended.load(Relaxed) {
                continue;
            }
            let _ = match probe.has_collided.xchg(false, Relaxed) {
                true => self.start(probe),
                false => self.0.push((id, probe), GFP_KERNEL).map_err(Error::from),
            };
        }
    }
}
