// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Talking to the module's generic netlink family.

mod attributes;

pub use attributes::Attributes;

use attributes::Request;
use netlink_packet_core::{
    DefaultNla, NetlinkMessage, NetlinkPayload, NLM_F_ACK, NLM_F_DUMP, NLM_F_REQUEST,
};
use netlink_packet_generic::{
    constants::{CTRL_ATTR_FAMILY_ID, CTRL_ATTR_FAMILY_NAME, CTRL_CMD_GETFAMILY, GENL_ID_CTRL},
    GenlMessage,
};
use netlink_sys::{protocols::NETLINK_GENERIC, Socket};
use proto::rds::netlink::{Command, Conn, FAMILY};
use std::io;

pub struct Family {
    socket: Socket,
    id: u16,
}

fn exchange(socket: &Socket, request: Request, flags: u16) -> io::Result<Vec<Attributes>> {
    let mut message = NetlinkMessage::from(GenlMessage::from_payload(request));
    message.header.flags = NLM_F_REQUEST | flags;
    message.finalize();
    let mut bytes = vec![0; message.buffer_len()];
    message.serialize(&mut bytes);
    socket.send(&bytes, 0)?;

    let mut replies = Vec::new();
    loop {
        let (bytes, _) = socket.recv_from_full()?;
        let mut rest = bytes.as_slice();
        while !rest.is_empty() {
            let reply = NetlinkMessage::<GenlMessage<Attributes>>::deserialize(rest);
            let (header, payload) = reply.map_err(io::Error::other)?.into_parts();
            rest = &rest[header.length as usize..];
            let code = match payload {
                NetlinkPayload::InnerMessage(message) => {
                    replies.push(message.payload);
                    continue;
                }
                NetlinkPayload::Done(done) => done.code,
                NetlinkPayload::Error(error) => error.raw_code(),
                _ => continue,
            };
            return match code {
                0 => Ok(replies),
                code => Err(io::Error::from_raw_os_error(-code)),
            };
        }
    }
}

impl Family {
    /// `None` unless rust_ib is the transport, and this is the initial network namespace.
    pub fn open() -> io::Result<Option<Self>> {
        let socket = Socket::new(NETLINK_GENERIC)?;
        let name = FAMILY.to_bytes_with_nul().into();
        let request = Request {
            family: GENL_ID_CTRL,
            command: CTRL_CMD_GETFAMILY,
            attributes: vec![DefaultNla::new(CTRL_ATTR_FAMILY_NAME, name)],
        };
        let replies = match exchange(&socket, request, NLM_F_ACK) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            replies => replies?,
        };
        let id = replies.iter().find_map(|it| it.u16(CTRL_ATTR_FAMILY_ID));
        Ok(id.map(|id| Self { socket, id }))
    }

    fn ask(&self, command: Command, attributes: Vec<DefaultNla>) -> io::Result<Vec<Attributes>> {
        let request = Request {
            family: self.id,
            command: command as u8,
            attributes,
        };
        let flags = match command {
            Command::ConnGet => NLM_F_DUMP,
            Command::ConnReset | Command::ConnProbe => NLM_F_ACK,
        };
        exchange(&self.socket, request, flags)
    }

    pub fn connections(&self) -> io::Result<Vec<Attributes>> {
        self.ask(Command::ConnGet, Vec::new())
    }

    /// Asks for a reset, which follows when that fails no operation, or with `force` at once.
    pub fn reset(&self, id: u64, force: bool) -> io::Result<()> {
        let mut attributes = vec![id_attribute(id)];
        attributes.extend(force.then(|| DefaultNla::new(Conn::Force as u16, Vec::new())));
        self.ask(Command::ConnReset, attributes).map(drop)
    }

    /// Has a probe sent on the spare path. The connection's record tells of the answer.
    pub fn probe_spare(&self, id: u64) -> io::Result<()> {
        self.ask(Command::ConnProbe, vec![id_attribute(id)])
            .map(drop)
    }
}

fn id_attribute(id: u64) -> DefaultNla {
    DefaultNla::new(Conn::Id as u16, id.to_ne_bytes().into())
}
