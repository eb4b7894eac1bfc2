// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The library through its public interface.

mod language;
mod properties;
mod survey;

use chassis::{Definition, Error, System};

fn build(text: &str, configuration: &str) -> Result<System, Error> {
    Definition::parse(text, "test.ibnl".as_ref())?.build(configuration)
}

/// Four leaves with two panel ports each, and three spines.
fn director() -> String {
    let mut text = String::from("SYSTEM LEAF,LEAF:4x\nNODE SW 5 chip U1\n1 -> P1\n2 -> P2\n");
    text += "3 -> S1\n4 -> S2\n5 -> S3\n";
    text += "SYSTEM LEAF:12x\nNODE SW 5 chip U1\n1 -12x-> P1\n3 -> S1\n";
    text += "SYSTEM SPINE\nNODE SW 4 chip U1\n1 -> L1\n2 -> L2\n3 -> L3\n4 -> L4\n";
    text += "TOPSYSTEM Director, D8\nleaf1/U1=isChaBma\nspine1/U1=rack=7\n";
    for leaf in 1..=4 {
        text += &format!("SUBSYSTEM LEAF leaf{leaf}\nP1 -> L{leaf}/P1\nP2 -> L{leaf}/P2\n");
        for spine in 1..=3 {
            text += &format!("S{spine} -10G-> spine{spine} L{leaf}\n");
        }
    }
    text + "SUBSYSTEM SPINE spine1\nSUBSYSTEM SPINE spine2\nSUBSYSTEM SPINE spine3\n"
}
