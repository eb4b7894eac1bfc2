// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The files that people write, and writing files whole or not at all.

#[cfg(test)]
mod tests;

use crate::{
    lids::{LidRange, Remembered, LAST_UNICAST},
    subnet::Guid,
};
use anyhow::{anyhow, bail, ensure, Context, Result};
use std::{
    fs::{self, Permissions},
    io::{self, BufWriter, Write},
    os::unix::fs::PermissionsExt,
    path::Path,
};

/// As in OpenSM.
const LONGEST_GUID_LINE: usize = 255;

/// A folder that may not be searched is an error, since the file could be in it.
pub fn exists(file: &Path) -> Result<bool> {
    (file.try_exists()).with_context(|| format!("cannot read {}", name_of(file)))
}

pub fn read_text(file: &Path) -> Result<String> {
    let bytes = fs::read(file).with_context(|| format!("cannot read {}", name_of(file)))?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

/// For a message. One file may give the name of another.
pub fn name_of(file: &Path) -> String {
    file.to_string_lossy().escape_debug().to_string()
}

pub fn place(file: &Path, line: usize) -> String {
    format!("{}:{line}", name_of(file))
}

pub fn quoted(text: &str) -> String {
    format!("`{}`", text.escape_debug())
}

/// Each line with its number.
pub fn whole_lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    (1..).zip(text.lines().flat_map(|line| line.split('\r')))
}

/// The same without their comments.
pub fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    whole_lines(text).map(|(number, line)| (number, line.split('#').next().unwrap_or_default()))
}

/// The lines that have more than blanks and a comment.
pub fn filled_lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let trimmed = lines(text).map(|(number, line)| (number, line.trim()));
    trimmed.filter(|(_, line)| !line.is_empty())
}

/// Reads the number at the start as C does in base 0, and returns the rest too.
///
/// Without a number the rest is the whole. One that overflows is above `u64::MAX`.
pub fn strtoul(text: &str) -> (u128, &str) {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (radix, digits) = match unsigned.as_bytes() {
        [b'0', b'x' | b'X', digit, ..] if digit.is_ascii_hexdigit() => (16, &unsigned[2..]),
        [b'0', ..] => (8, unsigned),
        [b'1'..=b'9', ..] => (10, unsigned),
        _ => return (0, text),
    };
    let rest = digits.trim_start_matches(|it: char| it.is_digit(radix));
    match u64::from_str_radix(&digits[..digits.len() - rest.len()], radix) {
        Ok(number) if text.starts_with('-') => (number.wrapping_neg().into(), rest),
        Ok(number) => (number.into(), rest),
        Err(_) => (u128::MAX, rest),
    }
}

/// A whole word that is a decimal, octal or hexadecimal number.
pub fn c_number<T: TryFrom<u128>>(text: &str) -> Option<T> {
    match strtoul(text) {
        (number, "") if !text.is_empty() => number.try_into().ok(),
        _ => None,
    }
}

/// Takes `0x0002c90300001234`, and the sixteen digits as `ibv_devices` or sysfs print them.
pub fn guid(text: &str) -> Result<Guid> {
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

/// A name may follow each GUID, as in a node name map.
pub fn read_roots(file: &Path) -> Result<Vec<Guid>> {
    let mut roots = Vec::new();
    for (number, line) in filled_lines(&read_text(file)?) {
        let place = place(file, number);
        ensure!(
            line.len() <= LONGEST_GUID_LINE,
            "{place}: the line is longer than {LONGEST_GUID_LINE} bytes"
        );
        let mut words = line.split_whitespace();
        roots.push(guid(words.next().unwrap_or_default()).context(place.clone())?);
        if let Some(other) = words.next().filter(|it| guid(it).is_ok()) {
            log::warn!("{place}: {other} counts as a name; each root needs a line of its own");
        }
    }
    ensure!(!roots.is_empty(), "{} has no GUID", name_of(file));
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

/// Whether a line that lacks its end is only the start of an entry.
fn is_cut_short(line: &str) -> bool {
    let is_numeric = |it: char| it.is_ascii_hexdigit() || it == 'x' || it == ' ';
    line.chars().all(is_numeric)
        && match Vec::from_iter(line.split_whitespace())[..] {
            [_] | [_, _] => true,
            // Both managers write the two LIDs with four digits.
            [_, first, last] => last.len() < first.len(),
            _ => false,
        }
}

fn remember(remembered: &mut Remembered, line: &str) -> Result<()> {
    let [port, first, last] = Vec::from_iter(line.split_whitespace())[..] else {
        bail!("expected a port's GUID, its first LID and its last");
    };
    let (port, first, last) = (guid(port)?, lid(first)?, lid(last)?);
    ensure!(first <= last, "the last LID is below the first");
    let range = LidRange { first, last };
    let earlier = remembered.insert(port, range);
    ensure!(
        earlier.is_none_or(|it| it == range),
        "{port:#018x} has other LIDs above"
    );
    Ok(())
}

/// Reads OpenSM's `guid2lid`, if there is one. Its entries may overlap after a change of the LMC.
pub fn read_lids(file: &Path) -> Result<Remembered> {
    let mut remembered = Remembered::new();
    if !exists(file)? {
        return Ok(remembered);
    }
    let text = read_text(file)?;
    // After a crash, blocks that were never written read as NULs.
    let mut whole = text.trim_end_matches('\0');
    let unended = whole.rsplit(['\n', '\r']).next().unwrap_or_default();
    if is_cut_short(unended) {
        whole = &whole[..whole.len() - unended.len()];
    }
    if whole.len() < text.len() {
        let place = place(file, lines(whole).count() + 1);
        log::warn!("{place}: the file is cut short, so its incomplete end is left out");
    }
    for (number, line) in filled_lines(whole) {
        remember(&mut remembered, line).with_context(|| place(file, number))?;
    }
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
