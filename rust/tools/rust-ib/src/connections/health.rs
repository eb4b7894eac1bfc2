// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! What rust_ib has counted and remembered of a connection.

use crate::netlink::Attributes;
use proto::rds::netlink::{Conn, Event as Attribute};
use serde::{Serialize, Serializer};
use std::time::{Duration, SystemTime};

pub fn seconds(milliseconds: u64) -> f64 {
    milliseconds as f64 / 1e3
}

/// A reset, or a failed attempt to connect.
#[derive(Serialize)]
pub struct Event {
    /// Since 1970.
    #[serde(serialize_with = "rfc3339")]
    pub time: Duration,
    pub cause: String,
    /// Until it was up again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outage_seconds: Option<f64>,
}

fn rfc3339<S: Serializer>(time: &Duration, to: S) -> Result<S::Ok, S::Error> {
    to.collect_str(&humantime::format_rfc3339_millis(
        SystemTime::UNIX_EPOCH + *time,
    ))
}

impl Event {
    fn parse(from: Attributes) -> Option<Self> {
        Some(Self {
            time: Duration::from_millis(from.uint(Attribute::Time as u16)?),
            cause: from.string(Attribute::Cause as u16)?,
            outage_seconds: from.uint(Attribute::Outage as u16).map(seconds),
        })
    }
}

#[derive(Serialize)]
pub struct Health {
    #[serde(skip)]
    pub id: u64,
    pub age_seconds: Option<f64>,
    pub parked: bool,
    pub tx_messages: u64,
    pub tx_bytes: u64,
    pub rx_messages: u64,
    pub rx_bytes: u64,
    pub rdma_write_bytes: u64,
    pub rdma_read_bytes: u64,
    pub resends: u64,
    pub resets: u64,
    pub failed_attempts: u64,
    /// The newest is first.
    pub recent_resets: Vec<Event>,
    pub last_failure: Option<Event>,
    #[serde(skip)]
    pub is_reset_pending: bool,
}

impl Health {
    pub fn parse(from: &Attributes) -> Option<Self> {
        let number = |kind: Conn| from.uint(kind as u16);
        let events = |kind: Conn| from.nests(kind as u16).filter_map(Event::parse);
        Some(Self {
            id: number(Conn::Id)?,
            age_seconds: number(Conn::Age).map(seconds),
            parked: from.has(Conn::Parked as u16),
            tx_messages: number(Conn::TxMessages)?,
            tx_bytes: number(Conn::TxBytes)?,
            rx_messages: number(Conn::RxMessages)?,
            rx_bytes: number(Conn::RxBytes)?,
            rdma_write_bytes: number(Conn::RdmaWriteBytes)?,
            rdma_read_bytes: number(Conn::RdmaReadBytes)?,
            resends: number(Conn::Resends)?,
            resets: number(Conn::Resets)?,
            failed_attempts: number(Conn::Failures)?,
            recent_resets: events(Conn::RecentReset).collect(),
            last_failure: events(Conn::LastFailure).next(),
            is_reset_pending: from.has(Conn::ResetPending as u16),
        })
    }
}
