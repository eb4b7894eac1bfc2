// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Reads the options, from the settings file and then the command line.

pub mod grade;
pub mod links;
mod opensm;
mod options;
pub mod port;
pub mod qos;
#[cfg(test)]
mod tests;

use crate::files::{self, quoted};
use anyhow::{ensure, Context, Result};
use clap::{CommandFactory, FromArgMatches, Parser};
use options::{argument, long_form, option_named};
pub use options::{Backend, Enforcement, Engine, Settings};
use std::{env, ffi::OsString, path::Path};

const OWN_FILE: &str = "/etc/rust-ibsm.conf";
const OPENSM_FILE: &str = "/etc/opensm/opensm.conf";
const OPENSM_SA_KEY: u64 = 1;
/// The starts of the names that earlier releases took only in OpenSM's files.
const FIRST_IN_OPENSM: [&str; 5] = ["qos", "force_link_", "fdr10", "use_optimized_", "suppress_"];

/// The name and the value in a line of `rust-ibsm.conf`.
fn split(line: &str) -> (&str, &str) {
    let is_gap = |it: char| it.is_whitespace() || it == '=';
    let (name, value) = line.split_once(is_gap).unwrap_or((line, ""));
    (
        name,
        value.trim_start_matches(is_gap).trim_matches(['"', '\'']),
    )
}

/// The settings files that are read unless one is named.
struct Defaults<'a> {
    own: &'a Path,
    opensm: &'a Path,
}

impl Settings {
    pub fn read() -> Result<Self> {
        let defaults = Defaults {
            own: OWN_FILE.as_ref(),
            opensm: OPENSM_FILE.as_ref(),
        };
        Self::read_with(&Vec::from_iter(env::args_os()), &defaults)
    }

    fn ignores(&self, name: &str) -> bool {
        let mut names = self.ignore_setting.iter();
        names.any(|it| long_form(it) == long_form(name))
    }

    /// Why the file is taken for OpenSM's, if it is. Many lines are good in both kinds.
    fn sign_of_opensm(&self, file: &Path, lines: &[(usize, &str)]) -> Option<String> {
        let (ignored, heeded): (Vec<_>, Vec<_>) =
            lines.iter().partition(|it| self.ignores(split(it.1).0));
        let only_theirs = |&(number, line): &(usize, &str)| {
            let name = opensm::split(line).0;
            (opensm::knows(name) && option_named(name).is_none())
                .then(|| format!("it has {name} on line {number}"))
        };
        let is_only_ours = |&(_, line): &(usize, &str)| {
            let (name, value) = opensm::split(line);
            option_named(split(line).0).is_some()
                && (!opensm::knows(name) || value.starts_with('=') || line == "qos")
        };
        let first_theirs = |&(number, line): &(usize, &str)| {
            let name = opensm::split(line).0;
            (FIRST_IN_OPENSM.iter().any(|it| name.starts_with(it)))
                .then(|| format!("it has {name} on line {number}"))
        };
        let sign = heeded.iter().find_map(only_theirs);
        if sign.is_some() || heeded.iter().any(is_only_ours) {
            return sign;
        }
        // Hosts with a manager on each port have opensm.conf.1 and so on.
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        if name.starts_with("opensm.conf") {
            return Some("of its name".into());
        }
        let is_named_ours = name.starts_with("rust-ibsm.conf");
        (ignored.iter().find_map(only_theirs)).or_else(|| {
            lines
                .iter()
                .find_map(first_theirs)
                .filter(|_| !is_named_ours)
        })
    }

    fn read_with(arguments: &[OsString], defaults: &Defaults) -> Result<Self> {
        let matches = Self::command().get_matches_from(arguments);
        let typed = Self::from_arg_matches(&matches)?;
        let mut notes = Vec::new();
        let file = match &typed.config {
            Some(file) => file,
            None if defaults.own.exists() => {
                if defaults.opensm.exists() {
                    notes.push(format!("{} is not read", defaults.opensm.display()));
                }
                defaults.own
            }
            None if files::exists(defaults.opensm)? => defaults.opensm,
            None => return typed.checked(),
        };
        let text = files::read_text(file)?;
        let lines = Vec::from_iter(files::filled_lines(&text));
        let sign = match file == defaults.opensm {
            true => Some("of its name".into()),
            false => typed.sign_of_opensm(file, &lines),
        };
        let kind = (sign.iter()).map(|it| format!(", as OpenSM's because {it}"));
        notes.insert(
            0,
            format!("read {}{}", file.display(), String::from_iter(kind)),
        );

        let mut given = Vec::new();
        for &(number, line) in &lines {
            let ((name, value), place) = (split(line), files::place(file, number));
            if typed.ignores(name) {
                notes.push(format!("{place}: {} is ignored, as asked", quoted(name)));
            } else if sign.is_none() {
                given.extend(argument(name, value).context(place)?);
            }
        }
        if sign.is_some() {
            let file = opensm::File {
                path: file,
                lines: &lines,
                typed: &typed,
                matches: &matches,
            };
            given = file.options()?;
            // Its paths then keep their SLs, though nothing sets the tables that map them to VLs.
            let ignores_qos = file.is_true("qos") && typed.ignores("qos");
            given.extend(ignores_qos.then(|| "--partition-sl".into()));
        }

        let mut arguments = arguments.iter().cloned();
        let earlier = (arguments.next().into_iter()).chain(given.iter().map(OsString::from));
        let mut settings = Self::parse_from(earlier.chain(arguments));
        if sign.is_some() {
            settings.sa_key.get_or_insert(OPENSM_SA_KEY);
            notes.extend(opensm::keep_lease_alive(&mut settings));
        }
        (settings.given, settings.notes) = (given, notes);
        settings.checked()
    }

    fn checked(mut self) -> Result<Self> {
        if !self.qos.is_on && self.qos.has_settings() {
            let note = "QoS is off, so its settings have no effect; --qos turns it on";
            self.notes.push(note.into());
        }
        ensure!(
            self.root_guid_file.is_none() || self.routing_engine == Engine::UpDown,
            "a root GUID file is only for up-down routing"
        );
        ensure!(
            self.qp0_queue == 0 || self.qp0_queue as usize >= 2 * self.window,
            "the QP0 queues must hold twice the window"
        );
        Ok(self)
    }
}
