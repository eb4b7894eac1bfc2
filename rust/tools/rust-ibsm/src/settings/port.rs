// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The options that choose the local ports.

use crate::{
    files::{self, quoted},
    subnet::Guid,
};
use anyhow::{anyhow, ensure, Context, Result};
use clap::Args;
use mad_port::LocalPort;
use std::{env, net::Ipv6Addr};

/// A list in the form of `PORTS` in Debian's `/etc/default/opensm`.
#[derive(Clone, Debug, PartialEq)]
pub enum PortList {
    All,
    Only(Vec<Guid>),
}

#[derive(Args, Clone)]
pub struct PortChoice {
    /// The local adapter
    #[arg(short = 'C', long, help_heading = "Port")]
    pub device: Option<String>,
    /// Its port [default: the first that is active, or has a link]
    #[arg(short = 'P', long, help_heading = "Port")]
    pub port: Option<u8>,
    /// The port's GUID, as `ibstat -p` prints it
    #[arg(long, value_parser = guid, help_heading = "Port")]
    pub guid: Option<Guid>,
    /// The GUIDs of the ports that it may use, or ALL [default with --every-port: $PORTS]
    #[arg(long, value_name = "GUIDS", value_parser = port_list, help_heading = "Port")]
    ports: Option<PortList>,
    /// Run a manager on each InfiniBand port that the options above allow, now or when it appears
    #[arg(long, conflicts_with_all = ["once", "plan"], help_heading = "Port")]
    pub every_port: bool,
    /// The port for which `--every-port` has started this process.
    #[arg(long, hide = true, value_parser = guid)]
    pub supervised: Option<Guid>,
}

fn guid(text: &str) -> Result<Guid> {
    // Sysfs shows a port's GUID only as the lower half of a GID.
    let of_gid = text.parse().ok().map(|it: Ipv6Addr| it.to_bits() as Guid);
    let decimal = text.parse().ok().filter(|_| !text.starts_with('0'));
    match of_gid.or(decimal).filter(|&it| it != 0) {
        Some(guid) => Ok(guid),
        None => files::guid(text),
    }
}

fn port_list(text: &str) -> Result<PortList> {
    let words = text.split([',', ' ', '\t', '\n']);
    let words = Vec::from_iter(words.filter(|it| !it.is_empty()));
    match words[..] {
        ["ALL"] => Ok(PortList::All),
        [] | ["NONE"] => Err(anyhow!("{} leaves no port to manage", quoted(text))),
        _ => {
            // OpenSM reads each as hexadecimal, even without `0x`.
            let one = |word: &&str| guid(&format!("0x{word}")).or_else(|_| guid(word));
            let guids: Result<_> = words.iter().map(one).collect();
            guids.map(PortList::Only)
        }
    }
}

impl PortChoice {
    fn names_one_port(&self) -> bool {
        self.guid.is_some() || (self.device.is_some() && self.port.is_some())
    }

    /// `--ports`, or else what the systemd unit passes on from `/etc/default/opensm`.
    pub fn listed(&self) -> Result<PortList> {
        match (&self.ports, env::var("PORTS")) {
            (Some(list), _) => Ok(list.clone()),
            (None, Ok(text)) if self.every_port && !self.names_one_port() => port_list(&text)
                .context("cannot use PORTS; change it in /etc/default/opensm, or set `ports`"),
            _ => Ok(PortList::All),
        }
    }

    /// Whether `--guid` or `--ports` has a say, which only a list of the ports can answer.
    pub fn is_by_guid(&self) -> bool {
        self.guid.is_some() || self.ports.is_some() || self.supervised.is_some()
    }

    /// The error says what rules the port out.
    pub fn allows(&self, port: &LocalPort) -> Result<()> {
        let is_named = self.guid.is_some() || self.device.is_some();
        ensure!(
            self.device.as_ref().is_none_or(|it| *it == port.device)
                && self.port.is_none_or(|it| it == port.number)
                && self.guid.is_none_or(|it| it == port.guid),
            "the settings name another device, port or GUID"
        );
        match self.listed()? {
            PortList::Only(guids) => ensure!(
                guids.contains(&port.guid),
                "it is not in {}",
                self.ports.as_ref().map_or("PORTS", |_| "`ports`")
            ),
            PortList::All => ensure!(
                is_named || !port.is_virtual_function(),
                "it is a virtual function"
            ),
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GUID: Guid = 0x0002_c903_0000_1235;

    #[test]
    fn a_guid_is_taken_as_each_tool_prints_it() {
        for text in [
            "0x0002c90300001235",
            "0x2C90300001235",
            "0002c90300001235",
            "0002:c903:0000:1235",
            "fe80:0000:0000:0000:0002:c903:0000:1235",
            "fe80::2:c903:0:1235",
            &GUID.to_string(),
        ] {
            assert_eq!(guid(text).unwrap(), GUID, "{text}");
        }
        assert_eq!(guid("0011750000701234").unwrap(), 0x0011_7500_0070_1234);
        for text in ["", "0", "0x0", "fe80::", "mlx4_0", "0002:c903:0000"] {
            assert!(guid(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_list_is_read_as_debians_unit_reads_it() {
        assert_eq!(port_list("ALL").unwrap(), PortList::All);
        assert_eq!(
            port_list(" 0x0002c90300001235  21,0000:0000:0000:0007").unwrap(),
            PortList::Only(vec![GUID, 0x21, 7])
        );
        for text in ["NONE", "", "all", "ALL 0x21", "0x21 mlx4_0"] {
            assert!(port_list(text).is_err(), "{text}");
        }
    }
}
