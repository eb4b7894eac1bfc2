// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! InfiniBand services in Rust: an RDS transport.

#![forbid(unsafe_code)]
#![deny(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod parameters;
mod rds;

#[cfg(RUST_IB_KUNIT)]
#[path = "../../kunit/suites/mod.rs"]
mod suites;

use kernel::prelude::*;
use parameters::Parameters;

module! {
    type: RustIb,
    name: "rust_ib",
    description: "RDS transport for InfiniBand and RoCE",
    license: "Dual BSD/GPL",
}

struct RustIb {
    _rds: Option<rds::Service>,
}

impl kernel::Module for RustIb {
    fn init(module: &'static ThisModule) -> Result<Self> {
        let parameters = Parameters::read().map_err(|error| {
            pr_err!("{}\n", format_args!("{error}"));
            EINVAL
        })?;
        // Sockets can bind as soon as the transport has started, so nothing may fail after it.
        let rds = parameters
            .rds
            .map(|limits| rds::Service::start(limits, module));
        Ok(Self {
            _rds: rds.transpose()?,
        })
    }
}
