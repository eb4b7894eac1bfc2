// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The tracepoints of `rust/bindings/events.h`.
//!
//! `kernel::declare_trace!` finds only those that the kernel crate was built with.

/// Whether a tracepoint is on. While it is off, this is mostly one no-op instruction. Any context.
#[cfg(CONFIG_RUST_IB_TRACE)]
#[macro_export]
macro_rules! is_traced {
    ($name:ident) => {
        ::kernel::macros::paste! {{
            extern "C" {
                #[allow(improper_ctypes)]
                static [<__tracepoint_ $name>]: ::kernel::bindings::tracepoint;
            }
            // SAFETY: C defines the symbol as a tracepoint, or the module would not link.
            unsafe { $crate::is_key_on!([<__tracepoint_ $name>]) }
        }}
    };
}

/// The static key of a tracepoint.
#[cfg(RUST_IB_STATIC_BRANCH)]
#[doc(hidden)]
#[macro_export]
macro_rules! is_key_on {
    ($tracepoint:path) => {
        ::kernel::jump_label::static_branch_unlikely!(
            $tracepoint,
            ::kernel::bindings::tracepoint,
            key
        )
    };
}

/// The same by a call, for headers that have the Rust metadata but not the branch's assembly.
#[cfg(not(RUST_IB_STATIC_BRANCH))]
#[doc(hidden)]
#[macro_export]
macro_rules! is_key_on {
    ($tracepoint:path) => {
        ::kernel::bindings::static_key_count((&raw const $tracepoint.key).cast_mut().cast()) > 0
    };
}

/// Calls a tracepoint's probes. It is unsafe: each argument must be valid for its C type.
#[cfg(CONFIG_RUST_IB_TRACE)]
#[macro_export]
macro_rules! trace {
    ($name:ident($($argument:expr),* $(,)?)) => {
        (::kernel::macros::paste!($crate::bindings::[<rust_do_trace_ $name>]))($($argument),*)
    };
}

/// This build has no tracepoints.
#[cfg(not(CONFIG_RUST_IB_TRACE))]
#[macro_export]
macro_rules! is_traced {
    ($name:ident) => {
        false
    };
}

/// This build has no tracepoints.
#[cfg(not(CONFIG_RUST_IB_TRACE))]
#[macro_export]
macro_rules! trace {
    ($name:ident($($argument:expr),* $(,)?)) => {
        $crate::trace::ignore(($($argument,)*))
    };
}

/// Stands for the call of a tracepoint.
///
/// # Safety
///
/// It has no requirements.
#[cfg(not(CONFIG_RUST_IB_TRACE))]
#[doc(hidden)]
pub unsafe fn ignore<T>(_: T) {}
