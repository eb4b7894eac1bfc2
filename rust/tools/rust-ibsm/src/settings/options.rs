// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The options, and their names in a settings file.

use super::{
    grade::GradeOptions,
    links::LinkOptions,
    port::PortChoice,
    qos::{QosOptions, POLICY_FILE},
};
use crate::{
    files::{self, quoted},
    partitions::{self, policy::Policy},
    qos,
};
use anyhow::{anyhow, ensure, Result};
use clap::{Arg, Command, CommandFactory, Parser, ValueEnum};
use cli::number;
use serde::{Deserialize, Serialize};
use std::{
    env,
    ops::RangeInclusive,
    path::{Path, PathBuf},
    sync::LazyLock,
    time::Duration,
};

pub(super) const PARTITION_FILE: &str = "/etc/opensm/partitions.conf";

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Engine {
    /// Balanced, and as short as is possible without a credit loop
    #[value(alias = "updn")]
    UpDown,
    /// Balanced and shortest. On rings and tori it makes credit loops
    #[value(alias = "minhop")]
    MinHop,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Enforcement {
    /// Nowhere
    Off,
    /// As they come from the adapter
    In,
    /// As they go to it
    Out,
    /// Both ways
    Both,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Backend {
    /// rust_ib's MAD device if it is there, and otherwise libibumad
    Auto,
    Device,
    Libibumad,
}

fn within<T>(range: RangeInclusive<u64>) -> impl Fn(&str) -> Result<T, String> + Clone
where
    T: TryFrom<u64>,
{
    move |text| match number(text)? {
        value if range.contains(&value) => Ok(number(text)?),
        _ => Err(format!("expected {} to {}", range.start(), range.end())),
    }
}

fn seconds(text: &str) -> Result<Duration, String> {
    within(0..=1 << 24)(text).map(Duration::from_secs)
}

fn milliseconds(text: &str) -> Result<Duration, String> {
    within(1..=600_000)(text).map(Duration::from_millis)
}

/// Manage an InfiniBand subnet
///
/// It needs no configuration. A long option may also be a line `NAME VALUE` in the settings file.
/// SIGHUP reads the partition and QoS policy files and the whole subnet again, and routes it
/// afresh.
#[derive(Parser, Clone)]
#[command(version, args_override_self = true)]
#[command(after_help = "Examples:
  rust-ibsm --plan
  rust-ibsm --once
  rust-ibsm --device mlx4_0 --port 2 --priority 10
  rust-ibsm --grade fabric.txt --without spine3
  ibsim-run rust-ibsm --once --dump

Exit status: 0 if all is well, 1 if it could not start or lost its port, 2 for a wrong call, and
3 if with --once the subnet did not come up under it, with --plan something would keep it from
becoming master, or with --grade the routes have a fault.")]
pub struct Settings {
    /// The settings file, its own or OpenSM's
    /// [default: /etc/rust-ibsm.conf, or else /etc/opensm/opensm.conf, if there is one]
    #[arg(short = 'F', long, value_name = "FILE")]
    pub(super) config: Option<PathBuf>,
    /// Pass over the settings file's lines with these names
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    pub(super) ignore_setting: Vec<String>,
    /// Check the settings, partition, QoS, GUID and LID files, print them as JSON, and exit
    #[arg(long)]
    pub check: bool,
    /// Send no Set, print what would change if it became master as JSON, and exit
    #[arg(long, conflicts_with = "once")]
    pub plan: bool,
    /// Become master despite an M_Key that it lacks
    #[arg(long)]
    pub force: bool,
    /// Bring the subnet up and exit
    #[arg(short, long)]
    pub once: bool,
    /// Stop before each step of a sweep. SIGUSR1 takes one, and SIGUSR2 turns this on or off
    #[arg(long)]
    pub step: bool,
    /// Log each step and each trap
    #[arg(short, long)]
    pub verbose: bool,

    #[command(flatten)]
    pub grade: GradeOptions,
    #[command(flatten)]
    pub choice: PortChoice,
    /// How to reach it
    #[arg(long, value_enum, default_value = "auto", help_heading = "Port")]
    pub backend: Backend,
    /// The most unanswered SMPs, of which one node gets no more than 4
    #[arg(long, alias = "maxsmps", alias = "max-wire-smps")]
    #[arg(default_value = "8", value_parser = within::<usize>(1..=128), help_heading = "Port")]
    pub window: usize,
    /// Time to wait for the answer to an SMP
    #[arg(short, long, alias = "transaction-timeout", value_name = "MS")]
    #[arg(default_value = "200", value_parser = milliseconds, help_heading = "Port")]
    pub timeout: Duration,
    /// Tries after the first
    #[arg(
        long,
        alias = "transaction-retries",
        default_value = "3",
        help_heading = "Port"
    )]
    pub retries: u8,
    /// The size of each of the MAD device's QP0 queues, or 0 for the device's own bound
    #[arg(long, value_name = "MADS", default_value = "256")]
    #[arg(value_parser = within::<u32>(0..=1 << 18), help_heading = "Port")]
    pub qp0_queue: u32,
    /// The same for QP1
    #[arg(long, value_name = "MADS", default_value = "0")]
    #[arg(value_parser = within::<u32>(0..=1 << 18), help_heading = "Port")]
    pub qp1_queue: u32,

    /// 0 to 15. The manager with the highest is master, and among equals the lowest GUID
    #[arg(short, long, alias = "sm-priority", default_value = "0")]
    #[arg(value_parser = within::<u8>(0..=15), help_heading = "Election")]
    pub priority: u8,
    /// The key that managers show each other
    #[arg(long, default_value = "1", value_parser = number::<u64>, help_heading = "Election")]
    pub sm_key: u64,
    /// Time between a standby's polls of the master
    #[arg(long, alias = "sminfo-polling-timeout", value_name = "MS")]
    #[arg(default_value = "10000", value_parser = milliseconds, help_heading = "Election")]
    pub polling_interval: Duration,
    /// Unanswered polls after which it takes over
    #[arg(long, alias = "polling-retry-number", default_value = "4")]
    #[arg(value_parser = within::<u32>(1..=1000), help_heading = "Election")]
    pub polling_retries: u32,

    /// Time between light sweeps, or 0 for none
    #[arg(short, long, value_name = "SECONDS", default_value = "10")]
    #[arg(value_parser = seconds, help_heading = "Subnet")]
    pub sweep_interval: Duration,
    /// How to route
    #[arg(
        short = 'R',
        long,
        value_enum,
        default_value = "up-down",
        help_heading = "Subnet"
    )]
    pub routing_engine: Engine,
    /// The roots of up/down routing: a switch's GUID on each line [default: it chooses]
    #[arg(short = 'a', long, value_name = "FILE", help_heading = "Subnet")]
    pub root_guid_file: Option<PathBuf>,
    /// Give each adapter port two to this power LIDs [default: the subnet's, or else 0]
    #[arg(short, long, value_parser = within::<u8>(0..=7), help_heading = "Subnet")]
    pub lmc: Option<u8>,
    /// Give a port the LID that guid2lid has for it, even if it is using another
    #[arg(long, alias = "honor-guid2lid-file", help_heading = "Subnet")]
    pub honor_guid2lid: bool,
    /// The first half of each GID [default: the subnet's, or else 0xfe80000000000000]
    #[arg(long, value_parser = number::<u64>, help_heading = "Subnet")]
    pub subnet_prefix: Option<u64>,
    /// The key that protects ports from other managers, or 0 for none
    #[arg(long, default_value = "0", value_parser = number::<u64>, help_heading = "Subnet")]
    pub m_key: u64,
    /// 0 and 1 guard against writing, and 2 and 3 against reading too; 1 hides the key
    /// [default: the subnet's, or else 0]
    #[arg(long, value_parser = within::<u8>(0..=3), help_heading = "Subnet")]
    pub m_key_protection_level: Option<u8>,
    /// Time after a refused request for which a port waits for its manager, or 0 for ever
    /// [default: the subnet's, or else 0]
    #[arg(long, value_name = "SECONDS", value_parser = number::<u16>, help_heading = "Subnet")]
    pub m_key_lease_period: Option<u16>,
    /// The key of trusted SA queries [default: the SM_Key, or 1 with OpenSM's settings file]
    #[arg(long, value_parser = number::<u64>, help_heading = "Subnet")]
    pub sa_key: Option<u64>,
    /// The service level for talking to the manager [default: the subnet's, or else 0]
    #[arg(long, value_parser = within::<u8>(0..=15), help_heading = "Subnet")]
    pub sm_sl: Option<u8>,
    /// The most virtual lanes: 1 to 5 stand for 1, 2, 4, 8 and 15. A host's link goes down for a
    /// moment if this changes it [default: the subnet's, or else 5]
    #[arg(long, value_parser = within::<u8>(1..=5), help_heading = "Subnet")]
    pub max_op_vls: Option<u8>,
    /// The longest trip through the subnet. This and the three lifetimes are 4.096 us times 2^N
    /// [default: the subnet's, or else 0x12]
    #[arg(long, value_parser = within::<u8>(0..=31), help_heading = "Subnet")]
    pub subnet_timeout: Option<u8>,
    /// The longest stay in a switch; above 19 there is no limit
    /// [default: the subnet's, or else 0x12]
    #[arg(long, value_parser = within::<u8>(0..=31), help_heading = "Subnet")]
    pub packet_life_time: Option<u8>,
    /// The longest wait at the head of a switch's queue [default: the subnet's, or else 0x12]
    #[arg(long, value_parser = within::<u8>(0..=31), help_heading = "Subnet")]
    pub head_of_queue_lifetime: Option<u8>,
    /// The same towards an adapter [default: the subnet's, or else 0x10]
    #[arg(long, value_parser = within::<u8>(0..=31), help_heading = "Subnet")]
    pub leaf_head_of_queue_lifetime: Option<u8>,
    /// Packets dropped in a row that stall a lane [default: the subnet's, or else 7]
    #[arg(long, value_parser = within::<u8>(1..=7), help_heading = "Subnet")]
    pub vl_stall_count: Option<u8>,
    /// The same towards an adapter [default: the subnet's, or else 7]
    #[arg(long, value_parser = within::<u8>(1..=7), help_heading = "Subnet")]
    pub leaf_vl_stall_count: Option<u8>,
    /// Link errors or overruns at which a port sends a trap [default: the subnet's, or else 8]
    #[arg(long, value_parser = within::<u8>(0..=15), help_heading = "Subnet")]
    pub error_threshold: Option<u8>,
    /// The same for link errors alone [default: --error-threshold]
    #[arg(long, value_name = "N", value_parser = within::<u8>(0..=15), help_heading = "Subnet")]
    pub local_phy_errors_threshold: Option<u8>,
    /// The same for overruns alone [default: --error-threshold]
    #[arg(long, value_name = "N", value_parser = within::<u8>(0..=15), help_heading = "Subnet")]
    pub overrun_errors_threshold: Option<u8>,
    /// The quiet time after which a trap no longer counts as a repeat
    #[arg(long, value_name = "SECONDS", default_value = "5")]
    #[arg(value_parser = seconds, help_heading = "Subnet")]
    pub trap_suppression: Duration,
    /// Time for which routes avoid a port that keeps reporting errors
    #[arg(long, value_name = "SECONDS", default_value = "60")]
    #[arg(value_parser = seconds, help_heading = "Subnet")]
    pub unhealthy_time: Duration,

    /// The partitions, in OpenSM's syntax [default: /etc/opensm/partitions.conf, if there is one]
    #[arg(
        long,
        alias = "Pconfig",
        value_name = "FILE",
        help_heading = "Partitions"
    )]
    partition_config_file: Option<PathBuf>,
    /// Where switches check the P_Keys of an adapter's packets
    /// [default: both with a partition file, or else the subnet's]
    #[arg(long, value_enum, help_heading = "Partitions")]
    pub part_enforce: Option<Enforcement>,
    /// Give a port whose membership is `both` the full and the limited P_Key
    #[arg(long, help_heading = "Partitions")]
    pub allow_both_pkeys: bool,
    /// Obey the `sl` of partitions even without --qos [default: if the previous master did]
    #[arg(long, help_heading = "Partitions")]
    pub partition_sl: bool,

    /// Where guid2lid is kept
    #[arg(
        long,
        value_name = "DIR",
        env = "OSM_CACHE_DIR",
        default_value = "/var/cache/opensm",
        help_heading = "Files"
    )]
    pub cache_dir: PathBuf,
    /// Write OpenSM's dumps of the subnet and its tables after each heavy sweep
    #[arg(long, help_heading = "Files")]
    pub dump: bool,
    /// Where they go
    #[arg(
        long,
        alias = "dump-files-dir",
        value_name = "DIR",
        env = "OSM_TMP_DIR",
        default_value = "/var/log",
        help_heading = "Files"
    )]
    pub dump_dir: PathBuf,
    /// Where the JSON status goes [default: rust-ibsm.json in $OSM_TMP_DIR, or else in /run]
    #[arg(long, value_name = "FILE", help_heading = "Files")]
    pub status_file: Option<PathBuf>,
    /// Log to this file, and not to standard error
    #[arg(short = 'f', long, value_name = "FILE", help_heading = "Files")]
    pub log_file: Option<PathBuf>,

    #[command(flatten)]
    pub links: LinkOptions,
    #[command(flatten)]
    pub qos: QosOptions,

    /// What the settings file says, as options.
    #[arg(skip)]
    pub given: Vec<String>,
    /// What to log once at the start.
    #[arg(skip)]
    pub notes: Vec<String>,
}

