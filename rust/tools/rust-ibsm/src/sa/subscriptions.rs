// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Subscribing to events, and listing the subscriptions.

use super::{
    inform_info::{InformInfo, InformInfoRecord, Subscription},
    query::{Query, Refusal, SaStatus},
    Sa,
};
use std::net::Ipv6Addr;

/// A program that is killed leaves its own behind, so the oldest gives way.
const MOST_PER_PORT: usize = 64;

impl Sa<'_> {
    /// Or ends a subscription. Reports go to the QP that asks, whichever the template names.
    pub(super) fn subscribe(
        &mut self,
        asked: InformInfo,
        is_trusted: bool,
    ) -> Result<InformInfo, Refusal> {
        let invalid = |why| Err(SaStatus::Invalid.because(why));
        let port = self.requester.filter(|_| asked.subscribe <= 1);
        let guid = self.subnet[port.ok_or(SaStatus::Invalid)?].guid;
        let gid = Ipv6Addr::from(asked.gid);
        let is_about_a_port = !gid.is_unspecified() && !gid.is_multicast();
        let subject = self.owner_of_gid(&asked.gid).filter(|&it| self.may_see(it));
        if asked.subscribe == 1 && is_about_a_port && subject.is_none() {
            return invalid(format!("it shares no partition with a port {gid}"));
        } else if asked.is_about_keys() && !is_trusted {
            return invalid("traps of key violations need the SA key".into());
        }
        let [_, qpn @ ..] = self.address.qpn.to_bytes();
        let mut info = asked;
        info.qpn = qpn;
        let own = self.store.subscriptions.entry(guid).or_default();
        let earlier = own.iter().position(|it| it.info.is_same(&info));
        if asked.subscribe == 0 {
            own.remove(earlier.ok_or(SaStatus::Invalid)?);
            return Ok(asked);
        }
        if let Some(outdated) = earlier.or((own.len() == MOST_PER_PORT).then_some(0)) {
            own.remove(outdated);
        }
        own.push(Subscription {
            info,
            address: self.address,
            is_trusted,
            is_silent: false,
        });
        Ok(asked)
    }

    /// Only a trusted requester sees their QPs.
    pub(super) fn subscriptions(
        &self,
        query: Query<InformInfoRecord>,
        is_trusted: bool,
    ) -> impl Iterator<Item = InformInfoRecord> + '_ {
        let is_visible = |guid| {
            self.subnet
                .by_port_guid
                .get(guid)
                .is_some_and(|&it| self.may_see(it))
        };
        let subscribers = self
            .store
            .subscriptions
            .iter()
            .filter(move |it| is_visible(it.0));
        let records = subscribers.flat_map(move |(&guid, own)| {
            (0..)
                .zip(own)
                .map(move |(index, &Subscription { mut info, .. })| {
                    info.qpn = info.qpn.map(|it| it * u8::from(is_trusted));
                    InformInfoRecord {
                        subscriber: self.gid_of(guid),
                        index: u16::into(index),
                        reserved: [0; 6],
                        info,
                    }
                })
        });
        records.filter(move |it| query.matches(it, &[]))
    }
}
