# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""`rust-ib metrics`, as promtool judges it."""

import json
import re
import subprocess


class Metrics:
    """The samples of a text that promtool has found no fault in."""

    def __init__(self, text):
        check = ["promtool", "check", "metrics"]
        done = subprocess.run(check, input=text, capture_output=True, text=True, check=False)
        assert (done.returncode, done.stdout + done.stderr) == (0, "")
        self.samples = []
        for line in text.splitlines():
            if not line.startswith("#"):
                name, labels, value = re.fullmatch(r"rust_ib_(\w+)({.*})? (\S+)", line).groups("")
                pairs = re.findall(r'(\w+)=("(?:\\.|[^"\\])*")', labels)
                self.samples.append((name, {k: json.loads(v) for k, v in pairs}, float(value)))
        # Prometheus refuses a repeated sample, which promtool lets pass.
        assert len({(name, str(labels)) for name, labels, _ in self.samples}) == len(self.samples)

    def labels(self, name):
        return [labels for found, labels, _ in self.samples if found == name]

    def __call__(self, name, /, **labels):
        """The value of the one sample that has these labels."""
        matches = (it for it in self.samples if it[0] == name and labels.items() <= it[1].items())
        ((_, _, value),) = matches
        return value
