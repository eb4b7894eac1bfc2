// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! What a reliable requester makes of responses and of silence: completion, or going back.

use std::time::Duration;

use super::engine::Engine;
use crate::hca::error::Syndrome;
use crate::layout::LOW_24;
use crate::packet::{Refusal, Response};

const RNR_RETRY_FOR_EVER: u8 = 7;
/// The encoded wait is a minimum, and the shortest ones would keep a host CPU spinning.
const MIN_RNR_WAIT: Duration = Duration::from_micros(300);

/// The code counts in tens of microseconds: 1, 2, 3, 4, 6, 8, 12 and so on. Zero is the longest.
fn rnr_wait(timer: u8) -> Duration {
    let tens = match timer {
        0 => 1 << 16,
        1 => 1,
        _ => (2 + u64::from(timer % 2)) << (timer / 2 - 1),
    };
    Duration::from_micros(10 * tens)
}

impl Engine<'_> {
    pub fn take_response(&mut self, wire_psn: u32, response: Response, payload: &[u8]) {
        let requester = &self.qp.requester;
        let ahead = LOW_24.get(wire_psn.wrapping_sub(requester.unacknowledged_psn as u32));
        let psn = requester.unacknowledged_psn + u64::from(ahead);
        if psn >= requester.unsent_psn {
            return;
        }
        // Every response vouches for the packets before it, but cannot stand in for lost data.
        let vouched = psn + u64::from(matches!(response, Response::Ack));
        let mut covered = requester
            .queue
            .iter()
            .take_while(|work| work.first_psn < vouched);
        let missing = covered
            .find(|work| work.wqe.awaits_data())
            .map(|work| work.first_psn.max(requester.unacknowledged_psn));
        if let Some(missing) = missing.filter(|&missing| missing < vouched) {
            self.acknowledge(missing);
            // The responses that were already on their way would use up all the retries.
            if self.qp.requester.retries == 0 {
                self.retry("a response was lost");
            }
            return;
        }
        self.acknowledge(vouched);
        match response {
            Response::Ack => {}
            Response::Data => self.take_data(psn, payload),
            Response::NotReady { timer } => self.wait_for_receiver(timer),
            Response::OutOfSequence => {
                self.chip.counters.sequence_naks_received += 1;
                self.retry("a packet was lost");
            }
            Response::Refused(refusal) => {
                let syndrome = match refusal {
                    Refusal::InvalidRequest => Syndrome::RemoteInvalidRequest,
                    Refusal::Access => Syndrome::RemoteAccess,
                    Refusal::Operation => Syndrome::RemoteOperation,
                };
                self.fail_oldest(&syndrome.because("the responder refused it"));
            }
        }
    }

    fn take_data(&mut self, psn: u64, payload: &[u8]) {
        let Some(work) = self.qp.requester.queue.front() else {
            return;
        };
        let mtu = self.qp.context.mtu();
        let offset = (psn - work.first_psn) as usize * mtu;
        let outcome = if work.wqe.awaits_data()
            && payload.len() == mtu.min(work.wqe.data.length() - offset)
        {
            work.wqe
                .data
                .scatter(&self.chip.memory, self.qp.context.domain(), offset, payload)
        } else {
            Err(Syndrome::BadResponse.because("the data do not match the request"))
        };
        match outcome {
            Ok(()) => self.acknowledge(psn + 1),
            Err(error) => self.fail_oldest(&error),
        }
    }

    /// Completes the requests whose packets all come before `psn`.
    pub fn acknowledge(&mut self, psn: u64) {
        let requester = &mut self.qp.requester;
        if psn <= requester.unacknowledged_psn {
            return;
        }
        requester.unacknowledged_psn = psn;
        requester.next_psn = requester.next_psn.max(psn);
        requester.retries = 0;
        requester.rnr_retries = 0;
        while self
            .qp
            .requester
            .queue
            .front()
            .is_some_and(|work| work.first_psn < psn && work.end_psn <= psn)
        {
            self.complete_oldest();
        }
        self.restart_timeout();
    }

    pub fn restart_timeout(&mut self) {
        let requester = &mut self.qp.requester;
        let timeout = self
            .qp
            .context
            .ack_timeout()
            .filter(|_| requester.unacknowledged_psn < requester.next_psn);
        requester.timeout_at = timeout.map(|timeout| self.chip.now + timeout);
    }

    pub fn retry(&mut self, cause: &str) {
        if self.qp.requester.retries >= self.qp.context.retries() {
            return self.fail_oldest(&Syndrome::RetriesExceeded.because(cause));
        }
        self.qp.requester.retries += 1;
        self.go_back();
    }

    fn wait_for_receiver(&mut self, timer: u8) {
        self.chip.counters.rnr_naks_received += 1;
        let (requester, limit) = (&mut self.qp.requester, self.qp.context.rnr_retries());
        if limit != RNR_RETRY_FOR_EVER {
            if requester.rnr_retries >= limit {
                return self.fail_oldest(
                    &Syndrome::RnrRetriesExceeded.because("the responder has no receive posted"),
                );
            }
            requester.rnr_retries += 1;
        }
        requester.retries = 0;
        requester.resume_at = Some(self.chip.now + rnr_wait(timer).max(MIN_RNR_WAIT));
        self.go_back();
    }

    fn go_back(&mut self) {
        let requester = &mut self.qp.requester;
        requester.cursor = 0;
        requester.next_psn = requester.unacknowledged_psn;
        requester.timeout_at = None;
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn rnr_timers_follow_the_infiniband_encoding() {
        let waits = [0, 1, 2, 3, 5, 10, 13, 31].map(|timer| super::rnr_wait(timer).as_micros());
        assert_eq!(waits, [655_360, 10, 20, 30, 60, 320, 960, 491_520]);
    }
}
