// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Judging the ports, their interfaces and their addresses. It does no I/O.

use super::{
    check::{fault, ok, quoted, Check, Level},
    interface::Interface,
    survey::Survey,
};
use std::net::IpAddr;

fn raise(interface: &Interface) -> String {
    format!("ip link set {} up", quoted(&interface.name))
}

fn list(addresses: &[IpAddr]) -> String {
    Vec::from_iter(addresses.iter().map(IpAddr::to_string)).join(", ")
}

/// What the ports have between them.
struct Summary {
    has_an_address: bool,
    /// The addresses that RDS can use.
    working: Vec<IpAddr>,
    /// Those in which failover would use a spare.
    partitions: Vec<u16>,
}

/// What one port shows by itself. The rest depends on whether other ports work.
struct Verdict<'a> {
    survey: &'a Survey,
    checks: Vec<Check>,
    /// The addresses that RDS can use on it now.
    working: Vec<IpAddr>,
    /// Its interfaces that wait in a bond, and are fit to take over.
    backups: Vec<(&'a Interface, &'a str)>,
}

impl<'a> Verdict<'a> {
    fn of(survey: &'a Survey) -> Self {
        let mut verdict = Self {
            survey,
            checks: Vec::from_iter(survey.link.iter().chain(&survey.manager).cloned()),
            working: Vec::new(),
            backups: Vec::new(),
        };
        if verdict.is_fit() {
            (survey.interfaces.iter()).for_each(|it| verdict.climb(it, false));
        }
        verdict
    }

    /// On a port that is not, every interface would only show the same fault again.
    fn is_fit(&self) -> bool {
        self.survey.port.state != "DOWN" && !self.survey.manager.iter().any(Check::is_fault)
    }

    fn is_in_use(&self) -> bool {
        (self.survey.interfaces.iter()).any(Interface::leads_to_an_address)
    }

    /// What keeps an interface from carrying traffic.
    fn obstacle(&self, interface: &Interface) -> Option<Check> {
        let Survey { port, guid, .. } = self.survey;
        let name = &interface.name;
        let is_used = interface.leads_to_an_address();
        Some(match interface.pkey {
            // One that is up without an address may be waiting for an address that moves.
            Some(pkey) if !self.survey.pkeys.contains(&pkey) && (is_used || interface.is_up) => {
                fault(
                    format!("{port} is not in partition {pkey:#06x}, which {name} needs"),
                    format!(
                        "add {guid:#018x} to partition {pkey:#06x} in the subnet manager's \
                     partitions.conf, and send the manager SIGHUP"
                    ),
                )
            }
            _ if !is_used => return None,
            _ if !interface.is_up => {
                fault(format!("{port}: {name} is down"), "").with_command(raise(interface))
            }
            _ if interface.has_carrier => return None,
            Some(pkey) => fault(
                format!("{port}: {name} has not joined its broadcast group"),
                format!(
                    "unless the link has just come up, give partition {pkey:#06x} the flag ipoib \
                     in the subnet manager's partitions.conf, with an MTU and a rate that this \
                     link can carry"
                ),
            ),
            None => fault(
                format!("{port}: {name} has no carrier"),
                "check the interfaces below it, and their cables",
            ),
        })
    }

    /// Judges an interface and then those on top of it, as far as the first fault.
    fn climb(&mut self, interface: &'a Interface, mut is_idle: bool) {
        if let Some(obstacle) = self.obstacle(interface) {
            return self.checks.push(obstacle);
        }
        if let Some(bond) = &interface.bond {
            self.misplaced(interface, bond);
            is_idle |= interface.is_backup;
        } else if !is_idle {
            self.addresses(interface);
        }
        let before = self.checks.len();
        (interface.uppers.iter()).for_each(|it| self.climb(it, is_idle));
        let is_fit = self.checks.len() == before && interface.top().leads_to_an_address();
        let bond = interface.bond.as_deref();
        let backup = bond.filter(|_| interface.is_backup && is_fit);
        self.backups.extend(backup.map(|bond| (interface, bond)));
    }

