// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The `cx3` program, as its callers see it.

use std::path::Path;
use std::process::{Child, Command};
use std::time::Duration;

fn cx3(folder: &Path, arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_cx3"));
    command.current_dir(folder).args(arguments.split(' '));
    command
}

/// What it printed, as `Ok` if it succeeded.
fn run(folder: &Path, arguments: &str) -> Result<String, String> {
    let output = cx3(folder, arguments).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() {
        Ok(text(output.stdout))
    } else {
        Err(text(output.stderr))
    }
}

struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

#[test]
fn the_control_socket_answers_and_outlives_bad_lines() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let mut server = Server(
        cx3(folder, "serve --adapter a --control c")
            .spawn()
            .unwrap(),
    );
    while run(folder, "control c link node1 1 down").is_err() {
        assert!(server.0.try_wait().unwrap().is_none());
        std::thread::sleep(Duration::from_millis(10));
    }
    assert_eq!(
        run(folder, "control c catastrophe node2"),
        Err("cx3: \"node2\" has no adapter\n".into())
    );
    assert_eq!(
        run(folder, &format!("control c {}", "x".repeat(5000))),
        Err("cx3: the line is too long\n".into())
    );
    assert!(run(folder, "control c counters node1 --clear")
        .unwrap()
        .contains("\ninterrupts=0\n"));
}

#[test]
fn a_topology_that_cannot_hold_the_guests_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    for (text, complaint) in [
        (
            "Hca 3 \"a\"",
            "\"a\" has 3 ports, and a ConnectX-3 at most 2",
        ),
        ("Hca 1 \"a\"", "2 adapters need as many Hca records, not 1"),
        ("Hca", "net: line 1: expected a number, found ``"),
    ] {
        std::fs::write(folder.path().join("net"), text).unwrap();
        let outcome = run(
            folder.path(),
            "serve --adapter a --adapter b --control c --topology net",
        );
        assert_eq!(outcome, Err(format!("cx3: {complaint}\n")));
    }
}
