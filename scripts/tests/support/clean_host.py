# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""A Debian 13 host with the backports kernel, which knows nothing of the checkout.

Commands that install and compile run in a container on its root, since emulation would make hours
of them. Modules are loaded in a guest that boots from the same root.
"""

import os
import shutil
import subprocess
from contextlib import contextmanager

from rig import cluster, debian_kernel, kernels, paths, sandbox
from rig.guest import Guest, Hardware, Machine

PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin"
# An ordinary user's namespace has no user but root.
APT = "apt-get --yes --option APT::Sandbox::User=root"


class CleanHost:
    def __init__(self, root):
        self.root = root
        self.release = debian_kernel.ensure().release
        tree = sandbox.current_tree()
        root.mkdir()
        # dpkg and install replace the files of /usr and never write to them, so links will do.
        subprocess.run(["cp", "-al", tree / "usr", root], check=True)
        subprocess.run(["cp", "-a", tree / "etc", tree / "var", root], check=True)
        for name in sandbox.USR_LINKS:
            (root / name).symlink_to(f"usr/{name}")
        for name in ("boot", "proc", "root", "run", "tmp"):
            (root / name).mkdir()
        self.install(debian_kernel.installable(debian_kernel.ensure()))
        self.run(f"depmod {self.release}")

    def attempt(self, script):
        command = ["unshare", "--mount", "--net", "--pid", "--kill-child"]
        command += [] if os.geteuid() == 0 else ["--map-root-user"]
        enter = "mount --mkdir --rbind /dev dev; mount -t proc proc proc"
        enter += '; exec chroot . sh -ec "cd; $0"'
        return subprocess.run(
            [*command, "sh", "-ec", enter, script],
            cwd=self.root,
            env={"PATH": PATH, "HOME": "/root", "DEBIAN_FRONTEND": "noninteractive"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )

    def run(self, script):
        done = self.attempt(script)
        logs = self.root.glob("var/lib/dkms/**/make.log") if done.returncode else ()
        assert done.returncode == 0, done.stdout + "".join(log.read_text() for log in logs)
        return done.stdout

    def install(self, packages, options=""):
        for package in packages:
            shutil.copy(package, self.root / "tmp")
        return self.run(f"{APT} install {options} /tmp/*.deb; rm /tmp/*.deb")

    def files(self):
        """Those of ours, wherever they are."""
        names = "-name '*rust[-_]ib*' -o -name '*mlx4exp*' -o -name '*mlx4_exp*'"
        return self.run(f"find /usr /etc /var/lib/dkms {names}").split()

    @contextmanager
    def booted(self, name):
        """Yield a function that runs commands in a guest with two Soft-RoCE ports."""
        machine = Machine(kernels.stock(), Hardware(), root=self.root)
        guest = Guest(name, machine, paths.BUILD / f"logs/test/{name}.log")
        variables = cluster.ADDRESSES | {"NODES": "1", "PATH": PATH}
        profile = "export " + " ".join(f"{key}={value}" for key, value in variables.items())
        try:
            guest.wait_until_booted()
            for script in ("fabric-rxe", "cross-route"):
                text = (cluster.GUEST_SCRIPTS / script).read_text()
                guest.run(f"cat > /run/{script} <<'END'\n{text}END\nchmod +x /run/{script}")
            guest.run(f"{profile}; ip link set lo up; /run/fabric-rxe")
            yield lambda script: guest.run(f"{profile}; {script}")
            guest.check_kernel()
        finally:
            guest.stop()
