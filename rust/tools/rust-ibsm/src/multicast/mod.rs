// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Multicast groups, and the ports by which each switch sends them on.

mod groups;
mod masks;
#[cfg(test)]
mod tests;

pub use groups::{join, Group, Groups, Member, Origin, FIRST_LID};
pub use masks::{Masks, GROUPS_PER_BLOCK, PORTS_PER_MASK};
