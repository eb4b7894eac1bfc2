// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Reading attributes by directed route or by LID, one at a time.

use crate::{
    attribute::Attribute,
    smp::{method, Class, Common, Smp},
    Agent, Batch, Port, Route, UmadHeader,
};
use anyhow::{Context, Result};
use std::{
    error, fmt, io,
    time::{Duration, Instant},
};
use zerocopy::{FromBytes, IntoBytes};

#[derive(Debug)]
pub enum QueryError {
    /// Nothing is there, it is silent, or it wants another M_Key.
    NoAnswer,
    /// The node answered with this status.
    Refused(u16),
    Port(io::Error),
}

impl fmt::Display for QueryError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoAnswer => write!(f, "no answer"),
            Self::Refused(status) => write!(f, "refused with status {status:#06x}"),
            Self::Port(error) => write!(f, "the local port failed: {error}"),
        }
    }
}

impl error::Error for QueryError {}

/// It serves no requests, so it can run beside a subnet manager.
pub struct Querier {
    port: Port,
    directed_agent: u32,
    lid_routed_agent: u32,
    transaction: u32,
    batch: Batch,
    pub m_key: u64,
    /// For each try.
    pub timeout: Duration,
    /// The tries after the first.
    pub retries: u32,
}

impl Querier {
    pub fn new(mut port: Port) -> Result<Self> {
        let mut register = |class| {
            let agent = port.register(&Agent {
                class,
                class_version: Smp::CLASS_VERSION,
                methods: &[],
                rmpp: false,
            });
            agent.context("cannot register for subnet management packets")
        };
        Ok(Self {
            directed_agent: register(Class::DIRECTED_ROUTE)?,
            lid_routed_agent: register(Class::LID_ROUTED)?,
            port,
            transaction: 0,
            batch: Batch::default(),
            m_key: 0,
            timeout: Duration::from_secs(1),
            retries: 2,
        })
    }

    pub fn port(&self) -> &Port {
        &self.port
    }

    /// The modifier is a port's number for `PortInfo`, and otherwise mostly 0.
    pub fn get<A: Attribute>(&mut self, route: &Route, modifier: u32) -> Result<A, QueryError> {
        let request = Smp::directed(route, method::GET, A::ID, modifier);
        self.query(Batch::directed(self.directed_agent, 0), request)
    }

    /// The same, along the routes that a manager has set.
    pub fn get_by_lid<A: Attribute>(&mut self, lid: u16, modifier: u32) -> Result<A, QueryError> {
        let to = UmadHeader {
            id: self.lid_routed_agent,
            lid: lid.into(),
            ..UmadHeader::default()
        };
        self.query(to, Smp::lid_routed(method::GET, A::ID, modifier))
    }

    fn query<A: Attribute>(&mut self, to: UmadHeader, mut request: Smp) -> Result<A, QueryError> {
        request.m_key.set(self.m_key);
        for _ in 0..=self.retries {
            match self.ask(to, request).map_err(QueryError::Port)? {
                Some(answer) if answer.status() == 0 => return Ok(answer.value()),
                Some(answer) => return Err(QueryError::Refused(answer.status())),
                None => {}
            }
        }
        Err(QueryError::NoAnswer)
    }

    fn ask(&mut self, to: UmadHeader, mut request: Smp) -> io::Result<Option<Smp>> {
        self.transaction = self.transaction.wrapping_add(1);
        request.header.transaction.set(self.transaction.into());
        let timeout_ms = self.timeout.as_millis().clamp(1, 60_000) as u32;
        self.batch.clear();
        (self.batch).push(UmadHeader { timeout_ms, ..to }, request.as_bytes());
        let mut sent = Ok(());
        (self.port).send(&mut self.batch, |_, _, error| sent = Err(error));
        sent?;

        // The kernel reports a timeout, but not a send that failed in the adapter.
        let deadline = Instant::now() + Duration::from_millis(2 * u64::from(timeout_ms));
        while let Some(timeout) = deadline.checked_duration_since(Instant::now()) {
            self.port.receive(&mut self.batch, timeout)?;
            let is_ours = |mad| {
                Common::read_from_prefix(mad)
                    .is_ok_and(|(header, _)| header.transaction.get() as u32 == self.transaction)
            };
            if let Some((umad_header, mad)) = self.batch.iter().find(|(_, mad)| is_ours(mad)) {
                let answer = Smp::read_from_bytes(mad).ok();
                return Ok(answer.filter(|_| umad_header.status == 0));
            }
        }
        Ok(None)
    }
}
