// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! A node's read-only files in sysfs.

use super::{operations::Operations, shared::Shared};
use core::{ptr, slice};
use kernel::{bindings, page::PAGE_SIZE, prelude::*, str::Formatter};

const READ_ONLY: u16 = 0o444;

/// [`Operations::ATTRIBUTES`] as sysfs wants them.
///
/// # Invariants
///
/// Each vector points into the one after it, and none changes after `new`.
pub(super) struct Groups {
    list: KVec<*const bindings::attribute_group>,
    _groups: KVec<bindings::attribute_group>,
    _members: KVec<*mut bindings::attribute>,
    _attributes: KVec<bindings::device_attribute>,
}

// SAFETY: It owns all that it points to, but for static names.
unsafe impl Send for Groups {}
// SAFETY: Nothing writes to it after `new`.
unsafe impl Sync for Groups {}

impl Groups {
    pub(super) fn new<T: Operations>() -> Result<Self> {
        let wanted = T::ATTRIBUTES;
        let mut attributes = KVec::new();
        for name in wanted.iter().flat_map(|group| group.names) {
            let mut attribute = bindings::device_attribute::default();
            attribute.attr.name = name.as_char_ptr();
            attribute.attr.mode = READ_ONLY;
            attribute.__bindgen_anon_1.show = Some(show::<T>);
            // SAFETY: It is given an attribute, in which it stores a static's address.
            unsafe { crate::bindings::rust_ib_sysfs_attr_init((&raw mut attribute.attr).cast()) };
            attributes.push(attribute, GFP_KERNEL)?;
        }

        // A null pointer ends each list.
        let mut members = KVec::new();
        let mut rest = attributes.iter_mut();
        for group in wanted {
            for attribute in rest.by_ref().take(group.names.len()) {
                members.push(&raw mut attribute.attr, GFP_KERNEL)?;
            }
            members.push(ptr::null_mut(), GFP_KERNEL)?;
        }

        let mut groups = KVec::new();
        let lists = members.split_inclusive_mut(|member| member.is_null());
        for (group, members) in wanted.iter().zip(lists) {
            let mut raw = bindings::attribute_group {
                name: group.folder.map_or(ptr::null(), CStr::as_char_ptr),
                ..Default::default()
            };
            raw.__bindgen_anon_2.attrs = members.as_mut_ptr();
            groups.push(raw, GFP_KERNEL)?;
        }

        let mut list = KVec::new();
        for group in &groups {
            list.push(ptr::from_ref(group), GFP_KERNEL)?;
        }
        list.push(ptr::null(), GFP_KERNEL)?;
        // INVARIANT: Each vector was complete before the one that points into it was begun.
        Ok(Self {
            list,
            _groups: groups,
            _members: members,
            _attributes: attributes,
        })
    }

    pub(super) fn as_raw(&self) -> *mut *const bindings::attribute_group {
        self.list.as_ptr().cast_mut()
    }
}

/// Context: a task that may sleep.
///
/// # Safety
///
/// Only sysfs may call it, for an attribute that [`Groups::new`] made for `T`.
unsafe extern "C" fn show<T: Operations>(
    device: *mut bindings::device,
    attribute: *mut bindings::device_attribute,
    page: *mut c_char,
) -> isize {
    // SAFETY: Only a `Node<T>` has these attributes, and it is not deleted during the call. The
    // name is static, and sysfs lends a zeroed page.
    let (target, name, page) = unsafe {
        (
            &(*Shared::<T>::of_device(device)).target,
            CStr::from_char_ptr((*attribute).attr.name),
            slice::from_raw_parts_mut(page, PAGE_SIZE - 1),
        )
    };
    let mut text = Formatter::new(page);
    match T::show(target, name, &mut text) {
        Ok(()) => text.bytes_written() as isize,
        Err(error) => error.to_errno() as isize,
    }
}
