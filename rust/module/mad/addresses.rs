// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! A file's address handles, kept for its next sends.

use super::receiver::Receiver;
use kernel::{prelude::*, sync::Arc};
use proto::mad::abi::Header;
use rdma::mad::{AddressHandle, Agent, AhAttr, GlobalRoute};

const SLOTS: usize = 256;

/// The last handle used for each LID, modulo the size. Managers hand out LIDs densely.
pub(super) struct Addresses(KVec<Option<Arc<AddressHandle>>>);

impl Addresses {
    pub(super) fn new() -> Result<Self> {
        Ok(Self(KVec::from_elem(None, SLOTS, GFP_KERNEL)?))
    }

    /// A handle for the peer that `header` names.
    #[inline]
    pub(super) fn get(
        &mut self,
        agent: &Agent<Receiver>,
        header: &Header,
    ) -> Result<Arc<AddressHandle>> {
        let ah_attr = ah_attr(header);
        // A global handle pins a GID and on RoCE an Ethernet address, either of which can change.
        let slot = self.0.get_mut(usize::from(ah_attr.lid) % SLOTS);
        let slot = slot.filter(|_| ah_attr.global.is_none());
        if let Some(Some(kept)) = slot.as_deref() {
            if *kept.attr() == ah_attr {
                return Ok(kept.clone());
            }
        }
        let handle = Arc::new(agent.create_ah(ah_attr)?, GFP_KERNEL)?;
        agent.handler().queues.count(|it| &mut it.address_handles);
        if let Some(slot) = slot {
            *slot = Some(handle.clone());
        }
        Ok(handle)
    }
}

#[inline]
fn ah_attr(header: &Header) -> AhAttr {
    AhAttr {
        lid: header.lid.get(),
        service_level: header.sl,
        path_bits: header.path_bits,
        global: (header.grh_present != 0).then(|| GlobalRoute {
            gid: header.gid,
            flow_label: header.flow_label.get(),
            gid_index: header.gid_index,
            hop_limit: header.hop_limit,
            traffic_class: header.traffic_class,
        }),
    }
}
