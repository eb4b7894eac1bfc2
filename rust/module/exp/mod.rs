// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The mlx4 extension verbs, for other modules, for user programs and for the RDS transport.

mod attributes;
mod ioctls;
mod provider;

pub(crate) use provider::Provider;

use kernel::{prelude::*, sync::Arc};
use os::node::PublicNode;
use provider::Attachment;
use rdma::{device, exp::Export};

/// The running provider.
pub(crate) struct Service {
    node: Option<PublicNode<Provider>>,
    _export: Export,
    _client: device::Registration,
    provider: Arc<Provider>,
}

impl Service {
    /// It must start before its users. The RDMA core then offers it each adapter before them, and
    /// takes it back after them.
    pub(crate) fn start() -> Result<Self> {
        let provider = Provider::new()?;
        Ok(Self {
            node: None,
            _client: device::Registration::new(c"rust_ib_exp", Attachment(provider.clone()))?,
            _export: Export::new(provider.clone())?,
            provider,
        })
    }

    pub(crate) fn provider(&self) -> Arc<Provider> {
        self.provider.clone()
    }

    /// Lets user programs in.
    pub(crate) fn publish(&mut self) -> Result {
        let node = PublicNode::register(c"mlx4_exp", proto::exp::abi::NODE, self.provider())?;
        self.node = Some(node);
        Ok(())
    }
}
