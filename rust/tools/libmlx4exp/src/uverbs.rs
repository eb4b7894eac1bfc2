// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Asking the kernel for a context's MRs, which libibverbs does not list.

use crate::verbs::*;
use std::{ffi::c_int, ptr};

/// As many handles as an attribute's 16-bit length has room for.
const LISTED: usize = u16::MAX as usize / size_of::<u32>();

/// The kernel gives out the lowest free handle, and an adapter has fewer objects than this.
const HANDLES: u32 = 1 << 20;

/// What the kernel tells of an MR.
#[derive(Default)]
pub struct Bounds {
    pub lkey: u32,
    pub iova: u64,
    pub length: u64,
}

fn input(id: u32, length: usize, data: u64) -> ib_uverbs_attr {
    let mut attr = ib_uverbs_attr {
        attr_id: id as u16,
        len: length as u16,
        flags: UVERBS_ATTR_F_MANDATORY as u16,
        ..Default::default()
    };
    attr.__bindgen_anon_1.data = data;
    attr
}

fn output<T: ?Sized>(id: u32, place: &mut T) -> ib_uverbs_attr {
    input(
        id,
        size_of_val(place),
        ptr::from_mut(place).cast::<u8>() as u64,
    )
}

/// Returns whether the method succeeded.
///
/// # Safety
///
/// The places of the outputs must be valid for writes.
unsafe fn call<const N: usize>(
    file: c_int,
    object: u32,
    method: u32,
    attrs: [ib_uverbs_attr; N],
) -> bool {
    #[repr(C)]
    struct Command<const N: usize>(ib_uverbs_ioctl_hdr, [ib_uverbs_attr; N]);

    let header = ib_uverbs_ioctl_hdr {
        length: size_of::<Command<N>>() as u16,
        object_id: object as u16,
        method_id: method as u16,
        num_attrs: N as u16,
        driver_id: RDMA_DRIVER_MLX4,
        ..Default::default()
    };
    // SAFETY: The attributes follow the header, and the caller vouches for where they point.
    unsafe { shim_verbs_ioctl(file, ptr::from_mut(&mut Command(header, attrs)).cast()) == 0 }
}

/// Handles among which are those of all the MRs of the context that has `file`.
pub fn mr_handles(file: c_int) -> Vec<u32> {
    let (mut handles, mut total) = (vec![0; LISTED], 0u32);
    let attrs = [
        input(
            UVERBS_ATTR_INFO_OBJECT_ID,
            size_of::<u64>(),
            UVERBS_OBJECT_MR.into(),
        ),
        output(UVERBS_ATTR_INFO_TOTAL_HANDLES, &mut total),
        output(UVERBS_ATTR_INFO_HANDLES_LIST, &mut handles[..]),
    ];
    // SAFETY: Both outputs are this function's. A failure leaves the total 0.
    unsafe {
        call(
            file,
            UVERBS_OBJECT_DEVICE,
            UVERBS_METHOD_INFO_HANDLES,
            attrs,
        )
    };
    // A full list may have been cut short.
    if total as usize == LISTED {
        return (0..HANDLES).collect();
    }
    handles.truncate(total as usize);
    handles
}

pub fn query_mr(file: c_int, handle: u32) -> Option<Bounds> {
    let (mut bounds, mut rkey) = (Bounds::default(), 0u32);
    let attrs = [
        input(UVERBS_ATTR_QUERY_MR_HANDLE, 0, handle.into()),
        output(UVERBS_ATTR_QUERY_MR_RESP_LKEY, &mut bounds.lkey),
        output(UVERBS_ATTR_QUERY_MR_RESP_RKEY, &mut rkey),
        output(UVERBS_ATTR_QUERY_MR_RESP_LENGTH, &mut bounds.length),
        output(UVERBS_ATTR_QUERY_MR_RESP_IOVA, &mut bounds.iova),
    ];
    // SAFETY: The outputs are this function's.
    unsafe { call(file, UVERBS_OBJECT_MR, UVERBS_METHOD_QUERY_MR, attrs) }.then_some(bounds)
}
