// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The mlx4 extension verbs, for other modules, for user programs and for the RDS transport.

mod attributes;
mod ioctls;
mod provider;

pub(crate) use provider::Provider;

use ioctls::{ExpFile, ForAnyone};
use kernel::{prelude::*, sync::Arc};
use os::chardev::{DeviceClass, Family, Node};
use provider::Attachment;
use rdma::{device, exp::Export};

/// The name of the node and of its class.
const NAME: &CStr = c"mlx4_exp";

/// The running provider.
pub(crate) struct Service {
    node: Option<Node<ExpFile>>,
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
        let class = Arc::new(DeviceClass::new::<ForAnyone>(NAME)?, GFP_KERNEL)?;
        let family = Arc::new(Family::new(class, NAME, 1)?, GFP_KERNEL)?;
        self.node = Some(Node::new(&family, 0, None, self.provider())?);
        Ok(())
    }
}
