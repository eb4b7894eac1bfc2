// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! `rust_issmN`: the port advertises a subnet manager while this is open.

use super::{
    file::may_wait,
    port::{self, Port},
};
use core::fmt;
use kernel::{fs::File, prelude::*, sync::Arc};
use os::chardev::{Group, Operations};

pub(super) struct IsSmFile(Arc<Port>);

#[vtable]
impl Operations for IsSmFile {
    type Target = Arc<Port>;

    const ATTRIBUTES: &'static [Group] = &[port::IDENTITY];

    fn show(port: &Arc<Port>, name: &CStr, text: &mut dyn fmt::Write) -> Result {
        port.show(name, text)
    }

    fn open(port: &Arc<Port>, file: &File) -> Result<Self> {
        port.become_manager(may_wait(file))?;
        Ok(Self(port.clone()))
    }
}

impl Drop for IsSmFile {
    fn drop(&mut self) {
        self.0.resign();
    }
}
