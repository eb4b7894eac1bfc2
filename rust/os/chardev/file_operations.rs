// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The table through which the VFS calls [`Operations`].

use super::{operations::Operations, shared::Shared};
use core::marker::PhantomData;
use kernel::{
    bindings, container_of, error::from_result, fs::File, prelude::*, seq_file::SeqFile,
    sync::poll::PollTable, types::Opaque, uaccess::UserSlice,
};

/// The C entry points. Only the VFS may call them, for a file on a `Node<T>`.
pub(super) struct FileOperations<T>(PhantomData<T>);

fn count_or_errno(result: Result<usize>) -> isize {
    result.map_or_else(|error| error.to_errno() as isize, |count| count as isize)
}

/// `Some(function)` if the implementation has it.
macro_rules! optional {
    ($present:expr, $function:expr) => {
        if $present {
            Some($function)
        } else {
            None
        }
    };
}

impl<T: Operations> FileOperations<T> {
    const TABLE: bindings::file_operations = bindings::file_operations {
        owner: crate::module::this().cast(),
        open: Some(Self::open),
        release: Some(Self::release),
        read: optional!(T::HAS_READ, Self::read),
        write: optional!(T::HAS_WRITE, Self::write),
        poll: optional!(T::HAS_POLL, Self::poll),
        unlocked_ioctl: optional!(T::HAS_IOCTL, Self::ioctl),
        #[cfg(CONFIG_COMPAT)]
        compat_ioctl: bindings::compat_ptr_ioctl,
        show_fdinfo: optional!(T::HAS_SHOW_FDINFO, Self::show_fdinfo),
        ..pin_init::zeroed()
    };

    pub(super) const fn get() -> &'static bindings::file_operations {
        &Self::TABLE
    }

    /// # Safety
    ///
    /// `file` must have been opened by [`Self::open`], and not be released during `'a`.
    #[inline]
    unsafe fn opened<'a>(file: *mut bindings::file) -> (&'a T, &'a File) {
        // SAFETY: `open` stored the box. A stream has no position, so none is ever locked.
        unsafe { (&*(*file).private_data.cast(), File::from_raw_file(file)) }
    }

    /// # Safety
    ///
    /// See [`FileOperations`].
    unsafe extern "C" fn open(inode: *mut bindings::inode, file: *mut bindings::file) -> c_int {
        // SAFETY: The inode's `cdev` is that of a `Shared<T>`, and the VFS holds a reference to
        // it. Nothing else can reach the file yet.
        let (target, opening) = unsafe {
            bindings::stream_open(inode, file);
            let cdev = Opaque::cast_from((*inode).__bindgen_anon_5.i_cdev);
            let shared = container_of!(cdev, Shared<T>, cdev);
            (&(*shared).target, File::from_raw_file(file))
        };
        from_result(|| {
            let opened = KBox::new(T::open(target, opening)?, GFP_KERNEL)?;
            // SAFETY: The private data is the driver's to set while it opens the file.
            unsafe { (*file).private_data = KBox::into_raw(opened).cast() };
            Ok(0)
        })
    }

    /// # Safety
    ///
    /// See [`FileOperations`].
    unsafe extern "C" fn release(_: *mut bindings::inode, file: *mut bindings::file) -> c_int {
        // SAFETY: `open` stored the box, and this is the file's last call.
        drop(unsafe { KBox::<T>::from_raw((*file).private_data.cast()) });
        0
    }

    /// # Safety
    ///
    /// See [`FileOperations`].
    unsafe extern "C" fn read(
        file: *mut bindings::file,
        buffer: *mut c_char,
        size: usize,
        _: *mut bindings::loff_t,
    ) -> isize {
        // SAFETY: The VFS holds the file during the call.
        let (opened, file) = unsafe { Self::opened(file) };
        let buffer = UserSlice::new(UserPtr::from_ptr(buffer.cast()), size);
        count_or_errno(opened.read(file, buffer.writer()))
    }

    /// # Safety
    ///
    /// See [`FileOperations`].
    unsafe extern "C" fn write(
        file: *mut bindings::file,
        buffer: *const c_char,
        size: usize,
        _: *mut bindings::loff_t,
    ) -> isize {
        // SAFETY: The VFS holds the file during the call.
        let (opened, file) = unsafe { Self::opened(file) };
        let buffer = UserSlice::new(UserPtr::from_ptr(buffer.cast_mut().cast()), size);
        count_or_errno(opened.write(file, buffer.reader()))
    }

    /// # Safety
    ///
    /// See [`FileOperations`].
    unsafe extern "C" fn poll(
        file: *mut bindings::file,
        table: *mut bindings::poll_table,
    ) -> bindings::__poll_t {
        // SAFETY: The VFS holds the file during the call, and the table is null or valid for it.
        let ((opened, file), table) = unsafe { (Self::opened(file), PollTable::from_raw(table)) };
        opened.poll(file, table)
    }

    /// # Safety
    ///
    /// See [`FileOperations`].
    unsafe extern "C" fn ioctl(
        file: *mut bindings::file,
        command: c_uint,
        argument: c_ulong,
    ) -> c_long {
        // SAFETY: The VFS holds the file during the call.
        let (opened, file) = unsafe { Self::opened(file) };
        count_or_errno(opened.ioctl(file, command, UserPtr::from_addr(argument)))
    }

    /// # Safety
    ///
    /// See [`FileOperations`].
    unsafe extern "C" fn show_fdinfo(text: *mut bindings::seq_file, file: *mut bindings::file) {
        // SAFETY: The VFS holds the file during the call, and lends the text to this task alone.
        let ((opened, _), text) = unsafe { (Self::opened(file), SeqFile::from_raw(text)) };
        opened.show_fdinfo(text);
    }
}
