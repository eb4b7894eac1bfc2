// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Names the library as programs that were linked with libibdm's ask for it.

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libibsysapi.so.1");
}
