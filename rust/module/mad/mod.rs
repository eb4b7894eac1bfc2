// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The MAD device.
//!
//! Each [`port::Port`] has a node whose open files are [`file::MadFile`]s, and with QP0 another
//! for the [`issm::IsSmFile`]. A file writes through its [`agents::Agents`] and reads from its
//! [`queues::Queues`], which the MAD core's callbacks fill.
//!
//! Locks, outermost first: the list of nodes, a port's `state`, a file's `control`, a file's
//! queues. Callbacks take only the last, so an agent can be unregistered under any of the others.

mod addresses;
mod agents;
mod file;
mod issm;
mod message;
mod port;
mod queues;
mod receiver;
mod sends;
mod session;

use file::MadFile;
use issm::IsSmFile;
use kernel::{
    id_pool::IdPool,
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};
use os::{
    chardev::{DeviceClass, Family, Node, NodePolicy},
    loan::Loan,
};
use port::Port;
use rdma::{
    device::{self, Device},
    mad,
};

/// As many as `ib_umad` has.
const MAX_PORTS: u32 = 8192;

struct ForRoot;

impl NodePolicy for ForRoot {
    const FOLDER: &'static CStr = c"infiniband";
    const IS_PUBLIC: bool = false;
}

/// The device before it has any node, and so before a program can get hold of the module.
pub(crate) struct Prepared(Ports);

/// The running device. Its open files hold the module, so none is left when this is dropped.
pub(crate) struct Service {
    _ports: device::Registration,
}

impl Prepared {
    pub(crate) fn new() -> Result<Self> {
        let class = Arc::new(DeviceClass::new::<ForRoot>(c"rust_ib_mad")?, GFP_KERNEL)?;
        let mad_nodes = Family::new(class.clone(), c"rust_umad", MAX_PORTS)?;
        let issm_nodes = Family::new(class, c"rust_issm", MAX_PORTS)?;
        let numbers = IdPool::with_capacity(MAX_PORTS as usize, GFP_KERNEL)?;
        Ok(Self(Ports {
            list: KBox::pin_init(new_mutex!((KVec::new(), numbers)), GFP_KERNEL)?,
            mad_nodes: Arc::new(mad_nodes, GFP_KERNEL)?,
            issm_nodes: Arc::new(issm_nodes, GFP_KERNEL)?,
        }))
    }

    /// Creates the nodes. It is too late for loading to fail, so an error is only logged.
    pub(crate) fn publish(self) -> Option<Service> {
        device::Registration::new(c"rust_ib_mad", self.0)
            .inspect_err(|error| pr_err!("no MAD device: {error:?}\n"))
            .map(|ports| Service { _ports: ports })
            .ok()
    }
}

/// A port's nodes. It goes in the order of its fields.
struct Published {
    _mad: Node<MadFile>,
    _issm: Option<Node<IsSmFile>>,
    port: Attached,
    number: u32,
}

/// Cuts a port and its open files off from the adapter when it is dropped.
struct Attached(Arc<Port>);

impl Drop for Attached {
    fn drop(&mut self) {
        self.0.detach();
    }
}

/// Ports, and the numbers that they have.
type NumberedPorts = (KVec<Published>, IdPool);

/// Keeps nodes for the ports of every adapter.
struct Ports {
    list: Pin<KBox<Mutex<NumberedPorts>>>,
    mad_nodes: Arc<Family<MadFile>>,
    issm_nodes: Arc<Family<IsSmFile>>,
}

impl Ports {
    /// Gives a port the lowest free number, so that an adapter which is reset gets its own back.
    fn publish(&self, ib_port: &mad::MadPort) -> Result {
        let (list, numbers) = &mut *self.list.lock();
        let unused = numbers.find_unused_id(0).ok_or(ENOSPC)?;
        let number = unused.as_u32();
        list.reserve(1, GFP_KERNEL)?;

        let port = Attached(Port::new(ib_port.clone())?);
        let parent = ib_port.hardware();
        let issm = || Node::new(&self.issm_nodes, number, parent, port.0.clone());
        let published = Published {
            _issm: ib_port.has_qp0().then(issm).transpose()?,
            _mad: Node::new(&self.mad_nodes, number, parent, port.0.clone())?,
            port,
            number,
        };
        list.push_within_capacity(published)?;
        unused.acquire();
        Ok(())
    }
}

impl device::Client for Ports {
    fn add(&self, device: Loan<Device>) -> Result {
        let published =
            mad::MadPort::all_of(&device).try_for_each(|ib_port| self.publish(&ib_port));
        published.inspect_err(|error| {
            let name = device.name();
            pr_err!("{}: no MAD device: {error:?}\n", format_args!("{name}"));
            self.remove(&device);
        })
    }

    fn remove(&self, device: &Device) {
        let (list, numbers) = &mut *self.list.lock();
        list.retain(|it| {
            let goes = it.port.0.is_on(device);
            if goes {
                numbers.release_id(it.number as usize);
            }
            !goes
        });
    }
}
