// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Which of a subnet's managers is its master.

use crate::attributes::SmInfo;
use mad_port::Route;
use std::{cmp::Reverse, fmt};

/// With their codes in `SMInfo`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    NotActive = 0,
    Discovering = 1,
    Standby = 2,
    Master = 3,
}

/// The first five are what another manager can ask for, with their modifiers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    Handover = 1,
    Acknowledge = 2,
    Disable = 3,
    Standby = 4,
    Discover = 5,
    DiscoveryCompleted,
    MasterOrHigherSmDetected,
    PollingTimeout,
    HandoverSent,
    WaitForHandover,
    /// It has been handed a subnet that it would harm.
    Obstructed,
}

impl Signal {
    pub fn of_modifier(modifier: u32) -> Option<Self> {
        let requests = [
            Self::Handover,
            Self::Acknowledge,
            Self::Disable,
            Self::Standby,
            Self::Discover,
        ];
        requests.into_iter().find(|&it| it as u32 == modifier)
    }
}

impl State {
    /// `None` if the signal is out of place.
    pub fn after(self, signal: Signal) -> Option<Self> {
        use {Signal as On, State::*};
        Some(match (self, signal) {
            (Discovering, On::DiscoveryCompleted) => Master,
            (Discovering, On::MasterOrHigherSmDetected) => Standby,
            // OpenSM does not wait for its successor to stand by, and steps down whatever the
            // answer.
            (Discovering, On::Handover) => Discovering,
            (Standby, On::PollingTimeout | On::Discover) | (Master, On::Obstructed) => Discovering,
            (Standby, On::Disable) => NotActive,
            (Standby, On::Acknowledge) | (NotActive, On::Standby) => Standby,
            (Standby | Master, On::Handover) => Master,
            (Master, On::DiscoveryCompleted | On::WaitForHandover) => Master,
            (Master, On::HandoverSent) => Standby,
            _ => return None,
        })
    }

    pub fn name(code: u8) -> &'static str {
        let names = ["not active", "discovering", "standby", "master"];
        names.get(usize::from(code)).unwrap_or(&"unknown")
    }
}

/// Another manager.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RemoteSm {
    pub info: SmInfo,
    pub route: Route,
}

fn rank(info: &SmInfo) -> impl Ord {
    (info.priority(), Reverse(info.guid.get()))
}

impl fmt::Display for RemoteSm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (guid, priority) = (self.info.guid.get(), self.info.priority());
        write!(f, "the manager {guid:#018x} with priority {priority}")
    }
}

impl RemoteSm {
    pub fn is(&self, state: State) -> bool {
        self.info.state() == state as u8
    }

    pub fn outranks(&self, own: &SmInfo) -> bool {
        rank(&self.info) > rank(own)
    }

    /// Whether it is master, or will be before us.
    pub fn goes_before(&self, own: &SmInfo) -> bool {
        self.is(State::Master) || (self.outranks(own) && !self.is(State::NotActive))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    BeMaster,
    StandBy(RemoteSm),
    HandOver(RemoteSm),
    /// Two subnets have been joined, and the other master must give way.
    AwaitHandover(RemoteSm),
}

/// What to do after a discovery.
pub fn verdict(own: &SmInfo, remote_sms: &[RemoteSm]) -> Verdict {
    let best = |fits: &dyn Fn(&RemoteSm) -> bool| {
        remote_sms
            .iter()
            .copied()
            .filter(fits)
            .max_by_key(|it| rank(&it.info))
    };
    let master = best(&|it| it.is(State::Master));
    if own.state() != State::Master as u8 {
        return master
            .or(best(&|it| it.goes_before(own)))
            .map_or(Verdict::BeMaster, Verdict::StandBy);
    }
    // One that is still discovering will find us, and stand by first.
    let successor = best(&|it| it.outranks(own) && (it.is(State::Master) || it.is(State::Standby)));
    (successor
        .map(Verdict::HandOver)
        .or(master.map(Verdict::AwaitHandover)))
    .unwrap_or(Verdict::BeMaster)
}

#[cfg(test)]
mod tests {
    use super::{State::*, Verdict::*, *};
    use zerocopy::FromZeros;

    fn manager(guid: u64, priority: u8, state: State) -> RemoteSm {
        let mut info = SmInfo::new_zeroed();
        info.guid.set(guid);
        info.set_priority(priority);
        info.set_state(state as u8);
        RemoteSm {
            info,
            route: Route::LOCAL,
        }
    }

    #[test]
    fn priority_decides_and_then_the_lower_guid() {
        type Outcome = fn(RemoteSm) -> Verdict;
        let cases: [(State, RemoteSm, Outcome); 9] = [
            (Discovering, manager(9, 0, Master), StandBy),
            (Discovering, manager(9, 6, Discovering), StandBy),
            (Discovering, manager(1, 5, Standby), StandBy),
            (Discovering, manager(9, 5, Standby), |_| BeMaster),
            (Discovering, manager(1, 15, NotActive), |_| BeMaster),
            (Master, manager(9, 6, Standby), HandOver),
            (Master, manager(9, 6, Discovering), |_| BeMaster),
            (Master, manager(1, 5, Master), HandOver),
            (Master, manager(1, 4, Master), AwaitHandover),
        ];
        for (state, remote_sm, outcome) in cases {
            assert_eq!(
                verdict(&manager(5, 5, state).info, &[remote_sm]),
                outcome(remote_sm)
            );
        }
    }

    #[test]
    fn a_master_cannot_be_told_to_stand_by() {
        let outcomes =
            |state: State| [1, 2, 3, 4, 5, 6].map(|it| state.after(Signal::of_modifier(it)?));
        assert_eq!(
            outcomes(Master),
            [Some(Master), None, None, None, None, None]
        );
        assert_eq!(
            outcomes(Standby),
            [
                Some(Master),
                Some(Standby),
                Some(NotActive),
                None,
                Some(Discovering),
                None
            ]
        );
    }
}
