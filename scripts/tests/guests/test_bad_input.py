# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""Frames and connect data that no transport should send."""

import random
import re
import zlib

import pytest

from rig.waiting import eventually
from support import programs
from support.endpoint import endpoint
from support.raw_peer import (
    ACK_REQUIRED,
    FAILOVER,
    HEADER,
    MAP,
    MESSAGE,
    PACKING,
    PAGING,
    RETRANSMITTED,
    Frame,
    connect_data,
)
from support.rigs import ADDR1, ADDR2, SEED

pytestmark = pytest.mark.on("cx3-debug")

PAGE = bytes(4096)
FIRST_HALF = MESSAGE._replace(length=8192, payload=PAGE)

# What is sent, and a word of the reason that must be given for it.
BAD_FRAMES = [
    ([b"\x01"], "shorter than a header"),
    ([bytes(47)], "shorter than a header"),
    ([MESSAGE._replace(checksum=1)], "checksum"),
    ([MESSAGE._replace(length=100, payload=bytes(99))], "length differs"),
    ([MESSAGE._replace(length=100, payload=bytes(101))], "length differs"),
    ([MESSAGE._replace(length=5000, payload=bytes(5000))], "length differs"),
    ([MESSAGE._replace(length=2**32 - 1, payload=b"x")], "length differs"),
    ([FIRST_HALF, FIRST_HALF._replace(sequence=2)], "does not continue"),
    ([FIRST_HALF, FIRST_HALF._replace(payload=b"x")], "length differs"),
    ([MESSAGE._replace(sequence=0)], "did not increase"),
    ([Frame(length=4, payload=bytes(4))], "without ports"),
    ([Frame(length=4096, flags=MAP, payload=b"\xff" * 4096)], "congestion map"),
    ([Frame(length=8192, flags=MAP, payload=b"\xff" * 4096), b"\x01"], "shorter than a header"),
    ([Frame(ack=2)], "not sent"),
    ([Frame(ack=2**64 - 1)], "not sent"),
]

BAD_REQUESTS = [
    b"",
    connect_data()[:6],
    connect_data(source="192.0.2.77"),
    connect_data(source="127.0.0.1"),
    connect_data(destination="198.51.100.1"),
    connect_data(version=(3, 0)),
    connect_data(version=(4, 2), mask=4),
    connect_data(version=(255, 255), mask=0xFFFF),
]


# The log takes ten warnings at once, and starts afresh with the module.
@pytest.mark.parametrize("cases", [BAD_FRAMES[:8], BAD_FRAMES[8:]], ids=["first", "second"])
def test_a_bad_frame_costs_one_connection_and_no_message(hosts, raw, cases):
    ours = hosts[0]
    ours.ping(ours)
    bystanders = ours.connections()
    checksum_errors = ours.counters()["recv_drop_bad_checksum"]
    # This ping stays unacknowledged throughout, so each connection must carry it again.
    ping = ours.start(f"rds-check ping {ADDR1} {ADDR2}")

    for number, (frames, reason) in enumerate(cases):
        raw.connect()
        waiting = raw.next_message()
        assert (waiting.sequence, waiting.destination) == (1, 0)
        assert waiting.flags == (
            RETRANSMITTED | ACK_REQUIRED if number else waiting.flags & ACK_REQUIRED
        )
        for frame in frames:
            raw.ask("send", frame)
        raw.ask("await_disconnect")
        assert ours.counters()["ib_rx_bad_frame"] == number + 1, reason
        assert reason in re.findall("reset: bad frame: (.*)", ours.log())[number]

    raw.connect()
    raw.ask("send", Frame(sequence=1, ack=1, destination=raw.next_message().source))
    assert "answered" in ping.finish()
    checksum_errors += sum(reason == "checksum" for _, reason in cases)
    assert ours.counters()["recv_drop_bad_checksum"] == checksum_errors
    assert ours.connections()[:1] == bystanders


