// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! A file's registrations with the MAD core, and sending through them.

use super::{
    addresses::Addresses,
    message::{Body, Content},
    queues::{Queues, SendError},
    receiver::Receiver,
    sends::SendId,
};
use core::fmt;
use kernel::{prelude::*, sync::Arc, uaccess::UserSliceReader};
use os::{index_nospec, series::EPROTONOSUPPORT};
use proto::mad::{
    abi::{Header, MAX_AGENTS},
    head::{Head, HEAD_SIZE},
    ledger::Charge,
    registration::{Refusal, Registration},
    Qp,
};
use rdma::mad::{self, Agent, Delivery, MadQp, RegReq, Rmpp, SendMad};
use zerocopy::transmute;

/// A registration that failed, with the reason if more is known than the errno.
pub(super) struct RegError(pub(super) Error, pub(super) Option<Refusal>);

impl From<Refusal> for RegError {
    fn from(reason: Refusal) -> Self {
        let error = match reason {
            Refusal::NoFreeId => ENOMEM,
            Refusal::PortLacks(_) => EPROTONOSUPPORT,
            _ => EINVAL,
        };
        Self(error, Some(reason))
    }
}

impl fmt::Display for RegError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self(_, Some(reason)) => reason.fmt(f),
            Self(error, None) => write!(f, "{error:?}"),
        }
    }
}

/// An agent's number in its file, which is in range.
#[derive(Clone, Copy)]
pub(super) struct AgentId(usize);

impl AgentId {
    #[inline]
    pub(super) fn new(id: u32) -> Result<Self> {
        index_nospec(id as usize, MAX_AGENTS)
            .map(Self)
            .ok_or(EINVAL)
    }
}

/// All that a file holds of its adapter.
pub(super) struct Agents {
    slots: [Option<Agent<Receiver>>; MAX_AGENTS],
    addresses: Addresses,
    /// The number of the last send.
    serial: u32,
    pub(super) ib_port: mad::MadPort,
}

impl Agents {
    pub(super) fn new(ib_port: mad::MadPort) -> Result<KBox<Self>> {
        let agents = Self {
            slots: [const { None }; MAX_AGENTS],
            addresses: Addresses::new()?,
            serial: 0,
            ib_port,
        };
        Ok(KBox::new(agents, GFP_KERNEL)?)
    }

    /// Returns the new agent's id, which is the lowest that was free.
    pub(super) fn register(
        &mut self,
        wanted: &Registration,
        queues: &Arc<Queues>,
    ) -> Result<u32, RegError> {
        let free = self.slots.iter_mut().zip(0..).find(|(it, _)| it.is_none());
        let (slot, id) = free.ok_or(Refusal::NoFreeId)?;
        let reg_req = match wanted.has_class() {
            true => Some(RegReq {
                class: wanted.class.0,
                version: wanted.class_version,
                oui: wanted.oui_bytes()?,
                methods: wanted.methods,
            }),
            false => None,
        };
        let rmpp = Rmpp {
            version: wanted.rmpp_version,
            by_user: wanted.user_rmpp,
        };
        let receiver = Receiver {
            queues: queues.clone(),
            id,
            qp: wanted.qp,
        };
        let qp = match wanted.qp {
            Qp::Smi => MadQp::Smi,
            Qp::Gsi => MadQp::Gsi,
        };
        let registered = Agent::register(&self.ib_port, qp, reg_req, rmpp, receiver);
        *slot = Some(registered.map_err(|error| match error {
            EINVAL => wanted.explain_invalid().into(),
            EPROTONOSUPPORT => Refusal::PortLacks(wanted.qp).into(),
            _ => RegError(error, None),
        })?);
        Ok(id)
    }

    /// Cancels the agent's sends. What it has already received can still be read.
    pub(super) fn unregister(&mut self, id: AgentId) -> Result {
        let agent = self.slots.get_mut(id.0).and_then(Option::take);
        agent.map(drop).ok_or(EINVAL)
    }

    /// Sends the MAD that follows `header`. `this` is `None` if the adapter is gone.
    ///
    /// The checks come in `ib_umad`'s order, so that a write with two faults gets the same errno.
    pub(super) fn send(
        this: Option<&mut Self>,
        header: &Header,
        mut mad: UserSliceReader,
    ) -> Result<(), SendError> {
        let length = mad.len();
        let id = AgentId::new(header.id)?;
        let mut head: Head = transmute!(mad.read::<[u8; HEAD_SIZE]>()?);
        let this = this.ok_or(EIO)?;
        let agent = this.slots.get(id.0).and_then(Option::as_ref).ok_or(EIO)?;
        let Receiver { queues, qp, .. } = agent.handler();

        let address = this.addresses.get(agent, header)?;
        head.common.route_reply_to(agent.transaction_prefix());
        let delivery = Delivery {
            qp_number: header.qpn.get(),
            pkey_index: header.pkey_index,
            timeout_ms: header.timeout_ms,
            retries: header.retries,
        };
        let outgoing = SendMad::from_user(agent, delivery, &transmute!(head), mad)?;

        this.serial = this.serial.wrapping_add(1);
        let report = Content {
            header: Header {
                status: ETIMEDOUT.to_errno().unsigned_abs(),
                ..*header
            },
            body: Body::TimedOut(head.common, this.serial),
            charge: Charge::send(*qp, length),
        };
        let send = SendId::new(&head.common, this.serial);
        // A process that runs RMPP itself sends many segments in one transaction.
        let is_segment = head.is_rmpp() && !agent.has_kernel_rmpp();
        queues.begin_send(send, report, is_segment)?;
        let posted = outgoing.post(address, this.serial);
        Ok(posted.inspect_err(|_| queues.withdraw_send(send))?)
    }
}
