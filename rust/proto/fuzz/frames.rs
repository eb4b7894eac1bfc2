// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! A connection's frames, through reassembly, acknowledgement and credits.

#![no_main]

use proto::rds::{ack::Requests, credit::Credits, reassembly::Reassembler, Framing};

type Input<'a> = (u8, u64, u32, Vec<(u8, &'a [u8], u16)>);

libfuzzer_sys::fuzz_target!(|input: Input<'_>| {
    let (framing, last_sent, credit, frames) = input;
    let framing = [Framing::Single, Framing::Packed, Framing::Paged][usize::from(framing) % 3];
    let mut reassembler = Reassembler::new(framing);
    let (mut requests, mut credits) = (Requests::default(), Credits::new(16, credit));
    let mut received = 0;
    for (pages, start, zeros) in frames {
        // Short inputs can thus make full fragments.
        let lead = vec![0; usize::from(pages % 4) * 4096];
        let frame = [&lead, start, &vec![0; usize::from(zeros) % 8200]].concat();
        let Ok(mut unread) = reassembler.split(&frame, u32::from(pages % 4 + pages / 128)) else {
            return;
        };
        loop {
            let Ok(record) = reassembler.inspect(unread, last_sent) else {
                return;
            };
            assert!(record.rest.records.len() < unread.records.len());
            assert!(record.header.ack.get() <= last_sent);
            assert!(framing.packs() || record.rest.records.is_empty());
            assert_ne!(reassembler.greeting(&record), Some(0));
            if let Some(piece) = record.fragment {
                assert_eq!(piece.offset, received);
                received += piece.payload.len();
                assert!(received <= piece.total);
                assert_eq!(piece.last, received == piece.total);
                if piece.last {
                    received = 0;
                    requests.note(record.header);
                }
            }
            credits.update(16, record.header.credit.into());
            assert_eq!(credits.spend(), 0, "no buffer was posted");

            let before = reassembler.last_sequence();
            reassembler.advance(&record);
            assert!(reassembler.last_sequence() >= before);
            unread = record.rest;
            if unread.records.is_empty() {
                assert!(unread.pages.is_empty());
                break;
            }
        }
    }
});
