// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The options, from the settings file and then the command line.

use crate::files;
use anyhow::{anyhow, ensure, Result};
use clap::{CommandFactory, Parser, ValueEnum};
use cli::number;
use std::{env, ffi::OsString, ops::RangeInclusive, path::PathBuf, time::Duration};

const DEFAULT_FILE: &str = "/etc/rust-ibsm.conf";

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Engine {
    /// Balanced, and as short as is possible without a credit loop
    #[value(alias = "updn")]
    UpDown,
    /// Balanced and shortest. On rings and tori it makes credit loops
    #[value(alias = "minhop")]
    MinHop,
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
/// It needs no configuration. Any long option may also be a line `NAME VALUE` in the settings file.
/// SIGHUP reads the whole subnet again and routes it afresh.
#[derive(Parser, Clone)]
#[command(version, args_override_self = true)]
#[command(after_help = "Examples:
  rust-ibsm --once
  rust-ibsm --device mlx4_0 --port 2 --priority 10
  ibsim-run rust-ibsm --once --dump

Exit status: 0 if all is well, 1 if it could not start or lost its port, 2 for a wrong call, and
3 if with --once the subnet did not come up under it.")]
pub struct Settings {
    /// The settings file [default: /etc/rust-ibsm.conf, if there is one]
    #[arg(short = 'F', long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Check the settings, GUID and LID files, print what they say as JSON, and exit
    #[arg(long)]
    pub check: bool,
    /// Bring the subnet up and exit
    #[arg(short, long)]
    pub once: bool,
    /// Stop before each step of a sweep. SIGUSR1 takes one, and SIGUSR2 turns this on or off
    #[arg(long)]
    pub step: bool,
    /// Log each step and each trap
    #[arg(short, long)]
    pub verbose: bool,

    /// The local adapter
    #[arg(short = 'C', long, help_heading = "Port")]
    pub device: Option<String>,
    /// Its port [default: the first that is active, or has a link]
    #[arg(short = 'P', long, help_heading = "Port")]
    pub port: Option<u8>,
    /// How to reach it
    #[arg(long, value_enum, default_value = "auto", help_heading = "Port")]
    pub backend: Backend,
    /// The most unanswered SMPs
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
    /// The roots of up/down routing: a switch's GUID on each line [default: it chooses one]
    #[arg(short = 'a', long, value_name = "FILE", help_heading = "Subnet")]
    pub root_guid_file: Option<PathBuf>,
    /// Give each adapter port two to this power LIDs
    #[arg(short, long, default_value = "0")]
    #[arg(value_parser = within::<u8>(0..=7), help_heading = "Subnet")]
    pub lmc: u8,
    /// The first half of each GID
    #[arg(long, default_value = "0xfe80000000000000")]
    #[arg(value_parser = number::<u64>, help_heading = "Subnet")]
    pub subnet_prefix: u64,
    /// The key that protects ports from other managers, or 0 for none
    #[arg(long, default_value = "0", value_parser = number::<u64>, help_heading = "Subnet")]
    pub m_key: u64,
    /// 0 and 1 guard against writing, and 2 and 3 against reading too; 1 hides the key
    #[arg(long, default_value = "0", value_parser = within::<u8>(0..=3), help_heading = "Subnet")]
    pub m_key_protection_level: u8,
    /// Time after a refused request for which a port waits for its manager, or 0 for ever
    #[arg(long, value_name = "SECONDS", default_value = "0")]
    #[arg(value_parser = number::<u16>, help_heading = "Subnet")]
    pub m_key_lease_period: u16,
    /// The service level for talking to the manager
    #[arg(long, default_value = "0", value_parser = within::<u8>(0..=15), help_heading = "Subnet")]
    pub sm_sl: u8,
    /// The most virtual lanes: 1 to 5 stand for 1, 2, 4, 8 and 15
    #[arg(long, default_value = "5", value_parser = within::<u8>(1..=5), help_heading = "Subnet")]
    pub max_op_vls: u8,
    /// The longest trip through the subnet. This and the three lifetimes are 4.096 us times 2^N
    #[arg(long, default_value = "0x12")]
    #[arg(value_parser = within::<u8>(0..=31), help_heading = "Subnet")]
    pub subnet_timeout: u8,
    /// The longest stay in a switch; above 19 there is no limit
    #[arg(long, default_value = "0x12")]
    #[arg(value_parser = within::<u8>(0..=31), help_heading = "Subnet")]
    pub packet_life_time: u8,
    /// The longest wait at the head of a switch's queue
    #[arg(long, default_value = "0x12")]
    #[arg(value_parser = within::<u8>(0..=31), help_heading = "Subnet")]
    pub head_of_queue_lifetime: u8,
    /// The same towards an adapter
    #[arg(long, default_value = "0x10")]
    #[arg(value_parser = within::<u8>(0..=31), help_heading = "Subnet")]
    pub leaf_head_of_queue_lifetime: u8,
    /// Packets dropped in a row that stall a lane
    #[arg(long, default_value = "7", value_parser = within::<u8>(1..=7), help_heading = "Subnet")]
    pub vl_stall_count: u8,
    /// The same towards an adapter
    #[arg(long, default_value = "7", value_parser = within::<u8>(1..=7), help_heading = "Subnet")]
    pub leaf_vl_stall_count: u8,
    /// Link errors or overruns at which a port sends a trap
    #[arg(long, default_value = "8", value_parser = within::<u8>(0..=15), help_heading = "Subnet")]
    pub error_threshold: u8,
    /// The quiet time after which a trap no longer counts as a repeat
    #[arg(long, value_name = "SECONDS", default_value = "5")]
    #[arg(value_parser = seconds, help_heading = "Subnet")]
    pub trap_suppression: Duration,
    /// Time for which routes avoid a port that keeps reporting errors
    #[arg(long, value_name = "SECONDS", default_value = "60")]
    #[arg(value_parser = seconds, help_heading = "Subnet")]
    pub unhealthy_time: Duration,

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
    status_file: Option<PathBuf>,
    /// Log to this file, and not to standard error
    #[arg(short = 'f', long, value_name = "FILE", help_heading = "Files")]
    pub log_file: Option<PathBuf>,

    /// What the settings file says, as options.
    #[arg(skip)]
    pub given: Vec<String>,
}

/// What a line of the file amounts to on a command line.
fn argument(line: &str) -> Result<Option<String>> {
    let is_gap = |it: char| it.is_whitespace() || it == '=';
    let (name, value) = line.split_once(is_gap).unwrap_or((line, ""));
    let value = value.trim_start_matches(is_gap).trim_matches(['"', '\'']);
    let long = name.to_lowercase().replace('_', "-");
    let command = Settings::command();
    let is_named = |it: &&clap::Arg| {
        it.get_long()
            .into_iter()
            .chain(it.get_all_aliases().unwrap_or_default())
            .any(|it| it == long)
    };
    let option = command
        .get_arguments()
        .find(is_named)
        .filter(|_| long != "config");
    let option = option.ok_or_else(|| anyhow!("no setting is called `{}`", name.escape_debug()))?;
    if !option.get_action().takes_values() {
        return match value.to_lowercase().as_str() {
            "" | "true" | "yes" | "on" | "1" => Ok(Some(format!("--{long}"))),
            "false" | "no" | "off" | "0" => Ok(None),
            _ => Err(anyhow!(
                "{name} is true or false, not `{}`",
                value.escape_debug()
            )),
        };
    }
    ensure!(!value.is_empty(), "{name} needs a value");
    let argument = format!("--{long}={value}");
    match Settings::try_parse_from(["", &argument]) {
        Ok(_) => Ok(Some(argument)),
        Err(error) => {
            let text = error.to_string();
            let words = text
                .split("\n\n")
                .next()
                .unwrap_or_default()
                .split_whitespace();
            Err(anyhow!(Vec::from_iter(words.skip(1)).join(" ")))
        }
    }
}

impl Settings {
    pub fn read() -> Result<Self> {
        let given = Self::parse();
        let default = Some(PathBuf::from(DEFAULT_FILE)).filter(|it| it.exists());
        let from_file = match given.config.or(default) {
            Some(file) => files::read_lines(&file, argument)?,
            None => Vec::new(),
        };
        let from_file: Vec<_> = from_file.into_iter().flatten().collect();
        let mut typed = env::args_os();
        let earlier = typed
            .next()
            .into_iter()
            .chain(from_file.iter().map(OsString::from));
        let mut settings = Self::parse_from(earlier.chain(typed));
        settings.given = from_file;
        ensure!(
            settings.root_guid_file.is_none() || settings.routing_engine == Engine::UpDown,
            "a root GUID file is only for up-down routing"
        );
        ensure!(
            settings.qp0_queue == 0 || settings.qp0_queue as usize >= 2 * settings.window,
            "the QP0 queues must hold twice the window"
        );
        Ok(settings)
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
