// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The states of a sweep, and the signals that move it on.

/// Work that sends Sets and then waits for their answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Task {
    SetPkeyTables,
    SetSmUcastLid,
    SetSubnetUcastLids,
    SetUcastTables,
    SetMcastTables,
    SetLinkPorts,
    /// After the links have their VLs, since the tables may name no others.
    SetQosTables,
    SetArmed,
    SetActive,
    /// Multicast tables and alias GUIDs alone, after hosts have asked for changes.
    ProcessRequest,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Init,
    Idle,
    SweepLight,
    /// A light sweep has found a change, and its other answers are still to come.
    SweepLightWait,
    SweepHeavySelf,
    SweepHeavySubnet,
    Start(Task),
    Wait(Task),
    Done(Task),
    SubnetUp,
    Standby,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    Sweep,
    ChangeDetected,
    NoPendingTransactions,
    Done,
    DonePending,
    LightSweepFail,
    IdleTimeProcessRequest,
    MasterOrHigherSmDetected,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stepping {
    Continuous,
    TakeOne,
    Break,
}

impl Task {
    fn successor(self) -> State {
        State::Start(match self {
            Self::SetPkeyTables => Self::SetSmUcastLid,
            Self::SetSmUcastLid => Self::SetSubnetUcastLids,
            Self::SetSubnetUcastLids => Self::SetUcastTables,
            Self::SetUcastTables => Self::SetMcastTables,
            Self::SetMcastTables => Self::SetLinkPorts,
            Self::SetLinkPorts => Self::SetQosTables,
            Self::SetQosTables => Self::SetArmed,
            Self::SetArmed => Self::SetActive,
            Self::SetActive => return State::SubnetUp,
            Self::ProcessRequest => return State::Idle,
        })
    }
}

impl State {
    /// `None` if the signal means nothing in this state.
    pub fn after(self, signal: Signal) -> Option<Self> {
        use {Signal as On, State::*};
        Some(match (self, signal) {
            (Idle, On::MasterOrHigherSmDetected) => Standby,
            (Idle, On::Sweep) => SweepLight,
            (Idle, On::IdleTimeProcessRequest) => Start(Task::ProcessRequest),
            (SweepLight, On::NoPendingTransactions) => Idle,
            (SweepLight, On::ChangeDetected | On::LightSweepFail) => SweepLightWait,

            (Init | Standby, On::Sweep) | (SweepLightWait, On::NoPendingTransactions) => {
                SweepHeavySelf
            }
            (Idle | SweepHeavySubnet, On::ChangeDetected) => SweepHeavySelf,
            (SweepHeavySelf, On::NoPendingTransactions) => SweepHeavySubnet,
            // There is nothing to configure: the port has no link, or the subnet is not ours.
            (SweepHeavySelf | SweepHeavySubnet, On::Done) => Idle,
            (SweepHeavySubnet, On::NoPendingTransactions) => Start(Task::SetPkeyTables),

            (Start(task), On::DonePending) => Wait(task),
            (Start(task), On::Done) | (Wait(task), On::NoPendingTransactions) => Done(task),
            (Done(task), On::Done) => task.successor(),
            (SubnetUp, On::Done) => Idle,
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::{Signal::*, *};

    #[test]
    fn ports_are_armed_only_after_their_tables_are_written() {
        let discovery = [Sweep, NoPendingTransactions, NoPendingTransactions];
        let mut state = discovery
            .into_iter()
            .try_fold(State::Init, State::after)
            .unwrap();
        let mut tasks = Vec::new();
        while let State::Start(task) = state {
            tasks.push(task);
            let waiting = state.after(DonePending).unwrap();
            assert_eq!(waiting.after(Done), None);
            state = waiting
                .after(NoPendingTransactions)
                .unwrap()
                .after(Done)
                .unwrap();
        }
        use Task::*;
        assert_eq!(
            tasks,
            [
                SetPkeyTables,
                SetSmUcastLid,
                SetSubnetUcastLids,
                SetUcastTables,
                SetMcastTables,
                SetLinkPorts,
                SetQosTables,
                SetArmed,
                SetActive
            ]
        );
        assert_eq!(state, State::SubnetUp);
    }
}
