# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""`rust-ib stress` and `selftest`."""

import json
import re
import subprocess
from contextlib import contextmanager
from functools import partial

import pytest

from rig import paths
from rig.waiting import PATIENCE, eventually
from support import programs
from support.hosts import rising
from support.release import released_source
from support.rigs import ADDR1, ADDR2
from support.tool import FOUND_A_FAULT, PATIENT, ask, serving

STRESS = f"rust-ib stress {ADDR2} -I {ADDR1}"
LONG_READS = f"{STRESS} {PATIENT} --rdma read --rdma-size 1048576"
MOCK = programs.python("stress_peer")
# Longer than a command may take, so a test fails if it waits for that.
NEVER = 9999
DEPLETED = "ib_rdma_mr_1m_pool_depleted"


def failure(host, command, status=1):
    job = host.start(command)
    assert job.wait() == status, job.stdout + job.stderr
    return job.stderr


def await_sessions_done(server, count):
    assert server.guest.wait_for(lambda: server.stderr.count(": done") == count, PATIENCE)


def await_count(host, counter, more):
    goal = host.counters()[counter] + more
    eventually(lambda: host.counters()[counter] >= goal, f"{counter} has risen by {more}")


@contextmanager
def helped_by(host, command, sign):
    job = host.start(f"exec {command}")
    job.expect(sign)
    yield job
    job.kill()


def full_pool(host, size=65536):
    return helped_by(host, f"{programs.python('fill_pool')} {host.address} {size}", "holding")


def start_tasks(host, command, tasks):
    """Return a client whose tasks are all running, and its process id."""
    job = host.start(f"echo $$; exec {command} --tasks {tasks} -t {NEVER}")
    job.expect("\n")
    pid = int(job.stdout)
    eventually(lambda: len(host.run(f"ls /proc/{pid}/task").split()) > tasks, "the tasks run")
    return job, pid


@pytest.mark.on("mixed", only=True)
def test_stress_works_with_either_transport(hosts):
    for client, server in (hosts, hosts[::-1]):
        before = ask(client, "rust-ib stats")
        with serving(server, "stress"):
            stress = f"rust-ib stress {server.address} {PATIENT}"
            for options in (
                "--size 9000",
                "--rdma write --tos 1",
                "--rdma read --rdma-size 4000",
                "--rdma write --tos 1 --tasks 3",
            ):
                result = ask(client, f"{stress} --count 40 {options}")
                assert result["round_trips"] == 40
                assert 0 < result["p50_us"] <= result["p99_us"] <= result["max_us"]
            # The progress line is for terminals.
            assert "a second" in client.run(f"TERM=xterm script -qec '{stress} -t 1' /dev/null")
        assert ask(client, "rust-ib stats")["recv_delivered"] >= before["recv_delivered"] + 160


@pytest.mark.on("cx3")
def test_sizes_have_suffixes(hosts):
    client, server = hosts
    with serving(server, "stress"):
        before = client.counters()["recv_bytes_added_to_sock"]
        ask(client, f"{STRESS} {PATIENT} --count 1 --size 1M --rdma write --rdma-size 4KiB")
        assert (client.counters()["recv_bytes_added_to_sock"] - before) >> 10 == 1024
    assert client.counters()["ib_rdma_mr_8k_used"] == 1
    for options in ("--size 1025k", "--size 7", "--rdma read --rdma-size lots"):
        assert "to 1048576 bytes, such as" in failure(client, f"{STRESS} {options}", 2)


@pytest.mark.on("cx3")
def test_tasks_share_the_count_and_one_report(hosts):
    client, server = hosts
    with serving(server, "stress") as job:
        result = ask(client, f"{STRESS} {PATIENT} --tasks 4 --count 43 --rdma read --rdma-size 4k")
        assert (result["tasks"], result["round_trips"]) == (4, 43)
        assert ask(client, f"{STRESS} {PATIENT} --tasks 3 --count 1")["round_trips"] == 1
        await_sessions_done(job, 7)
    assert "limit of clients" in failure(client, f"{STRESS} --tasks 65", 2)


@pytest.mark.on("stock-single")
def test_a_task_that_fails_stops_the_others(hosts):
    (host,) = hosts
    server = host.start(f"{MOCK} faulty-server {ADDR2}")
    server.expect("listening")
    said = failure(host, f"{STRESS} --wait 180 -W {NEVER} --tasks 2 -t {NEVER}", FOUND_A_FAULT)
    assert said == "rust-ib: task 2 of 2: message 0 of 56 bytes differs at byte 55\n"
    # It exits once both have ended their sessions.
    server.finish()


@pytest.mark.slow
@pytest.mark.on("cx3")
def test_a_full_server_refuses_and_an_interrupted_client_frees_its_places(hosts):
    client, server = hosts
    stress = f"{STRESS} {PATIENT} --depth 1"
    with serving(server, "stress", NEVER) as job:
        first, pid = start_tasks(client, stress, 62)
        said = failure(client, f"{stress} --tasks 3")
        assert "task 3 of 3: the server refuses: it is at its limit of 64 clients" in said
        client.run(f"kill -INT {pid}")
        assert first.wait() not in (0, 1, FOUND_A_FAULT) and not first.stderr
        await_sessions_done(job, 64)
        assert ask(client, f"{stress} --tasks 64 --count 64")["round_trips"] == 64


