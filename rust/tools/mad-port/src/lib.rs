// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Management datagrams (MADs) on a local InfiniBand port.
//!
//! A [`Port`] moves [`Batch`]es through rust_ib's MAD device or through libibumad, which is loaded
//! only if it is used. A [`Querier`] asks one question at a time:
//!
//! ```no_run
//! use mad_port::{attribute::NodeInfo, Backend, Port, Querier, Route};
//!
//! let mut querier = Querier::new(Port::open(Backend::Auto, None, None)?)?;
//! let first_hop = Route::through(&[querier.port().number()]).unwrap();
//! let neighbour: NodeInfo = querier.get(&first_hop, 0)?;
//! println!("{:#018x}", neighbour.node_guid.get());
//! # anyhow::Ok(())
//! ```

pub mod attribute;
mod batch;
mod channel;
mod device;
mod local;
mod port;
mod querier;
mod route;
pub mod smp;
mod umad;

pub use batch::{Batch, UmadHeader};
pub use channel::{Agent, QueueSizes};
pub use local::{Link, LocalPort};
pub use port::{Backend, IsSm, Port};
pub use querier::{Querier, QueryError};
pub use route::Route;
