// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! `rust-ib counters`: the MAD device's counters, for each port and each open file.

use crate::ports::{self, Port};
use anyhow::{ensure, Result};
use proto::mad::counters::Counters;
use serde_json::{json, Map, Value};
use std::{
    fs,
    io::{self, Write},
    os::unix::fs::{FileTypeExt, MetadataExt},
    path::Path,
};

/// Print the MAD device's counters for each port, and for each file that is open on it
///
/// A port's counters include the files that have been closed. Only root sees the files of other
/// users' processes.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  rust-ib counters mlx4_0
  rust-ib counters --json | jq '.[].counters.dropped_qp1_full'")]
pub struct Arguments {
    /// An adapter, such as mlx4_0 [default: every adapter]
    device: Option<String>,
    /// Print JSON: a list of ports
    #[arg(long)]
    json: bool,
}

type Values = Map<String, Value>;

pub struct OpenFile {
    /// The node's number as sysfs writes it. Its path depends on the process's mounts.
    node: String,
    pid: u32,
    fd: u32,
    pub command: String,
    pub counters: Values,
}

/// The entries of a folder that are named by numbers. Processes may vanish or be private.
fn numbers_in(folder: impl AsRef<Path>) -> impl Iterator<Item = u32> {
    let entries = fs::read_dir(folder).into_iter().flatten();
    entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

fn open_file(pid: u32, fd: u32) -> Option<OpenFile> {
    // The name comes first, since asking about a file on a dead network mount would hang.
    let link = format!("/proc/{pid}/fd/{fd}");
    let target = fs::read_link(&link).ok()?;
    Port::of_node(target.file_name()?.to_str()?)?;
    let node = fs::metadata(link).ok()?;
    let number = node.file_type().is_char_device().then(|| node.rdev())?;

    let info = fs::read_to_string(format!("/proc/{pid}/fdinfo/{fd}")).ok()?;
    let counters = info.lines().filter_map(|line| {
        let (name, value) = line.strip_prefix("mad_")?.split_once(":\t")?;
        Some((name.into(), value.parse::<u64>().ok()?.into()))
    });
    let command = fs::read_to_string(format!("/proc/{pid}/comm")).ok()?;
    Some(OpenFile {
        node: format!("{}:{}", libc::major(number), libc::minor(number)),
        pid,
        fd,
        command: command.trim_end().into(),
        counters: counters.collect(),
    })
}

pub fn open_files() -> Vec<OpenFile> {
    let of = |pid| numbers_in(format!("/proc/{pid}/fd")).filter_map(move |fd| open_file(pid, fd));
    numbers_in("/proc").flat_map(of).collect()
}

pub struct Report<'a> {
    node: String,
    pub device: String,
    pub port: u32,
    pub counters: Values,
    pub files: Vec<&'a OpenFile>,
}

impl<'a> Report<'a> {
    pub fn new(port: &Port, files: &'a [OpenFile]) -> Result<Self> {
        let mut counters = Values::new();
        for name in Counters::NAMES {
            let name = name.to_str()?;
            let value: u64 = port.attribute(&format!("counters/{name}"))?.parse()?;
            counters.insert(name.into(), value.into());
        }
        let number = port.attribute("dev")?;
        Ok(Self {
            node: port.node(),
            device: port.attribute("ibdev")?,
            port: port.attribute("port")?.parse()?,
            counters,
            files: files.iter().filter(|file| file.node == number).collect(),
        })
    }

    fn to_json(&self) -> Value {
        let file = |it: &&OpenFile| {
            json!({
                "pid": it.pid,
                "fd": it.fd,
                "command": it.command,
                "counters": it.counters,
            })
        };
        json!({
            "node": self.node,
            "device": self.device,
            "port": self.port,
            "counters": self.counters,
            "files": Value::from_iter(self.files.iter().map(file)),
        })
    }

    /// A row for each counter, and a column for the port and each file.
    fn print(&self, out: &mut impl Write) -> io::Result<()> {
        let mut columns = vec![("all".to_string(), &self.counters)];
        for file in &self.files {
            let title = format!("{}[{}]:{}", file.command.escape_debug(), file.pid, file.fd);
            columns.push((title, &file.counters));
        }
        let mut row = |name: &str, cell: &dyn Fn(&str, &Values) -> String| {
            write!(out, "{name:28}")?;
            for (title, values) in &columns {
                let width = title.len().max(12);
                write!(out, "  {:>width$}", cell(title, values))?;
            }
            writeln!(out)
        };
        let heading = format!("{} port {} ({})", self.device, self.port, self.node);
        row(&heading, &|title, _| title.into())?;
        // A file also tells what is queued now.
        let fullest = self.files.first().map_or(&self.counters, |it| &it.counters);
        for name in fullest.keys() {
            row(&format!("  {name}"), &|_, values| {
                values.get(name).map_or("-".into(), Value::to_string)
            })?;
        }
        Ok(())
    }
}

/// Whether [`queues`] has those of all processes. The first process is root's.
pub fn sees_all_queues() -> bool {
    ports::all().is_err() || fs::read_link("/proc/1/exe").is_ok()
}

/// What each open file has queued now.
pub fn queues() -> Result<Vec<Value>> {
    let (ports, files) = (ports::all().unwrap_or_default(), open_files());
    let mut rows = Vec::new();
    for port in &ports {
        let report = Report::new(port, &files)?;
        for file in &report.files {
            let mut row = json!({
                "device": report.device,
                "port": report.port,
                "pid": file.pid,
                "command": file.command,
            });
            for (name, value) in &file.counters {
                if let Some(queue) = name.strip_prefix("queued_") {
                    row[queue] = value.clone();
                }
            }
            let dropped = file
                .counters
                .iter()
                .filter(|it| it.0.starts_with("dropped_"));
            row["dropped"] = dropped.filter_map(|it| it.1.as_u64()).sum::<u64>().into();
            rows.push(row);
        }
    }
    Ok(rows)
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let (ports, files) = (ports::all()?, open_files());
    let reports = ports.iter().map(|port| Report::new(port, &files));
    let mut reports = reports.collect::<Result<Vec<_>>>()?;
    if let Some(device) = &arguments.device {
        reports.retain(|report| report.device == *device);
        ensure!(
            !reports.is_empty(),
            "no adapter called {device} has a MAD device"
        );
    }

    let mut out = io::stdout().lock();
    if arguments.json {
        let all = Value::from_iter(reports.iter().map(Report::to_json));
        return Ok(writeln!(out, "{all:#}")?);
    }
    for (at, report) in reports.iter().enumerate() {
        if at != 0 {
            writeln!(out)?;
        }
        report.print(&mut out)?;
    }
    Ok(())
}
