// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Storing received messages.

use super::queues::Joined;
use crate::rds::payload::{Budget, Payload, BLOCK_SIZE, INLINE_SIZE, OVERHEAD};
use kernel::{page::PAGE_SIZE, prelude::*};
use proto::rds::MAX_MESSAGE_SIZE;

/// Bytes whose period is prime, so that a misplaced fragment shows.
fn message(size: usize) -> Result<KVVec<u8>> {
    let mut bytes = KVVec::with_capacity(size, GFP_KERNEL)?;
    for at in 0..size {
        bytes.push((at % 251) as u8, GFP_KERNEL)?;
    }
    Ok(bytes)
}

/// The bytes, and the number of pieces.
fn contents(payload: &Payload) -> Result<(KVVec<u8>, usize)> {
    let (mut bytes, mut pieces) = (KVVec::new(), 0);
    payload.read(|piece| {
        pieces += 1;
        Ok(bytes.extend_from_slice(piece, GFP_KERNEL)?)
    })?;
    Ok((bytes, pieces))
}

#[kunit_tests(rust_ib_payload)]
mod tests {
    use super::*;

    #[test]
    fn every_size_comes_back_whole_and_is_refunded() -> Result {
        let (budget, share) = (Budget::new(), Budget::new());
        let sizes = [
            0,
            1,
            INLINE_SIZE,
            INLINE_SIZE + 1,
            BLOCK_SIZE,
            BLOCK_SIZE + 1,
            MAX_MESSAGE_SIZE,
        ];
        for (size, fragment) in sizes
            .into_iter()
            .flat_map(|size| [(size, 101), (size, 32720)])
        {
            let sent = message(size)?;
            let mut payload = Payload::new(size);
            payload.charge([&budget, &share]);
            for piece in sent.chunks(fragment) {
                payload.append(piece)?;
            }
            let (bytes, pieces) = contents(&payload)?;
            assert!(bytes[..] == sent[..]);
            assert!(pieces <= size.div_ceil(BLOCK_SIZE));
            assert_eq!(
                budget.used(),
                OVERHEAD + if size > INLINE_SIZE { size } else { 0 }
            );
            assert_eq!(share.used(), budget.used());
            payload.refund([&budget, &share]);
            assert_eq!((budget.used(), share.used()), (0, 0));
        }
        Ok(())
    }

    #[test]
    fn a_message_is_charged_for_the_pages_that_it_keeps() -> Result {
        let mut joined = Joined::new(2 * PAGE_SIZE)?;
        joined.send(5, PAGE_SIZE + 1, true)?;
        let (budget, share) = (Budget::new(), Budget::new());
        let mut payload = Payload::new(PAGE_SIZE + 1);
        payload.charge([&budget, &share]);
        payload.keep(joined.borrow()?)?;
        payload.charge([&budget, &share]);
        assert_eq!(budget.used(), OVERHEAD + 2 * PAGE_SIZE);
        payload.refund([&budget, &share]);
        assert_eq!(budget.used(), 0);
        Ok(())
    }

    #[test]
    fn bytes_that_cannot_be_kept_are_copied() -> Result {
        let (sent, mut offers) = (message(2 * BLOCK_SIZE)?, 0);
        let mut payload = Payload::new(sent.len());
        for piece in sent.chunks(BLOCK_SIZE) {
            let refuse = || {
                offers += 1;
                None
            };
            assert!(!payload.keep_or_append(piece, refuse)?);
        }
        assert_eq!(offers, 2);
        assert!(contents(&payload)?.0[..] == sent[..]);
        Ok(())
    }

    #[test]
    fn a_message_takes_no_more_than_it_was_charged_for() -> Result {
        for size in [INLINE_SIZE, BLOCK_SIZE] {
            let (sent, mut payload) = (message(size + 1)?, Payload::new(size));
            assert!(payload.append(&sent).is_err());
            assert_eq!(contents(&payload)?.1, 0);
        }
        Ok(())
    }
}
