// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The speeds and widths that a port may use the next time that its link trains.

use crate::{
    settings::links::LinkOptions,
    subnet::{PortId, Subnet},
};
use mad_port::attribute::{capability, PortInfo};

// In a Set, these stand for all that the port supports.
const ALL_SPEEDS: u8 = 15;
const ALL_EXTENDED_SPEEDS: u8 = 31;
const ALL_WIDTHS: u8 = 255;

const NO_EXTENDED_SPEEDS: u8 = 30;
const WIDTH_2X: u8 = 16;
/// In `PortInfo::capabilities2`.
const HAS_WIDTH_2X: u16 = 1 << 4;

/// The enabled widths, speeds and extended speeds.
pub fn enabled(info: &PortInfo) -> [u8; 3] {
    [
        info.width_enabled,
        info.speed_enabled(),
        info.extended_speed_enabled(),
    ]
}

pub fn set_enabled(info: &mut PortInfo, [widths, speeds, extended]: [u8; 3]) {
    info.width_enabled = widths;
    info.set_speed_enabled(speeds);
    info.set_extended_speed_enabled(extended);
}

/// What to write in place of `present`, or `present` itself if it is to stay.
fn choose(asked: u8, all: u8, supported: u8, present: u8) -> u8 {
    // A port would refuse the whole Set for a value that it does not support.
    match asked & supported {
        0 => present,
        usable if usable == present => present,
        _ if asked == all => all,
        usable => usable,
    }
}

/// What [`enabled`] is to be. With `has_defaults`, an option that is not given enables everything.
pub fn wanted(
    subnet: &Subnet,
    id: PortId,
    info: &PortInfo,
    options: &LinkOptions,
    has_defaults: bool,
) -> [u8; 3] {
    let [widths, speeds, extended] = enabled(info);
    let Some(peer) = subnet[id].peer else {
        return [widths, speeds, extended];
    };
    let asked = |told: Option<u8>, all| told.unwrap_or(if has_defaults { all } else { 0 });
    let knows_2x = info.capabilities2.get() & HAS_WIDTH_2X != 0;
    let is_fast = |it| subnet.has_capability(it, capability::EXTENDED_SPEEDS);
    [
        match asked(options.force_link_width, ALL_WIDTHS) {
            // As in OpenSM, which counts "all" among these.
            WIDTH_2X.. if !knows_2x => widths,
            mask => choose(mask, ALL_WIDTHS, info.width_supported, widths),
        },
        choose(
            asked(options.force_link_speed, ALL_SPEEDS),
            ALL_SPEEDS,
            info.speed_supported(),
            speeds,
        ),
        match asked(options.force_link_speed_ext, ALL_EXTENDED_SPEEDS) {
            _ if !(is_fast(id) && is_fast(peer)) => extended,
            // A port reads back 0 once they are disabled.
            NO_EXTENDED_SPEEDS if extended == 0 => extended,
            NO_EXTENDED_SPEEDS => NO_EXTENDED_SPEEDS,
            mask => {
                let supported = info.extended_speed_supported();
                choose(mask, ALL_EXTENDED_SPEEDS, supported, extended)
            }
        },
    ]
}
