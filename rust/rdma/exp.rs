// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The extension verbs, as other modules call them. `include/mlx4_exp.h` has their contract.

use crate::{
    bindings,
    device::Identity,
    os::instance::Instance,
    qp::{Blueprint, Created},
};
use kernel::{error::from_result, prelude::*, sync::Arc};
use proto::exp::abi::{self, Command, DeviceAttributes};

// The Rust side of the user ABI must agree with the header.
static_assert!(size_of::<abi::Query>() == size_of::<bindings::mlx4_exp_query>());
static_assert!(size_of::<abi::SizeReceive>() == size_of::<bindings::mlx4_exp_size_recv>());
static_assert!(abi::Query::NUMBER == kernel::ioctl::_IOWR::<abi::Query>(0x1b, 0xa0));

/// What a queue pair may ask for beyond a [`Blueprint`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Extensions {
    /// The longest message to be received inline.
    pub inline_receive: u32,
    /// Whether it is to be a parent or a child in a group.
    pub in_group: bool,
}

/// The extension verbs. Both are called by tasks that may sleep.
pub trait Verbs: Send + Sync {
    /// A device's attributes.
    fn query_device(&self, device: Identity) -> Result<DeviceAttributes>;

    /// Makes a queue pair.
    fn create_qp<'a>(&self, blueprint: Blueprint<'a>, wanted: Extensions) -> Result<Created<'a>>;
}

static EXPORTED: Instance<Arc<dyn Verbs>> = Instance::new();

/// Serves the exported symbols until it is dropped.
///
/// It belongs in the module's struct. The loader lets no other module use the symbols before
/// loading has succeeded, and does not unload this module while one does.
pub struct Export(#[expect(dead_code)] KBox<Arc<dyn Verbs>>);

impl Export {
    /// Fails with `EBUSY` if there is one already.
    pub fn new(verbs: Arc<dyn Verbs>) -> Result<Self> {
        let verbs = KBox::new(verbs, GFP_KERNEL)?;
        EXPORTED.claim(&verbs)?;
        Ok(Self(verbs))
    }
}

impl Drop for Export {
    fn drop(&mut self) {
        EXPORTED.release();
    }
}

/// The verbs that serve `device`.
///
/// # Safety
///
/// The result must be used only within a call from a module that holds this one.
unsafe fn exported<'a>(device: Identity) -> Result<&'a dyn Verbs> {
    let verbs = EXPORTED.get().ok_or(device.absence())?;
    // SAFETY: The export lasts until this module is unloaded.
    Ok(unsafe { &**verbs.as_ref() })
}

/// Context: a task that may sleep.
///
/// # Safety
///
/// Each pointer must be null or valid, `props` for writes.
#[no_mangle]
unsafe extern "C" fn mlx4_ib_exp_query_device(
    device: *mut bindings::ib_device,
    props: *mut bindings::ib_exp_device_attr,
) -> c_int {
    from_result(|| {
        if device.is_null() || props.is_null() {
            return Err(EINVAL);
        }
        // SAFETY: The struct stays allocated, if not registered, and the caller holds this module.
        let (all, base) = unsafe {
            let identity = Identity::of(device);
            (exported(identity)?.query_device(identity)?, (*device).attrs)
        };
        let masked = all.masked_atomic_caps;
        let answer = bindings::ib_exp_device_attr {
            base,
            exp_comp_mask: all.exp_comp_mask,
            device_cap_flags2: all.device_cap_flags2,
            inline_recv_sz: all.inline_recv_sz,
            atomic_arg_sizes: all.atomic_arg_sizes,
            max_fa_bit_boudary: all.max_fa_bit_boudary,
            log_max_atomic_inline_arg: all.log_max_atomic_inline_arg,
            masked_atomic_caps: bindings::ib_exp_masked_atomic_caps {
                max_fa_bit_boudary: masked.max_fa_bit_boudary,
                log_max_atomic_inline_arg: masked.log_max_atomic_inline_arg,
                masked_log_atomic_arg_sizes: masked.masked_log_atomic_arg_sizes,
                masked_log_atomic_arg_sizes_network_endianness: masked
                    .masked_log_atomic_arg_sizes_network_endianness,
            },
            max_device_ctx: all.max_device_ctx,
            ..Default::default()
        };
        // SAFETY: It is valid for writes.
        unsafe { props.write(answer) };
        Ok(0)
    })
}

/// Context: a task that may sleep.
///
/// # Safety
///
/// As for `ib_create_qp`, but each pointer may be null.
#[no_mangle]
unsafe extern "C" fn mlx4_ib_exp_create_qp(
    domain: *mut bindings::ib_pd,
    init_attr: *mut bindings::ib_exp_qp_init_attr,
    udata: *mut bindings::ib_udata,
) -> *mut bindings::ib_qp {
    let create = || {
        // SAFETY: Both are valid or null, and the attributes are ours during the call.
        let (device, wanted) = unsafe {
            let device = domain.as_ref().ok_or(EINVAL)?.device;
            (Identity::of(device), init_attr.as_mut().ok_or(EINVAL)?)
        };
        // SAFETY: The caller holds this module.
        let verbs = unsafe { exported(device) }?;
        // On a device that is not served, that is the error, whatever else is wrong.
        verbs.query_device(device)?;
        // The driver would look for the uverbs call around it, and there is none.
        if !udata.is_null() {
            return Err(EPROTONOSUPPORT);
        }
        let ordinary = bindings::ib_qp_init_attr {
            event_handler: wanted.event_handler,
            qp_context: wanted.qp_context,
            send_cq: wanted.send_cq,
            recv_cq: wanted.recv_cq,
            srq: wanted.srq,
            cap: wanted.cap,
            sq_sig_type: wanted.sq_sig_type,
            qp_type: wanted.qp_type,
            create_flags: wanted.create_flags,
            port_num: wanted.port_num,
            ..Default::default()
        };
        let extensions = Extensions {
            inline_receive: wanted.max_inl_recv,
            in_group: wanted.qpg_type != bindings::IB_QPG_NONE,
        };
        // SAFETY: The caller keeps all of it for as long as the queue pair.
        let created = verbs.create_qp(unsafe { Blueprint::new(domain, ordinary) }?, extensions)?;
        wanted.cap = created.granted;
        Ok(created.into_raw())
    };
    create().unwrap_or_else(Error::to_ptr)
}

// The two have the types that the header declares, or they could not share an array with those.
const _: () = {
    let _ = [mlx4_ib_exp_query_device, bindings::mlx4_ib_exp_query_device];
    let _ = [mlx4_ib_exp_create_qp, bindings::mlx4_ib_exp_create_qp];
};