/// The option that a file may set by this name.
pub(super) fn option_named(name: &str) -> Option<&'static Arg> {
    static COMMAND: LazyLock<Command> = LazyLock::new(Settings::command);
    let long = long_form(name);
    let is_named = |it: &&Arg| {
        it.get_long()
            .into_iter()
            .chain(it.get_all_aliases().unwrap_or_default())
            .any(|it| it == long)
    };
    (COMMAND.get_arguments().find(is_named))
        .filter(|_| !["config", "ignore-setting", "grade", "without"].contains(&long.as_str()))
}

pub(super) fn long_form(name: &str) -> String {
    name.to_lowercase().replace('_', "-")
}

/// What a name and a value in a file amount to on a command line.
pub(super) fn argument(name: &str, value: &str) -> Result<Option<String>> {
    let long = long_form(name);
    let option =
        option_named(name).ok_or_else(|| anyhow!("no setting is called {}", quoted(name)))?;
    if !option.get_action().takes_values() {
        return match value.to_lowercase().as_str() {
            "" | "true" | "yes" | "on" | "1" => Ok(Some(format!("--{long}"))),
            "false" | "no" | "off" | "0" => Ok(None),
            _ => Err(anyhow!("{name} is true or false, not {}", quoted(value))),
        };
    }
    ensure!(!value.is_empty(), "{name} needs a value");
    let argument = format!("--{long}={value}");
    if Settings::try_parse_from(["", &argument]).is_ok() {
        return Ok(Some(argument));
    }
    // Clap quotes a value as it is, so its complaint is about an escaped one.
    let escaped = format!("--{long}={}", value.escape_debug());
    let error = Settings::try_parse_from(["", &escaped]).err();
    let text = error.map(|it| it.to_string()).unwrap_or_default();
    let words = text
        .split("\n\n")
        .next()
        .unwrap_or_default()
        .split_whitespace();
    Err(anyhow!(Vec::from_iter(words.skip(1)).join(" ")))
}

