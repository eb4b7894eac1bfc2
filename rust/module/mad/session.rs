// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! What an open file shares with its port.

use super::{agents::Agents, queues::Queues};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};
use rdma::mad;

/// The part of a file that its port can reach, to count it and to take the adapter from it.
#[pin_data]
pub(super) struct Session {
    #[pin]
    pub(super) control: Mutex<Control>,
    pub(super) queues: Arc<Queues>,
}

pub(super) struct Control {
    /// `None` once the session has ended.
    pub(super) agents: Option<KBox<Agents>>,
    /// The first registration fixes the header.
    pub(super) format_is_fixed: bool,
}

impl Session {
    pub(super) fn new(ib_port: mad::MadPort) -> Result<Arc<Self>> {
        let control = Control {
            agents: Some(Agents::new(ib_port)?),
            format_is_fixed: false,
        };
        let queues = Queues::new()?;
        let session = pin_init!(Self {
            control <- new_mutex!(control),
            queues,
        });
        Arc::pin_init(session, GFP_KERNEL)
    }

    /// Wakes readers and writers, unregisters the agents and frees the unread messages.
    pub(super) fn end(&self) {
        self.queues.end();
        self.control.lock().agents = None;
        self.queues.discard();
    }
}
