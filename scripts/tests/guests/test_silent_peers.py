# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""Peers that stop answering, in the handshake or after it, and peers that start again."""

import pytest

from rig.waiting import eventually
from support.raw_peer import (
    ACK_REQUIRED,
    HEADER,
    MESSAGE,
    PACKING,
    RETRANSMITTED,
    Frame,
    connect_data,
)
from support.rigs import ADDR1, ADDR2

against_a_raw_peer = pytest.mark.on("pair", only=True)


def impatient(host, parameters=""):
    host.run(f"{host.UNLOAD}; {host.load_command(f'peer_timeout=4 {parameters}')}")
    return host


def answer_ping(raw, ping):
    raw.ask("send", Frame(sequence=1, ack=1, destination=raw.next_message().source))
    assert "answered" in ping.finish()


@against_a_raw_peer
def test_a_reply_that_is_never_confirmed_is_given_up(hosts, raw):
    ours = impatient(hosts[0])
    assert raw.ask("request", connect_data()).startswith("CONNECT_RESPONSE")
    eventually(lambda: ours.counters()["ib_peer_timeout"], "the attempt is given up")
    raw.connect()
    answer_ping(raw, ours.start(f"rds-check ping {ADDR1} {ADDR2}"))


@against_a_raw_peer
def test_a_peer_whose_adapter_alone_answers_is_given_up(hosts, raw):
    ours = impatient(hosts[0])
    ping = ours.start(f"rds-check ping {ADDR1} {ADDR2}")
    for _ in range(2):
        raw.connect()
        message = raw.next_message()
    assert message.flags & ACK_REQUIRED
    raw.ask("await_disconnect")
    assert "reset: the peer was silent for peer_timeout" in ours.log()
    raw.connect()
    answer_ping(raw, ping)


@pytest.mark.slow
@pytest.mark.on("cx3-mixed")
def test_an_idle_connection_lasts_for_as_long_as_its_peer(hosts):
    ours, peer = impatient(hosts[0], "path_retry=1 packet_lifetime=16"), hosts[1]
    ours.ping(peer)
    goal = ours.counters()["ib_ack_sent"] + 5
    eventually(lambda: ours.counters()["ib_ack_sent"] >= goal, "it has been probed for long")
    assert "last_reset" not in ours.connection(peer.address)
    with peer.silenced():
        eventually(lambda: "last_reset" in ours.connection(peer.address), "the loss is noticed")
    ours.ping(peer)


@against_a_raw_peer
def test_a_greeting_tells_a_rebooted_peer_from_one_that_repeats_itself(hosts, raw):
    ours = hosts[0]
    first_seen = ours.counters()["recv_drop_no_sock"]
    resent = MESSAGE._replace(flags=RETRANSMITTED | ACK_REQUIRED)
    greetings = set()
    for generation, delivered in ((7, 1), (7, 1), (8, 2)):
        raw.connect(connect_data(extensions=PACKING[:3] + b"\x0d"))
        raw.ask("send", bytes(Frame(sequence=generation)) + bytes(resent))
        greeting = raw.next_frame()
        greetings.add(greeting.sequence)
        assert (greeting.length, greeting.flags, greeting.source) == (0, 0, 0)
        assert len(greeting.payload) >= HEADER.size, "another record follows it"
        eventually(
            lambda n=delivered: ours.counters()["recv_drop_no_sock"] == first_seen + n,
            "the message has its fate",
        )
    assert len(greetings) == 1 and 0 not in greetings
