// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The lines, lists and numbers of a QoS policy file.

use crate::{
    files::{self, quoted},
    pkey_table::base,
    qos::policy::Ranges,
};
use anyhow::{anyhow, ensure, Result};
use std::ops::RangeInclusive;

/// Splits at each `separator` that is not between quotes.
fn split_unquoted(text: &str, separator: char) -> impl Iterator<Item = &str> {
    let mut is_quoted = false;
    text.split(move |it| {
        is_quoted ^= it == '"';
        it == separator && !is_quoted
    })
}

/// The lines that say something, each with its number. A list may go on after or before a comma.
pub fn statements(text: &str) -> Vec<(usize, String)> {
    let mut found: Vec<(usize, String)> = Vec::new();
    for (number, line) in files::whole_lines(text) {
        let line = split_unquoted(line, '#').next().unwrap_or_default().trim();
        // A description is free text, and may end in a comma.
        let is_open = |it: &str| it.ends_with(',') && !it.starts_with("use");
        match found.last_mut() {
            _ if line.is_empty() => {}
            Some((_, last)) if is_open(last) || line.starts_with(',') => {
                *last += &format!(" {line}")
            }
            _ => found.push((number, line.into())),
        }
    }
    found
}

/// As OpenSM reads it: without its quotes, and without the blanks that are outside them.
pub fn name(text: &str) -> Result<String> {
    let pieces = Vec::from_iter(text.split('"'));
    ensure!(
        pieces.len() % 2 == 1,
        "{} lacks its closing quote",
        quoted(text.trim())
    );
    let piece = |(at, it): (usize, &str)| match at % 2 {
        0 => it.split_whitespace().collect(),
        _ => it.to_owned(),
    };
    let name = String::from_iter(pieces.into_iter().enumerate().map(piece));
    ensure!(!name.trim().is_empty(), "expected a name");
    Ok(name.trim().into())
}

pub fn loses_blanks(text: &str) -> bool {
    let mut unquoted = text.trim().split('"').step_by(2);
    unquoted.any(|it| it.contains(char::is_whitespace))
}

pub fn items(list: &str) -> impl Iterator<Item = &str> {
    split_unquoted(list, ',').map(str::trim)
}

pub fn number(text: &str, what: &str, range: RangeInclusive<u64>) -> Result<u64> {
    let (text, first, last) = (text.trim(), range.start(), range.end());
    let number = files::c_number(text)
        .filter(|it| range.contains(it) && text.starts_with(|it: char| it.is_ascii_digit()));
    number.ok_or_else(|| match last {
        &u64::MAX => anyhow!("{} is not {what}", quoted(text)),
        0x100.. => anyhow!("{} is not {what} from {first} to {last:#x}", quoted(text)),
        _ => anyhow!("{} is not {what} from {first} to {last}", quoted(text)),
    })
}

pub fn byte(text: &str, what: &str, range: RangeInclusive<u8>) -> Result<u8> {
    let range = (*range.start()).into()..=(*range.end()).into();
    number(text, what, range).map(|it| it as u8)
}

pub fn sl(text: &str) -> Result<u8> {
    byte(text, "an SL", 0..=15)
}

/// `convert` is applied to the ends of each range, which may be in either order.
pub fn ranges_with(
    list: &str,
    what: &str,
    most: u64,
    convert: impl Fn(u64) -> u64,
) -> Result<Ranges> {
    let range = |item: &str| {
        let (one, other) = item.split_once('-').unwrap_or((item, item));
        let end = |it| number(it, what, 0..=most).map(&convert);
        let (one, other) = (end(one)?, end(other)?);
        Ok(one.min(other)..=one.max(other))
    };
    items(list).map(range).collect::<Result<_>>().map(Ranges)
}

pub fn ranges(list: &str, what: &str) -> Result<Ranges> {
    ranges_with(list, what, u64::MAX, |it| it)
}

pub fn pkeys(list: &str) -> Result<Ranges> {
    ranges_with(list, "a P_Key", u16::MAX.into(), |it| {
        base(it as u16).into()
    })
}

pub fn guids(list: &str) -> Result<Ranges> {
    ranges(list, "a port's GUID")
}

pub fn service_ids(list: &str) -> Result<Ranges> {
    ranges(list, "a service ID")
}
