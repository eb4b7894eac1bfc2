// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The files that people write, and writing files whole or not at all.

use crate::{
    lids::{LidRange, Remembered, LAST_UNICAST},
    subnet::Guid,
};
use anyhow::{anyhow, bail, ensure, Context, Result};
use std::{
    collections::HashMap,
    fs::{self, Permissions},
    io::{self, BufWriter, Write},
    os::unix::fs::PermissionsExt,
    path::Path,
};

const LONGEST_GUID_LINE: usize = 120;

/// Parses each line that has more than blanks and a comment.
pub fn read_lines<T>(file: &Path, mut parse: impl FnMut(&str) -> Result<T>) -> Result<Vec<T>> {
    let bytes = fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
    let text = encoding_rs::UTF_8.decode(&bytes).0;
    let lines = text.lines().flat_map(|line| line.split('\r'));
    let contents = lines.map(|line| line.split('#').next().unwrap_or_default().trim());
    (contents.zip(1..))
        .filter(|(line, _)| !line.is_empty())
        .map(|(line, number)| parse(line).with_context(|| format!("{}:{number}", file.display())))
        .collect()
}

/// Takes `0x0002c90300001234`, and the sixteen digits as `ibv_devices` or sysfs print them.
fn guid(text: &str) -> Result<Guid> {
    let bare = Some(text.replace(':', "")).filter(|it| it.len() == 16);
    let digits = text
        .strip_prefix("0x")
        .or(text.strip_prefix("0X"))
        .or(bare.as_deref());
    let guid = digits
        .and_then(|it| u64::from_str_radix(it, 16).ok())
        .filter(|&it| it != 0);
    guid.ok_or_else(|| {
        anyhow!(
            "`{}` is not a GUID such as 0x0002c90300001234",
            text.escape_debug()
        )
    })
}

pub fn read_roots(file: &Path) -> Result<Vec<Guid>> {
    let roots = read_lines(file, |line| {
        ensure!(
            line.len() <= LONGEST_GUID_LINE,
            "the line is longer than {LONGEST_GUID_LINE} bytes"
        );
        guid(line)
    })?;
    ensure!(!roots.is_empty(), "{} has no GUID", file.display());
    Ok(roots)
}

fn lid(text: &str) -> Result<u16> {
    let lid = cli::number(text)
        .ok()
        .filter(|it| (1..=LAST_UNICAST).contains(it));
    lid.ok_or_else(|| {
        anyhow!(
            "`{}` is not a LID from 0x1 to {LAST_UNICAST:#x}",
            text.escape_debug()
        )
    })
}

/// Reads OpenSM's `guid2lid`, if there is one.
pub fn read_lids(file: &Path) -> Result<Remembered> {
    if !file
        .try_exists()
        .with_context(|| format!("cannot read {}", file.display()))?
    {
        return Ok(Remembered::new());
    }
    let (mut remembered, mut owners) = (Remembered::new(), HashMap::new());
    read_lines(file, |line| {
        let [port, first, last] = Vec::from_iter(line.split_whitespace())[..] else {
            bail!("expected a port's GUID, its first LID and its last");
        };
        let (port, range) = (
            guid(port)?,
            LidRange {
                first: lid(first)?,
                last: lid(last)?,
            },
        );
        ensure!(range.first <= range.last, "the last LID is below the first");
        let earlier = remembered.insert(port, range);
        ensure!(
            earlier.is_none_or(|it| it == range),
            "{port:#018x} has other LIDs above"
        );
        for lid in range.all() {
            let owner = *owners.entry(lid).or_insert(port);
            ensure!(
                owner == port,
                "LID {lid:#x} already belongs to {owner:#018x}"
            );
        }
        Ok(())
    })?;
    Ok(remembered)
}

pub fn write_lids(out: &mut dyn Write, remembered: &Remembered) -> io::Result<()> {
    let mut entries = remembered.iter();
    entries.try_for_each(|(port, it)| {
        writeln!(out, "{port:#018x} {:#06x} {:#06x}\n", it.first, it.last)
    })
}

/// A reader, or a crash, finds the old contents or the new.
pub fn replace(
    file: &Path,
    durably: bool,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    let file = std::path::absolute(file)?;
    let folder = file.parent().unwrap_or(&file);
    fs::create_dir_all(folder)?;
    let readable = Permissions::from_mode(0o644);
    let mut out = BufWriter::new(
        tempfile::Builder::new()
            .permissions(readable)
            .tempfile_in(folder)?,
    );
    write(&mut out)?;
    let fresh = out.into_inner()?;
    if durably {
        fresh.as_file().sync_all()?;
    }
    Ok(fresh.persist(&file).map(drop)?)
}
