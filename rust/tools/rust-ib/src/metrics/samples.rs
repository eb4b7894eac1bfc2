// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Collecting samples, and writing them in Prometheus's text format.

use anyhow::Result;
use prometheus::{CounterVec, GaugeVec, Opts, Registry, TextEncoder};
use std::collections::HashMap;

const PREFIX: &str = "rust_ib_";

pub type Labels = Vec<(&'static str, String)>;

/// `labels`, and then `more`.
pub fn with<const N: usize>(labels: &Labels, more: [(&'static str, String); N]) -> Labels {
    labels.iter().cloned().chain(more).collect()
}

pub fn of_port(device: &str, port: impl ToString) -> Labels {
    vec![("device", device.into()), ("port", port.to_string())]
}

/// The format escapes only quotes, backslashes and newlines, and the rest could drive a terminal.
fn printable(text: &str) -> String {
    let escape = |letter: char| match letter {
        '"' | '\'' | '\\' | '\n' => letter.to_string(),
        _ => letter.escape_debug().to_string(),
    };
    text.chars().map(escape).collect()
}

/// Samples with the same name and labels are added up, since a repeated one spoils a scrape.
#[derive(Default)]
pub struct Samples {
    registry: Registry,
    counters: HashMap<String, CounterVec>,
    gauges: HashMap<String, GaugeVec>,
}

/// Finds the metric for some labels, and first registers its family if that is new.
macro_rules! metric {
    ($registry:expr, $families:expr, $type:ty, $name:expr, $help:expr, $labels:expr) => {{
        let name = format!("{PREFIX}{}", $name);
        if !$families.contains_key(&name) {
            let names = Vec::from_iter($labels.iter().map(|it| it.0));
            let family = <$type>::new(Opts::new(&name, $help), &names)?;
            $registry.register(Box::new(family.clone()))?;
            $families.insert(name.clone(), family);
        }
        let values = Vec::from_iter($labels.iter().map(|it| printable(&it.1)));
        $families[&name].get_metric_with_label_values(&values)?
    }};
}

impl Samples {
    /// Its name gets the suffix `_total`.
    pub fn counter(&mut self, name: &str, help: &str, labels: &Labels, value: u64) -> Result<()> {
        let name = format!("{name}_total");
        metric!(self.registry, self.counters, CounterVec, name, help, labels).inc_by(value as f64);
        Ok(())
    }

    pub fn gauge(
        &mut self,
        name: &str,
        help: &str,
        labels: &Labels,
        value: impl Into<f64>,
    ) -> Result<()> {
        metric!(self.registry, self.gauges, GaugeVec, name, help, labels).add(value.into());
        Ok(())
    }

    pub fn text(&self) -> Result<String> {
        Ok(TextEncoder::new().encode_to_string(&self.registry.gather())?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_can_neither_end_its_line_nor_drive_a_terminal() {
        let mut samples = Samples::default();
        let labels = vec![("text", "ü\"} 1\nx\\\x1b[2J\r\u{202e}".into())];
        samples.gauge("a", "A.", &labels, 1).unwrap();
        let line = r#"rust_ib_a{text="ü\"} 1\nx\\\\u{1b}[2J\\r\\u{202e}"} 1"#;
        assert_eq!(samples.text().unwrap().lines().last(), Some(line));
    }

    #[test]
    fn equal_samples_become_one() {
        let mut samples = Samples::default();
        for value in [2, 3] {
            samples.counter("a", "A.", &Vec::new(), value).unwrap();
        }
        let expected =
            "# HELP rust_ib_a_total A.\n# TYPE rust_ib_a_total counter\nrust_ib_a_total 5\n";
        assert_eq!(samples.text().unwrap(), expected);
    }
}
