// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The outcome of one check.

use crate::table::harmless;
use serde::Serialize;
use std::{borrow::Cow, fmt};

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Ok,
    Warning,
    Fault,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Check {
    pub level: Level,
    pub finding: String,
    pub fix: Option<String>,
    /// The end of `fix`, if a shell can run that as it is.
    pub command: Option<String>,
    /// It could not be made. This is no level, since programs rely on there being three.
    pub skipped: bool,
}

pub fn ok(finding: impl Into<String>) -> Check {
    Check {
        level: Level::Ok,
        finding: finding.into(),
        fix: None,
        command: None,
        skipped: false,
    }
}

pub fn skipped(finding: impl Into<String>) -> Check {
    Check {
        skipped: true,
        ..ok(finding)
    }
}

pub fn fault(finding: impl Into<String>, fix: impl Into<String>) -> Check {
    Check {
        level: Level::Fault,
        fix: Some(fix.into()),
        ..ok(finding)
    }
}

pub fn warning(finding: impl Into<String>, fix: impl Into<String>) -> Check {
    Check {
        level: Level::Warning,
        ..fault(finding, fix)
    }
}

/// A name as one word of a command.
pub fn quoted(name: &str) -> Cow<'_, str> {
    // Only a NUL cannot be quoted, and the kernel's names have none.
    shlex::try_quote(name).unwrap_or_default()
}

impl Check {
    pub fn is_fault(&self) -> bool {
        self.level == Level::Fault
    }

    /// Ends the fix with a command.
    pub fn with_command(self, command: String) -> Self {
        Self {
            fix: Some(match self.fix.filter(|it| !it.is_empty()) {
                Some(advice) => format!("{advice}: {command}"),
                None => command.clone(),
            }),
            command: Some(command),
            ..self
        }
    }
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let label = match self.level {
            Level::Ok if self.skipped => "skipped",
            Level::Ok => "ok",
            Level::Warning => "warning",
            Level::Fault => "FAULT",
        };
        writeln!(f, "{label:9}{}", harmless(&self.finding))?;
        (self.fix.iter()).try_for_each(|fix| writeln!(f, "{:9}fix: {}", "", harmless(fix)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_drives_neither_a_terminal_nor_a_shell() {
        let check = fault("a\x1b[2J is down", "try").with_command(format!("up {}", quoted("a;b")));
        let expected = "FAULT    a\\u{1b}[2J is down\n         fix: try: up 'a;b'\n";
        assert_eq!(check.to_string(), expected);
    }
}
