// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Whether an InfiniBand link has trained as well as its ends allow, and is free of errors.

use super::check::{ok, skipped, warning, Check};
use crate::host::Port;
use anyhow::{anyhow, Context, Result};
use chassis::Rate;
use mad_port::{
    attribute::{capability::EXTENDED_SPEEDS, NodeInfo, PortInfo},
    Querier, Route,
};
use std::{
    thread,
    time::{Duration, Instant},
};

/// The bits of LinkWidthEnabled, from the widest down.
const WIDTHS: [u8; 5] = [8, 4, 2, 16, 1];
/// In LinkSpeedExtEnabled.
const NO_EXTENDED_SPEED: u8 = 30;
/// A sound link may have a bit error rate of 1e-12, which is 0.4 a second at 400 Gb/s.
const TOLERATED_ERRORS_A_SECOND: f64 = 10.0;
const REPLACE: &str = "reseat or replace its cable, which must be rated for the link's speed";

/// One end of a link.
#[derive(Clone, Copy)]
struct End {
    port: PortInfo,
    /// It has the capabilities: port 0 on a switch, and otherwise the port itself.
    end_port: PortInfo,
}

impl End {
    fn at(route: &Route, querier: &mut Querier) -> Result<Self> {
        let node: NodeInfo = querier.get(route, 0)?;
        let port = querier.get(route, node.local_port.into())?;
        let end_port = match node.is_switch() {
            true => querier.get(route, 0)?,
            false => port,
        };
        Ok(Self { port, end_port })
    }

    fn rate(&self) -> Rate {
        Rate {
            link_width: self.port.link_width(),
            speed: self.port.lane_speed(&self.end_port),
        }
    }

    fn widths(&self) -> u8 {
        self.port.width_enabled & self.port.width_supported
    }

    fn speeds(&self) -> u8 {
        self.port.speed_enabled() & self.port.speed_supported()
    }

    fn extended_speeds(&self) -> u8 {
        match self.port.extended_speed_enabled() {
            NO_EXTENDED_SPEED => 0,
            _ if !self.end_port.has(EXTENDED_SPEEDS) => 0,
            enabled => enabled & self.port.extended_speed_supported(),
        }
    }

    /// The best that both ends enable. Less than they support is the administrator's choice.
    fn best_with(mut self, far: &Self) -> Rate {
        let highest = |bits: u8| bits.checked_ilog2().map_or(0, |bit| 1 << bit);
        let widths = self.widths() & far.widths();
        let speed = highest(self.speeds() & far.speeds());
        let extended = highest(self.extended_speeds() & far.extended_speeds());
        self.port.width_active = WIDTHS.into_iter().find(|it| it & widths != 0).unwrap_or(0);
        self.port.set_speed_active(speed);
        self.port.set_extended_speed_active(extended);
        self.rate()
    }
}

fn judge_training(port: &Port, near: &End, far: &End) -> Check {
    let (rate, best) = (near.rate(), near.best_with(far));
    if rate.link_width == 0 || rate.speed == 0 {
        skipped(format!("{port}: its link has an unknown width or speed"))
    } else if rate.falls_short_of(best) {
        let finding = format!("{port}: its link is degraded to {rate}; both ends enable {best}");
        warning(finding, REPLACE)
    } else {
        ok(format!(
            "{port}: its link runs at {rate}, the best that both ends enable"
        ))
    }
}

/// Asks both ends by directed route, which needs no manager.
pub fn training(port: &Port, querier: &mut Result<Querier>) -> Check {
    let mut ask = || {
        let querier = querier.as_mut().map_err(|it| anyhow!("{it:#}"))?;
        let near = End::at(&Route::LOCAL, querier).context("its own end")?;
        let hop = Route::through(&[port.port]).expect("one hop is not too far");
        let far = End::at(&hop, querier).context("its far end")?;
        anyhow::Ok(judge_training(port, &near, &far))
    };
    ask().unwrap_or_else(|error| {
        skipped(format!(
            "{port}: cannot tell whether {} is the best for its link: {error:#}",
            port.rate
        ))
    })
}