    /// What a slave receives goes to its bond.
    fn misplaced(&mut self, slave: &Interface, bond: &str) {
        let (port, name) = (&self.survey.port, &slave.name);
        let (from, to) = (quoted(name), quoted(&slave.top().name));
        self.checks.extend(slave.addresses.iter().map(|it| {
            let finding = format!("{port}: {it} is on {name}, which is a slave of {bond}");
            fault(finding, "").with_command(format!(
                "ip address del {it} dev {from}; ip address replace {it} dev {to}"
            ))
        }));
    }

    fn addresses(&mut self, interface: &Interface) {
        let (port, name) = (&self.survey.port, &interface.name);
        let refusals = self.survey.refusals.as_ref();
        let mut working = Vec::new();
        for address in interface.addresses.iter().map(|it| it.addr()) {
            match refusals.and_then(|it| it.get(&address)) {
                Some(reason) => self.checks.push(fault(
                    format!("{port}: {reason}"),
                    "see `dmesg | grep -e rust_ib -e RDS` for why the transport does not use the \
                     adapter",
                )),
                None => working.push(address),
            }
        }
        if !working.is_empty() {
            let how = refusals.map_or("with", |_| "and RDS binds to");
            let finding = format!("{port} is active, {how} {} on {name}", list(&working));
            self.checks.push(ok(finding));
        }
        self.working.extend(working);
    }

    fn down(&self) -> Check {
        let Survey {
            port, interfaces, ..
        } = self.survey;
        match interfaces.first().filter(|_| !port.is_infiniband()) {
            Some(interface) if !interface.is_up => {
                fault(format!("{port} is down"), "").with_command(raise(interface))
            }
            _ => fault(
                format!("{port} is down: its link is {}", port.physical),
                "check the cable, and that the switch's port is enabled",
            ),
        }
    }

    fn without_address(&self) -> Check {
        let port = &self.survey.port;
        let Some(top) = self.survey.interfaces.first().map(Interface::top) else {
            let finding = format!("{port} has no network interface");
            return match port.is_infiniband() {
                true => fault(finding, "").with_command("modprobe ib_ipoib".into()),
                false => fault(finding, "load the adapter's Ethernet driver"),
            };
        };
        let device = quoted(&top.name);
        fault(
            format!("{port} has no address on {}", top.name),
            format!("ip address add ADDRESS/PREFIX dev {device}; {}", raise(top)),
        )
    }

    fn backup(&self, slave: &Interface, bond: &str, working: &[IpAddr]) -> Check {
        let (port, name) = (&self.survey.port, &slave.name);
        let stack = slave.top().stack();
        let mut addresses = stack.iter().flat_map(|it| &it.addresses);
        if addresses.any(|it| working.contains(&it.addr())) {
            return ok(format!("{port} is active, and {name} stands by in {bond}"));
        }
        let finding = format!("{port}: {name} stands by, but RDS cannot use {bond}'s active slave");
        fault(finding, "").with_command(format!(
            "ip link set {} type bond active_slave {}",
            quoted(bond),
            quoted(name)
        ))
    }

    fn conclude(&self, host: &Summary) -> Vec<Check> {
        let Survey { port, pkeys, .. } = self.survey;
        let may_idle = host.has_an_address && !self.is_in_use();
        let own = match port.state.as_str() {
            "DOWN" if may_idle && !self.survey.has_lost_a_link => Some(ok(format!(
                "{port} is not in use: it has no link and no address"
            ))),
            "DOWN" => Some(self.down()),
            _ if !self.is_fit() || self.is_in_use() => None,
            _ if pkeys.iter().any(|it| host.partitions.contains(it)) => Some(ok(format!(
                "{port} is active, and needs no address to be a spare for failover"
            ))),
            _ if may_idle => Some(ok(format!("{port} is not in use: it has no address"))),
            _ => Some(self.without_address()),
        };
        let backups =
            (self.backups.iter()).map(|(slave, bond)| self.backup(slave, bond, &host.working));
        let checks = self.checks.iter().cloned();
        checks.chain(backups).chain(own).collect()
    }
}

