// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The states of a sweep, and the signals that move it on.

/// Work that sends Sets and then waits for their answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Task {
    SetSmUcastLid,
    SetSubnetUcastLids,
    SetUcastTables,
    SetMcastTables,
    SetLinkPorts,
    SetArmed,
    SetActive,
    /// Multicast tables alone, after joins and leaves.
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
    MasterOrHigherSmDetected,
    /// The election has turned against it, and its last answers are still to come.
    LostNegotiation,
    Standby,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    Sweep,
    ChangeDetected,
    NoPendingTransactions,
    Done,
    DonePending,
    LostSmNegotiation,
    LightSweepFail,
    IdleTimeProcessRequest,
    MasterOrHigherSmDetected,
    ExitStandby,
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
            Self::SetSmUcastLid => Self::SetSubnetUcastLids,
            Self::SetSubnetUcastLids => Self::SetUcastTables,
            Self::SetUcastTables => Self::SetMcastTables,
            Self::SetMcastTables => Self::SetLinkPorts,
            Self::SetLinkPorts => Self::SetArmed,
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
            (LostNegotiation | Standby, On::LostSmNegotiation) => return None,
            (_, On::LostSmNegotiation) => LostNegotiation,
            (LostNegotiation, On::NoPendingTransactions) => Standby,
            (Standby, On::ExitStandby) => Init,

            (Idle, On::Sweep) => SweepLight,
            (Idle, On::IdleTimeProcessRequest) => Start(Task::ProcessRequest),
            (SweepLight, On::NoPendingTransactions) => Idle,
            (SweepLight, On::ChangeDetected | On::LightSweepFail) => SweepLightWait,

            (Init, On::Sweep) | (SweepLightWait, On::NoPendingTransactions) => SweepHeavySelf,
            (Idle | SweepHeavySubnet, On::ChangeDetected) => SweepHeavySelf,
            (SweepHeavySelf, On::NoPendingTransactions) => SweepHeavySubnet,
            // There is nothing to configure: the port has no link, or a handover is awaited.
            (SweepHeavySelf | SweepHeavySubnet, On::Done) => Idle,
            (SweepHeavySubnet, On::NoPendingTransactions) => Start(Task::SetSmUcastLid),
            (SweepHeavySubnet, On::MasterOrHigherSmDetected) => MasterOrHigherSmDetected,
            (MasterOrHigherSmDetected, On::Done) => Standby,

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
                SetSmUcastLid,
                SetSubnetUcastLids,
                SetUcastTables,
                SetMcastTables,
                SetLinkPorts,
                SetArmed,
                SetActive
            ]
        );
        assert_eq!(state, State::SubnetUp);
    }

    #[test]
    fn a_standby_does_not_sweep() {
        let lost = State::Wait(Task::SetArmed)
            .after(LostSmNegotiation)
            .unwrap();
        let standby = lost.after(NoPendingTransactions).unwrap();
        assert_eq!(
            [Sweep, ChangeDetected, ExitStandby].map(|it| standby.after(it)),
            [None, None, Some(State::Init)]
        );
    }
}
