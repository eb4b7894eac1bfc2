// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Credit flow control: a frame is sent only when the peer has a buffer for it.
//!
//! A side that offered credits in its connect data grants more in its headers. It obeys the peer's
//! only if the peer offered some too. `rds_rdma` obeys without offering.

/// The fewest buffers with which credits are offered. With fewer, grants would answer grants.
pub const FEWEST_BUFFERS: u32 = 16;

/// So many buffers are worth a frame of their own.
const WORTH_A_FRAME: u64 = 8;

/// The credits of one connection, in both directions.
#[derive(Clone, Debug, Default)]
pub struct Credits {
    /// The frames that may be sent, if there is a limit.
    available: Option<u32>,
    /// The buffers that the peer has been told of, if it is told.
    granted: Option<u64>,
    /// Those that it has yet to be told of.
    pending: u64,
}

impl Credits {
    /// The state after both sides have made their offers.
    pub fn new(ours: u32, theirs: u32) -> Self {
        Self {
            available: (ours != 0 && theirs != 0).then_some(theirs),
            granted: (ours != 0).then_some(ours.into()),
            pending: 0,
        }
    }

    /// Notes how many receive buffers have been posted in all, and a grant from the peer.
    #[inline]
    pub fn update(&mut self, posted: u64, received: u32) {
        if let Some(granted) = self.granted {
            self.pending = posted.saturating_sub(granted);
            self.available = self.available.map(|have| have.saturating_add(received));
        }
    }

    /// Whether a frame may go. The last credit is kept for one with a grant, or both sides could
    /// be left without.
    #[inline]
    pub fn allow_frame(&self) -> bool {
        match self.available {
            None | Some(2..) => true,
            Some(1) => self.pending != 0,
            Some(0) => false,
        }
    }

    /// Whether frames are counted or grant credits, so that no two can have the same header.
    #[inline]
    pub fn are_used(&self) -> bool {
        self.granted.is_some()
    }

    /// Whether to send a frame just for its grant.
    #[inline]
    pub fn grant_is_due(&self) -> bool {
        self.pending >= WORTH_A_FRAME
    }

    /// Pays for a frame, and returns the grant for its header.
    #[inline]
    pub fn spend(&mut self) -> u8 {
        let Some(granted) = &mut self.granted else {
            return 0;
        };
        self.available = self.available.map(|have| have.saturating_sub(1));
        let grant = u8::try_from(self.pending).unwrap_or(u8::MAX);
        self.pending = self.pending.saturating_sub(grant.into());
        *granted = granted.saturating_add(grant.into());
        grant
    }
}
