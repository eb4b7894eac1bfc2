// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! What the subnet was last seen to have, so that it outlives a port's reset and our own restart.

use crate::{group_spec::GroupSpec, parameters::Values, pkey_table::PKeyTable, subnet::Guid};
use anyhow::{ensure, Context, Result};
use serde::{Deserialize, Serialize};
use std::{
    collections::BTreeMap,
    fs,
    io::{self, Write},
    path::Path,
};

const VERSION: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Adopted {
    pub parameters: Values,
    /// By port GUID, with the ports that are away. It is empty on a subnet without partitions.
    pub pkeys: BTreeMap<Guid, PKeyTable>,
    /// The SL of each partition whose groups are known.
    pub levels: BTreeMap<u16, u8>,
    pub groups: Vec<GroupSpec>,
}

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    version: u32,
    subnet: T,
}

impl Adopted {
    /// Each port has its own, since a host's ports may be on different subnets.
    pub fn file_name(port: Guid) -> String {
        format!("rust-ibsm-{port:#018x}.json")
    }

    pub fn read(file: &Path) -> Result<Self> {
        let parse = || {
            let stored: Stored<Self> = match fs::read(file) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Self::default()),
                bytes => serde_json::from_slice(&bytes?)?,
            };
            ensure!(stored.version == VERSION, "it is from a later release");
            anyhow::Ok(stored.subnet)
        };
        parse().with_context(|| {
            let file = file.display();
            format!("cannot read {file}; remove it to adopt only what the subnet has now")
        })
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let stored = Stored {
            version: VERSION,
            subnet: self,
        };
        Ok(serde_json::to_writer(out, &stored)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::parameters::Parameter;

    #[test]
    fn version_1_opens_whole() {
        let text = r#"{"version":1,"subnet":{"parameters":{"lmc":2},"pkeys":{"9":[32767,0,32769]},
            "levels":{"1":3},"groups":[{"mgid":"ff12:401b:8001::ffff:ffff","mlid":49153,
            "pkey":32769,"qkey":2843,"mtu":5,"rate":3,"sl":3,"tclass":0,"flow_label":0,
            "hop_limit":0,"packet_life":18}]}}"#;
        let group = GroupSpec {
            mlid: 0xc001,
            mtu: 5,
            sl: 3,
            packet_life: Some(18),
            ..GroupSpec::broadcast(1)
        };
        let expected = Adopted {
            parameters: [(Parameter::Lmc, 2)].into(),
            pkeys: [(9, PKeyTable::from_iter([0x7fff, 0, 0x8001]))].into(),
            levels: [(1, 3)].into(),
            groups: vec![group],
        };
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, text).unwrap();
        assert_eq!(Adopted::read(file.path()).unwrap(), expected);
        let mut written = Vec::new();
        expected.write(&mut written).unwrap();
        assert_eq!(written, text.replace([' ', '\n'], "").as_bytes());
        for bad in [&text[..40], &text.replacen('1', "2", 1)] {
            fs::write(&file, bad).unwrap();
            assert!(Adopted::read(file.path()).is_err());
        }
    }
}
