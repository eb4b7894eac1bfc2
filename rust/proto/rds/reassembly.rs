// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Checking the frames of a connection, and placing them in their messages.

use super::framing::{Framing, CONGESTION_MAP_SIZE, FRAGMENT_SIZE};
use super::header::{Header, FLAG_CONGESTION_MAP};
use core::fmt;
use zerocopy::FromBytes;

/// Why a frame ends its connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Violation {
    /// The frame is shorter than a header.
    NoHeader,
    /// The header's checksum is wrong.
    Checksum,
    /// It acknowledges a message that this connection has not carried.
    AckOfUnsent,
    /// The payload is not the length that the header calls for.
    FragmentLength,
    /// It does not continue the unfinished message.
    Interleaved,
    /// Its sequence number is not above the last one.
    Sequence,
    /// It has a payload, but neither a source nor a destination port.
    NoPorts,
    /// It is a congestion map of the wrong size, or with a port.
    CongestionMap,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NoHeader => "shorter than a header",
            Self::Checksum => "wrong header checksum",
            Self::AckOfUnsent => "acknowledges a message that was not sent",
            Self::FragmentLength => "payload length differs from the header's",
            Self::Interleaved => "does not continue the unfinished message",
            Self::Sequence => "sequence number did not increase",
            Self::NoPorts => "payload without ports",
            Self::CongestionMap => "malformed congestion map",
        })
    }
}

/// A record that passed every check.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    /// Its own header.
    pub header: &'a Header,
    /// What it carries besides an acknowledgement.
    pub fragment: Option<Fragment<'a>>,
    /// What follows it in the frame.
    pub rest: &'a [u8],
}

/// A piece of a message or of a congestion map.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fragment<'a> {
    /// The whole message's length.
    pub total: usize,
    /// Where `payload` goes in the message.
    pub offset: usize,
    /// The bytes.
    pub payload: &'a [u8],
    /// Whether this piece completes the message.
    pub last: bool,
}

/// What all the fragments of a message have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Identity {
    sequence: u64,
    length: u32,
    ports: (u16, u16),
    is_map: bool,
}

impl Identity {
    #[inline]
    fn of(header: &Header) -> Self {
        Self {
            sequence: header.sequence.get(),
            length: header.length.get(),
            ports: (header.source_port.get(), header.destination_port.get()),
            is_map: header.has(FLAG_CONGESTION_MAP),
        }
    }
}

/// The receiving state of one connection, from its start.
///
/// Taking a record has two steps, so that a caller who cannot store one yet may come back to it.
#[derive(Clone, Debug, Default)]
pub struct Reassembler {
    framing: Framing,
    unfinished: Option<(Identity, usize)>,
    last_sequence: u64,
}

impl Reassembler {
    /// The state before the first frame.
    pub fn new(framing: Framing) -> Self {
        Self {
            framing,
            ..Self::default()
        }
    }

    /// Checks the record that `bytes` start with, which run to the end of a frame. `last_sent` is
    /// the last message sent on this connection.
    #[inline]
    pub fn inspect<'a>(&self, bytes: &'a [u8], last_sent: u64) -> Result<Record<'a>, Violation> {
        let (header, body) = Header::ref_from_prefix(bytes).map_err(|_| Violation::NoHeader)?;
        if !header.checksum_holds() {
            return Err(Violation::Checksum);
        }
        // Believing it would free messages that then could not be sent again.
        if header.ack.get() > last_sent {
            return Err(Violation::AckOfUnsent);
        }

        let identity = Identity::of(header);
        let total = identity.length as usize;
        let is_packed = self.framing == Framing::Packed;
        let is_bare = total == 0 && (is_packed || body.is_empty());
        if identity.ports == (0, 0) && !identity.is_map && is_bare {
            return Ok(Record {
                header,
                fragment: None,
                rest: body,
            });
        }

        let offset = match self.unfinished {
            Some((expected, offset)) if expected == identity => offset,
            Some(_) => return Err(Violation::Interleaved),
            None => self.check_start(&identity).map(|()| 0)?,
        };
        let remaining = total.saturating_sub(offset);
        let (payload, rest) = body.split_at_checked(remaining).unwrap_or((body, &[]));
        let fits = if is_packed {
            remaining == 0 || !payload.is_empty()
        } else {
            body.len() == remaining.min(FRAGMENT_SIZE)
        };
        if !fits {
            return Err(Violation::FragmentLength);
        }
        Ok(Record {
            header,
            rest,
            fragment: Some(Fragment {
                total,
                offset,
                payload,
                last: payload.len() == remaining,
            }),
        })
    }

    #[inline]
    fn check_start(&self, message: &Identity) -> Result<(), Violation> {
        let length = message.length as usize;
        if message.is_map {
            if length != CONGESTION_MAP_SIZE || message.ports != (0, 0) {
                return Err(Violation::CongestionMap);
            }
        } else if message.ports == (0, 0) {
            return Err(Violation::NoPorts);
        } else if message.sequence <= self.last_sequence {
            return Err(Violation::Sequence);
        }
        Ok(())
    }

    /// Moves past the record that [`Self::inspect`] last returned.
    #[inline]
    pub fn advance(&mut self, record: &Record<'_>) {
        let Some(fragment) = record.fragment else {
            return;
        };
        let identity = Identity::of(record.header);
        let received = fragment.offset.saturating_add(fragment.payload.len());
        self.unfinished = (!fragment.last).then_some((identity, received));
        if fragment.last && !identity.is_map {
            self.last_sequence = identity.sequence;
        }
    }

    /// The sender's generation, if `record` is a [`Header::greeting`] ahead of all messages.
    #[inline]
    pub fn greeting(&self, record: &Record<'_>) -> Option<u64> {
        let is_early = self.last_sequence == 0 && self.unfinished.is_none();
        let may_greet = self.framing == Framing::Packed && is_early && record.fragment.is_none();
        Some(record.header.sequence.get()).filter(|&generation| may_greet && generation != 0)
    }

    /// The last message that arrived whole, or 0. This is the acknowledgement to send.
    #[inline]
    pub fn last_sequence(&self) -> u64 {
        self.last_sequence
    }
}
