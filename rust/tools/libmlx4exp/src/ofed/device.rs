// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The device's attributes and its clock.

use super::rules::{optional, same_places, served};
use crate::{
    errno::{self, checked, require},
    verbs::*,
};
use proto::exp::abi::{valid, DeviceAttributes};
use std::{ffi::c_int, mem::offset_of, ptr};

same_places!(ibv_exp_device_attr, ibv_device_attr:
    reserved = device_cap_flags, exp_atomic_cap = atomic_cap, max_srq_sge, phys_port_cnt);
// The module's `exp_comp_mask` is passed on as it is.
const _: () = assert!(
    valid::TIMESTAMP_MASK == IBV_EXP_DEVICE_ATTR_WITH_TIMESTAMP_MASK
        && valid::CORE_CLOCK == IBV_EXP_DEVICE_ATTR_WITH_HCA_CORE_CLOCK
        && valid::CAP_FLAGS2 == IBV_EXP_DEVICE_ATTR_EXP_CAP_FLAGS
        && valid::INLINE_RECV_SZ == IBV_EXP_DEVICE_ATTR_INLINE_RECV_SZ
        && valid::EXT_ATOMIC_ARGS == IBV_EXP_DEVICE_ATTR_EXT_ATOMIC_ARGS
        && valid::MAX_DEVICE_CTX == IBV_EXP_DEVICE_ATTR_MAX_DEVICE_CTX
        && valid::EXT_MASKED_ATOMICS == IBV_EXP_DEVICE_ATTR_MASKED_ATOMICS
);

const NANOSECONDS_PER_MILLISECOND: u128 = 1_000_000;

fn cap_flags(ordinary: u32, device: &DeviceAttributes) -> u64 {
    // These were experimental in OFED, and have the same bits in the upper half.
    let repeated = IBV_EXP_DEVICE_MEM_WINDOW
        | IBV_EXP_DEVICE_MEM_MGT_EXTENSIONS
        | IBV_EXP_DEVICE_MW_TYPE_2A
        | IBV_EXP_DEVICE_MW_TYPE_2B;
    let ordinary = u64::from(ordinary);
    let upper = ((ordinary << u32::BITS) & repeated) | (device.device_cap_flags2 << u32::BITS);
    ordinary | upper | IBV_EXP_DEVICE_MR_ALLOCATE
}

/// Every experimental attribute. Those that the device lacks are 0.
fn extended(ordinary: &ibv_device_attr, device: &DeviceAttributes) -> ibv_exp_device_attr {
    let (masked, has_clock) = (device.masked_atomic_caps, device.base.hca_core_clock != 0);
    ibv_exp_device_attr {
        timestamp_mask: device.base.timestamp_mask * u64::from(has_clock),
        hca_core_clock: device.base.hca_core_clock,
        exp_device_cap_flags: cap_flags(ordinary.device_cap_flags, device),
        inline_recv_sz: device.inline_recv_sz as c_int,
        ext_atom: ibv_exp_ext_atomics_params {
            log_atomic_arg_sizes: device.atomic_arg_sizes,
            max_fa_bit_boundary: device.max_fa_bit_boudary,
            log_max_atomic_inline: device.log_max_atomic_inline_arg,
        },
        max_device_ctx: device.max_device_ctx as c_int,
        masked_atomic: ibv_exp_masked_atomic_params {
            max_fa_bit_boundary: masked.max_fa_bit_boudary,
            log_max_atomic_inline: masked.log_max_atomic_inline_arg,
            masked_log_atomic_arg_sizes: masked.masked_log_atomic_arg_sizes,
            masked_log_atomic_arg_sizes_network_endianness: masked
                .masked_log_atomic_arg_sizes_network_endianness,
        },
        ..Default::default()
    }
}

