// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The options for quality of service.

use crate::qos::tables::{Arbitration, PortKind, SlToVl, Tables};
use clap::{Arg, ArgMatches, Args, Command, Error, FromArgMatches};
use std::path::PathBuf;

pub(super) const POLICY_FILE: &str = "/etc/opensm/qos-policy.conf";

#[derive(Args, Clone)]
#[command(next_help_heading = "QoS")]
pub struct QosOptions {
    /// Write each port's SL-to-VL and VL arbitration tables, and obey the QoS policy file and the
    /// SLs of partitions
    #[arg(id = "qos", short = 'Q', long)]
    pub is_on: bool,
    /// The policy, in OpenSM's syntax [default: /etc/opensm/qos-policy.conf, if there is one]
    #[arg(short = 'Y', long, value_name = "FILE")]
    pub(super) qos_policy_file: Option<PathBuf>,
    /// Write all the SL-to-VL tables of a switch's port with one SMP, if the switch can do that
    #[arg(long)]
    pub use_optimized_slvl: bool,
    /// Do not report a port that refuses its SL-to-VL table, nor try it again
    #[arg(long)]
    pub suppress_sl2vl_mad_status_errors: bool,
    #[command(flatten)]
    pub tables: TablesByKind,
}

impl QosOptions {
    pub(super) fn has_settings(&self) -> bool {
        self.qos_policy_file.is_some() || self.tables.0.iter().any(|it| *it != Tables::default())
    }
}

/// In the order of [`PortKind`].
#[derive(Clone)]
pub struct TablesByKind([Tables; 4]);

/// The names of one set of options.
struct Names {
    high_limit: &'static str,
    high: &'static str,
    low: &'static str,
    sl_to_vl: &'static str,
    max_vls: &'static str,
}

macro_rules! names {
    ($prefix:literal) => {
        Names {
            high_limit: concat!($prefix, "high-limit"),
            high: concat!($prefix, "vlarb-high"),
            low: concat!($prefix, "vlarb-low"),
            sl_to_vl: concat!($prefix, "sl2vl"),
            max_vls: concat!($prefix, "max-vls"),
        }
    };
}

const COMMON: Names = names!("qos-");
const BY_KIND: [Names; 4] = [
    names!("qos-ca-"),
    names!("qos-sw0-"),
    names!("qos-swe-"),
    names!("qos-rtr-"),
];

impl Names {
    fn arguments(&self) -> [Arg; 5] {
        let option = |name, value| Arg::new(name).long(name).value_name(value);
        [
            option(self.sl_to_vl, "VL,...")
                .value_parser(SlToVl::parse)
                .help(
                    "The VL of each SL, where 15 drops it. This and the next four also exist as \
                     --qos-ca-*, --qos-sw0-*, --qos-swe-* and --qos-rtr-*, for adapters, switches' \
                     port 0, their other ports and routers [default: 0,1,...,14,7]",
                ),
            option(self.high, "VL:WEIGHT,...")
                .value_parser(Arbitration::parse)
                .help("The high-priority arbitration table [default: 0:4,1:0,...,14:0]"),
            option(self.low, "VL:WEIGHT,...")
                .value_parser(Arbitration::parse)
                .help("The low-priority one [default: 0:0,1:4,...,14:4]"),
            option(self.high_limit, "N")
                .value_parser(cli::number::<u8>)
                .help(
                    "How many times 4 KiB of high priority go before a packet of low priority; \
                     0 is one packet and 255 is no limit [default: 0]",
                ),
            option(self.max_vls, "N")
                .value_parser(clap::value_parser!(u8).range(0..=15))
                .help("No effect, as in OpenSM; --max-op-vls limits the VLs"),
        ]
    }

    /// Each of these options that is given replaces its part of `tables`.
    fn apply(&self, matches: &ArgMatches, tables: Tables) -> Tables {
        fn value<T: Clone + Send + Sync + 'static>(from: &ArgMatches, name: &str, or: T) -> T {
            from.get_one(name).cloned().unwrap_or(or)
        }
        Tables {
            high_limit: value(matches, self.high_limit, tables.high_limit),
            high: value(matches, self.high, tables.high),
            low: value(matches, self.low, tables.low),
            sl_to_vl: value(matches, self.sl_to_vl, tables.sl_to_vl),
        }
    }
}

impl TablesByKind {
    pub fn of(&self, kind: PortKind) -> &Tables {
        &self.0[kind as usize]
    }

    pub fn to_json(&self) -> serde_json::Value {
        let names = ["ca", "sw0", "swe", "rtr"].into_iter();
        names.zip(self.0.iter().map(Tables::to_json)).collect()
    }
}

impl FromArgMatches for TablesByKind {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, Error> {
        let common = COMMON.apply(matches, Tables::default());
        Ok(Self(BY_KIND.map(|it| it.apply(matches, common.clone()))))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), Error> {
        Self::from_arg_matches(matches).map(|it| *self = it)
    }
}

impl Args for TablesByKind {
    fn augment_args(command: Command) -> Command {
        let by_kind = BY_KIND.iter().flat_map(Names::arguments);
        command
            .args(COMMON.arguments())
            .args(by_kind.map(|it| it.hide(true)))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}
