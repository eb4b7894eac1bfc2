// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The two verbs, and the adapters that they serve.

use super::attributes;
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};
use os::{loan::Loan, series::EOPNOTSUPP};
use proto::exp::abi::DeviceAttributes;
use rdma::{
    device::{self, Device, Identity},
    exp::{ExpDeviceAttr, Extensions, Verbs},
    mlx4::Mlx4,
    qp::{NewQp, QpInitAttr},
};

/// A call holds a copy, so that the adapter's removal waits for it.
#[derive(Clone)]
struct Adapter {
    device: Loan<Device>,
    attributes: DeviceAttributes,
    can_segment: bool,
}

#[pin_data]
pub(crate) struct Provider {
    #[pin]
    adapters: Mutex<KVec<Adapter>>,
}

impl Provider {
    pub(super) fn new() -> Result<Arc<Self>> {
        let provider = pin_init!(Self { adapters <- new_mutex!(KVec::new()) });
        Arc::pin_init(provider, GFP_KERNEL)
    }

    fn find(&self, test: impl Fn(&Device) -> bool) -> Option<Adapter> {
        let adapters = self.adapters.lock();
        adapters.iter().find(|each| test(&each.device)).cloned()
    }

    fn adapter(&self, wanted: Identity) -> Result<Adapter> {
        self.find(|device| device.identity() == wanted)
            .ok_or(wanted.absence())
    }

    /// What an adapter can do, with the atomics that the extended query reports.
    #[cfg(CONFIG_RUST_IB_RDS)]
    pub(crate) fn limits(&self, device: Identity) -> Result<device::Limits> {
        let Adapter {
            device, attributes, ..
        } = self.adapter(device)?;
        Ok(device::Limits {
            atomics: attributes.base.atomic_cap != 0,
            masked_atomics: attributes.exp_comp_mask & proto::exp::abi::valid::EXT_MASKED_ATOMICS
                != 0,
            ..device.limits()
        })
    }

    /// The attributes of the adapter that the calling process knows as `name`.
    pub(super) fn query_by_name(&self, name: &[u8]) -> Result<DeviceAttributes> {
        let found = self.find(|device| device.name().bytes() == name && device.is_visible());
        Ok(found.ok_or(ENODEV)?.attributes)
    }
}

impl Verbs for Provider {
    fn query_device(&self, device: Identity) -> Result<ExpDeviceAttr> {
        Ok(attributes::for_kernel(&self.adapter(device)?.attributes))
    }

    // A stack trace should show whether a QP came through here.
    #[inline(never)]
    fn create_qp<'a>(&self, init_attr: QpInitAttr<'a>, wanted: Extensions) -> Result<NewQp<'a>> {
        let adapter = self.adapter(init_attr.device().identity())?;
        // The driver's polling would report such a message without copying it out.
        if wanted.inline_receive != 0 {
            return Err(EINVAL);
        }
        // The driver takes the flag on trust, and the first large send would fail.
        if wanted.in_group || (init_attr.wants_segmentation() && !adapter.can_segment) {
            return Err(EOPNOTSUPP);
        }
        init_attr.create()
    }
}

/// Attaches the provider to each mlx4 adapter.
pub(super) struct Attachment(pub(super) Arc<Provider>);

impl device::Client for Attachment {
    fn add(&self, device: Loan<Device>) -> Result {
        let mlx4 = Mlx4::of(&device).ok_or(EOPNOTSUPP)?;
        let name = device.name();
        let adapter = Adapter {
            attributes: attributes::of(&device, &mlx4),
            can_segment: mlx4.can_segment(),
            device,
        };
        let added = self.0.adapters.lock().push(adapter, GFP_KERNEL);
        Ok(added.inspect_err(|_| {
            pr_warn!(
                "{}\n",
                format_args!("{name}: no memory for its extension verbs")
            )
        })?)
    }

    fn remove(&self, device: &Device) {
        let mut adapters = self.0.adapters.lock();
        adapters.retain(|adapter| *adapter.device != *device);
    }
}
