// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! `rust-ib stress`: requests and replies as fast as they go, with every byte checked.
//!
//! A request is its number and then a payload, and its reply is the same bytes. With RDMA the
//! request also carries an MR, which the server writes or reads before it replies. An empty
//! message ends the session, and one that starts with [`work::ERROR_REPLY`] says what was wrong.
//!
//! The server's hello gives the milliseconds after which a task that cannot send should send
//! a [`work::KEEPALIVE`]. That of version 0.1.0 is empty, and it gets none.

mod arguments;
mod client;
mod pool;
mod report;
mod server;
mod slots;
mod task;
mod work;

use crate::session;
use anyhow::Result;
pub use arguments::Arguments;
use work::{PORT, SERVICE};

pub fn run(arguments: &Arguments) -> Result<()> {
    match arguments.session.server {
        true => arguments.session.listen(SERVICE, PORT, server::HANDLER),
        false => client::run(arguments).map_err(session::explain),
    }
}