pub fn checks(surveys: &[Survey], has_failover: bool) -> Vec<Check> {
    if surveys.is_empty() {
        let fix = "load the adapter's driver, such as mlx4_ib, or for Soft-RoCE: \
                   rdma link add rxe0 type rxe netdev INTERFACE";
        return vec![fault("there is no InfiniBand or RoCE adapter", fix)];
    }
    let verdicts = Vec::from_iter(surveys.iter().map(Verdict::of));
    let interfaces = surveys.iter().flat_map(|it| &it.interfaces);
    let served = interfaces.filter(|it| has_failover && it.leads_to_an_address());
    let host = Summary {
        has_an_address: verdicts.iter().any(Verdict::is_in_use),
        working: verdicts.iter().flat_map(|it| it.working.clone()).collect(),
        partitions: served.filter_map(|it| it.pkey).collect(),
    };
    let mut checks = Vec::from_iter(verdicts.iter().flat_map(|it| it.conclude(&host)));
    if !host.working.is_empty() {
        for check in checks.iter_mut().filter(|it| it.is_fault()) {
            check.level = Level::Warning;
        }
    }
    checks
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::Port;

    fn interface(name: &str, addresses: &[&str]) -> Interface {
        Interface {
            name: name.into(),
            is_up: true,
            has_carrier: true,
            pkey: name.starts_with("ib").then_some(0x7fff),
            addresses: addresses.iter().map(|it| it.parse().unwrap()).collect(),
            ..Interface::default()
        }
    }

    fn slave(name: &str, bond: &Interface, is_backup: bool) -> Interface {
        Interface {
            bond: Some(bond.name.clone()),
            master: Some(bond.name.clone()),
            uppers: vec![bond.clone()],
            is_backup,
            ..interface(name, &[])
        }
    }

    fn port(state: &str, interfaces: &[Interface]) -> Survey {
        Survey {
            port: Port {
                link_layer: "InfiniBand".into(),
                state: state.into(),
                ..Port::default()
            },
            pkeys: vec![0x7fff],
            interfaces: interfaces.into(),
            ..Survey::default()
        }
    }

    fn working() -> Survey {
        port("ACTIVE", &[interface("ib0", &["192.0.2.1/24"])])
    }

    fn levels(surveys: &[Survey]) -> Vec<Level> {
        checks(surveys, true).iter().map(|it| it.level).collect()
    }

    #[test]
    fn a_spare_does_not_make_up_for_the_only_address() {
        let mut lowered = working();
        lowered.interfaces[0].is_up = false;
        let spare = port("ACTIVE", &[]);
        assert_eq!(levels(&[lowered, spare]), [Level::Fault, Level::Ok]);
    }

    #[test]
    fn a_spare_needs_failover_and_the_partition() {
        let is_spare = |pkey, has_failover| {
            let mut second = port("ACTIVE", &[]);
            second.pkeys = vec![pkey];
            let checks = checks(&[working(), second], has_failover);
            assert_eq!(checks[1].level, Level::Ok);
            checks[1].finding.contains("spare")
        };
        assert!(is_spare(0x7fff, true) && !is_spare(0x7fff, false) && !is_spare(0x11, true));
    }

    #[test]
    fn a_port_without_a_link_matters_if_it_had_one_or_has_an_address_or_is_alone() {
        let mut pulled = port("DOWN", &[]);
        pulled.has_lost_a_link = true;
        let addressed = port("DOWN", &[interface("ib1", &["192.0.2.2/24"])]);
        assert_eq!(
            levels(&[working(), port("DOWN", &[]), pulled, addressed]),
            [Level::Ok, Level::Ok, Level::Warning, Level::Warning]
        );
        assert_eq!(levels(&[port("DOWN", &[])]), [Level::Fault]);
    }

    #[test]
    fn every_address_is_judged() {
        let mut survey = port(
            "ACTIVE",
            &[interface("ib0", &["192.0.2.1/24", "2001:db8::1/64"])],
        );
        survey.refusals = Some([("2001:db8::1".parse().unwrap(), "no".into())].into());
        assert_eq!(levels(&[survey]), [Level::Warning, Level::Ok]);
    }

    #[test]
    fn a_backup_is_well_only_if_the_active_slave_is() {
        let mut bond = interface("bond0", &[]);
        bond.uppers = vec![interface("bond0.5", &["192.0.2.1/24"])];
        let member = |name, is_backup| port("ACTIVE", &[slave(name, &bond, is_backup)]);
        let both = [member("eth0", false), member("eth1", true)];
        assert_eq!(levels(&both), [Level::Ok; 2]);
        let alone = checks(&both[1..], true).remove(0);
        assert!(alone.is_fault() && alone.command.unwrap().ends_with("active_slave eth1"));
    }
}
