// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! `rust_umadN`: the system calls on an open file.

use super::{
    agents::{AgentId, Agents, RegError},
    message::{Format, Reading},
    port::{self, Port},
    queues::SendError,
    session::Session,
};
use core::fmt;
use kernel::{
    fs::{file::flags::O_NONBLOCK, File},
    prelude::*,
    seq_file::SeqFile,
    seq_print,
    sync::{
        atomic::{Atomic, Relaxed},
        poll::PollTable,
        Arc,
    },
    uaccess::{UserSlice, UserSliceReader, UserSliceWriter},
};
use os::chardev::{Group, Operations};
use proto::mad::{
    abi::{Batch, QueueSizes, RegisterAgent, RegisterAgent2},
    head::HEAD_SIZE,
    ioctl::{
        ENABLE_PKEY, RECEIVE_BATCH, REGISTER_AGENT, REGISTER_AGENT2, SEND_BATCH, SET_QUEUES,
        UNREGISTER_AGENT,
    },
    ledger::Queue,
    registration::{Refusal, Registration},
};
use rdma::mad;

pub(super) fn may_wait(file: &File) -> bool {
    file.flags() & O_NONBLOCK == 0
}

fn copy_in<T: FromBytes + IntoBytes>(from: UserPtr) -> Result<T> {
    let mut value = T::new_zeroed();
    let mut reader = UserSlice::new(from, size_of::<T>()).reader();
    reader.read_slice(value.as_mut_bytes())?;
    Ok(value)
}

fn copy_out(value: u32, to: UserPtr) -> Result {
    UserSlice::new(to, size_of::<u32>()).writer().write(&value)
}

pub(super) struct MadFile {
    session: Arc<Session>,
    port: Arc<Port>,
    /// Changed under the session's `control`, which readers do not take.
    has_pkey_index: Atomic<bool>,
}

impl MadFile {
    fn format(&self) -> Format {
        match self.has_pkey_index.load(Relaxed) {
            true => Format::WithPkeyIndex,
            false => Format::Old,
        }
    }

    fn enable_pkey(&self) -> Result {
        let control = self.session.control.lock();
        if control.format_is_fixed {
            return Err(EINVAL);
        }
        self.has_pkey_index.store(true, Relaxed);
        Ok(())
    }

    /// Either ioctl. `format` is the least that a first registration by it gives the file.
    fn register<R>(&self, argument: UserPtr, format: Format) -> Result
    where
        R: FromBytes + IntoBytes + TryInto<Registration, Error = Refusal>,
    {
        let mut control = self.session.control.lock();
        let agents = control.agents.as_mut().ok_or(EPIPE)?;
        let wanted = copy_in::<R>(argument)?.try_into();
        let registered = wanted
            .map_err(RegError::from)
            .and_then(|wanted| agents.register(&wanted, &self.session.queues));
        let id = match registered {
            Ok(id) => id,
            Err(refused) => {
                self.log_refusal(&agents.ib_port, wanted.ok(), &refused);
                if let Some(Refusal::UnknownFlags(_)) = refused.1 {
                    let flags = argument.wrapping_byte_add(RegisterAgent2::FLAGS_OFFSET);
                    copy_out(RegisterAgent2::USER_RMPP, flags)?;
                }
                return Err(refused.0);
            }
        };
        if let Err(error) = copy_out(id, argument) {
            agents.unregister(AgentId::new(id)?)?;
            return Err(error);
        }
        if !control.format_is_fixed && format == Format::WithPkeyIndex {
            self.has_pkey_index.store(true, Relaxed);
        }
        control.format_is_fixed = true;
        Ok(())
    }

    fn log_refusal(
        &self,
        ib_port: &mad::MadPort,
        wanted: Option<Registration>,
        refused: &RegError,
    ) {
        if !self.port.log_limit.allows() {
            return;
        }
        let (name, number, pid) = (
            ib_port.device().name(),
            ib_port.number(),
            current!().group_leader().pid(),
        );
        let log = |class: fmt::Arguments<'_>| {
            pr_notice!(
                "{}\n",
                format_args!("{name} port {number}: no agent for pid {pid}{class}: {refused}")
            )
        };
        match wanted {
            Some(wanted) => log(format_args!(
                ", class {:#04x} version {}",
                wanted.class.0, wanted.class_version
            )),
            None => log(format_args!("")),
        }
    }

    fn unregister(&self, argument: UserPtr) -> Result {
        let id = AgentId::new(copy_in(argument)?)?;
        let mut control = self.session.control.lock();
        control.agents.as_mut().ok_or(EINVAL)?.unregister(id)
    }

    /// Runs `send`, and again each time that the queue which it found full has room.
    #[inline]
    fn sending(
        &self,
        may_wait: bool,
        send: impl Fn(Option<&mut Agents>) -> Result<usize, SendError>,
    ) -> Result<usize> {
        loop {
            // The lock is not held while waiting, so that the other queue pair can go on.
            let sent = send(self.session.control.lock().agents.as_deref_mut());
            match sent {
                Ok(amount) => return Ok(amount),
                Err(SendError::Failed(error)) => return Err(error),
                Err(SendError::Full(_)) if !may_wait => return Err(EAGAIN),
                Err(SendError::Full(queue)) => self.session.queues.wait_for_room(queue)?,
            }
        }
    }

    fn send_batch(&self, batch: &Batch, may_wait: bool) -> Result<usize> {
        let format = self.format();
        let least = format.header_size() + HEAD_SIZE;
        self.sending(may_wait, |mut agents| {
            each_record(batch, |_, start, room| {
                if room < least {
                    return Err(EINVAL.into());
                }
                let header = format.read_header(&mut UserSlice::new(start, room).reader())?;
                let length = header.length as usize;
                if !(least..=room).contains(&length) {
                    return Err(EINVAL.into());
                }
                let mut mad = UserSlice::new(start, length).reader();
                mad.skip(format.header_size())?;
                Agents::send(agents.as_deref_mut(), &header, mad)?;
                Ok(length)
            })
        })
    }

    fn receive_batch(&self, batch: &Batch, may_wait: bool) -> Result<usize> {
        each_record(batch, |index, start, room| {
            let reading = match index {
                0 => Reading::FirstOfBatch,
                _ => Reading::LaterInBatch,
            };
            let buffer = UserSlice::new(start, room).writer();
            self.receive(may_wait && index == 0, reading, buffer)
        })
    }

    #[inline]
    fn receive(&self, may_wait: bool, reading: Reading, to: UserSliceWriter) -> Result<usize> {
        if to.len() < self.format().header_size() {
            return Err(EINVAL);
        }
        // The format is looked up again, since it may be set while this waits.
        let queues = &self.session.queues;
        queues.read(may_wait, |it| it.copy_out(self.format(), reading, to))
    }
}

