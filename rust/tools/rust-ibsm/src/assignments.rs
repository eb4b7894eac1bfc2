// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The LIDs, P_Keys and groups that a subnet is to have, from what it has and what we are told.

use crate::{
    adopted::Adopted,
    lids::{self, Remembered},
    parameters::{self, Parameter, Parameters},
    partitions::{
        groups::{self, Wanted},
        members::{self, Known},
        policy::Policy,
    },
    pkey_table::base,
    settings::Settings,
    subnet::{PortId, Subnet},
};

/// What outlives a sweep. A plan is made on a copy.
#[derive(Clone, Default)]
pub struct Assignments {
    pub lids: Remembered,
    pub adopted: Adopted,
    /// The last P_Key at each index of each port.
    past: Known,
}

impl Assignments {
    pub fn new(lids: Remembered) -> Self {
        Self {
            lids,
            ..Self::default()
        }
    }

    /// What we have set ourselves is taken anew only if `is_takeover`.
    pub fn observe(&mut self, subnet: &Subnet, is_takeover: bool) {
        let is_all_down = !subnet.ports().any(|it| it.1.is_in_service);
        let was_ours = |id: PortId| {
            let lid = subnet[id].info.map_or(0, |it| it.lid.get());
            lid != 0
                && (is_all_down
                    || self
                        .lids
                        .get(&subnet[id].guid)
                        .is_some_and(|it| it.first == lid))
        };
        let known = &mut self.adopted.pkeys;
        let ours = if is_takeover {
            Known::new()
        } else {
            known.clone()
        };
        members::observe(subnet, known, was_ours);
        known.extend(ours);
        members::forget_if_plain(known);
        if is_takeover {
            parameters::observe(subnet, &mut self.adopted.parameters);
        }
    }

    /// Gives the ports of `subnet` their LIDs and P_Keys. Returns the groups, and what did not fit.
    pub fn assign(
        &mut self,
        subnet: &mut Subnet,
        settings: &Settings,
        policy: Option<&Policy>,
        parameters: &Parameters,
    ) -> (Wanted, Vec<String>) {
        let lmc = parameters.byte(Parameter::Lmc);
        let left_out = lids::assign(subnet, &mut self.lids, lmc, settings.honor_guid2lid);
        let mut problems = Vec::from_iter(
            left_out
                .into_iter()
                .map(|it| format!("no LID is left for {}", subnet.name(it))),
        );

        let known = &mut self.adopted.pkeys;
        match policy {
            Some(policy) => problems.extend(members::assign(
                subnet,
                policy,
                settings.allow_both_pkeys,
                known,
                &mut self.past,
            )),
            None => members::adopt(subnet, known),
        }
        members::forget_if_plain(known);
        problems.extend(members::enforce(subnet, parameters));

        let partitions = members::partitions(
            subnet
                .end_ports()
                .filter_map(|it| it.1.wanted_pkeys.as_ref()),
        );
        let mut wanted = match policy {
            Some(policy) => {
                let obeys_sl = settings.partition_sl || settings.qos.is_on;
                groups::assign(policy, obeys_sl, &self.adopted, &partitions)
            }
            None => groups::adopt(&self.adopted, &partitions),
        };
        wanted
            .groups
            .retain(|it| policy.is_none() || partitions.contains(&base(it.0.pkey)));
        for (group, _) in &mut wanted.groups {
            group
                .packet_life
                .get_or_insert(parameters.byte(Parameter::SubnetTimeout));
        }
        (wanted, problems)
    }
}
