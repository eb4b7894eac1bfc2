// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Turns what the MAD core gives an agent into messages for its file.

use super::{
    message::{Body, Content, Message},
    queues::Queues,
    sends::SendId,
};
use kernel::sync::Arc;
use proto::mad::{
    abi::Header,
    head::{Common, COMMON_SIZE},
    ledger::{Charge, Queue},
    Qp,
};
use rdma::mad::{GlobalRoute, MadHandler, RecvMad, SendStatus, Source};
use zerocopy::transmute;

pub(super) struct Receiver {
    pub(super) queues: Arc<Queues>,
    pub(super) id: u32,
    pub(super) qp: Qp,
}

impl Receiver {
    #[inline]
    fn header(&self, source: &Source<'_>, global: Option<GlobalRoute>) -> Header {
        let route = source.ah_attr();
        let grh_present = global.is_some().into();
        let global = global.unwrap_or_default();
        Header {
            id: self.id,
            qpn: source.qp_number().into(),
            lid: route.lid.into(),
            sl: route.service_level,
            path_bits: route.path_bits,
            grh_present,
            gid_index: global.gid_index,
            hop_limit: global.hop_limit,
            traffic_class: global.traffic_class,
            gid: global.gid,
            flow_label: global.flow_label.into(),
            pkey_index: source.pkey_index(),
            ..Header::default()
        }
    }
}

impl MadHandler for Receiver {
    #[inline]
    fn received(&self, mad: RecvMad, source: Source<'_>, reply_to: Option<u32>) {
        let common: Common = transmute!(*mad.common());
        let global = source.global_route();
        let (segments, segment_size) = (mad.segments().count(), mad.segment_size());
        let mut content = Content {
            header: self.header(&source, global.unwrap_or_default()),
            body: Body::Received(mad),
            charge: Charge::received(Queue::Send(self.qp), segments, segment_size),
        };
        // A request that an agent sends to itself comes with a token too.
        if let Some(serial) = reply_to.filter(|_| common.is_response()) {
            match self.queues.answer(SendId::new(&common, serial), content) {
                Some(unclaimed) => content = unclaimed,
                None => return,
            }
        }

        if global.is_err() {
            return self.queues.count(|it| &mut it.dropped_no_route);
        }
        content.charge.queue = Queue::Receive(self.qp);
        match Message::new(content) {
            Ok(message) => self.queues.offer(self.qp, message),
            Err(_) => self.queues.count(|it| &mut it.dropped_no_memory),
        }
    }

    #[inline]
    fn sent(&self, serial: u32, common: &[u8; COMMON_SIZE], status: SendStatus) {
        let id = SendId::new(&transmute!(*common), serial);
        self.queues.finish_send(id, status);
    }
}
