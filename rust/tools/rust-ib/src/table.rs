// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Output for people and for programs.

use serde::Serialize;
use serde_json::Value;
use std::io::{self, Write};
use tabwriter::TabWriter;

/// Text that cannot drive a terminal, wherever it came from.
pub fn harmless(text: &str) -> String {
    let escape = |letter: char| match letter {
        ' '..='~' => letter.to_string(),
        _ => letter.escape_default().to_string(),
    };
    text.chars().map(escape).collect()
}

fn cell(value: &Value) -> String {
    match value {
        Value::Null => "-".into(),
        Value::String(text) => harmless(text),
        Value::Array(items) if items.is_empty() => "-".into(),
        Value::Array(items) => items.iter().map(cell).collect::<Vec<_>>().join(","),
        _ => value.to_string(),
    }
}

/// A row for each item, and a column for each field that any of them has a value for.
pub fn write(out: impl Write, rows: &[impl Serialize]) -> io::Result<()> {
    let rows = rows.iter().map(serde_json::to_value);
    let rows = rows.collect::<Result<Vec<_>, _>>()?;
    let Some(Value::Object(first)) = rows.first() else {
        return Ok(());
    };
    let is_used = |name: &&String| rows.iter().any(|row| !row[name].is_null());
    let columns: Vec<_> = first.keys().filter(is_used).collect();
    let mut out = TabWriter::new(out);
    let titles: Vec<_> = columns.iter().map(|name| name.to_uppercase()).collect();
    writeln!(out, "{}", titles.join("\t"))?;
    for row in &rows {
        let cells: Vec<_> = columns.iter().map(|&name| cell(&row[name])).collect();
        writeln!(out, "{}", cells.join("\t"))?;
    }
    out.flush()
}

pub fn print_json(value: &impl Serialize) -> io::Result<()> {
    writeln!(io::stdout(), "{}", serde_json::to_string_pretty(value)?)
}

pub fn print(rows: &[impl Serialize], json: bool) -> io::Result<()> {
    match json {
        true => print_json(&rows),
        false => write(io::stdout(), rows),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn cells_are_escaped_and_empty_columns_left_out() {
        let rows = [
            json!({"name": "a\x1b[2J\tb", "none": null, "some": [1, 2]}),
            json!({"name": "c", "none": null, "some": null}),
        ];
        let mut out = Vec::new();
        super::write(&mut out, &rows).unwrap();
        let expected = "NAME           SOME\na\\u{1b}[2J\\tb  1,2\nc              -\n";
        assert_eq!(String::from_utf8(out).unwrap(), expected);
    }
}
