# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""Settings of all the tests."""

import pytest

pytest.register_assert_rewrite("support")
