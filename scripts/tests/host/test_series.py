# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""That what depends on the kernel stays in one layer, and what shows a change in the kernel."""

import re
import shutil
import subprocess

import pytest

from rig import compare_kernels, debian_kernel, definitions, paths

RUST = paths.CHECKOUT / "rust"
CRATES = ("bindings", "os", "rdma", "rds", "module", "series")
LOOM = RUST / "rig/orderings/src/lib.rs"


def files_with(pattern):
    files = [file for crate in CRATES for file in (RUST / crate).rglob("*.*")]
    code = {file: definitions.COMMENT.sub("", file.read_text()) for file in files}
    return {str(file.relative_to(RUST)) for file in files if re.search(pattern, code[file])}


def test_only_the_layer_touches_the_private_fields_of_rds():
    members = definitions.find(debian_kernel.ensure().source, ["net/rds/rds.h"], "dm")
    # Those with a prefix, but for the transport's own table
    names = {it.name for it in members if re.match(r"(?!t_)[a-z]{1,2}_", it.name)}
    assert {"cp_xmit_rm", "op_mapped", "rs_bound_addr"} <= names
    any_name = "|".join(names)
    touching = rf"(\.|->)({any_name})\b|({any_name})_raw\b|rds_message__bindgen"
    assert files_with(touching) == {"series/rds/fields.rs", "series/rds_shims.h"}


def test_only_the_layer_knows_the_series():
    knowing = files_with(r"LINUX_(VERSION|\d)|KERNEL_VERSION|RUST_IB_QUIRK")
    assert {name.partition("/")[0] for name in knowing} == {"series"}


def test_loom_runs_every_file_that_names_a_memory_ordering():
    naming = files_with(r"\b(Acquire|Release|AcqRel|SeqCst|smp_\w*mb)\b|[ {]Full[,)}]")
    # It has the compiler's barrier, for which loom has a stand-in.
    naming.remove("os/rcu.rs")
    assert naming and naming <= set(re.findall(r'#\[path = "[./]*(.*)"\]', LOOM.read_text()))


@pytest.fixture
def copy(tmp_path):
    """What the comparison reads of the kernel's source."""
    source = debian_kernel.ensure().source
    for file in (it for pattern in compare_kernels.FILES for it in source.glob(pattern)):
        (tmp_path / file.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, tmp_path / file.relative_to(source))
    return tmp_path


def compare(old, new):
    command = [paths.CHECKOUT / "scripts/compare-kernels", old, new]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_a_comparison_shows_each_change_that_we_rely_on_and_no_other(copy):
    release = debian_kernel.ensure().source
    same = compare(release, copy)
    assert (same.returncode, same.stdout) == (0, "")

    expected = {
        ("net/rds/rds.h", "struct rds_message"): "the module names it",
        ("net/rds/message.c", "function rds_message_put"): "the module names it",
        ("net/rds/rdma.c", "function rds_destroy_mr"): "it calls the transport's free_mr",
        ("net/rds/rdma.c", "function rds_rdma_free_op"): "it uses op_",
        ("net/rds/rdma.c", "function rds_pin_pages"): " uses it",
        ("drivers/infiniband/core/cma.c", "function rdma_accept"): "the module names it",
    }
    unrelated = [
        ("net/rds/tcp_send.c", "function rds_tcp_xmit"),
        ("drivers/infiniband/core/cma.c", "function rdma_join_multicast"),
    ]
    for file, what in [*expected, *unrelated]:
        (found,) = [it for it in definitions.find(copy, [file]) if f"{it.kind} {it.name}" == what]
        changed = found.text.replace("{\n", "{\n\tint added;\n", 1)
        (copy / file).write_text((copy / file).read_text().replace(found.text, changed))

    done = compare(release, copy)
    shown = {(it[1], it[0]): it[2] for it in re.findall(r"== (.*), in (.*): (.*)", done.stdout)}
    assert done.returncode == 1 and shown.keys() == expected.keys()
    assert all(reason in shown[key] for key, reason in expected.items())
    assert done.stdout.count("\n+\tint added;\n") == len(expected)


def test_a_folder_that_is_no_kernel_is_named(tmp_path):
    done = compare(tmp_path, tmp_path)
    assert done.returncode == 125 and "is not a kernel's source" in done.stderr
