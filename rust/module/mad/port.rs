// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! What a port's nodes and open files share. It outlives the adapter for as long as they do.

use super::session::Session;
use core::fmt;
use kernel::{
    new_condvar, new_mutex,
    prelude::*,
    sync::{Arc, CondVar, Mutex},
};
use os::{chardev::Group, ratelimit::RateLimit};
use proto::mad::{abi, counters::Counters};
use rdma::{
    device::Device,
    mad::{self, IsSm},
};

/// The attributes that say which port a node is for, under `ib_umad`'s names.
pub(super) const IDENTITY: Group = Group {
    folder: None,
    names: &[c"abi_version", c"ibdev", c"port"],
};

pub(super) const COUNTERS: Group = Group {
    folder: Some(c"counters"),
    names: Counters::NAMES,
};

#[pin_data]
pub(super) struct Port {
    #[pin]
    state: Mutex<PortState>,
    #[pin]
    manager_left: CondVar,
    #[pin]
    pub(super) log_limit: RateLimit,
}

struct PortState {
    /// `None` once the adapter is gone.
    ib_port: Option<mad::MadPort>,
    is_sm: Option<IsSm>,
    sessions: KVec<Arc<Session>>,
    /// Of the files that have been closed.
    past: Counters,
}

impl PortState {
    /// The port, for a process that opens one of its nodes.
    fn ib_port_for_caller(&self) -> Result<&mad::MadPort> {
        let ib_port = self.ib_port.as_ref().ok_or(ENXIO)?;
        ib_port
            .device()
            .is_visible()
            .then_some(ib_port)
            .ok_or(EPERM)
    }

    fn counters(&self) -> Counters {
        let mut all = self.past;
        for session in &self.sessions {
            all.merge(&session.queues.counters());
        }
        all
    }
}

impl Port {
    pub(super) fn new(ib_port: mad::MadPort) -> Result<Arc<Self>> {
        let state = PortState {
            ib_port: Some(ib_port),
            is_sm: None,
            sessions: KVec::new(),
            past: Counters::default(),
        };
        let port = pin_init!(Self {
            state <- new_mutex!(state),
            manager_left <- new_condvar!(),
            log_limit <- RateLimit::new(),
        });
        Arc::pin_init(port, GFP_KERNEL)
    }

    pub(super) fn is_on(&self, device: &Device) -> bool {
        let state = self.state.lock();
        state
            .ib_port
            .as_ref()
            .is_some_and(|it| it.device() == device)
    }

    /// Gives back all that refers to the adapter, and wakes whoever waits for it.
    pub(super) fn detach(&self) {
        let mut state = self.state.lock();
        state.ib_port = None;
        state.is_sm = None;
        self.manager_left.notify_all();
        for session in &state.sessions {
            session.end();
        }
    }

    pub(super) fn open(&self) -> Result<Arc<Session>> {
        let mut state = self.state.lock();
        let session = Session::new(state.ib_port_for_caller()?.clone())?;
        state.sessions.push(session.clone(), GFP_KERNEL)?;
        Ok(session)
    }

    pub(super) fn close(&self, session: &Arc<Session>) {
        session.end();
        let mut state = self.state.lock();
        state.past.merge(&session.queues.counters());
        state.sessions.retain(|other| !Arc::ptr_eq(other, session));
    }

    /// Sets IsSM for one holder at a time.
    pub(super) fn become_manager(&self, may_wait: bool) -> Result {
        let mut state = self.state.lock();
        loop {
            let ib_port = state.ib_port_for_caller()?;
            if state.is_sm.is_none() {
                state.is_sm = Some(IsSm::set(ib_port)?);
                return Ok(());
            }
            if !may_wait {
                return Err(EAGAIN);
            }
            if self.manager_left.wait_interruptible(&mut state) {
                return Err(ERESTARTSYS);
            }
        }
    }

    pub(super) fn resign(&self) {
        self.state.lock().is_sm = None;
        self.manager_left.notify_all();
    }

    /// Writes an attribute of [`IDENTITY`] or [`COUNTERS`].
    pub(super) fn show(&self, name: &CStr, text: &mut dyn fmt::Write) -> Result {
        let state = self.state.lock();
        let ib_port = state.ib_port.as_ref().ok_or(ENODEV)?;
        Ok(match name.to_bytes() {
            b"abi_version" => writeln!(text, "{}", abi::VERSION),
            b"ibdev" => writeln!(text, "{}", ib_port.device().name()),
            b"port" => writeln!(text, "{}", ib_port.number()),
            _ => {
                let found = state.counters().named().find(|(each, _)| *each == name);
                writeln!(text, "{}", found.ok_or(ENOENT)?.1)
            }
        }?)
    }
}