fn judge_errors(port: &Port, before: u64, after: u64, time: Duration) -> Option<Check> {
    let rate = after.saturating_sub(before) as f64 / time.as_secs_f64();
    if rate > TOLERATED_ERRORS_A_SECOND {
        let finding = format!("{port}: its link has {rate:.0} symbol errors a second");
        return Some(warning(finding, REPLACE));
    }
    (after == u64::from(u16::MAX)).then(|| {
        skipped(format!(
            "{port}: its symbol error counter is full, and counts no more until it is reset"
        ))
    })
}

/// Only new errors count: the counter has no age, and pulling a cable adds to it.
pub fn errors(port: &Port) -> Option<Check> {
    let count = || port.counter("symbol_error");
    let start = Instant::now();
    let before = count().filter(|&it| it != 0)?;
    thread::sleep(Duration::from_secs(1));
    judge_errors(port, before, count()?, start.elapsed())
}

#[cfg(test)]
mod tests {
    use super::{super::check::Level, *};
    use zerocopy::FromZeros;

    /// A port that supports 1x and 4x, up to QDR, and is at 4x QDR.
    fn qdr() -> End {
        let mut port = PortInfo::new_zeroed();
        (port.width_supported, port.width_enabled, port.width_active) = (3, 3, 2);
        port.set_speed_supported(7);
        port.set_speed_enabled(7);
        port.set_speed_active(4);
        End {
            port,
            end_port: port,
        }
    }

    fn fdr() -> End {
        let mut end = qdr();
        end.end_port.capabilities.set(EXTENDED_SPEEDS);
        end.port.set_extended_speed_supported(1);
        end.port.set_extended_speed_enabled(1);
        end
    }

    fn is_degraded(near: End, far: End) -> bool {
        judge_training(&Port::default(), &near, &far).level == Level::Warning
    }

    #[test]
    fn a_link_is_measured_against_what_both_ends_enable() {
        let (mut narrow, mut slow, mut limited) = (qdr(), qdr(), qdr());
        narrow.port.width_active = 1;
        slow.port.set_speed_active(2);
        limited.port.width_enabled = 1;
        limited.port.set_speed_enabled(3);
        assert!(is_degraded(narrow, qdr()) && is_degraded(slow, qdr()));
        assert!(!is_degraded(narrow, limited) && !is_degraded(slow, limited));
    }

    #[test]
    fn the_code_of_2x_is_higher_than_that_of_4x_but_it_is_narrower() {
        let mut end = qdr();
        (end.port.width_supported, end.port.width_enabled) = (19, 19);
        assert!(!is_degraded(end, end));
        end.port.width_active = 16;
        assert!(is_degraded(end, end));
    }

    #[test]
    fn an_extended_speed_counts_only_if_both_ends_have_it() {
        let (mut trained, mut disabled, mut incapable) = (fdr(), fdr(), fdr());
        trained.port.set_extended_speed_active(1);
        disabled.port.set_extended_speed_enabled(NO_EXTENDED_SPEED);
        incapable.end_port.capabilities.set(0);
        assert!(is_degraded(fdr(), fdr()) && !is_degraded(trained, fdr()));
        for far in [qdr(), disabled, incapable] {
            assert!(!is_degraded(fdr(), far));
        }
    }

    #[test]
    fn only_errors_that_keep_coming_are_a_warning() {
        let judge = |before, after| {
            let check = judge_errors(&Port::default(), before, after, Duration::from_secs(1));
            check.map(|it| (it.level, it.skipped))
        };
        assert_eq!([judge(900, 901), judge(900, 0)], [None; 2]);
        assert_eq!(judge(900, 1000), Some((Level::Warning, false)));
        assert_eq!(judge(65535, 65535), Some((Level::Ok, true)));
    }
}
