// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! A peer's notes and calls. Every proof holds, so that the input reaches what follows the check.

#![no_main]

use proto::rds::failover::{Failover, Partner, Path, Unproven};
use proto::rds::header::{Header, FLAG_NOTE};
use proto::rds::note::{Gid, Note, Port};

type Input<'a> = Vec<([u8; 8], &'a [u8], [u8; 2], u16)>;

fn gid(number: u8) -> Gid {
    u128::from(number).to_be_bytes()
}

libfuzzer_sys::fuzz_target!(|input: Input<'_>| {
    let ours = [Some(0), Some(1), None, None].map(|number| {
        number.map(|number| Port {
            gid: gid(number),
            lid: 1,
            mtu: 4,
            is_active: true,
            is_on_home_adapter: true,
        })
    });
    let (mut failover, mut partner) = (Failover::default(), Partner::new(|_, _| 0, [1; 16]));
    partner.set_ours(ours);
    failover.meet(&mut partner, Some(gid(2)), || [2; 16]);
    failover.connected([0, 2].map(gid), &partner);
    for (now, (fields, data, [near, far], lid)) in (0..).step_by(100).zip(input) {
        let mut header = Header::ack_only();
        (header.flags, header.sequence, header.extensions) = (FLAG_NOTE, fields.into(), gid(far));
        if let Some(note) = Note::of(&header) {
            assert_eq!(Note::of(&note.header()), Some(note));
            failover.hear(&mut partner, note);
        }
        let path = Path {
            gids: [near, far].map(gid),
            lids: [1, lid],
        };
        failover.note_answer(now, &mut partner, data, path);
        if let Some(call) = Unproven::of(data).and_then(|it| partner.open(&it, path)) {
            assert!(near < 2, "it came on a port that is not ours");
            failover.admit(now, &mut partner, &call, path);
            assert!(!failover.admit(now, &mut partner, &call, path), "a replay");
        }
        if let Some(spare) = failover.spare(&partner) {
            let ports = partner.ports(spare).unwrap();
            assert!(ports.iter().all(|it| it.is_active));
        }
    }
});