impl Settings {
    /// `None` if no file defines a partition.
    pub fn read_partitions(&self) -> Result<Option<Policy>> {
        match &self.partition_config_file {
            Some(file) => partitions::file::read(file),
            None if files::exists(PARTITION_FILE.as_ref())? => {
                partitions::file::read(PARTITION_FILE.as_ref())
            }
            None => Ok(None),
        }
    }

    /// The partitions, and the QoS policy, which may refer to them. Without QoS that is not read.
    pub fn read_policies(&self) -> Result<(Option<Policy>, Option<qos::policy::Policy>)> {
        let partitions = self.read_partitions()?;
        let file = match &self.qos.qos_policy_file {
            _ if !self.qos.is_on => return Ok((partitions, None)),
            Some(file) => file,
            None if files::exists(POLICY_FILE.as_ref())? => Path::new(POLICY_FILE),
            None => return Ok((partitions, None)),
        };
        let policy = qos::file::read(file, partitions.as_ref())?;
        Ok((partitions, policy))
    }

    pub fn status_file(&self) -> PathBuf {
        let folder = env::var_os("OSM_TMP_DIR").map_or("/run".into(), PathBuf::from);
        self.status_file
            .clone()
            .unwrap_or(folder.join("rust-ibsm.json"))
    }

    #[cfg(test)]
    pub fn of(options: &str) -> Self {
        Self::parse_from([""].into_iter().chain(options.split_whitespace()))
    }
}
