// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Sizing a receive queue for inline receive.
//!
//! An inline message is written over its own descriptor, whose size is a power of two.

use super::abi::DeviceAttributes;

/// The size of a scatter entry in a descriptor.
pub const SGE_SIZE: u32 = 16;

/// A receive queue's descriptors, as wanted or as granted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Receives {
    /// SGEs.
    pub sges: u32,
    /// The longest inline message, or 0 for none.
    pub inline: u32,
}

/// More SGEs were wanted than the adapter has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TooManySges;

/// What to grant a QP. Too long an inline size is clamped, not refused.
pub fn grant(
    wanted: Receives,
    has_receive_queue: bool,
    device: &DeviceAttributes,
) -> Result<Receives, TooManySges> {
    if !has_receive_queue {
        return Ok(Receives {
            inline: 0,
            ..wanted
        });
    }
    if wanted.sges > device.base.max_recv_sge {
        return Err(TooManySges);
    }
    if wanted.inline == 0 {
        return Ok(wanted);
    }

    let limit = device.inline_recv_sz;
    let size_for = |bytes: u32| bytes.checked_next_power_of_two().unwrap_or(u32::MAX);
    let for_sges = size_for(wanted.sges.max(1).saturating_mul(SGE_SIZE));
    let for_message = size_for(wanted.inline.min(limit));
    let sges = if for_message > for_sges {
        (for_message / SGE_SIZE).min(device.base.max_recv_sge)
    } else {
        wanted.sges.max(1)
    };
    Ok(Receives {
        sges,
        // The driver refuses more, even where rounding makes the descriptor larger.
        inline: for_sges.max(for_message).min(limit),
    })
}