/// Calls `step` with each record's index, address and room, until it fails. It returns the
/// record's length. Returns how many records were moved, or the error if none was.
#[inline]
fn each_record<E>(
    batch: &Batch,
    mut step: impl FnMut(usize, UserPtr, usize) -> Result<usize, E>,
) -> Result<usize, E> {
    let buffer = UserPtr::from_addr(batch.buffer as usize);
    let mut offset = 0;
    for index in 0..batch.count() {
        let room = (batch.size as usize).saturating_sub(offset);
        match step(index, buffer.wrapping_byte_add(offset), room) {
            Ok(length) => offset = Batch::next_offset(offset, length),
            Err(error) if index == 0 => return Err(error),
            Err(_) => return Ok(index),
        }
    }
    Ok(batch.count())
}

#[vtable]
impl Operations for MadFile {
    type Target = Arc<Port>;

    const ATTRIBUTES: &'static [Group] = &[port::IDENTITY, port::COUNTERS];

    fn show(port: &Arc<Port>, name: &CStr, text: &mut dyn fmt::Write) -> Result {
        port.show(name, text)
    }

    fn open(port: &Arc<Port>, _: &File) -> Result<Self> {
        Ok(Self {
            session: port.open()?,
            port: port.clone(),
            has_pkey_index: Atomic::new(false),
        })
    }

    fn read(&self, file: &File, buffer: UserSliceWriter) -> Result<usize> {
        self.receive(may_wait(file), Reading::Single, buffer)
    }

    fn write(&self, file: &File, mut buffer: UserSliceReader) -> Result<usize> {
        let (format, length) = (self.format(), buffer.len());
        if length < format.header_size() + HEAD_SIZE {
            return Err(EINVAL);
        }
        let header = format.read_header(&mut buffer)?;
        self.sending(may_wait(file), |agents| {
            Agents::send(agents, &header, buffer.clone_reader()).map(|()| length)
        })
    }

    fn poll(&self, file: &File, table: PollTable<'_>) -> u32 {
        self.session.queues.poll(file, table)
    }

    fn ioctl(&self, file: &File, command: u32, argument: UserPtr) -> Result<usize> {
        match command {
            REGISTER_AGENT => self.register::<RegisterAgent>(argument, Format::Old)?,
            REGISTER_AGENT2 => self.register::<RegisterAgent2>(argument, Format::WithPkeyIndex)?,
            UNREGISTER_AGENT => self.unregister(argument)?,
            ENABLE_PKEY => self.enable_pkey()?,
            SET_QUEUES => {
                let sizes = copy_in::<QueueSizes>(argument)?.checked().ok_or(EINVAL)?;
                self.session.queues.resize(sizes)?;
            }
            SEND_BATCH | RECEIVE_BATCH => {
                let batch = copy_in::<Batch>(argument)?;
                let may_wait = may_wait(file) && batch.may_wait();
                return match command {
                    _ if !batch.is_valid() => Err(EINVAL),
                    SEND_BATCH => self.send_batch(&batch, may_wait),
                    _ => self.receive_batch(&batch, may_wait),
                };
            }
            _ => return Err(ENOTTY),
        }
        Ok(0)
    }

    fn show_fdinfo(&self, text: &SeqFile) {
        let queues = &self.session.queues;
        for (name, value) in queues.counters().named() {
            seq_print!(text, "mad_{name}:\t{value}\n");
        }
        let ledger = queues.ledger();
        for queue in Queue::ALL {
            let (name, level) = (queue.name(), ledger.level(queue));
            seq_print!(text, "mad_queued_{name}:\t{}\n", level.messages);
        }
        let bytes = Queue::ALL.map(|queue| ledger.level(queue).bytes);
        seq_print!(text, "mad_queued_bytes:\t{}\n", bytes.iter().sum::<usize>());
    }
}

impl Drop for MadFile {
    fn drop(&mut self) {
        self.port.close(&self.session);
    }
}
