// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The extension verbs, as other modules call them. `include/mlx4_exp.h` has their contract.

use crate::{
    device::Identity,
    qp::{NewQp, QpInitAttr},
};
use kernel::{
    error::from_result,
    prelude::*,
    sync::{rcu, Arc},
    task::might_sleep,
};
use os::{
    bindings,
    instance::Instance,
    loan::{Lender, Loan},
    series::EPROTONOSUPPORT,
};

/// A device's attributes, as `mlx4_ib_exp_query_device` gives them. They are plain numbers.
pub type ExpDeviceAttr = bindings::ib_exp_device_attr;

/// The size of `struct mlx4_exp_query`.
pub const QUERY_SIZE: usize = size_of::<bindings::mlx4_exp_query>();
/// The size of `struct mlx4_exp_size_recv`.
pub const SIZE_RECV_SIZE: usize = size_of::<bindings::mlx4_exp_size_recv>();

/// What a queue pair may ask for beyond a [`QpInitAttr`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Extensions {
    /// The longest message to be received inline.
    pub inline_receive: u32,
    /// Whether it is to be a parent or a child in a group.
    pub in_group: bool,
}

/// The extension verbs. Both are called by tasks that may sleep.
pub trait Verbs: Send + Sync {
    /// A device's attributes. The caller fills in `base`.
    fn query_device(&self, device: Identity) -> Result<ExpDeviceAttr>;

    /// Makes a queue pair.
    fn create_qp<'a>(&self, init_attr: QpInitAttr<'a>, wanted: Extensions) -> Result<NewQp<'a>>;
}

static EXPORTED: Instance<Lender<Arc<dyn Verbs>>> = Instance::new();

/// Serves the exported symbols until it is dropped, which waits for the calls under way.
///
/// # Invariants
///
/// `EXPORTED` points to the box.
pub struct Export(#[expect(dead_code)] KBox<Lender<Arc<dyn Verbs>>>);

impl Export {
    /// Fails with `EBUSY` if there is one already.
    pub fn new(verbs: Arc<dyn Verbs>) -> Result<Self> {
        might_sleep();
        let verbs = KBox::new(Lender::new(verbs)?, GFP_KERNEL)?;
        EXPORTED.claim(&*verbs)?;
        // INVARIANT: It was just claimed.
        Ok(Self(verbs))
    }
}

impl Drop for Export {
    fn drop(&mut self) {
        might_sleep();
        EXPORTED.release();
        // Each call that found it has its loan after this, and the lender waits for those.
        os::rcu::synchronize();
    }
}

/// The verbs that serve `device`.
fn exported(device: Identity) -> Result<Loan<Arc<dyn Verbs>>> {
    let _rcu = rcu::read_lock();
    let verbs = EXPORTED.get().ok_or(device.absence())?;
    // SAFETY: The export is freed only a grace period after it has left `EXPORTED`.
    Ok(unsafe { verbs.as_ref() }.lend())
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
        // SAFETY: The struct stays allocated, if not registered.
        let (identity, base) = unsafe { (Identity::of(device), (*device).attrs) };
        let answer = ExpDeviceAttr {
            base,
            ..exported(identity)?.query_device(identity)?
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
        let verbs = exported(device)?;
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
        let created = verbs.create_qp(unsafe { QpInitAttr::new(domain, ordinary) }?, extensions)?;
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
