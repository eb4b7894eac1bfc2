// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! From what an adapter can do to what the query promises.

use super::abi::{valid, BaseAttributes, DeviceAttributes, MaskedAtomics, CAP_EXT_ATOMICS};
use super::sizing::SGE_SIZE;

/// mlx4_core and mlx4_ib each keep a doorbell page. Each verbs context takes one of the rest.
const DRIVERS_PAGES: u32 = 2;

/// Atomics work on 64 bits, and on nothing else.
const LOG_OPERAND_SIZE: u32 = 3;

/// What mlx4_core knows and the ordinary attributes do not tell.
#[derive(Clone, Copy, Debug)]
pub struct CoreCapabilities {
    /// The SGEs that fit a receive descriptor.
    pub max_rq_sg: u32,
    /// The doorbell pages.
    pub doorbell_pages: u32,
    /// Those of them that the firmware and the event queues keep.
    pub reserved_pages: u32,
}

/// The answer to the extended query.
pub fn describe(base: BaseAttributes, core: CoreCapabilities) -> DeviceAttributes {
    let mut all = DeviceAttributes {
        base,
        exp_comp_mask: valid::CAP_FLAGS2 | valid::INLINE_RECV_SZ | valid::MAX_DEVICE_CTX,
        inline_recv_sz: core.max_rq_sg.saturating_mul(SGE_SIZE),
        max_device_ctx: core
            .doorbell_pages
            .saturating_sub(core.reserved_pages)
            .saturating_sub(DRIVERS_PAGES),
        ..Default::default()
    };
    // The driver reports a mask even without a clock to stamp anything.
    if base.hca_core_clock != 0 {
        all.exp_comp_mask |= valid::CORE_CLOCK | valid::TIMESTAMP_MASK;
    }
    if base.masked_atomic_cap != 0 {
        all.exp_comp_mask |= valid::EXT_ATOMIC_ARGS | valid::EXT_MASKED_ATOMICS;
        all.device_cap_flags2 |= CAP_EXT_ATOMICS;
        all.atomic_arg_sizes = 1 << LOG_OPERAND_SIZE;
        all.max_fa_bit_boudary = u64::BITS;
        all.log_max_atomic_inline_arg = LOG_OPERAND_SIZE;
        all.masked_atomic_caps = MaskedAtomics {
            max_fa_bit_boudary: all.max_fa_bit_boudary,
            log_max_atomic_inline_arg: all.log_max_atomic_inline_arg,
            masked_log_atomic_arg_sizes: all.atomic_arg_sizes,
            masked_log_atomic_arg_sizes_network_endianness: 0,
        };
    }
    all
}
