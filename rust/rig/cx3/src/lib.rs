// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! A model of ConnectX-3 adapters and of the InfiniBand subnet between them, for the unmodified
//! Linux mlx4 driver. It is test equipment: see `Documentation/adapter-model.rst`.
//!
//! [`model::Model`] joins a [`fabric`] and its adapters ([`hca`]), and is told the time.
//! [`server`] adds the sockets, the threads and the clock.

#![forbid(unsafe_code)]

mod agenda;
pub mod control;
pub mod fabric;
pub mod hca;
mod layout;
pub mod model;
mod packet;
pub mod pci;
pub mod server;
mod strict;
