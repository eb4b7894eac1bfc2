# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""What the tests and the soak test share. It holds no test."""