/// # Safety
///
/// `context` must be open, and `attr` be valid.
#[no_mangle]
pub unsafe extern "C" fn ibv_exp_query_device(
    context: *mut ibv_context,
    attr: *mut ibv_exp_device_attr,
) -> c_int {
    // SAFETY: The caller vouches for both, and `attr` starts as the ordinary struct does.
    errno::status(|| unsafe {
        let (device, wanted) = (served(context)?, (*attr).comp_mask);
        let second = &raw const (*attr).comp_mask_2;
        let second = optional(wanted, IBV_EXP_DEVICE_ATTR_COMP_MASK_2, second);
        require(second.unwrap_or(0) < IBV_EXP_DEVICE_ATTR_RESERVED_2.into())?;
        let mut ordinary = ibv_device_attr::default();
        checked(ibv_query_device(context, &mut ordinary))?;

        let shared = offset_of!(ibv_exp_device_attr, comp_mask);
        ptr::copy_nonoverlapping((&raw const ordinary).cast::<u8>(), attr.cast(), shared);
        let all = extended(&ordinary, &device);
        macro_rules! answer {
            ($($bit:ident $field:ident)*) => {$(
                if wanted & $bit != 0 {
                    (*attr).$field = all.$field;
                }
            )*};
        }
        answer! {
            IBV_EXP_DEVICE_ATTR_CALC_CAP calc_cap
            IBV_EXP_DEVICE_ATTR_WITH_TIMESTAMP_MASK timestamp_mask
            IBV_EXP_DEVICE_ATTR_WITH_HCA_CORE_CLOCK hca_core_clock
            IBV_EXP_DEVICE_ATTR_EXP_CAP_FLAGS exp_device_cap_flags
            IBV_EXP_DEVICE_DC_RD_REQ max_dc_req_rd_atom
            IBV_EXP_DEVICE_DC_RD_RES max_dc_res_rd_atom
            IBV_EXP_DEVICE_ATTR_INLINE_RECV_SZ inline_recv_sz
            IBV_EXP_DEVICE_ATTR_RSS_TBL_SZ max_rss_tbl_sz
            IBV_EXP_DEVICE_ATTR_EXT_ATOMIC_ARGS ext_atom
            IBV_EXP_DEVICE_ATTR_UMR umr_caps
            IBV_EXP_DEVICE_ATTR_ODP odp_caps
            IBV_EXP_DEVICE_ATTR_MAX_DCT max_dct
            IBV_EXP_DEVICE_ATTR_MAX_CTX_RES_DOMAIN max_ctx_res_domain
            IBV_EXP_DEVICE_ATTR_MAX_DEVICE_CTX max_device_ctx
            IBV_EXP_DEVICE_ATTR_MASKED_ATOMICS masked_atomic
            IBV_EXP_DEVICE_ATTR_OOO_CAPS ooo_caps
            IBV_EXP_DEVICE_ATTR_MAX_DM_SIZE max_dm_size
            IBV_EXP_DEVICE_ATTR_COMP_MASK_2 comp_mask_2
        }
        (*attr).comp_mask = wanted & device.exp_comp_mask;
        Ok(())
    })
}

/// # Safety
///
/// `context` must be open, and `values` be valid.
#[no_mangle]
pub unsafe extern "C" fn ibv_exp_query_values(
    context: *mut ibv_context,
    q_values: c_int,
    values: *mut ibv_exp_values,
) -> c_int {
    // SAFETY: The caller vouches for both.
    let status = errno::status(|| unsafe {
        let kilohertz = served(context)?.base.hca_core_clock;
        let wanted = q_values as u32 | (*values).comp_mask;
        require(wanted < IBV_EXP_VALUES_RESERVED)?;
        let wanted = wanted & (IBV_EXP_VALUES_HW_CLOCK | IBV_EXP_VALUES_HW_CLOCK_NS);
        (*values).comp_mask = 0;
        if wanted == 0 || kilohertz == 0 {
            return Ok(());
        }
        let mut clock = ibv_values_ex {
            comp_mask: IBV_VALUES_MASK_RAW_CLOCK,
            ..Default::default()
        };
        checked(shim_query_rt_values(context, &mut clock))?;
        // mlx4 puts its ticks in this field.
        let ticks = clock.raw_clock.tv_nsec as u64;
        if wanted & IBV_EXP_VALUES_HW_CLOCK != 0 {
            (*values).hwclock = ticks;
        }
        if wanted & IBV_EXP_VALUES_HW_CLOCK_NS != 0 {
            let time = u128::from(ticks) * NANOSECONDS_PER_MILLISECOND / u128::from(kilohertz);
            (*values).hwclock_ns = time as u64;
        }
        (*values).comp_mask = wanted;
        Ok(())
    });
    match status {
        libc::ENOSYS => -status,
        _ => status,
    }
}
