// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! `rust_ib/connections` in debugfs: a line for each connection, for debugging the module.

use super::{
    connection::Conn,
    paths::{Paths, Spare},
    peer::Route,
    qp::Qp,
    transport::{Connection, Registered},
};
use core::{fmt, net::Ipv6Addr};
use kernel::{
    debugfs::{Dir, File},
    prelude::*,
};
use os::loan::Loan;
use proto::rds::{connector::Role, queue::SendQueue, Framing};
use rds::State;

pub(super) struct Status {
    _file: Pin<KBox<File<Loan<Registered>>>>,
}

impl Status {
    pub(super) fn new(transport: Loan<Registered>) -> Result<Self> {
        let folder = Dir::new(c"rust_ib");
        let file = folder.read_callback_file(c"connections", transport, &show);
        Ok(Self {
            _file: KBox::pin_init(file, GFP_KERNEL)?,
        })
    }
}

fn show(transport: &Loan<Registered>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    transport
        .connections()
        .try_for_each(|connection| show_connection(connection, f))
}

fn show_paths(conn: Conn<'_>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let Some(Paths { is_away, spare }) = Paths::of(conn) else {
        return Ok(());
    };
    let path = if is_away { "spare" } else { "first" };
    write!(f, " failover=yes path={path}")?;
    let Some(Spare {
        device, port, gids, ..
    }) = spare
    else {
        return Ok(());
    };
    let gid = Ipv6Addr::from(gids[1]);
    write!(
        f,
        " spare_device={device} spare_port={port} spare_gid={gid}"
    )
}

fn show_connection(connection: &Connection, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let control = connection.peer().control.lock();
    let state = match connection.state() {
        State::Down => "down",
        State::Connecting => "connecting",
        State::Up => "up",
        State::Closing => "closing",
    };
    let (local, remote) = (connection.local().ip, connection.remote().ip);
    write!(
        f,
        "local={local} remote={remote} tos={} state={state}",
        connection.tos()
    )?;
    if control.connector.is_parked() {
        write!(f, " parked=yes")?;
    }

    if let Some(attempt) = control.connector.attempt() {
        let role = match attempt.role {
            Role::Active => "active",
            Role::Passive => "passive",
        };
        write!(f, " role={role} version={}", attempt.terms.version)?;
        if attempt.terms.credit != 0 {
            write!(f, " flow_control=credits")?;
        }
    }
    if let Some(Qp {
        adapter,
        pair,
        port,
        ..
    }) = control.qp()
    {
        let verbs = if adapter.is_extended() {
            "mlx4_exp"
        } else {
            "ordinary"
        };
        write!(
            f,
            " device={} port={port} verbs={verbs}",
            pair.device().name()
        )?;
        if let Ok(qp) = pair.query() {
            write!(
                f,
                " qp={} retry={} rnr_retry={} ack_timeout={} send_sge={} recv_sge={}",
                qp.qp_num, qp.retry_cnt, qp.rnr_retry, qp.timeout, qp.max_send_sge, qp.max_recv_sge
            )?;
        }
    }
    show_paths(Conn(connection), f)?;
    if let Some(attachment) = &control.attachment {
        write!(f, " slot={}", attachment.slot.index)?;
    }
    let wire = match &mut *connection.peer().route.lock() {
        Some(Route::Wire(sender)) => Some((sender.framing(), sender.grown(), sender.queue().mrs())),
        _ => None,
    };
    if let Some((framing, grown, mrs)) = wire {
        let framing = match framing {
            Framing::Single => "single",
            Framing::Packed => "packed",
            Framing::Paged => "packed paged=yes",
        };
        write!(
            f,
            " framing={framing} grown_kib={} send_mrs={mrs}",
            grown / 1024
        )?;
    }
    let history = connection.peer().health.lock().history;
    if let Some(last) = history.recent_resets().next().or(history.last_failure()) {
        write!(f, " last_reset=\"{}\"", last.reason)?;
    }
    writeln!(f)
}