@pytest.mark.on("stock-single")
def test_once_serves_all_tasks_of_one_client(hosts):
    (host,) = hosts
    server = host.start(f"rust-ib stress --server --once -I {ADDR2} -W {NEVER}")
    first, pid = start_tasks(host, f"{STRESS} {PATIENT} --depth 1", 3)
    assert "it runs with --once" in failure(host, f"{STRESS} {PATIENT}")
    host.run(f"kill {pid}")
    first.wait()
    server.finish()


@pytest.mark.on("cx3")
@pytest.mark.parametrize("command", ["stress", "selftest"])
def test_a_missing_server_is_named_without_the_timeout(hosts, command):
    said = failure(hosts[0], f"rust-ib {command} {ADDR2} -W {NEVER}")
    assert "no server answers" in said and "--wait" in said
    assert "run this command there with --server" in said


@pytest.mark.slow
@pytest.mark.on("cx3")
def test_a_client_can_wait_for_its_server(hosts):
    client, server = hosts
    early = client.start(f"{STRESS} {PATIENT} --count 5 --json")
    # By default it gives up after 20.
    await_count(server, "recv_drop_no_sock", 30)
    with serving(server, "stress"):
        assert json.loads(early.finish())["round_trips"] == 5


@pytest.mark.slow
@pytest.mark.on("cx3")
def test_a_slow_path_is_not_taken_for_a_missing_server(hosts):
    client, server = hosts
    client.ping(server)
    with serving(server, "stress"):
        client.hold("data")
        job = client.start(f"{STRESS} -W 180 --wait 5 --count 5")
        eventually(client.held, "the hello is held")
        client.run("sleep 6")
        client.release()
        job.finish()


@pytest.mark.on("stock-single")
def test_a_server_acknowledges_before_it_prepares(hosts):
    (host,) = hosts
    with serving(host, "stress"):
        assert host.run(f"{MOCK} client {ADDR2} {host.address}") == "heard it\n"
        assert host.run(f"{MOCK} released-client {ADDR2} {host.address}") == ""


@pytest.mark.slow
@pytest.mark.on("stock-single")
def test_a_server_that_has_acknowledged_gets_the_whole_timeout(hosts):
    (host,) = hosts
    with helped_by(host, f"{MOCK} unready-server {ADDR2}", "listening"):
        said = failure(host, f"{STRESS} --wait {NEVER} -W 5", FOUND_A_FAULT)
    assert "did not get ready in time" in said


def kibibytes(host, file, field):
    return int(host.run(f"grep {field} {file}").split()[1])


@contextmanager
def serving_within_160_mib(host):
    """Yield the server, and a function that tells the memory which it has taken since its start."""
    top, group = "/sys/fs/cgroup", "/sys/fs/cgroup/limited/inner"
    host.run(
        f"mount -t cgroup2 none {top}; echo +memory > {top}/cgroup.subtree_control;"
        f"mkdir -p {group}; echo 160M > {top}/limited/memory.max"
    )
    server = host.start(
        f"echo $$ > {group}/cgroup.procs; exec rust-ib stress --server -I {ADDR2} -W 180"
    )
    server.expect("with 40 MiB for clients")
    pid = int(host.run(f"cat {group}/cgroup.procs"))
    resident = partial(kibibytes, host, f"/proc/{pid}/status", "RssAnon")
    idle = resident()
    yield server, lambda: resident() - idle
    server.kill()
    eventually(lambda: "populated 0" in host.run(f"cat {group}/cgroup.events"), "it has ended")
    host.run(f"rmdir {group} {top}/limited; umount {top}")


@pytest.mark.slow
@pytest.mark.on("stock-single")
def test_a_servers_clients_share_a_quarter_of_its_memory(hosts):
    (host,) = hosts
    with serving(host, "selftest") as server:
        server.expect("for clients")
        share = int(re.search(r"with (\d+) MiB", server.stderr)[1])
        assert 0 < share << 10 <= kibibytes(host, "/proc/meminfo", "MemTotal") / 4

    def refusal(depth):
        return failure(host, f"{LONG_READS} --count 1 --depth {depth}")

    with serving_within_160_mib(host) as (_, taken):
        assert refusal(64).endswith("it has 40 MiB for all its clients\n")
        first = host.start(f"exec {LONG_READS} --depth 24 --seconds 9999")
        eventually(lambda: taken() > 2048, "the first client is served")
        assert "others are using it" in refusal(24)
        assert ask(host, f"{LONG_READS} --depth 1 --count 2")["round_trips"] == 2
        first.kill()


