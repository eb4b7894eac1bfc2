// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

use crate::{build, director};
use chassis::{
    survey::{survey, Fabric, Fault, Guid, Sight, Survey},
    End, Rate, System,
};
use std::convert::Infallible;

/// A chassis as it is really wired. A chip's GUID is its name's hash, so it says nothing of order.
struct Live(System);

fn guid(name: &str) -> Guid {
    name.bytes().fold(0, |sum: u64, it| {
        sum.wrapping_mul(0x9e37_79b9_7f4a_7c15)
            .wrapping_add(it.into())
    })
}

impl Fabric for Live {
    type Error = Infallible;

    fn look(&mut self, node: Guid, port: u8) -> Result<Option<Sight>, Infallible> {
        let chips = self.0.chips();
        let chip = chips.iter().find(|it| guid(&it.name) == node).unwrap();
        let link = chip.links().find(|it| it.0 == port);
        Ok(link.map(|(_, far, rate)| Sight {
            rate,
            far: Some((guid(&chips[far.chip].name), far.port)),
        }))
    }
}

/// Enters through port 1 of leaf3, without being told which leaf that is.
fn check(text: &str, configuration: &str) -> Survey {
    let entries = Vec::from_iter((0..4).map(|chip| End { chip, port: 1 }));
    let mut live = Live(build(text, configuration).unwrap());
    let found = survey(
        &build(&director(), "").unwrap(),
        &mut live,
        guid("SYS/leaf3/U1"),
        &entries,
    );
    let found = found.unwrap().unwrap();
    assert_eq!(found.entry.chip, 2);
    found
}

#[test]
fn a_whole_chassis_has_no_fault() {
    let found = check(&director(), "");
    assert_eq!((found.good_links, found.faults), (12, vec![]));
}

#[test]
fn two_swapped_links_at_the_entry_are_two_faults() {
    let swapped = director().replace(
        "S1 -10G-> spine1 L3\nS2 -10G-> spine2 L3",
        "S1 -10G-> spine2 L3\nS2 -10G-> spine1 L3",
    );
    let found = check(&swapped, "");
    let [Fault::Miswired(link, Ok(end)), Fault::Miswired(..)] = found.faults[..] else {
        panic!("{found:?}");
    };
    assert_eq!(
        (link.ends[1], end),
        (End { chip: 4, port: 3 }, End { chip: 5, port: 3 })
    );
}

#[test]
fn a_slow_link_a_cut_link_and_a_pulled_board_are_told_apart() {
    let worn = director()
        .replace("-10G-> spine2 L1", "-1x-10G-> spine2 L1")
        .replace("S3 -10G-> spine3 L2\n", "");
    let found = check(&worn, "leaf4=R");
    let [Fault::AbsentChip(3), Fault::Degraded(_, rate), Fault::Missing(cut), ..] =
        found.faults[..]
    else {
        panic!("{found:?}");
    };
    assert_eq!(
        (rate, cut.ends[0]),
        (
            Rate {
                link_width: 1,
                speed: 10_000
            },
            End { chip: 1, port: 5 }
        )
    );
    assert_eq!((found.faults.len(), found.good_links), (6, 7));
}
