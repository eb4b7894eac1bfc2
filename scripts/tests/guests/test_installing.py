# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""Installing, using and removing it, as the manual says, from the packages and from a clone."""

import json
import shutil
import subprocess

import pytest

from rig import build, cache, deb, debian_kernel, kernels, paths
from rig.suite import THOROUGH
from support.clean_host import APT, CleanHost

pytestmark = pytest.mark.slow

EXCHANGE = """rust-ib stress --server --local $ADDR2 --once > /dev/null &
rust-ib stress $ADDR2 --local $ADDR1 --wait 180 --count 200 --json; wait"""
PING = """python3 -c '
import os, socket
near, far = os.environ["ADDR1"], os.environ["ADDR2"]
it = socket.socket(socket.AF_RDS, socket.SOCK_SEQPACKET)
it.bind((near, 0)); it.sendto(b"", (far, 0)); print(it.recvfrom(1)[1][0] == far)'"""
LINK = """echo '#include <infiniband/mlx4exp.h>
int main(void) { return !mlx4exp_query_device(0, 0) || !ibv_exp_free_dm(0); }' > /tmp/user.c
gcc -o /tmp/user /tmp/user.c $(pkg-config --cflags --libs libmlx4exp); /tmp/user"""
SIGN = """openssl req -x509 -newkey rsa:2048 -noenc -subj /CN=site -keyout key -out certificate
strip --strip-debug rust_ib/build/module/rust_ib.ko
/lib/modules/{}/build/scripts/sign-file sha256 key certificate rust_ib/build/module/rust_ib.ko"""
BESIDE_RDS_RDMA = """echo 'options rust_ib rds=0' > /etc/modprobe.d/rust_ib.conf
modprobe rust_ib; modprobe rds_rdma
test -d /sys/module/rds_rdma; test -d /sys/class/rust_ib_mad/rust_umad0"""
LOADED = "ls /sys/module | sed -n '/^rust_ib$/p; /^rds_rdma$/p'"
# By hand, at boot, and by the kernel for a socket that sets SO_RDS_TRANSPORT
WAYS_TO_ASK = (
    "modprobe rds_rdma",
    "echo rds_rdma > /tmp/boot.conf; /usr/lib/systemd/systemd-modules-load /tmp/boot.conf",
    """modprobe rds; python3 -c 'from socket import *
socket(AF_RDS, SOCK_SEQPACKET).setsockopt(SOL_RDS, 8, 0)'""",
)


@pytest.fixture(scope="module")
def host():
    # Beside the Debian tree, whose files it links to.
    root = paths.CACHE / "clean-host"
    with cache.locked(root.with_suffix(".lock"), "the clean host"):
        shutil.rmtree(root, ignore_errors=True)
        yield CleanHost(root)
        shutil.rmtree(root)


def check_asking_for_rds_rdma(run, gives, settings=""):
    """`gives` is the modules that it loads, of which the first is the transport."""
    # The guest's /etc is read-only.
    run("mount -t tmpfs none /etc/modprobe.d; cd /etc/modprobe.d\n" + settings)
    run("echo 'options rds_rdma rds_ib_retry_count=3' > /etc/modprobe.d/old.conf")
    for ask in WAYS_TO_ASK:
        assert run(f"{ask}; {LOADED}").split() == gives
        assert run(f"cat /sys/module/{gives[0]}/parameters/rds_ib_retry_count") == "3\n"
        assert run(f"modprobe -r rds_rdma; {LOADED}").split() == gives[1:]


def check_installed(host, name, prefix):
    host.run(LINK)
    host.run(f"udevadm verify {prefix}/lib/udev/rules.d/70-rust_ib.rules")
    unit = f"{prefix}/lib/systemd/system/rust-ibsm.service"
    assert host.run(f"systemd-analyze verify --man=no {unit}") == ""
    assert "selftest" in host.run(f"mandoc {prefix}/share/man/man8/rust-ib.8*; rust-ib --help")
    completion = f". {prefix}/share/bash-completion/completions/rust-ib; complete -p rust-ib"
    host.run(f"bash -c '{completion}'")
    with host.booted(name) as run:
        run("modprobe rust_ib local_delivery=0")
        assert json.loads(run(EXCHANGE))["round_trips"] == 200
        assert "by-port/rxe0-1-umad" in run("udevadm test /sys/class/rust_ib_mad/rust_umad0 2>&1")
        run("modprobe -r rust_ib")
        check_asking_for_rds_rdma(run, ["rust_ib"])
        check_asking_for_rds_rdma(run, ["rds_rdma"], ": > rust_ib.conf")
        check_asking_for_rds_rdma(run, ["rds_rdma"], "echo blacklist rust_ib > other.conf")
        without_rds = "echo 'options rust_ib rds=0' > other.conf"
        check_asking_for_rds_rdma(run, ["rds_rdma", "rust_ib"], without_rds)
        run(f"modprobe -r rust_ib; rm /etc/modprobe.d/other.conf; {BESIDE_RDS_RDMA}")
        assert run(PING) == "True\n"


