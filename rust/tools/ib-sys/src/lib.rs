// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Declarations that bindgen makes from the system's C headers.

#![allow(non_camel_case_types, non_upper_case_globals, clippy::all)]
#![allow(clippy::undocumented_unsafe_blocks)]

/// `<linux/rds.h>`.
pub mod rds {
    use zerocopy::{FromBytes, Immutable};

    include!(concat!(env!("OUT_DIR"), "/rds.rs"));
}

/// `<rdma/rdma_user_cm.h>`.
pub mod ucma {
    use zerocopy::{FromBytes, Immutable, IntoBytes};

    include!(concat!(env!("OUT_DIR"), "/ucma.rs"));
}

/// `<infiniband/umad.h>`. The library is loaded at run time, so a program starts without it.
pub mod umad {
    include!(concat!(env!("OUT_DIR"), "/umad.rs"));
}
