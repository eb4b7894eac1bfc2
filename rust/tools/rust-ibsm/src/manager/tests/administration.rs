// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! What the SA has the manager read from, and write to, the model's nodes.

use super::*;

impl Bench {
    /// Asks from the passive host, and runs until all is done. Returns the answer's record.
    fn ask(&mut self, method: u8, attribute: u8, mask: u8, record: &[u8]) -> Vec<u8> {
        let mut query = [0; 256];
        (query[17], query[55]) = (attribute, mask);
        query[..4].copy_from_slice(&[1, 3, 2, method]);
        query[56..][..record.len()].copy_from_slice(record);
        let from = UmadHeader {
            lid: self.fabric[PASSIVE_HOST].info.lid,
            ..UmadHeader::default()
        };
        self.manager.receive(from, &query, self.now);
        let mut answers = Vec::new();
        loop {
            self.manager.advance(self.now);
            let sent = mem::take(&mut self.manager.out);
            for smp in sent.iter().flat_map(|it| Smp::read_from_bytes(it.1)) {
                match smp.header.class {
                    Class::ADMINISTRATION => answers.push(smp),
                    _ => {
                        let answer = self.answer(smp).unwrap();
                        self.manager
                            .receive(UmadHeader::default(), answer.as_bytes(), self.now);
                    }
                }
            }
            if sent.is_empty() {
                assert_eq!((answers.len(), answers[0].status()), (1, 0));
                return answers[0].as_bytes()[56..].into();
            }
        }
    }

    fn aliases(&self) -> [u64; 2] {
        [1, 2].map(|it| self.fabric[PASSIVE_HOST].guids[it].get())
    }
}

#[test]
fn aliases_outlast_a_takeover_reach_their_port_and_go_with_its_link() {
    let mut bench = taken_over("", None, "");
    bench.fabric[PASSIVE_HOST].guids[1].set(9);
    bench.sweep_cleanly().unwrap();
    let mut record = [0; 32];
    (record[1], record[31]) = (bench.fabric[PASSIVE_HOST].lid() as u8, 10);
    let answer = bench.ask(method::SET, 0x30, 0x43, &record);
    assert_eq!(
        ([answer[23], answer[31]], bench.aliases()),
        ([9, 10], [9, 10])
    );
    bench.sweep_cleanly().unwrap();
    assert_eq!(bench.aliases(), [9, 10]);

    for is_plugged in [false, true] {
        bench.fabric.set_plugged(PASSIVE_HOST, is_plugged);
        bench.sweep_cleanly().unwrap();
    }
    assert_eq!(
        (bench.aliases(), bench.manager.store.aliases.count()),
        ([0, 0], 0)
    );
}

#[test]
fn a_table_is_read_from_its_port_when_it_is_first_asked_for() {
    let mut bench = Bench::new("");
    bench.sweep_cleanly().unwrap();
    let mut table = [0; 64];
    table[..8].copy_from_slice(b"SL to VL");
    bench.fabric[PASSIVE_HOST]
        .vl_tables
        .insert((0x17, 0), table);
    let lid = bench.fabric[PASSIVE_HOST].lid().to_be_bytes();
    let before = bench.manager.smp_queue.sent;
    for _ in 0..2 {
        assert_eq!(bench.ask(method::GET, 0x13, 1, &lid)[8..16], table[..8]);
        assert_eq!(bench.manager.smp_queue.sent, before + 1);
    }
}

#[test]
fn a_light_sweep_notices_wrong_keys_that_no_trap_told_of() {
    let mut bench = Bench::new("--sweep-interval 1");
    bench.sweep_cleanly().unwrap();
    bench.fabric[PASSIVE_HOST].info.pkey_violations.set(3);
    for _ in 0..2 {
        bench.now += Duration::from_secs(1);
        bench.ask(method::GET, 1, 0, &[]);
        assert_eq!(bench.manager.history.key_violations, 1);
    }
}
