// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! A request for an agent, from either ioctl, and why one is refused.

use super::{
    abi::{RegisterAgent, RegisterAgent2, MAX_AGENTS},
    head::Class,
    Qp,
};
use core::fmt;

const RMPP_VERSION: u8 = 1;
const LAST_CLASS_VERSION: u8 = 0x82;
const REPLIES_ONLY: Class = Class(0);

/// What an agent is to send on and receive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Registration {
    /// The queue pair.
    pub qp: Qp,
    /// The class of the requests that it receives. With 0 it receives only replies.
    pub class: Class,
    /// The version of that class.
    pub class_version: u8,
    /// A bit for each method that it receives.
    pub methods: u128,
    /// The vendor, in a class that needs one. It should have 24 bits.
    pub oui: u32,
    /// 1 if it uses RMPP, otherwise 0.
    pub rmpp_version: u8,
    /// Whether the process runs RMPP, and not the kernel.
    pub user_rmpp: bool,
}

/// Why there is no agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The queue pair's number is neither 0 nor 1.
    NotManagementQp(u32),
    /// The flags have a bit with no meaning.
    UnknownFlags(u32),
    /// The file has all the agents that it can.
    NoFreeId,
    /// The OUI has over 24 bits.
    WideOui,
    /// The port lacks the queue pair.
    PortLacks(Qp),
    /// The RMPP version is neither 0 nor 1.
    RmppVersion(u8),
    /// User RMPP was asked for without a class.
    UserRmppWithoutClass,
    /// The class, or its version, is beyond the MAD core's tables.
    UnknownClass,
    /// The class needs an OUI.
    NoOui,
    /// The class has no RMPP.
    NoRmppInClass,
    /// The class belongs on the other queue pair.
    WrongQp,
    /// Another agent on the port has one of the methods.
    Owned,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotManagementQp(number) => write!(f, "QP{number} is neither QP0 nor QP1"),
            Self::UnknownFlags(flags) => write!(f, "flags {flags:#x} are not all known"),
            Self::NoFreeId => write!(f, "the file already has {MAX_AGENTS} agents"),
            Self::WideOui => write!(f, "the OUI has more than 24 bits"),
            Self::PortLacks(Qp::Smi) => write!(f, "the port has no QP0; RoCE ports never do"),
            Self::PortLacks(Qp::Gsi) => write!(f, "the port has no QP1"),
            Self::RmppVersion(version) => write!(f, "RMPP version {version} is unknown"),
            Self::UserRmppWithoutClass => write!(f, "user RMPP needs a class"),
            Self::UnknownClass => write!(f, "the class or its version is out of range"),
            Self::NoOui => write!(f, "the class needs an OUI"),
            Self::NoRmppInClass => write!(f, "the class has no RMPP"),
            Self::WrongQp => write!(f, "the class belongs on the other QP"),
            Self::Owned => write!(f, "the class is already owned; is another manager running?"),
        }
    }
}

fn qp(number: u32) -> Result<Qp, Refusal> {
    match number {
        0 => Ok(Qp::Smi),
        1 => Ok(Qp::Gsi),
        _ => Err(Refusal::NotManagementQp(number)),
    }
}

impl TryFrom<RegisterAgent> for Registration {
    type Error = Refusal;

    fn try_from(request: RegisterAgent) -> Result<Self, Refusal> {
        let [high, middle, low] = request.oui;
        Ok(Self {
            qp: qp(request.qpn.into())?,
            class: Class(request.class),
            class_version: request.class_version,
            methods: u128::from_le_bytes(request.method_mask),
            oui: u32::from_be_bytes([0, high, middle, low]),
            rmpp_version: request.rmpp_version,
            user_rmpp: false,
        })
    }
}

impl TryFrom<RegisterAgent2> for Registration {
    type Error = Refusal;

    fn try_from(request: RegisterAgent2) -> Result<Self, Refusal> {
        let qp = qp(request.qpn)?;
        if request.flags & !RegisterAgent2::USER_RMPP != 0 {
            return Err(Refusal::UnknownFlags(request.flags));
        }
        Ok(Self {
            qp,
            class: Class(request.class),
            class_version: request.class_version,
            methods: u128::from_le_bytes(request.method_mask),
            oui: request.oui,
            rmpp_version: request.rmpp_version,
            user_rmpp: request.flags != 0,
        })
    }
}

impl Registration {
    /// Whether it asks for requests, and not only for replies.
    pub fn has_class(&self) -> bool {
        self.class != REPLIES_ONLY
    }

    /// The OUI as a MAD holds it.
    pub fn oui_bytes(&self) -> Result<[u8; 3], Refusal> {
        match self.oui.to_be_bytes() {
            [0, oui @ ..] => Ok(oui),
            _ => Err(Refusal::WideOui),
        }
    }

    /// Why the MAD core found this invalid. It has one errno for all of these.
    pub fn explain_invalid(&self) -> Refusal {
        if self.rmpp_version > RMPP_VERSION {
            Refusal::RmppVersion(self.rmpp_version)
        } else if !self.has_class() {
            Refusal::UserRmppWithoutClass
        } else if !self.class.is_known() || self.class_version > LAST_CLASS_VERSION {
            Refusal::UnknownClass
        } else if self.class.needs_oui() && self.oui == 0 {
            Refusal::NoOui
        } else if self.rmpp_version != 0 && !self.class.has_rmpp() {
            Refusal::NoRmppInClass
        } else if self.class.is_subnet_management() != (self.qp == Qp::Smi) {
            Refusal::WrongQp
        } else {
            Refusal::Owned
        }
    }
}
