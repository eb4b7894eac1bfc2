// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! `rust-ib stress`: requests and replies as fast as they go, with every byte checked.
//!
//! A request is its number and then a payload, and its reply is the same bytes. With RDMA the
//! request also carries an MR, which the server writes or reads before it replies. An empty
//! message ends the session, and one that starts with [`work::ERROR_REPLY`] says what was wrong.

mod client;
mod server;
mod slots;
mod work;

use crate::session;
use anyhow::Result;
pub use client::Arguments;
use work::{PORT, SERVICE};

pub fn run(arguments: &Arguments) -> Result<()> {
    match arguments.session.server {
        true => arguments.session.listen(SERVICE, PORT, server::HANDLER),
        false => client::run(arguments).map_err(session::explain),
    }
}