def check_falling_back(host, name, settings, advice):
    with host.booted(name) as run:
        check_asking_for_rds_rdma(run, ["rds_rdma"], settings)
        assert run(f"modprobe rds_rdma; {PING}") == "True\n"
        assert advice in run("rust-ib doctor")


def check_removed(host, name):
    assert host.files() == []
    with host.booted(name) as run:
        run("modprobe rds_rdma; test -d /sys/module/rds_rdma")
        assert run(PING) == "True\n"


def test_from_the_packages(host):
    host.install(deb.make())
    assert f"{host.release}, x86_64: installed" in host.run("dkms status")
    assert host.run(f"modinfo -k {host.release} -F signer rust_ib").strip()
    check_installed(host, "packages", "/usr")
    scripts = host.run("cat /var/lib/dpkg/info/rust-ib.p*inst")
    assert "invoke try-restart 'rust-ibsm.service'" in scripts and "invoke stop" not in scripts
    # As Secure Boot does. Nobody has enrolled the key.
    enforce = "echo 1 > /sys/module/module/parameters/sig_enforce"
    check_falling_back(host, "packages-refused", enforce, "an enrolled key")

    host.run(f"dkms uninstall rust-ib/{build.version()} -k {host.release}")
    check_falling_back(host, "packages-without-the-module", "", "dkms status")
    packages = debian_kernel.installable(debian_kernel.ensure())
    host.install([it for it in packages if it.name.startswith("linux-source")], "--reinstall")
    assert f"{host.release}, x86_64: installed" in host.run("dkms status")

    if THOROUGH:
        for other in map(debian_kernel.of, kernels.other_series()):
            host.install(debian_kernel.installable(other), "--allow-downgrades")
            status = host.run("dkms status")
            assert all(f"{it}, x86_64: installed" in status for it in (host.release, other.release))

    host.run(f"{APT} purge rust-ib rust-ib-dkms")
    check_removed(host, "packages-removed")


def commit_working_tree(repository):
    """So that the clone has what is being tested, committed or not."""
    git = ["git", "-c", "safe.directory=*", f"--git-dir={repository}"]
    subprocess.run([*git, "init", "--quiet", "--bare", "--initial-branch=main"], check=True)
    git += [f"--work-tree={paths.CHECKOUT}", "-c", "user.name=test", "-c", "user.email=test@test"]
    subprocess.run([*git, "add", "--all"], cwd=paths.CHECKOUT, check=True)
    subprocess.run([*git, "commit", "--quiet", "--message=Snapshot"], check=True)


@pytest.mark.thorough
def test_from_a_clone_with_a_distributions_metadata(host):
    # The packages' test has made the metadata. This is the other way: headers that come with it.
    headers = host.root / f"usr/src/linux-headers-{host.release}/rust"
    headers.mkdir()
    for pattern in ("*.rmeta", "*.so"):
        for file in (kernels.stock().kdir / "rust").glob(pattern):
            shutil.copy(file, headers)
    shutil.copy(kernels.stock().kdir / "scripts/target.json", headers.parent / "scripts")
    commit_working_tree(host.root / "root/origin.git")

    host.run("git clone --quiet file:///root/origin.git rust_ib")
    # `make tools` has run in the checkout, on the same source.
    (host.root / "root/rust_ib/build").mkdir()
    built = [paths.BUILD / name for name in ("bin", "lib", "share")]
    subprocess.run(["cp", "-a", *built, host.root / "root/rust_ib/build"], check=True)
    make = f"cd rust_ib; make -j2 KDIR=/lib/modules/{host.release}/build"
    assert "RDS headers" in host.run(make)
    host.run(SIGN.format(host.release))
    host.run(f"{make} install")
    assert host.run(f"modinfo -k {host.release} -F signer rust_ib") == "site\n"
    check_installed(host, "clone", "/usr/local")
    host.run(f"{make} uninstall")
    check_removed(host, "clone-removed")

    staged = "DESTDIR='/tmp/stag ed' PREFIX=/opt/ib"
    host.run(f"{make} install {staged}; test -x '/tmp/stag ed/opt/ib/bin/rust-ib'")
    assert host.files() == []
    assert host.run(f"{make} -s uninstall {staged}; find '/tmp/stag ed' ! -type d") == ""
