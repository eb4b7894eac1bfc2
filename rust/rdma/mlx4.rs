// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! What the in-tree mlx4 driver knows of an adapter.

use crate::{bindings, device::Device};
use proto::exp::{abi::BaseAttributes, capabilities::CoreCapabilities};

/// A device of `mlx4_ib`. Its methods may be called in any context.
pub struct Mlx4<'a>(&'a Device);

impl<'a> Mlx4<'a> {
    /// Returns `None` for a device of any other driver.
    pub fn of(device: &'a Device) -> Option<Self> {
        device.identity().is_mlx4().then_some(Self(device))
    }

    /// What only `mlx4_core` knows.
    pub fn core_capabilities(&self) -> CoreCapabilities {
        // SAFETY: The parent of an mlx4 device is the PCI function, whose driver data leads to
        // the `mlx4_dev`. That is set up before the device is registered, and torn down only after
        // it is removed.
        let caps = unsafe { &*bindings::rust_ib_mlx4_caps(self.0.as_raw()) };
        let count = |value| u32::try_from(value).unwrap_or(0);
        CoreCapabilities {
            receive_entries: count(caps.max_rq_sg),
            doorbell_pages: count(caps.num_uars),
            reserved_pages: count(caps.reserved_uars),
        }
    }

    /// The entries of the MTT, the table of pages that all its MRs and queues share.
    pub fn mtt_entries(&self) -> usize {
        // SAFETY: As for `core_capabilities`.
        usize::try_from(unsafe { bindings::rust_ib_mlx4_mtt_quota(self.0.as_raw()) }).unwrap_or(0)
    }

    /// Whether datagram queue pairs can have segmentation offload.
    pub fn can_segment(&self) -> bool {
        self.0.attributes().kernel_cap_flags & u64::from(bindings::IBK_UD_TSO) != 0
    }

    /// The ordinary attributes.
    pub fn base_attributes(&self) -> BaseAttributes {
        let raw = self.0.attributes();
        macro_rules! with_copies_of {
            ($($field:ident)*) => {
                BaseAttributes {
                    sys_image_guid: u64::from_be(raw.sys_image_guid),
                    max_pkeys: raw.max_pkeys.into(),
                    local_ca_ack_delay: raw.local_ca_ack_delay.into(),
                    $($field: raw.$field,)*
                }
            };
        }
        with_copies_of! {
            fw_ver max_mr_size page_size_cap device_cap_flags timestamp_mask hca_core_clock
            vendor_id vendor_part_id hw_ver max_qp max_qp_wr max_send_sge max_recv_sge max_sge_rd
            max_cq max_cqe max_mr max_pd max_qp_rd_atom max_res_rd_atom max_qp_init_rd_atom
            atomic_cap masked_atomic_cap max_mcast_grp max_mcast_qp_attach
            max_total_mcast_qp_attach max_ah max_srq max_srq_wr max_srq_sge
            max_fast_reg_page_list_len max_mw
        }
    }
}
