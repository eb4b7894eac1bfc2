# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""<infiniband/verbs_exp.h> suits the compilers, the library and the manual's table."""

import re
import subprocess
from fnmatch import fnmatchcase

import pytest

from rig import build
from support.extension_verbs import PAGE

HEADERS = [build.INCLUDE / "infiniband/verbs_exp.h", *build.INCLUDE.glob("infiniband/exp/*.h")]
LIBRARY = build.LIBRARIES / "libmlx4exp.so.1"
ABSENT = (build.INCLUDE / "infiniband/exp/absent.h").read_text()
MARK = r"/\* (?:refused(?! without)|never set).*"


def headers():
    return "\n".join(file.read_text() for file in HEADERS)


def constants(text):
    found = re.findall(r"^\s*(IBV_\w+) =|^#define (IBV_\w+)", text, re.MULTILINE)
    return {enumerator or macro for enumerator, macro in found}


def functions():
    return set(
        re.findall(r"^(?:int |void \*|struct \w+ \*)(ibv_exp_\w+)\(", headers(), re.MULTILINE)
    )


def rows():
    """The patterns and the status of each."""
    cells = re.findall(
        r"^   \* - (``.*?)\n     - (.*?)\n", PAGE.read_text(), re.MULTILINE | re.DOTALL
    )
    return [(re.findall(r"``(.+?)``", names), status) for names, status in cells]


def works(name):
    return next(it for names, it in rows() if any(fnmatchcase(name, n) for n in names)) == "works"


@pytest.mark.parametrize(
    "header", ["infiniband/verbs_exp.h", "infiniband/verbs.h", "rdma/rdma_cma.h"]
)
@pytest.mark.parametrize(
    "compiler", ["gcc -xc -std=gnu99", "clang -xc", "clang++ -xc++ -std=c++11"]
)
def test_each_header_that_declares_them_in_ofed_does_so_here(tmp_path, compiler, header):
    build.tools()
    source = f"""#include <{header}>
    int main(void) {{
        struct ibv_exp_qp_init_attr attr;
        attr.qp_type = IBV_EXP_QPT_DC_INI;
        attr.comp_mask = 0;
        return ibv_exp_create_qp(NULL, &attr) || errno != EINVAL || !(IBV_EXP_DEVICE_QPG >> 32);
    }}\n"""
    strict = ["-Wall", "-Wextra", "-pedantic", "-Werror"]
    flags = build.library_flags("mlx4exp")
    command = [*compiler.split(), *strict, "-o", tmp_path / "user", "-", *flags]
    subprocess.run(command, input=source, text=True, check=True)
    assert subprocess.run(tmp_path / "user", check=False).returncode == 0


def test_the_library_exports_what_the_headers_declare():
    build.tools()
    symbols = subprocess.check_output(["nm", "-Dj", "--defined-only", LIBRARY], text=True)
    own = re.findall(r"\b(mlx4exp_\w+)\(", (build.INCLUDE / "infiniband/mlx4exp.h").read_text())
    assert set(symbols.split()) == functions() | set(own)


def test_the_table_says_that_a_verb_works_unless_it_is_refused():
    refused = set(re.findall(r"(ibv_exp_\w+)\(", ABSENT))
    assert set(filter(works, functions())) == functions() - refused


def test_the_table_and_the_header_agree_on_each_constant():
    # A mark applies to its own line, or if it is alone there, to those up to the next blank one.
    marked = re.findall(rf"^\t?{MARK}(?:\n.+)+|^.+\t{MARK}", headers(), re.MULTILINE)
    unsupported = constants("\n".join([ABSENT, *marked]))
    flags = {it for it in constants(headers()) if "RESERVED" not in it}
    assert {it for it in flags if not works(it)} == unsupported & flags


def test_each_name_that_works_is_declared():
    declared = functions() | constants(headers())
    for names, status in rows():
        for pattern in names:
            assert status != "works" or any(fnmatchcase(it, pattern) for it in declared), pattern
