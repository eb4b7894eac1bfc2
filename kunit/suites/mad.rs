// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! A MAD agent in the kernel, which sends to its own port.

use super::adapter::{eventually, Adapter};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};
use rdma::mad::{
    Agent, AhAttr, Delivery, GlobalRoute, MadHandler, MadPort, MadQp, RecvMad, RegReq, Rmpp,
    SendMad, SendStatus, Source, COMMON_SIZE,
};

/// A vendor's class that no driver answers.
const CLASS: u8 = 0x0f;
const METHOD_SEND: u8 = 0x03;
const DELIVERY: Delivery = Delivery {
    qp_number: 1,
    pkey_index: 0,
    timeout_ms: 0,
    retries: 0,
};

#[derive(Default)]
struct Seen {
    received: Option<RecvMad>,
    sent: Option<(u32, SendStatus)>,
}

struct Recorder(Pin<KBox<Mutex<Seen>>>);

impl MadHandler for Recorder {
    fn received(&self, message: RecvMad, _: Source<'_>, _: Option<u32>) {
        self.0.lock().received = Some(message);
    }

    fn sent(&self, token: u32, _: &[u8; COMMON_SIZE], status: SendStatus) {
        self.0.lock().sent = Some((token, status));
    }
}

/// An agent, and the way to itself.
fn register(adapter: &Adapter) -> Result<(Agent<Recorder>, AhAttr)> {
    let device = adapter.domain.device();
    let place = adapter.gid.place_on(device).ok_or(ENODEV)?;
    let port = MadPort::all_of(device)
        .find(|it| it.number() == place.port())
        .ok_or(ENODEV)?;
    let request = RegReq {
        class: CLASS,
        version: 1,
        oui: [0; 3],
        methods: 1 << METHOD_SEND,
    };
    let rmpp = Rmpp {
        version: 0,
        by_user: false,
    };
    let recorder = Recorder(KBox::pin_init(new_mutex!(Seen::default()), GFP_KERNEL)?);
    let global = GlobalRoute {
        gid: adapter.gid.octets(),
        gid_index: place.gid_index(),
        hop_limit: 1,
        ..Default::default()
    };
    let attr = AhAttr {
        lid: port.lid()?,
        service_level: 0,
        path_bits: 0,
        global: (!port.has_qp0()).then_some(global),
    };
    Ok((
        Agent::register(&port, MadQp::Gsi, Some(request), rmpp, recorder)?,
        attr,
    ))
}

fn mad<const N: usize>() -> [u8; N] {
    let mut mad = core::array::from_fn(|at| if at < COMMON_SIZE { 0 } else { at as u8 });
    mad[..4].copy_from_slice(&[1, CLASS, 1, METHOD_SEND]);
    mad
}

#[kunit_tests(rust_ib_mad)]
mod tests {
    use super::*;

    #[test]
    fn a_mad_from_kernel_memory_arrives_as_it_was_composed() -> Result {
        let adapter = Adapter::find()?;
        let (agent, attr) = register(&adapter)?;
        let (sent, address) = (mad::<256>(), Arc::new(agent.create_ah(attr)?, GFP_KERNEL)?);
        SendMad::new(&agent, DELIVERY, &sent)?.post(address, 42)?;
        let seen = &agent.handler().0;
        assert_eq!(eventually(|| seen.lock().sent)?, (42, SendStatus::Done));
        let received = eventually(|| seen.lock().received.take())?;
        assert!(received.pieces().eq([&sent[..]]));
        Ok(())
    }

    #[test]
    fn a_mad_has_its_headers_and_fits_a_packet() -> Result {
        let adapter = Adapter::find()?;
        let (agent, _) = register(&adapter)?;
        let compose = |mad: &[u8]| SendMad::new(&agent, DELIVERY, mad).err();
        assert_eq!(compose(&mad::<35>()), Some(EINVAL));
        assert_eq!(compose(&mad::<36>()), None);
        assert_eq!(compose(&mad::<257>()), Some(EINVAL));
        Ok(())
    }
}
