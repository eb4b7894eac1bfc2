// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Which SL a connection uses.

/// The bits of a type of service that can stand for an SL.
const MASK: u8 = 0xf;

/// The SL for a path whose record has `assigned`. A record has 0 unless a QoS policy says more.
pub fn choose(assigned: u8, tos: u8) -> u8 {
    match assigned {
        0 => tos & MASK,
        _ => assigned,
    }
}

/// What a connection that uses `sl` shows of the level that its path has for other types of service.
pub fn assigned(sl: u8, tos: u8) -> u8 {
    match sl == tos & MASK {
        true => 0,
        false => sl,
    }
}
