// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

use crate::{build, director};
use chassis::{ChipId, Kind, System};
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

const CHIPS: usize = 6;

/// Tries every walk of a length.
fn walks(system: &System, from: ChipId, to: ChipId, hops: usize) -> Vec<Vec<u8>> {
    if hops == 0 {
        return Vec::from_iter((from == to).then(Vec::new));
    }
    let chips = system.chips();
    let steps = chips[from]
        .links()
        .filter(|it| hops == 1 || chips[it.1.chip].kind == Kind::Switch);
    let rests = |(port, far, _): (u8, chassis::End, _)| {
        walks(system, far.chip, to, hops - 1)
            .into_iter()
            .map(move |rest| [vec![port], rest].concat())
    };
    steps.flat_map(rests).collect()
}

fn graph(links: &[(usize, usize)]) -> String {
    let (mut used, mut lines) = ([0; CHIPS], vec![String::new(); CHIPS]);
    for &(near, far) in links {
        used[near] += 1;
        let port = used[near];
        used[far] += 1;
        lines[near] += &format!("{port} -> U{far} {}\n", used[far]);
    }
    let chip = |(at, lines)| {
        format!(
            "NODE {} 30 c U{at}\n{lines}",
            if at < 2 { "CA" } else { "SW" }
        )
    };
    lines
        .iter()
        .enumerate()
        .map(chip)
        .fold("TOPSYSTEM T\n".into(), |text, chip| text + &chip)
}

fn config() -> ProptestConfig {
    let mut config = ProptestConfig {
        failure_persistence: None,
        ..Default::default()
    };
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(1);
    }
    config
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn the_routes_are_all_the_shortest_walks_in_order(
        links in vec((0..CHIPS, 0..CHIPS), 0..12), from in 0..CHIPS, to in 0..CHIPS
    ) {
        let system = build(&graph(&links), "").unwrap();
        prop_assert_eq!(system.links().count(), links.len());
        let mut by_length = (0..CHIPS).map(|hops| walks(&system, from, to, hops));
        let shortest = by_length.find(|it| !it.is_empty());
        prop_assert_eq!(Vec::from_iter(system.routes(from, to)), shortest.unwrap_or_default());
    }

    #[test]
    fn a_damaged_file_gives_a_sound_system_or_a_place_in_it(
        edits in vec((any::<prop::sample::Index>(), "[ -~\n\té]{0,3}"), 1..4)
    ) {
        let mut letters: Vec<String> = director().chars().map(String::from).collect();
        for (place, new) in edits {
            *place.get_mut(&mut letters) = new;
        }
        let text = letters.concat();
        match build(&text, "") {
            Ok(system) => for link in system.links() {
                let [near, far] = link.ends;
                let mut back = system.chips()[far.chip].links();
                prop_assert!(back.any(|it| it == (far.port, near, link.rate)));
            },
            Err(error) => {
                let at = error.position.unwrap();
                let line = text.lines().nth(at.line - 1).unwrap();
                prop_assert!(at.column <= line.chars().count() + 1);
            }
        }
    }
}
