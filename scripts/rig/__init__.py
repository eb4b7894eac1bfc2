# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""The build environment and the guests that rust_ib is developed in."""
