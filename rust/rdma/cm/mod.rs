// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The RDMA connection manager, for reliable connections.
//!
//! The QP is not attached to the id, so that it can come from anywhere. [`Handshake`] therefore
//! takes it through its states.
//!
//! C header: [`include/rdma/rdma_cm.h`](srctree/include/rdma/rdma_cm.h)

mod ending;
mod handshake;
mod id;
mod listener;
mod path;
mod path_query;

pub use ending::Ending;
pub use handshake::{ConnParam, Handshake, RnrTimer};
pub use id::{Event, EventHandler, Id};
pub use listener::{Acceptor, BoundPort, ConnectRequest, Listener};
pub use path::{PathRecord, PathTerms};

use kernel::time::Delta;

const RESOLVE_TIMEOUT: Delta = Delta::from_secs(5);
