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
    /// The frame's pages are not those that its records claim.
    Pages,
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
            Self::Pages => "pages differ from those that the headers claim",
        })
    }
}

/// What is left of a frame.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Unread<'a> {
    /// The pages that no record has claimed.
    pub pages: &'a [u8],
    /// The bytes from the next header on.
    pub records: &'a [u8],
}

impl Unread<'_> {
    /// Fails if it has pages that no record is left to claim.
    #[inline(always)]
    fn checked(self) -> Result<Self, Violation> {
        match self.records.is_empty() && !self.pages.is_empty() {
            true => Err(Violation::Pages),
            false => Ok(self),
        }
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
    pub rest: Unread<'a>,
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

    /// The whole of a frame that came with this `immediate` data.
    #[inline]
    pub fn split<'a>(&self, bytes: &'a [u8], immediate: u32) -> Result<Unread<'a>, Violation> {
        let length = match self.framing {
            Framing::Paged => (immediate as usize).saturating_mul(FRAGMENT_SIZE),
            Framing::Single | Framing::Packed => 0,
        };
        let (pages, records) = bytes.split_at_checked(length).ok_or(Violation::Pages)?;
        Ok(Unread { pages, records })
    }

    /// Checks the next record of a frame. `last_sent` is the last message sent on this connection.
    #[inline(always)]
    pub fn inspect<'a>(
        &self,
        Unread { pages, records }: Unread<'a>,
        last_sent: u64,
    ) -> Result<Record<'a>, Violation> {
        let (header, body) = Header::ref_from_prefix(records).map_err(|_| Violation::NoHeader)?;
        if !header.checksum_holds() {
            return Err(Violation::Checksum);
        }
        // Believing it would free messages that then could not be sent again.
        if header.ack.get() > last_sent {
            return Err(Violation::AckOfUnsent);
        }

        let identity = Identity::of(header);
        let total = identity.length as usize;
        let is_packed = self.framing.packs();
        let claimed = match self.framing {
            Framing::Paged => usize::from(header.pages).saturating_mul(FRAGMENT_SIZE),
            Framing::Single | Framing::Packed => 0,
        };
        let is_bare = total == 0 && claimed == 0 && (is_packed || body.is_empty());
        if identity.ports == (0, 0) && !identity.is_map && is_bare {
            return Ok(Record {
                header,
                fragment: None,
                rest: Unread {
                    pages,
                    records: body,
                }
                .checked()?,
            });
        }

        let offset = match self.unfinished {
            Some((expected, offset)) if expected == identity => offset,
            Some(_) => return Err(Violation::Interleaved),
            None => self.check_start(&identity).map(|()| 0)?,
        };
        let remaining = total.saturating_sub(offset);
        let (payload, rest) = if claimed == 0 {
            let (payload, records) = body.split_at_checked(remaining).unwrap_or((body, &[]));
            (payload, Unread { pages, records })
        } else {
            let split = pages.split_at_checked(claimed);
            let (payload, pages) = split
                .filter(|_| claimed <= remaining)
                .ok_or(Violation::Pages)?;
            (
                payload,
                Unread {
                    pages,
                    records: body,
                },
            )
        };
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
            rest: rest.checked()?,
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
        let may_greet = self.framing.packs() && is_early && record.fragment.is_none();
        Some(record.header.sequence.get()).filter(|&generation| may_greet && generation != 0)
    }

    /// The last message that arrived whole, or 0. This is the acknowledgement to send.
    #[inline]
    pub fn last_sequence(&self) -> u64 {
        self.last_sequence
    }
}
