# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""The external-module build: checks the kernel, supplies what its headers lack, and runs Kbuild.

It runs on the user's own machine and under DKMS, so it needs nothing of `rig`.
"""
