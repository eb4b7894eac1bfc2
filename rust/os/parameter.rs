// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Module parameters that have a range and a file under `/sys/module`, unlike those of `module!`.
//!
//! C header: [`include/linux/moduleparam.h`](srctree/include/linux/moduleparam.h)

use core::{ops::RangeInclusive, ptr};
use kernel::{
    bindings::{self, kernel_param, kernel_param__bindgen_ty_1, kernel_param_ops},
    error::{from_result, to_result},
    module_param::KernelParam,
    prelude::*,
    sync::atomic::{Atomic, Relaxed},
};

/// When a parameter can be set. The values are the modes of its file.
#[derive(Clone, Copy)]
pub enum Access {
    /// Only at load.
    ReadOnly = 0o444,
    /// By root at any time.
    Writable = 0o644,
}

/// A number that never leaves its range. [`parameter!`](crate::parameter) declares one.
#[repr(C)]
pub struct Parameter {
    /// First, since `param_get_uint` takes the whole for it.
    value: Atomic<u32>,
    name: &'static CStr,
    range: RangeInclusive<u32>,
}

const OPERATIONS: kernel_param_ops = kernel_param_ops {
    flags: 0,
    set: Some(set),
    get: Some(bindings::param_get_uint),
    free: None,
};

/// Context: a task that loads the module or writes the file, under the module's parameter lock.
///
/// # Safety
///
/// Only the kernel may call it, with a string and a result of [`Parameter::entry`].
unsafe extern "C" fn set(text: *const c_char, entry: *const kernel_param) -> c_int {
    from_result(|| {
        let mut value = 0;
        // SAFETY: The text is a string, and the entry's argument is a static `Parameter`.
        let parameter = unsafe {
            to_result(bindings::kstrtoint(text, 0, &mut value))?;
            &*(*entry).__bindgen_anon_1.arg.cast::<Parameter>()
        };
        parameter.set(value).map(|()| 0)
    })
}

impl Parameter {
    #[doc(hidden)]
    pub const fn new(name: &'static CStr, default: u32, range: RangeInclusive<u32>) -> Self {
        Self {
            value: Atomic::new(default),
            name,
            range,
        }
    }

    /// The entry for the loader.
    #[doc(hidden)]
    pub const fn entry(&'static self, access: Access) -> KernelParam {
        KernelParam::new(kernel_param {
            name: kernel::str::as_char_ptr_in_const_context(self.name),
            mod_: crate::module::this().cast(),
            ops: &OPERATIONS,
            perm: access as u16,
            level: -1,
            flags: 0,
            __bindgen_anon_1: kernel_param__bindgen_ty_1 {
                arg: ptr::from_ref(self).cast_mut().cast(),
            },
        })
    }

    /// The value at this moment. Any context.
    #[inline]
    pub fn get(&self) -> u32 {
        self.value.load(Relaxed)
    }

    /// Changes the value, or else logs the range and fails with `EINVAL`. Any context.
    pub fn set(&self, value: c_int) -> Result {
        let Some(value) = u32::try_from(value)
            .ok()
            .filter(|it| self.range.contains(it))
        else {
            let name = self.name.to_str().unwrap_or_default();
            let (least, most) = (self.range.start(), self.range.end());
            pr_err!("{name}={value} is out of range: it must be from {least} to {most}\n");
            return Err(EINVAL);
        };
        self.value.store(value, Relaxed);
        Ok(())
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
/// os::parameter!(PATH_RETRY, "path_retry", 7, 0..=7, Writable, "RC retry count");
/// ```
#[macro_export]
macro_rules! parameter {
    ($item:ident, $name:literal, $default:literal, $range:expr, $access:ident, $help:literal) => {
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
                $item.entry($crate::parameter::Access::$access);
        };
    };
}
