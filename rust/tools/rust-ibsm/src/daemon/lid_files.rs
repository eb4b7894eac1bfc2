// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Stores each port's LIDs, and keeps them in step with the `guid2lid` that OpenSM uses.
//!
//! That file has room for one subnet, since OpenSM drops entries that share a LID. So each port has
//! a file of its own, and `guid2lid` is a copy of one of them. Whatever OpenSM or a person changes
//! in it is imported into all.

#[cfg(test)]
mod tests;

use super::port_files::of_port;
use crate::{files, lids::Remembered, subnet::Guid};
use anyhow::{Context, Result};
use rustix::{
    fs::{flock, FlockOperation},
    io::retry_on_intr,
};
use std::{
    fs::{self, File},
    io,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

const SHARED: &str = "guid2lid";
/// `guid2lid` as a manager of ours last left it.
const SEEN: &str = "guid2lid.seen";
/// All that has been imported, for the ports that have no file yet.
const IMPORTED: &str = "guid2lid.imported";
const LOCK: &str = "guid2lid.lock";

pub fn shared(folder: &Path) -> PathBuf {
    folder.join(SHARED)
}

fn write(file: &Path, lids: &Remembered) -> Result<()> {
    let written = files::replace(file, true, |out| files::write_lids(out, lids));
    written.with_context(|| file.display().to_string())
}

/// What others have done to `guid2lid`.
struct Edit {
    before: Remembered,
    after: Remembered,
}

impl Edit {
    fn add_to(&self, mut lids: Remembered) -> Remembered {
        let is_new = |(port, range): &(&Guid, &_)| self.before.get(port) != Some(range);
        lids.extend(self.after.iter().filter(is_new));
        lids
    }
}

pub struct LidFiles {
    pub folder: PathBuf,
    pub port: Guid,
    /// All of the host's ports.
    pub local: Vec<Guid>,
}

impl LidFiles {
    /// Only its owner may open the file, since whoever holds it stops every manager.
    fn lock(&self, create: bool) -> io::Result<File> {
        if create {
            fs::create_dir_all(&self.folder)?;
        }
        let mut options = File::options();
        options.write(true).create(create).mode(0o600);
        let file = options.open(self.folder.join(LOCK))?;
        retry_on_intr(|| flock(&file, FlockOperation::LockExclusive))?;
        Ok(file)
    }

    fn file_of(&self, port: Guid) -> PathBuf {
        of_port(&shared(&self.folder), port)
    }

    fn read(&self, name: &str) -> Result<Remembered> {
        files::read_lids(&self.folder.join(name))
    }

    /// The ports that have a file, with its LIDs. A damaged one is its own manager's to report.
    fn stored(&self) -> io::Result<Vec<(Guid, Remembered)>> {
        let stored = fs::read_dir(&self.folder)?.filter_map(|entry| {
            let file = entry.ok()?.path();
            let port = files::guid(file.extension()?.to_str()?).ok()?;
            (file == self.file_of(port)).then_some(())?;
            Some((port, files::read_lids(&file).ok()?))
        });
        Ok(stored.collect())
    }

    /// The port of which `guid2lid` was a copy follows it in deletions too, unless a manager on
    /// another port has filled it with another subnet.
    fn apply(&self, edit: &Edit, port: Guid, lids: Remembered) -> Remembered {
        let has = |port: &Guid| edit.after.contains_key(port);
        match lids == edit.before && (has(&port) || !self.local.iter().any(has)) {
            true => edit.after.clone(),
            false => edit.add_to(lids),
        }
    }

    /// It changes no LID file, and creates the lock only if `may_create`.
    pub fn load(&self, may_create: bool) -> Result<Remembered> {
        // A folder that cannot be written does not keep the subnet down.
        let _lock = self.lock(may_create);
        let (own, after) = (self.file_of(self.port), self.read(SHARED)?);
        if !files::exists(&own)? {
            let mut lids = self.read(IMPORTED)?;
            lids.extend(after);
            return Ok(lids);
        }
        let before = self.read(SEEN)?;
        Ok(self.apply(&Edit { before, after }, self.port, files::read_lids(&own)?))
    }

    /// Returns what `guid2lid` has.
    fn import(&self) -> Result<Remembered> {
        let (before, after) = (self.read(SEEN)?, self.read(SHARED)?);
        let edit = Edit { before, after };
        if edit.before != edit.after {
            for (port, lids) in self.stored()? {
                write(&self.file_of(port), &self.apply(&edit, port, lids))?;
            }
            let imported = edit.add_to(self.read(IMPORTED)?);
            write(&self.folder.join(IMPORTED), &imported)?;
            write(&self.folder.join(SEEN), &edit.after)?;
        }
        Ok(edit.after)
    }

    /// The ports whose subnet `shared` describes: those of which it is a copy, or else all in it.
    fn owners(&self, shared: &Remembered) -> io::Result<Vec<Guid>> {
        let copied = self.stored()?.into_iter().filter(|it| it.1 == *shared);
        let copied = Vec::from_iter(copied.map(|it| it.0));
        Ok(match copied.is_empty() {
            true => shared.keys().copied().collect(),
            false => copied,
        })
    }

    /// `others` are the host's ports that have a manager on another subnet. If `guid2lid` describes
    /// one of those subnets, it is left to that manager.
    pub fn store(&self, lids: &Remembered, others: &[Guid]) -> Result<()> {
        let _lock = self.lock(true)?;
        let present = self.import().unwrap_or_else(|error| {
            log::warn!("changes to {SHARED} are not imported: {error:#}");
            Remembered::new()
        });
        let owners = self.owners(&present)?;
        write(&self.file_of(self.port), lids)?;
        let may_replace =
            owners.contains(&self.port) || !others.iter().any(|it| owners.contains(it));
        if may_replace && present != *lids {
            // If this is interrupted, the next import deletes nothing.
            let seen = self.folder.join(SEEN);
            let _ = fs::remove_file(&seen);
            write(&shared(&self.folder), lids)?;
            write(&seen, lids)?;
        }
        Ok(())
    }
}