def arbitrary_frame(rng, sequence):
    """Sound but for a field or two, and with any flags and extensions."""
    length = rng.choice([0, 1, 100, 4096])
    frame = MESSAGE._replace(sequence=sequence, length=length, payload=rng.randbytes(length))
    extensions = bytes(rng.choice([0, 1, 2, 3, 4, 5, 6, 255]) for _ in range(16))
    frame = frame._replace(flags=rng.randrange(256) & ~MAP, extensions=extensions)
    edges = {
        "sequence": [0, 1, 2**63, 2**64 - 1],
        "ack": [1, 2**64 - 1],
        "length": [0, 4095, 4097, 8192, 2**20, 2**31],
        "source": [0, 1],
        "destination": [0, 1],
        "flags": [MAP, 255],
    }
    changes = rng.sample(sorted(edges), rng.choice([0, 0, 0, 1, 1, 2]))
    return frame._replace(**{field: rng.choice(edges[field]) for field in changes})


@pytest.mark.slow
@pytest.mark.on("pair", "cx3-debug", only=True)
def test_arbitrary_frames_and_terms_harm_no_other_connection(hosts, raw):
    ours, rng = hosts[0], random.Random(SEED)
    ours.run(f"{ours.UNLOAD}; {ours.load_command('local_delivery=0')}")
    reader = ours.start(f"{programs.python('reader')} {ADDR1} {MESSAGE.destination}")
    reader.expect("ready")
    ours.ping(ours)
    bystanders = ours.connections()
    for _ in range(12):
        raw.connect(connect_data(extensions=rng.choice([b"", b"RI" + rng.randbytes(2), PACKING])))
        for sequence in range(1, 9):
            raw.ask("post", arbitrary_frame(rng, sequence))
    reader.expect("a message")
    reader.kill()
    eventually(lambda: ours.counters()["ib_rx_bad_frame"], "a frame is refused")
    ours.ping(ours)
    assert ours.connections()[:2] == bystanders


@pytest.mark.slow
def test_a_resent_message_is_acknowledged_but_not_delivered_twice(hosts, raw):
    ours = hosts[0]
    before = ours.counters()
    raw.connect()
    raw.ask("send", MESSAGE._replace(flags=ACK_REQUIRED))
    assert raw.next_message() == Frame(ack=1, checksum=0xFFFE)
    raw.ask("send", FIRST_HALF._replace(sequence=2))

    raw.connect()
    raw.ask("send", MESSAGE._replace(flags=ACK_REQUIRED | RETRANSMITTED))
    assert raw.next_message().ack == 1
    after = ours.counters()
    assert after["recv_drop_old_seq"] == before["recv_drop_old_seq"] + 1
    assert after["recv_drop_no_sock"] == before["recv_drop_no_sock"] + 1


@pytest.mark.slow
@pytest.mark.on("cx3")
def test_a_long_message_arrives_and_a_longer_one_holds_up_nothing(hosts, raw):
    ours = hosts[0]
    sizes = [2**20 + 2**16, 2**21 + 1, 2**21, 1]
    reader = ours.start(f"{programs.python('reader')} {ADDR1} {MESSAGE.destination}")
    reader.expect("ready")
    raw.connect()
    rng, expected = random.Random(SEED), []
    for sequence, size in enumerate(sizes, 1):
        page = rng.randbytes(4096)
        frame = MESSAGE._replace(sequence=sequence, length=size, flags=ACK_REQUIRED, payload=page)
        raw.ask("send_repeated", frame)
        while raw.next_message().ack != sequence:
            pass
        if size <= 2**21:
            checksum = zlib.crc32((page * 513)[:size])
            expected.append(f"a message of {size} bytes, CRC {checksum}")
    reader.expect(expected[-1])
    assert reader.stdout.splitlines()[1:] == expected
    reader.kill()
    assert ours.counters()["ib_rx_oversized"] == 1
    assert f"dropped a message of {2**21 + 1} bytes for port 701" in ours.log()
    assert "last_reset" not in ours.connection(ADDR2)


