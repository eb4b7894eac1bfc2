// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Which groups and service levels the partitions are to have.

use super::policy::Policy;
use crate::{
    adopted::Adopted,
    group_spec::{ipoib_pkey, GroupSpec},
    multicast::Origin,
    pkey_table::base,
};
use std::collections::{BTreeMap, BTreeSet, HashMap};

#[derive(Default)]
pub struct Wanted {
    pub groups: Vec<(GroupSpec, Origin)>,
    pub levels: BTreeMap<u16, u8>,
    /// Of the partitions that neither a file nor a master has told of.
    pub assumed: Vec<String>,
}

fn origin(group: &GroupSpec) -> Origin {
    match group.is_broadcast() {
        true => Origin::Declared,
        false => Origin::Inherited,
    }
}

/// Without a file: those that the last master had, for the `partitions` that ports are in.
pub fn adopt(adopted: &Adopted, partitions: &BTreeSet<u16>) -> Wanted {
    let mut wanted = Wanted {
        groups: adopted.groups.iter().map(|it| (*it, origin(it))).collect(),
        levels: adopted.levels.clone(),
        assumed: Vec::new(),
    };
    // The default partition is the highest, and gets the first MLID.
    for &pkey in partitions
        .iter()
        .rev()
        .filter(|it| !adopted.levels.contains_key(it))
    {
        let group = GroupSpec::broadcast(pkey);
        wanted.groups.push((group, Origin::Declared));
        wanted.levels.insert(pkey, 0);
        wanted.assumed.push(format!(
            "partition {pkey:#06x} has SL 0, and a broadcast group with {group}"
        ));
    }
    wanted
}

/// With a file. Its partitions' levels count if `obeys_sl`, or if the last master had any.
pub fn assign(
    policy: &Policy,
    obeys_sl: bool,
    adopted: &Adopted,
    partitions: &BTreeSet<u16>,
) -> Wanted {
    let obeys_sl = obeys_sl || adopted.levels.values().any(|&it| it != 0);
    let level = |pkey| {
        policy
            .levels
            .get(pkey)
            .copied()
            .filter(|_| obeys_sl)
            .unwrap_or(0)
    };
    let mut wanted = Wanted {
        levels: policy
            .levels
            .keys()
            .chain(partitions)
            .map(|it| (*it, level(it)))
            .collect(),
        ..Wanted::default()
    };
    let mut known: HashMap<_, _> = adopted.groups.iter().map(|it| (it.mgid, it)).collect();
    let mut unchanged = BTreeSet::new();
    for group in &policy.groups {
        let before = known.remove(&group.spec.mgid);
        let spec = GroupSpec {
            sl: if group.inherits_sl && !obeys_sl {
                0
            } else {
                group.spec.sl
            },
            mlid: before.map_or(0, |it| it.mlid),
            packet_life: before.and_then(|it| it.packet_life),
            ..group.spec
        };
        if spec.is_broadcast() && before == Some(&spec) {
            unchanged.insert(spec.pkey);
        }
        wanted.groups.push((spec, Origin::Declared));
    }
    // Hosts made the others. Those of IPoIB are copies of their broadcast group.
    let still_fits = |it: &&GroupSpec| match ipoib_pkey(it.mgid) {
        Some(_) => unchanged.contains(&it.pkey),
        None => partitions.contains(&base(it.pkey)),
    };
    let others = adopted
        .groups
        .iter()
        .filter(|it| known.contains_key(&it.mgid) && !it.is_broadcast());
    wanted
        .groups
        .extend(others.filter(still_fits).map(|it| (*it, Origin::Inherited)));
    wanted
}
