// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Storing received messages.

use crate::rds::payload::{Budget, Payload, Shortage, INLINE_SIZE, OVERHEAD};
use kernel::prelude::*;
use proto::rds::{reassembly::Fragment, FRAGMENT_SIZE, MAX_MESSAGE_SIZE};

/// Bytes whose period is prime, so that a misplaced fragment shows.
fn message(size: usize) -> Result<KVVec<u8>> {
    let mut bytes = KVVec::with_capacity(size, GFP_KERNEL)?;
    for at in 0..size {
        bytes.push((at % 251) as u8, GFP_KERNEL)?;
    }
    Ok(bytes)
}

fn fragment(message: &[u8], offset: usize) -> Fragment<'_> {
    let end = message.len().min(offset + FRAGMENT_SIZE);
    Fragment {
        total: message.len(),
        offset,
        payload: &message[offset..end],
        last: end == message.len(),
    }
}

#[kunit_tests(rust_ib_payload)]
mod tests {
    use super::*;

    #[test]
    fn every_size_comes_back_whole_and_is_refunded() -> Result {
        let budget = Budget::new();
        for size in [
            0,
            1,
            INLINE_SIZE,
            INLINE_SIZE + 1,
            4096,
            4097,
            8192,
            MAX_MESSAGE_SIZE,
        ] {
            let sent = message(size)?;
            let mut payload = Payload::new();
            for offset in (0..size.max(1)).step_by(FRAGMENT_SIZE) {
                assert_eq!(
                    payload.append(&fragment(&sent, offset), &budget, usize::MAX),
                    Ok(())
                );
            }
            assert!(payload.pieces().flatten().eq(sent.iter()));
            assert_eq!(
                budget.used(),
                OVERHEAD + if size > INLINE_SIZE { size } else { 0 }
            );
            payload.refund(&budget);
            assert_eq!(budget.used(), 0);
        }
        Ok(())
    }

    #[test]
    fn the_limit_holds_back_a_new_message_but_not_a_started_one() -> Result {
        let (budget, limit) = (Budget::new(), FRAGMENT_SIZE);
        let sent = message(2 * FRAGMENT_SIZE)?;
        let (mut started, mut new) = (Payload::new(), Payload::new());
        assert_eq!(started.append(&fragment(&sent, 0), &budget, limit), Ok(()));
        assert_eq!(
            new.append(&fragment(&sent, 0), &budget, limit),
            Err(Shortage::Limit)
        );
        assert_eq!(new.pieces().count(), 0);
        assert_eq!(
            started.append(&fragment(&sent, FRAGMENT_SIZE), &budget, limit),
            Ok(())
        );

        started.refund(&budget);
        assert_eq!(new.append(&fragment(&sent, 0), &budget, limit), Ok(()));
        Ok(())
    }
}
