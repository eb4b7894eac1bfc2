// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Module parameters that can be read under `/sys/module`, which those of `module!` cannot.
//!
//! C header: [`include/linux/moduleparam.h`](srctree/include/linux/moduleparam.h)

use core::{fmt, ops::RangeInclusive, ptr};
use kernel::{
    bindings::{kernel_param, kernel_param__bindgen_ty_1, param_ops_int},
    module_param::KernelParam,
    prelude::*,
    sync::atomic::{Atomic, Relaxed},
};

const READ_ONLY: u16 = 0o444;

/// An integer that is set at load. [`parameter!`](crate::parameter) declares one.
pub struct Parameter {
    name: &'static CStr,
    range: RangeInclusive<u32>,
    value: Atomic<c_int>,
}

/// A parameter was given a value outside its range.
pub struct OutOfRange<'a>(&'a Parameter);

impl fmt::Display for OutOfRange<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Parameter { name, range, value } = self.0;
        write!(
            f,
            "{}={} is out of range: it must be from {} to {}",
            name.to_str().unwrap_or_default(),
            value.load(Relaxed),
            range.start(),
            range.end()
        )
    }
}

impl Parameter {
    #[doc(hidden)]
    pub const fn new(name: &'static CStr, default: c_int, range: RangeInclusive<u32>) -> Self {
        Self {
            name,
            range,
            value: Atomic::new(default),
        }
    }

    /// The entry for the loader. It writes `value` before the module's code runs, and never again.
    #[doc(hidden)]
    pub const fn entry(&'static self, module: &ThisModule) -> KernelParam {
        KernelParam::new(kernel_param {
            name: kernel::str::as_char_ptr_in_const_context(self.name),
            mod_: module.as_ptr(),
            ops: ptr::addr_of!(param_ops_int),
            perm: READ_ONLY,
            level: -1,
            flags: 0,
            __bindgen_anon_1: kernel_param__bindgen_ty_1 {
                arg: self.value.as_ptr().cast(),
            },
        })
    }

    /// The value, if it is in range.
    pub fn get(&self) -> Result<u32, OutOfRange<'_>> {
        u32::try_from(self.value.load(Relaxed))
            .ok()
            .filter(|value| self.range.contains(value))
            .ok_or(OutOfRange(self))
    }

    /// The value, if it is in range and fits a byte.
    pub fn byte(&self) -> Result<u8, OutOfRange<'_>> {
        self.get()?.try_into().map_err(|_| OutOfRange(self))
    }
}

/// Copies `text` into an array, as `.modinfo` holds its strings.
#[doc(hidden)]
pub const fn modinfo<const N: usize>(text: &str) -> [u8; N] {
    match text.as_bytes().first_chunk() {
        Some(bytes) => *bytes,
        None => [0; N],
    }
}

/// Declares a [`Parameter`] in the crate that holds `module!`.
///
/// ```ignore
/// os::parameter!(PATH_RETRY, "path_retry", 7, 0..=7, "RC retry count");
/// ```
#[macro_export]
// `crate` is meant to be the caller's.
#[expect(clippy::crate_in_macro_def)]
macro_rules! parameter {
    ($item:ident, $name:literal, $default:literal, $range:expr, $help:literal) => {
        static $item: $crate::parameter::Parameter =
            $crate::parameter::Parameter::new(::kernel::c_str!($name), $default, $range);

        const _: () = {
            const TEXT: &str = ::core::concat!(
                ::core::concat!("parm=", $name, ":", $help, "; default ", $default, "\0"),
                ::core::concat!("parmtype=", $name, ":int\0"),
            );

            #[link_section = ".modinfo"]
            #[used(compiler)]
            static INFO: [u8; TEXT.len()] = $crate::parameter::modinfo(TEXT);

            #[link_section = "__param"]
            #[used(compiler)]
            static ENTRY: ::kernel::module_param::KernelParam =
                $item.entry(::kernel::module::this_module::<crate::LocalModule>());
        };
    };
}
