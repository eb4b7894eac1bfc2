// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The verbs of rdma-core's mlx4 provider, and putting others in their place.
//!
//! libibverbs calls `poll_cq` and `post_recv` through `ibv_context.ops`. It calls the rest through
//! a private table whose layout changes between releases, but it publishes their addresses in
//! `ops` too. So their places are found by value, and no layout is assumed.

use crate::verbs::*;
use std::{
    ffi::{c_int, c_void},
    io::{Error, Result},
    mem::transmute,
    slice,
    sync::{
        atomic::{AtomicUsize, Ordering},
        Mutex, OnceLock, PoisonError,
    },
};

/// The verbs that inline receive bears on.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Verbs {
    pub poll_cq: unsafe extern "C" fn(*mut ibv_cq, c_int, *mut ibv_wc) -> c_int,
    pub post_recv:
        unsafe extern "C" fn(*mut ibv_qp, *mut ibv_recv_wr, *mut *mut ibv_recv_wr) -> c_int,
    pub modify_qp: unsafe extern "C" fn(*mut ibv_qp, *mut ibv_qp_attr, c_int) -> c_int,
    pub destroy_qp: unsafe extern "C" fn(*mut ibv_qp) -> c_int,
    pub reg_mr: unsafe extern "C" fn(*mut ibv_pd, *mut c_void, usize, u64, c_int) -> *mut ibv_mr,
    pub rereg_mr:
        unsafe extern "C" fn(*mut ibv_mr, c_int, *mut ibv_pd, *mut c_void, usize, c_int) -> c_int,
    pub dereg_mr: unsafe extern "C" fn(*mut ibv_mr) -> c_int,
}

/// A [`Verbs`], field by field.
type Addresses = [usize; 7];

/// Every mlx4 context has the same.
static THEIRS: OnceLock<Verbs> = OnceLock::new();

/// The provider's own verbs, for those that have replaced them.
///
/// # Safety
///
/// A context's verbs must have been replaced.
#[inline(always)]
pub unsafe fn theirs() -> &'static Verbs {
    // SAFETY: They are saved before any is replaced.
    unsafe { THEIRS.get().unwrap_unchecked() }
}

fn addresses(verbs: &Verbs) -> Addresses {
    // SAFETY: A function pointer is an address.
    unsafe { transmute(*verbs) }
}

/// The words of `ops` that name the provider's verbs, in the order of [`Verbs`].
///
/// # Safety
///
/// `context` must be open during `'a`.
unsafe fn published<'a>(context: *mut ibv_context) -> [&'a AtomicUsize; 7] {
    macro_rules! words {
        ($($field:ident)*) => {
            // SAFETY: Each is an aligned pointer, which libibverbs only reads once it is open.
            unsafe { [$(AtomicUsize::from_ptr((&raw mut (*context).ops.$field).cast())),*] }
        };
    }
    words!(
        poll_cq post_recv _compat_modify_qp _compat_destroy_qp
        _compat_reg_mr _compat_rereg_mr _compat_dereg_mr
    )
}

/// # Safety
///
/// `context` must be open during `'a`.
unsafe fn private_table<'a>(context: *mut ibv_context) -> &'a [AtomicUsize] {
    // SAFETY: libibverbs takes the table from `calloc` and keeps it as long as the context.
    unsafe {
        let Some(extended) = shim_extended(context).as_ref() else {
            return &[];
        };
        let words = libc::malloc_usable_size(extended.priv_.cast()) / size_of::<usize>();
        slice::from_raw_parts(extended.priv_.cast(), words)
    }
}

/// Has `context` call `ours` from now on. `prepare` runs first, unless it already does.
///
/// Fails with `EOPNOTSUPP`, and changes nothing, if a verb's place cannot be found.
///
/// # Safety
///
/// `context` must be open and mlx4's, and `ours` must do what the provider's verbs do.
pub unsafe fn replace(
    context: *mut ibv_context,
    ours: &Verbs,
    prepare: impl FnOnce(),
) -> Result<()> {
    static REPLACING: Mutex<()> = Mutex::new(());
    let _alone = REPLACING.lock().unwrap_or_else(PoisonError::into_inner);
    let unsupported = || Error::from_raw_os_error(libc::EOPNOTSUPP);
    let read = |word: &AtomicUsize| word.load(Ordering::Relaxed);

    // SAFETY: The context is open.
    let (public, private) = unsafe { (published(context), private_table(context)) };
    let (old, new) = (public.map(read), addresses(ours));
    // The first two are called where they are published.
    let mut places = public;
    for at in 2..places.len() {
        let is_it = |word: &&AtomicUsize| [old[at], new[at]].contains(&read(word));
        places[at] = private.iter().find(is_it).ok_or_else(unsupported)?;
    }
    if places.map(read)[2..] == new[2..] {
        return Ok(());
    }
    if old.contains(&0) {
        return Err(unsupported());
    }
    // SAFETY: They are the provider's verbs of these names, and none is null.
    let saved = THEIRS.get_or_init(|| unsafe { transmute::<Addresses, Verbs>(old) });
    if addresses(saved) != old {
        return Err(unsupported());
    }
    prepare();
    // `poll_cq` comes last, since other threads take it as the sign that all are in place.
    for (place, address) in places.into_iter().zip(new).rev() {
        place.store(address, Ordering::SeqCst);
    }
    Ok(())
}
