// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! A connection's queue pair, and the two halves that work it.

use super::{adapters::Adapter, receiver::Receiver, sender::Sender, settings, Connection};
use kernel::{prelude::*, sync::Arc};
use proto::rds::FRAME_SIZE;
use rdma::{
    cm::{Handshake, Notifier},
    cq::Poller,
    device,
    os::loan::Loan,
    qp::{QueuePair, Queues, Shape},
};

pub(super) struct Link {
    _poller: Poller,
    pair: Arc<QueuePair>,
    pub(super) adapter: Arc<Adapter>,
}

/// The longest ring, whatever the sysctls say. Drivers need a few entries of their own.
fn longest_ring(device: &device::Limits) -> usize {
    device.queue_length.min(device.completions) / 2
}

impl Link {
    /// Makes a link with all its receives posted, so that the peer need not wait for them.
    ///
    /// `early_data` is told of the first frame, which may overtake the initiator's confirmation.
    pub(super) fn new(
        connection: &Connection,
        handshake: &mut Handshake<'_>,
        early_data: Option<Loan<Notifier>>,
    ) -> Result<Self> {
        let transport = connection.transport();
        let adapter = transport.adapters.find(handshake.device()?)?;
        let device = adapter.limits;
        let shape = Shape {
            sends: settings::MAX_SEND_WR.get().min(longest_ring(&device)),
            receives: settings::MAX_RECV_WR.get().min(longest_ring(&device)),
            buffer_size: FRAME_SIZE,
            send_entries: transport.limits.max_sgl.min(device.send_entries),
        };
        let Queues {
            pair,
            send,
            mut receive,
        } = QueuePair::create(&adapter.domain, shape, |plan| adapter.create_qp(plan))?;
        handshake.prepare(&pair)?;
        receive.refill()?;

        let receiver = Receiver::new(connection.lend(), receive, early_data)?;
        let poller = Poller::start(pair.completions().clone(), receiver)?;
        *connection.peer().sender.lock() = Some(Sender::new(send));
        Ok(Self {
            _poller: poller,
            pair,
            adapter,
        })
    }

    pub(super) fn pair(&self) -> &QueuePair {
        &self.pair
    }
}