@pytest.mark.slow
def test_packed_frames_are_as_documented_and_bad_ones_are_refused(hosts, raw):
    ours = hosts[0]
    request = connect_data(extensions=b"RI\x81\x0d")
    reply = bytes.fromhex(raw.connect(request).split()[1])
    assert reply[:32] == connect_data(ADDR1, ADDR2, extensions=PACKING)

    before = ours.counters()["recv_drop_no_sock"]
    long = MESSAGE._replace(sequence=3, length=10)
    first = [MESSAGE._replace(length=1, payload=b"a"), Frame(), MESSAGE._replace(sequence=2)]
    raw.ask("send", b"".join(map(bytes, [*first, long._replace(payload=b"bcd")])))
    raw.ask("send", long._replace(payload=b"efghijk"))
    eventually(lambda: ours.counters()["recv_drop_no_sock"] == before + 3, "all three arrive")

    bad = [bytes(Frame()) + b"x", MESSAGE._replace(length=1), bytes(MESSAGE) * 2]
    for number, frame in enumerate(bad, 1):
        raw.ask("send", frame)
        raw.ask("await_disconnect")
        assert ours.counters()["ib_rx_bad_frame"] == number
        raw.connect(request)


@pytest.mark.slow
def test_paged_frames_are_as_documented_and_a_false_claim_is_refused(hosts, raw):
    ours = hosts[0]
    reply = bytes.fromhex(raw.connect(connect_data(extensions=b"RI\x03\x0d")).split()[1])
    assert reply[:32] == connect_data(ADDR1, ADDR2, extensions=PAGING)

    page, tail = b"p" * 4096, b"tail"

    def frame_with_a_page():
        """Until the connection has an MR, the message comes in one record."""
        call("send", ADDR2, 701, (page + tail).decode())
        while not (data := bytes.fromhex(raw.ask("receive"))).endswith(tail):
            pass
        return raw.ask("immediate") == "1" and data

    with endpoint(ours) as call:
        data = eventually(frame_with_a_page, "a page is sent apart from its header")
    first, second = (Frame(*HEADER.unpack_from(data, 4096 + at)) for at in (0, HEADER.size))
    assert data == page + bytes(first) + bytes(second) + tail
    assert [(it.length, it.destination, it.pages) for it in (first, second)] == [
        (4100, 701, 1),
        (4100, 701, 0),
    ]

    raw.ask("post", MESSAGE._replace(length=4096, pages=1))
    raw.ask("await_disconnect")
    assert "pages differ" in ours.log()


def test_a_bad_request_is_rejected_and_leaves_nothing(hosts, raw):
    ours = hosts[0]
    for data in BAD_REQUESTS:
        assert raw.ask("connect", data).startswith("REJECTED 01000000"), data.hex()
    assert ours.counters()["ib_connect_bad_data"] == len(BAD_REQUESTS)
    assert ours.log().count(f"rejected {ADDR2}: bad connect data") == len(BAD_REQUESTS)
    assert ours.connections() == []

    reply = bytes.fromhex(raw.connect(connect_data(version=(4, 0), mask=1)).split()[1])
    assert reply[:32] == connect_data(ADDR1, ADDR2, version=(4, 0))


@pytest.mark.slow
@pytest.mark.on("cx3")
def test_a_flood_of_bad_requests_is_counted_but_not_all_logged(hosts, raw):
    ours = hosts[0]
    sent = 0

    def some_went_unlogged():
        nonlocal sent
        for _ in range(15):
            raw.ask("connect", b"")
        sent += 15
        return ours.log().count("bad connect data") < sent

    eventually(some_went_unlogged, "the log is limited")
    assert ours.counters()["ib_connect_bad_data"] == sent


@pytest.mark.slow
def test_a_bad_reply_is_refused_and_a_rejection_changes_the_version(hosts, raw):
    ours = hosts[0]
    ping = ours.start(f"rds-check ping {ADDR1} {ADDR2}")
    for data in (b"", connect_data(source="192.0.2.77"), connect_data(version=(2, 0))):
        raw.ask("listen")
        assert raw.ask("accept", data).startswith("REJECTED")
    assert ours.counters()["ib_connect_bad_data"] == 3

    def proposal():
        return bytes.fromhex(raw.ask("listen"))[:32]

    while proposal() != connect_data(ADDR1, ADDR2, version=(3, 1), extensions=FAILOVER):
        raw.ask("reject")
    assert raw.ask("accept", connect_data(version=(3, 1))).startswith("ESTABLISHED")
    raw.ask("send", Frame(sequence=1, ack=1, destination=raw.next_message().source))
    assert "answered" in ping.finish()
    assert ours.connection(ADDR2)["version"] == "3.1"
