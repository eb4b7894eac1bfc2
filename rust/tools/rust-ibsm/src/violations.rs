// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! What traps and ports' counters tell of wrong keys, in words.

use crate::subnet::{Lid, Subnet};
use mad_port::{
    attribute::{Data, PortInfo},
    smp::PERMISSIVE_LID,
};
use std::ops::RangeInclusive;
use zerocopy::{
    big_endian::{U16, U32},
    FromBytes,
};

pub const KEY_TRAPS: RangeInclusive<u16> = BAD_M_KEY..=BAD_P_KEY_AT_SWITCH;
const BAD_M_KEY: u16 = 256;
const BAD_P_KEY: u16 = 257;
const BAD_Q_KEY: u16 = 258;
const BAD_P_KEY_AT_SWITCH: u16 = 259;

/// A notice, as far as the four traps have their details at the same places.
#[derive(FromBytes)]
#[repr(C)]
struct KeyTrap {
    _header: [u8; 12],
    source: U16,
    destination: U16,
    /// A switch has its P_Key in the first half, and an end port in the second.
    key: U32,
    _addresses: [u8; 40],
    /// Only from a switch.
    switch_port: u8,
}

/// The port with this LID by name, if there is one.
pub fn name_of(subnet: &Subnet, lid: Lid) -> String {
    match subnet.owner_of(lid) {
        Some(port) => format!("{} with LID {lid}", subnet.name(port)),
        None if lid == PERMISSIVE_LID => "a directed route".into(),
        None => format!("LID {lid}"),
    }
}

/// Of trap `number` from `issuer`. The wrong M_Key is left out, since it may be right elsewhere.
pub fn of_trap(subnet: &Subnet, number: u16, issuer: Lid, notice: &Data) -> Option<String> {
    let (trap, _) = KeyTrap::read_from_prefix(notice).ok()?;
    let [issuer, source, destination] =
        [issuer, trap.source.get(), trap.destination.get()].map(|it| name_of(subnet, it));
    let key = trap.key.get();
    Some(match number {
        BAD_M_KEY => format!("{issuer} got a request with a wrong M_Key from {source}"),
        BAD_P_KEY => format!(
            "{issuer} dropped a packet with the P_Key {:#06x} from {source}",
            key as u16
        ),
        BAD_Q_KEY => format!("{issuer} dropped a packet with the Q_Key {key:#x} from {source}"),
        BAD_P_KEY_AT_SWITCH => format!(
            "{issuer} dropped at its port {} a packet with the P_Key {:#06x} from {source} to \
             {destination}",
            trap.switch_port,
            key >> 16
        ),
        _ => return None,
    })
}

/// Many ports only count them, and send no trap. Brings the counts of `known` up to date.
pub fn of_counters(known: &mut PortInfo, now: &PortInfo) -> Vec<String> {
    let counters = [
        ("M_Key", &mut known.m_key_violations, now.m_key_violations),
        ("P_Key", &mut known.p_key_violations, now.p_key_violations),
        ("Q_Key", &mut known.q_key_violations, now.q_key_violations),
    ];
    let rises = counters.into_iter().filter_map(|(key, known, now)| {
        let rise = now
            .get()
            .saturating_sub(std::mem::replace(known, now).get());
        (rise != 0).then(|| format!("has counted {rise} more packets with a wrong {key}"))
    });
    rises.collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::topologies::ring;

    #[test]
    fn each_trap_names_its_key_and_who_sent_it() {
        let subnet = ring(2, 4, 1).finish();
        let mut notice = [0; 64];
        notice[12..20].copy_from_slice(&[0, 3, 0, 9, 0x80, 5, 0x80, 6]);
        notice[60] = 4;
        let [issuer, source] = [1, 3].map(|it| name_of(&subnet, it));
        assert_eq!(source, "0x0000000000000003 \"\" port 1 with LID 3");
        let lines = KEY_TRAPS.map(|it| of_trap(&subnet, it, 1, &notice).unwrap());
        let lines = lines.map(|it| it.replace(&issuer, "A").replace(&source, "B"));
        let expected = [
            "A got a request with a wrong M_Key from B",
            "A dropped a packet with the P_Key 0x8006 from B",
            "A dropped a packet with the Q_Key 0x80058006 from B",
            "A dropped at its port 4 a packet with the P_Key 0x8005 from B to LID 9",
        ];
        assert_eq!(Vec::from_iter(lines), expected);
    }
}
