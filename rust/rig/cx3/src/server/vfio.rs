// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! One adapter as a vfio-user PCI device.
//!
//! No region can be mapped, so every access arrives as a message and no doorbell is lost.

use std::fs::File;
use std::io;
use std::io::ErrorKind;
use std::path::Path;

use vfio_bindings::bindings::vfio::{
    vfio_region_info, VFIO_DMA_UNMAP_FLAG_ALL, VFIO_IRQ_INFO_EVENTFD, VFIO_IRQ_SET_ACTION_TRIGGER,
    VFIO_PCI_BAR0_REGION_INDEX, VFIO_PCI_BAR2_REGION_INDEX, VFIO_PCI_CONFIG_REGION_INDEX,
    VFIO_PCI_ERR_IRQ_INDEX, VFIO_PCI_MSIX_IRQ_INDEX, VFIO_PCI_NUM_IRQS, VFIO_PCI_NUM_REGIONS,
    VFIO_REGION_INFO_FLAG_READ, VFIO_REGION_INFO_FLAG_WRITE,
};
use vfio_user::{DmaMapFlags, DmaUnmapFlags, Error, IrqInfo, Server, ServerBackend, ServerRegion};

use super::memory::MemoryFiles;
use super::shared::Shared;
use crate::fabric::Fabric;
use crate::hca::registers::Bar;
use crate::hca::Hca;
use crate::pci::mappings::{Mapping, Rights};
use crate::pci::{config, msix};

fn bar(region: u32) -> io::Result<Bar> {
    match region {
        VFIO_PCI_BAR0_REGION_INDEX => Ok(Bar::Control),
        VFIO_PCI_BAR2_REGION_INDEX => Ok(Bar::Doorbells),
        _ => Err(io::Error::other(format!("there is no region {region}"))),
    }
}

pub fn listen(path: &Path, adapter: &Hca) -> Result<Server, Error> {
    let region = |index| {
        let size = match index {
            VFIO_PCI_CONFIG_REGION_INDEX => config::SIZE,
            _ => bar(index).map_or(0, |bar| adapter.bar_bytes(bar)),
        };
        let flags = if size == 0 {
            0
        } else {
            VFIO_REGION_INFO_FLAG_READ | VFIO_REGION_INFO_FLAG_WRITE
        };
        let argsz = size_of::<vfio_region_info>() as u32;
        let region_info = vfio_region_info {
            argsz,
            flags,
            index,
            size,
            ..Default::default()
        };
        ServerRegion {
            region_info,
            sparse_areas: Vec::new(),
            mmap_fd: None,
        }
    };
    let interrupt = |index| {
        let count = match index {
            VFIO_PCI_MSIX_IRQ_INDEX => msix::VECTORS as u32,
            // QEMU warns of a device that cannot report bus errors. This one never has any.
            VFIO_PCI_ERR_IRQ_INDEX => 1,
            _ => 0,
        };
        IrqInfo {
            index,
            flags: VFIO_IRQ_INFO_EVENTFD,
            count,
        }
    };
    Server::new(
        path,
        true,
        (0..VFIO_PCI_NUM_IRQS).map(interrupt).collect(),
        (0..VFIO_PCI_NUM_REGIONS).map(region).collect(),
    )
}

/// Serves one guest. To the subnet, its end is a loss of power.
pub(super) fn run(server: Server, shared: &Shared, index: usize) -> Result<(), Error> {
    let mut function = Function {
        shared,
        index,
        files: MemoryFiles::default(),
    };
    let outcome = server.run(&mut function);
    function.with(|adapter, fabric| {
        adapter.reset(fabric);
        adapter.dma().unmap_all();
    });
    let hung_up = |kind| matches!(kind, ErrorKind::ConnectionReset | ErrorKind::BrokenPipe);
    match outcome {
        Err(Error::StreamWrite(error)) if hung_up(error.kind()) => Ok(()),
        Err(Error::ReceiveWithFd(error)) if hung_up(io::Error::from(error).kind()) => Ok(()),
        _ => outcome,
    }
}

struct Function<'a> {
    shared: &'a Shared,
    index: usize,
    files: MemoryFiles,
}

impl Function<'_> {
    fn with<T>(&self, change: impl FnOnce(&mut Hca, &mut Fabric) -> T) -> T {
        self.shared
            .with(|model| change(&mut model.adapters[self.index], &mut model.fabric))
    }
}

impl ServerBackend for Function<'_> {
    fn region_read(&mut self, region: u32, offset: u64, data: &mut [u8]) -> io::Result<()> {
        self.with(|adapter, _| match region {
            VFIO_PCI_CONFIG_REGION_INDEX => {
                adapter.read_config(offset, data);
                Ok(())
            }
            _ => bar(region).map(|bar| adapter.read(bar, offset, data)),
        })
    }

    fn region_write(&mut self, region: u32, offset: u64, data: &[u8]) -> io::Result<()> {
        self.with(|adapter, fabric| match region {
            VFIO_PCI_CONFIG_REGION_INDEX => {
                adapter.write_config(offset, data);
                Ok(())
            }
            _ => bar(region).map(|bar| adapter.write(fabric, bar, offset, data)),
        })
    }

    fn dma_map(
        &mut self,
        flags: DmaMapFlags,
        offset: u64,
        address: u64,
        size: u64,
        file: Option<File>,
    ) -> io::Result<()> {
        // ROMs come without a file, and no driver does DMA to them.
        let Some(file) = file else {
            return Ok(());
        };
        let mapping = Mapping {
            memory: self.files.memory_of(file)?,
            offset,
            length: size,
            rights: Rights {
                read: flags.contains(DmaMapFlags::READ),
                write: flags.contains(DmaMapFlags::WRITE),
            },
        };
        self.with(|adapter, _| adapter.dma().map(address, mapping))
            .map_err(io::Error::other)
    }

    fn dma_unmap(&mut self, flags: DmaUnmapFlags, address: u64, size: u64) -> io::Result<()> {
        self.with(|adapter, _| {
            // QEMU sends the kernel's bit, which is not the crate's `UNMAP_ALL`.
            if flags.bits() & VFIO_DMA_UNMAP_FLAG_ALL != 0 {
                adapter.dma().unmap_all()
            } else {
                adapter.dma().unmap(address, size)
            }
        });
        Ok(())
    }

    fn reset(&mut self) -> io::Result<()> {
        self.with(Hca::reset);
        Ok(())
    }

    /// A vector that comes without an eventfd loses its own, and a count of zero means all.
    fn set_irqs(
        &mut self,
        index: u32,
        flags: u32,
        start: u32,
        count: u32,
        eventfds: Vec<File>,
    ) -> io::Result<()> {
        if index == VFIO_PCI_ERR_IRQ_INDEX {
            return Ok(());
        }
        let (start, count) = if count == 0 {
            (0, msix::VECTORS)
        } else {
            (start as usize, count as usize)
        };
        if index != VFIO_PCI_MSIX_IRQ_INDEX
            || flags & VFIO_IRQ_SET_ACTION_TRIGGER == 0
            || start + count > msix::VECTORS
        {
            return Err(io::Error::other("only MSI-X vectors can be connected"));
        }
        let mut eventfds = eventfds.into_iter();
        self.with(|adapter, _| {
            (start..start + count)
                .for_each(|vector| adapter.msix().connect(vector, eventfds.next()))
        });
        Ok(())
    }
}
