// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The sections of a QoS policy file, the blocks in them and their fields.

use super::syntax;
use crate::files::quoted;
use std::fmt::Display;

/// A line's number, and what is wrong there.
pub type Remark = (usize, String);

pub trait Located<T> {
    fn at(self, line: usize) -> Result<T, Remark>;
}

impl<T, E: Display> Located<T> for Result<T, E> {
    fn at(self, line: usize) -> Result<T, Remark> {
        self.map_err(|it| (line, it.to_string()))
    }
}

/// `NAME: VALUE`.
pub struct Field {
    pub line: usize,
    pub name: String,
    pub value: String,
}

pub struct Block {
    pub line: usize,
    pub kind: &'static str,
    pub fields: Vec<Field>,
}

/// Each kind of block, and the one that it stands in.
const NESTING: [(&str, Option<&str>); 12] = [
    ("port-groups", None),
    ("port-group", Some("port-groups")),
    ("qos-levels", None),
    ("qos-level", Some("qos-levels")),
    ("qos-match-rules", None),
    ("qos-match-rule", Some("qos-match-rules")),
    ("qos-ulps", None),
    ("qos-setup", None),
    ("vlarb-tables", Some("qos-setup")),
    ("vlarb-scope", Some("vlarb-tables")),
    ("sl2vl-tables", Some("qos-setup")),
    ("sl2vl-scope", Some("sl2vl-tables")),
];

fn kinds_in(outer: Option<&str>) -> impl Iterator<Item = &'static str> + '_ {
    NESTING
        .iter()
        .filter(move |it| it.1 == outer)
        .map(|it| it.0)
}

/// What may stand in `outer`, for a message.
fn expected(outer: Option<&str>) -> String {
    let mut choices = Vec::from_iter(kinds_in(outer).map(String::from));
    if choices.is_empty() {
        choices.push("a line with a colon".into());
    }
    choices.extend(outer.map(|it| format!("end-{it}")));
    let last = choices.pop().unwrap_or_default();
    format!("{} or {last}", choices.join(", "))
}

/// Every block, in the order of their ends.
pub fn blocks(text: &str) -> Result<Vec<Block>, Remark> {
    let (mut open, mut closed) = (Vec::<Block>::new(), Vec::new());
    for (line, statement) in syntax::statements(text) {
        let outer = open.last().map(|it| it.kind);
        let takes_fields = kinds_in(outer).next().is_none();
        if let Some(kind) = kinds_in(outer).find(|&it| it == statement) {
            let fields = Vec::new();
            open.push(Block { line, kind, fields });
        } else if outer.is_some() && statement.strip_prefix("end-") == outer {
            closed.extend(open.pop());
        } else if let Some((block, (name, value))) =
            (open.last_mut().zip(statement.split_once(':'))).filter(|_| takes_fields)
        {
            let (name, value) = (name.trim().into(), value.trim().into());
            block.fields.push(Field { line, name, value });
        } else {
            let (choices, found) = (expected(outer), quoted(&statement));
            return Err((line, format!("expected {choices}, not {found}")));
        }
    }
    match open.pop() {
        Some(Block { line, kind, .. }) => Err((line, format!("{kind} lacks its end-{kind}"))),
        None => Ok(closed),
    }
}

impl Block {
    /// The field with this name, of which it may have only one.
    pub fn single(&self, name: &str) -> Result<Option<&Field>, Remark> {
        let mut fields = self.fields.iter().filter(|it| it.name == name);
        match (fields.next(), fields.next()) {
            (_, Some(second)) => Err((second.line, format!("this {} has {name} twice", self.kind))),
            (first, None) => Ok(first),
        }
    }

    pub fn required(&self, name: &str) -> Result<&Field, Remark> {
        (self.single(name)?).ok_or_else(|| (self.line, format!("this {} has no {name}", self.kind)))
    }

    pub fn check_names(&self, known: &[&str]) -> Result<(), Remark> {
        let Some(field) = self
            .fields
            .iter()
            .find(|it| !known.contains(&it.name.as_str()))
        else {
            return Ok(());
        };
        let (kind, name, known) = (self.kind, quoted(&field.name), known.join(", "));
        Err((field.line, format!("a {kind} has no {name}, only {known}")))
    }
}
