// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The command register (HCR).

mod dispatch;

use super::error::CommandResult;
use crate::layout::{layout, Field, Layout, U16, U32, U64};
use crate::pci::dma::Dma;

const VARIANT: Field = Field::bits(15, 12);

layout! {
    pub struct CommandRegister: 28 bytes {
        /// A value, or the address of a mailbox. So is `output`.
        pub input: U64,
        pub modifier: U32,
        output: U64,
        token: U16,
        _reserved: U16,
        control: U32,
    }
}

impl CommandRegister {
    pub fn variant(&self) -> u8 {
        VARIANT.byte(self.control)
    }

    pub fn inbox<T: Layout>(&self, dma: &Dma) -> CommandResult<T> {
        Ok(dma.get(self.input.get())?)
    }

    pub fn reply(&self, dma: &Dma, answer: &impl Layout) -> CommandResult {
        Ok(dma.write(self.output.get(), answer.as_bytes())?)
    }
}
