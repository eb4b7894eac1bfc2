// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Any text is refused, or gives a system whose links and routes agree. A form feed ends the file,
//! and the configuration follows it.

#![no_main]

use chassis::{export::Graph, Definition};

libfuzzer_sys::fuzz_target!(|input: &str| {
    let (text, configuration) = input.split_once('\x0c').unwrap_or((input, ""));
    let definition = Definition::parse(text, "fuzz.ibnl".as_ref());
    let Ok(system) = definition.and_then(|it| it.build(configuration)) else {
        return;
    };
    for link in system.links().take(100) {
        let [near, far] = link.ends;
        let back = (far.port, near, link.rate);
        assert!(system.chips()[far.chip].links().any(|it| it == back));
        let mut routes = system.routes(near.chip, far.chip);
        assert!(near.chip == far.chip || routes.any(|it| it == [near.port]));
    }
    assert!(Graph(&system).to_string().ends_with("}\n"));
});
