// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

use super::*;
use crate::lids::LidRange;
use std::thread;
use tempfile::{tempdir, TempDir};

/// The host's ports. The other ports of their subnets have the GUIDs that follow.
const A: Guid = 0x10;
const B: Guid = 0x20;

fn table(entries: &[(Guid, u16)]) -> Remembered {
    let range = |first| LidRange { first, last: first };
    entries.iter().map(|it| (it.0, range(it.1))).collect()
}

/// Both subnets use the same numbers.
fn rail(port: Guid) -> Remembered {
    table(&[(port, 1), (port + 1, 2), (port + 2, 3)])
}

struct Host(TempDir);

impl Host {
    fn new() -> Self {
        Self(tempdir().unwrap())
    }

    fn on(&self, port: Guid) -> LidFiles {
        LidFiles {
            folder: self.0.path().into(),
            port,
            local: vec![A, B],
        }
    }

    fn load(&self, port: Guid) -> Remembered {
        self.on(port).load(true).unwrap()
    }

    fn store(&self, port: Guid, lids: &Remembered, others: &[Guid]) {
        self.on(port).store(lids, others).unwrap()
    }

    fn shared(&self) -> Remembered {
        files::read_lids(&shared(self.0.path())).unwrap()
    }

    /// As OpenSM or a person would.
    fn edit(&self, lids: &Remembered) {
        write(&shared(self.0.path()), lids).unwrap()
    }
}

#[test]
fn a_lone_manager_has_just_what_guid2lid_has() {
    let host = Host::new();
    host.store(A, &rail(A), &[]);
    assert_eq!(host.shared(), rail(A));
    for edited in [table(&[(A, 1), (A + 1, 9)]), table(&[(A + 2, 1)])] {
        host.edit(&edited);
        assert_eq!(host.load(A), edited);
        host.store(A, &rail(A), &[]);
        assert_eq!(host.shared(), rail(A));
    }
    fs::remove_file(shared(host.0.path())).unwrap();
    assert_eq!(host.load(A), table(&[]));
}

#[test]
fn guid2lid_stays_with_its_subnet_whichever_manager_writes_first() {
    let host = Host::new();
    host.edit(&rail(B));
    host.store(A, &rail(A), &[B]);
    assert_eq!(host.shared(), rail(B));
    let grown = table(&[(B, 1), (B + 7, 2), (A, 5)]);
    host.store(B, &grown, &[A]);
    host.store(A, &rail(A), &[B]);
    assert_eq!((host.load(A), host.load(B)), (rail(A), grown.clone()));
    assert_eq!(host.shared(), grown);
}

#[test]
fn a_port_that_comes_late_is_seeded_with_the_whole_file() {
    let host = Host::new();
    host.edit(&rail(B));
    host.store(A, &rail(A), &[]);
    assert_eq!(host.shared(), rail(A));
    let seeded = host.load(B);
    assert!(rail(B).iter().all(|it| seeded.get(it.0) == Some(it.1)));
}

#[test]
fn managers_that_run_in_turn_keep_their_lids() {
    let host = Host::new();
    for port in [A, B, A] {
        host.store(port, &rail(port), &[]);
        assert_eq!(host.shared(), rail(port));
    }
    assert_eq!((host.load(A), host.load(B)), (rail(A), rail(B)));
}

#[test]
fn what_opensm_assigned_reaches_a_port_that_starts_after_guid2lid_is_replaced() {
    let host = Host::new();
    host.store(A, &rail(A), &[B]);
    host.store(B, &rail(B), &[A]);
    let mut theirs = rail(A);
    theirs.extend(table(&[(B + 1, 8)]));
    host.edit(&theirs);
    host.store(A, &rail(A), &[B]);
    assert_eq!(host.load(B), table(&[(B, 1), (B + 1, 8), (B + 2, 3)]));
    // An entry is imported once, and does not undo a later assignment.
    host.store(B, &rail(B), &[A]);
    assert_eq!(host.load(B), rail(B));
}

#[test]
fn opensm_on_the_other_port_neither_erases_our_lids_nor_loses_its_own() {
    let host = Host::new();
    host.store(A, &rail(A), &[]);
    host.edit(&rail(B));
    let loaded = host.load(A);
    assert!(rail(A).iter().all(|it| loaded.get(it.0) == Some(it.1)));
    host.store(A, &rail(A), &[B]);
    assert_eq!(host.shared(), rail(B));
}

#[test]
fn managers_that_write_at_once_keep_their_lids() {
    let host = Host::new();
    thread::scope(|scope| {
        for port in [A, B] {
            let host = &host;
            scope.spawn(move || {
                for lid in 1..30 {
                    let lids = table(&[(port, lid)]);
                    host.store(port, &lids, &[]);
                    assert_eq!(host.load(port), lids);
                }
            });
        }
    });
}

#[test]
fn a_damaged_file_stops_only_its_own_port() {
    let host = Host::new();
    fs::write(host.on(B).file_of(B), "nonsense\n").unwrap();
    host.edit(&rail(A));
    host.store(A, &rail(A), &[B]);
    assert_eq!(host.load(A), rail(A));
    let error = host.on(B).load(true).unwrap_err();
    assert!(format!("{error}").ends_with("guid2lid.0x0000000000000020:1"));
}

#[test]
fn a_plan_leaves_no_file() {
    let host = Host::new();
    host.on(A).load(false).unwrap();
    assert_eq!(fs::read_dir(&host.0).unwrap().count(), 0);
}