@pytest.mark.on("stock-single")
def test_a_server_gives_back_what_a_client_took(hosts):
    (host,) = hosts
    with serving_within_160_mib(host) as (server, taken):
        for served in (1, 2):
            assert ask(host, f"{LONG_READS} --depth 24 --count 24")["round_trips"] == 24
            await_sessions_done(server, served)
            assert taken() < 1024


@pytest.mark.slow
@pytest.mark.on("pair")
def test_tasks_take_turns_at_a_small_pool(hosts):
    client, server = hosts
    hosts.reload("rds_ib_mr_1m_pool_size=1")
    with serving(server, "stress", timeout=5) as job:
        # The run is longer than the timeouts of both ends.
        stress = client.start(f"{STRESS} --wait 180 -W 5 --rdma write --tasks 4 -t 8")
        stress.finish()
        assert "lowered the depth" in stress.stderr and "rds_ib_mr_1m_pool_size" in stress.stderr
        await_sessions_done(job, 4)


@pytest.mark.slow
@pytest.mark.on("pair")
def test_a_server_keeps_tasks_that_wait_for_the_pool(hosts):
    client, server = hosts
    hosts.reload("rds_ib_mr_1m_pool_size=1")
    with serving(server, "stress", timeout=5):
        with full_pool(client):
            stress = client.start(f"{STRESS} {PATIENT} --rdma read --tasks 3 --count 20 --json")
            # It tries at most a hundred times a second.
            await_count(client, DEPLETED, 600)
        assert json.loads(stress.finish())["round_trips"] == 20


@pytest.mark.slow
@pytest.mark.on("cx3")
@pytest.mark.parametrize(
    ("parameters", "size", "limit"),
    [
        ("rds_ib_mr_8k_pool_size=1", 4096, "rds_ib_mr_8k_pool_size"),
        ("rds_ib_mr_1m_pool_size=1", 65536, "rds_ib_mr_1m_pool_size"),
        ("", 1000000, "ib_rdma_mr_adapter_full"),
    ],
    ids=["8k", "1m", "adapter"],
)
def test_the_limit_on_registrations_is_named(hosts, parameters, size, limit):
    client, server = hosts
    hosts.reload(parameters)
    with serving(server, "stress"), full_pool(client, size):
        stress = f"{STRESS} --wait 180 -W 5 --rdma write --rdma-size {size} --tasks 2"
        assert limit in failure(client, stress)


@pytest.mark.slow
@pytest.mark.on("cx3")
def test_a_connection_that_is_down_is_not_taken_for_a_full_pool(hosts):
    client, server = hosts
    hosts.reload("rds_ib_mr_1m_pool_size=1")
    address = "192.0.2.77"
    client.run(f"ip address add {address}/24 dev ib0")
    with serving(server, "stress"), full_pool(client):
        with rising(lambda: client.counters()[DEPLETED], "it waits for the pool"):
            stress = client.start(
                f"rust-ib stress {ADDR2} -I {address} --wait 180 -W 8 --rdma read"
            )
        client.run(f"ip address del {address}/24 dev ib0")
        assert stress.wait() == FOUND_A_FAULT
    assert "no registration: the connection is down" in stress.stderr


@pytest.mark.on("cx3")
def test_selftest_passes_every_case_on_mlx4(hosts):
    client, server = hosts
    with serving(server, "selftest"):
        report = ask(client, f"rust-ib selftest {ADDR2} {PATIENT}")
    cases = {it["case"]: it for it in report["cases"]}
    assert {it["verdict"] for it in cases.values()} == {"passed"}
    assert cases["inline-receive"]["detail"] == "up to 512 bytes" and "masked-atomics" in cases
    assert report["attributes"][0]["inline_recv_sz"] == 512


@pytest.fixture(scope="module")
def released():
    source = released_source()
    build = ["cargo", "build", "-q", "--locked", "--release", "--package=rust-ib"]
    subprocess.run([*build, f"--target-dir={source}/target"], cwd=source / "rust/tools", check=True)
    return (source / "target/release/rust-ib").relative_to(paths.CHECKOUT)


@pytest.mark.thorough
@pytest.mark.on("cx3")
def test_the_released_command_works_at_either_end(released, hosts):
    client, server = hosts
    options = "--count 20 --rdma read --tos 1"
    with helped_by(server, f"{released} stress --server -W 180", "serving"):
        assert ask(client, f"{STRESS} {PATIENT} {options} --tasks 3")["round_trips"] == 20
    with serving(server, "stress"):
        assert ask(client, f"{released} stress {ADDR2} -W 180 {options}")["round_trips"] == 20


@pytest.mark.thorough
@pytest.mark.on("cx3")
def test_turns_come_soon_enough_for_a_server_without_keepalives(released, hosts):
    client, server = hosts
    hosts.reload("rds_ib_mr_1m_pool_size=1")
    with helped_by(server, f"{released} stress --server -W 5", "serving"):
        client.run(f"{STRESS} --wait 180 -W 5 --rdma write --tasks 4 -t 8")
