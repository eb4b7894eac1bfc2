// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! What can be done with an open node.

use core::fmt;
use kernel::{
    error::VTABLE_DEFAULT_ERROR,
    fs::File,
    prelude::*,
    seq_file::SeqFile,
    sync::poll::PollTable,
    uaccess::{UserSliceReader, UserSliceWriter},
};

/// Attributes that share a folder.
pub struct Group {
    /// `None` for the node's own.
    pub folder: Option<&'static CStr>,
    /// What [`Operations::show`] is asked for.
    pub names: &'static [&'static CStr],
}

/// An open file, which has no position. It is dropped at the last close, and holds the module.
///
/// Context: each method, and `drop`, runs in a task that may sleep.
#[vtable]
pub trait Operations: Send + Sync + Sized + 'static {
    /// What a node stands for.
    type Target: Send + Sync + 'static;

    /// Each node's files in sysfs.
    const ATTRIBUTES: &'static [Group] = &[];

    /// Writes the text of one of [`Self::ATTRIBUTES`].
    fn show(_target: &Self::Target, _name: &CStr, _text: &mut dyn fmt::Write) -> Result {
        Err(ENOENT)
    }

    /// Opens a node, which may have been dropped a moment ago.
    fn open(target: &Self::Target, file: &File) -> Result<Self>;

    /// Returns the bytes read.
    fn read(&self, _file: &File, _buffer: UserSliceWriter) -> Result<usize> {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// Returns the bytes written.
    fn write(&self, _file: &File, _buffer: UserSliceReader) -> Result<usize> {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// Returns the `POLL` bits.
    fn poll(&self, _file: &File, _table: PollTable<'_>) -> u32 {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// It serves 32-bit callers too, so an argument must have one layout for both.
    fn ioctl(&self, _file: &File, _command: u32, _argument: UserPtr) -> Result<usize> {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// Adds lines to the file's entry in `/proc/PID/fdinfo`.
    fn show_fdinfo(&self, _text: &SeqFile) {
        build_error!(VTABLE_DEFAULT_ERROR)
    }
}
