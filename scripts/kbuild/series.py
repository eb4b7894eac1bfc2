# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""The series of Linux that the module supports, as rust/series/series.h names them."""

import re
from pathlib import Path

HEADER = Path(__file__).resolve().parents[2] / "rust/series/series.h"

# Oldest first
SERIES = tuple(
    ".".join(it) for it in re.findall(r"^#\w+ SERIES_IS\((\d+), (\d+)\)", HEADER.read_text(), re.M)
)
