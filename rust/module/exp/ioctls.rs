// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! What user programs ask of the provider. They create their queue pairs through uverbs.

use super::provider::Provider;
use kernel::{
    fs::File,
    prelude::*,
    sync::Arc,
    uaccess::{UserPtr, UserSlice},
};
use os::chardev::{NodePolicy, Operations};
use proto::exp::{
    abi::{Command, Query, SizeReceive, SIZE_NO_RQ},
    sizing::{self, Receives},
};

/// Reads a command, has `answer` change it, and writes it back if that succeeded.
fn serve<C: Command>(argument: UserPtr, answer: impl FnOnce(&mut C) -> Result) -> Result {
    let (mut reader, mut writer) = UserSlice::new(argument, size_of::<C>()).reader_writer();
    let mut command = C::new_zeroed();
    reader.read_slice(command.as_mut_bytes())?;
    answer(&mut command)?;
    writer.write_slice(command.as_bytes())
}

impl Provider {
    fn query(&self, query: &mut Query) -> Result {
        query.attr = self.query_by_name(query.device.bytes().ok_or(EINVAL)?)?;
        Ok(())
    }

    fn size_receive(&self, size: &mut SizeReceive) -> Result {
        if size.flags & !SIZE_NO_RQ != 0 || size.reserved != 0 {
            return Err(EINVAL);
        }
        let device = self.query_by_name(size.device.bytes().ok_or(EINVAL)?)?;
        let wanted = Receives {
            sges: size.max_recv_sge,
            inline: size.max_inl_recv,
        };
        let has_queue = size.flags & SIZE_NO_RQ == 0;
        let granted = sizing::grant(wanted, has_queue, &device).map_err(|_| EINVAL)?;
        (size.max_recv_sge, size.max_inl_recv) = (granted.sges, granted.inline);
        Ok(())
    }
}

/// The node's class.
pub(super) struct ForAnyone;

impl NodePolicy for ForAnyone {
    const FOLDER: &'static CStr = c"infiniband";
    const IS_PUBLIC: bool = true;
}

/// An open `mlx4_exp`.
pub(super) struct ExpFile(Arc<Provider>);

#[vtable]
impl Operations for ExpFile {
    type Target = Arc<Provider>;

    fn open(provider: &Arc<Provider>, _: &File) -> Result<Self> {
        Ok(Self(provider.clone()))
    }

    fn ioctl(&self, _: &File, command: u32, argument: UserPtr) -> Result<usize> {
        match command {
            Query::NUMBER => serve(argument, |query| self.0.query(query))?,
            SizeReceive::NUMBER => serve(argument, |size| self.0.size_receive(size))?,
            _ => return Err(ENOTTY),
        }
        Ok(0)
    }
}
