// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The PCI function: configuration space, DMA and interrupts.

pub(crate) mod config;
pub mod dma;
pub mod mappings;
pub(crate) mod msix;
