"""Files as people save them, and files that must be refused."""

import io
import logging
import signal

import numpy as np
import pytest
from iree.compiler import ir

import eqsat
from eqsat.cli import main
from eqsat.formats.mlir import limits
from eqsat.formats.mlir.bytecode import _TRIAL

PLAIN = """func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {
  %c = arith.constant dense<[1.0, 2.0, 3.0]> : tensor<3xf32>
  %r = arith.mulf %x, %c : tensor<3xf32>
  return %r : tensor<3xf32>
}
"""
X, EXPECTED = np.float32([5, 6, 7]), np.float32([5, 12, 21])
BANNER = "// -----// IR Dump After CanonicalizerPass (canonicalize) //----- //\n"


def printed(**options):
    return ir.Module.parse(PLAIN, ir.Context()).operation.get_asm(**options).encode()


def bytecode():
    file = io.BytesIO()
    ir.Module.parse(PLAIN, ir.Context()).operation.write_bytecode(file)
    return file.getvalue()


FORMS = {
    "crlf": lambda: PLAIN.replace("\n", "\r\n").encode(),
    "bom": lambda: PLAIN.encode("utf-8-sig"),
    "comments": lambda: f'// größe ({{ "\n{PLAIN}// 終'.encode(),
    "latin-1 comment": lambda: f"// größe\n{PLAIN}".encode("latin-1"),
    "colours": lambda: PLAIN.replace("return", "\x1b[1;32mreturn\x1b[0m").encode(),
    "banner": lambda: (BANNER + PLAIN).encode(),
    "generic": lambda: printed(print_generic_op_form=True),
    "locations": lambda: printed(enable_debug_info=True),
    "bytecode": bytecode,
    "nested": lambda: f"module @a {{ module @empty {{}} module @b {{ {PLAIN} }} }}".encode(),
    "other name": lambda: PLAIN.replace("@main", '@"for ward"').encode(),
    "fragment": lambda: "\n".join(PLAIN.splitlines()[1:3]).encode(),
    "fragment with return": lambda: "\r\n".join(PLAIN.splitlines()[1:4]).encode(),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_result(form, tmp_path):
    path = tmp_path / "my model.mlir"
    path.write_bytes(FORMS[form]())
    program = eqsat.load(path)
    for version in (program, eqsat.parse(program.to_mlir())):
        np.testing.assert_array_equal(eqsat.evaluate(version, X), EXPECTED)


def test_modules_keep_their_names_and_attributes():
    text = f"module @a attributes {{x.y = 3 : i32}} {{ module @b {{ {PLAIN} }} }}"
    assert eqsat.parse(text).to_mlir().count("module @a attributes {x.y = 3 : i32} {\n  module @b")


def test_messages_give_the_line_in_the_file_and_not_in_its_locations():
    program = eqsat.parse(
        """#loc = loc("model.py":70:1)
        func.func @main(%x: f32 loc("x)")) {
          "acme.op"() {from = #loc} : () -> () loc(callsite("f"("m.py":9:9) at #loc))
          return loc(#loc)
        } loc(unknown)"""
    )
    with pytest.raises(eqsat.Error, match=r"<text>:3:11: cannot run acme\.op"):
        eqsat.evaluate(program, 1.0)


def test_a_fragment_takes_undefined_values_and_gives_unused_ones():
    program = eqsat.parse("""// from a bug report
      %s = tensor.extract_slice %7#1[%i] [2] [1] : tensor<?xf32> to tensor<2xf32>
      #id = affine_map<(d) -> (d)> // pasted late
      %k = affine.apply #id(%i)
      %r = arith.addf %s, %bias : tensor<2xf32>""")
    assert repr(program) == (
        "<Program @main(tensor<?xf32>, index, tensor<2xf32>) -> (index, tensor<2xf32>)>"
    )
    k, r = eqsat.evaluate(program, X, 1, X[:2])
    assert (k, r.tolist()) == (1, [11, 13])


LOG = BANNER + PLAIN + "\n" + BANNER + PLAIN.replace("mulf", "addf")


def test_a_pass_log_gives_its_last_section_and_says_so(caplog):
    with caplog.at_level(logging.WARNING):
        assert eqsat.evaluate(eqsat.parse(LOG), X).tolist() == [6, 8, 10]
    assert "last of 2 sections (After CanonicalizerPass). --section N" in caplog.text
    with pytest.raises(eqsat.Error, match=r"<text>:11:.*'arith\.nope' is unknown"):
        eqsat.parse(LOG.replace("addf", "nope"))


def test_the_section_option(tmp_path, capsys):
    path = tmp_path / "log.mlir"
    path.write_text(LOG)
    assert main(["opt", str(path), "--section", "1"]) == 0
    assert "mulf" in capsys.readouterr().out
    assert main(["opt", str(path), "--section", "3"]) == 2
    assert "there is no section 3. It has 2" in capsys.readouterr().err


def test_elided_constants_are_optimized_apart_but_not_run():
    constant = "arith.constant dense_resource<__elided__> : tensor<9xi32>"
    program = eqsat.parse(
        f"%a = {constant}\n%b = {constant}\n%r = arith.subi %a, %b : tensor<9xi32>"
    )
    assert eqsat.optimize(program).program.to_mlir().count("__elided__") == 2
    with pytest.raises(eqsat.Error, match=r":1:.* were elided .* optimized but not run"):
        eqsat.evaluate(program)


def calls(depth, each):
    return "\n".join(
        f"func.func @f{k}() {{\n"
        + f"call @f{k + 1}() : () -> ()\n" * each * (k < depth)
        + "return }"
        for k in range(depth + 1)
    )


def aliases(depth, each):
    lines = (f"#a{k + 1} = [{', '.join([f'#a{k}'] * each)}]\n" for k in range(depth))
    return "#a0 = 1\n" + "".join(lines) + with_attribute(f"#a{depth}")


def with_attribute(attribute):
    return f"func.func @main() attributes {{a = {attribute}}} {{ return }}"


REFUSED = {
    "empty": ("", "there is no function in it"),
    "prose": ("hello world", r"<text>:1:1: custom op 'hello' is unknown"),
    "cut short": (PLAIN[:150], r"<text>:3:"),
    "utf-16": (PLAIN.encode("utf-16"), "neither UTF-8 text nor MLIR bytecode"),
    "cut bytecode": (b"ML\xefR\x0d", "<text>: "),
    "old divf": (PLAIN.replace("arith.mulf", "divf"), r":3:8: .* the op is now arith\.divf"),
    "old func": (PLAIN.replace("func.func", "func"), r"before 2022: the op is now func\.func"),
    "old fragment": ("%r = exp %x : f32", r"the op is now math\.exp"),
    "clashing types": ("%a = math.exp %x : f32\n%b = math.exp %x : f64", ":2:.*different type"),
    "short blob": (
        "%c = arith.constant dense_resource<b> : tensor<2xi32>\n"
        '{-# dialect_resources: { builtin: { b: "0x0400000001000000" } } #-}',
        "the blob has 4 bytes",
    ),
    "deep regions": ("module {" * 100_000, "nest 100000 deep, and the limit is 200"),
    "deep lists": (with_attribute("[" * 50_000 + "]" * 50_000), "the limit is 200"),
    "deep types": (with_attribute("tuple<" * 50_000), "the limit is 200"),
    "minus signs": (with_attribute(f"affine_map<(d) -> ({'-' * 500_000}d)>"), "500 operators"),
    "alias chain": (aliases(100_000, 1), "the alias #a200 expands past the limits"),
    "doubling aliases": (aliases(60, 2), "expands past the limits"),
    "deep calls": (calls(3000, 1), "calls nest deeper than the limit of 64"),
    "doubling calls": (calls(40, 2), "with its calls inlined, it has more than the limit"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_bad_input_is_refused_with_its_cause(case):
    text, message = REFUSED[case]
    with pytest.raises(eqsat.Error, match=message):
        eqsat.parse(text)


def test_bytecode_that_would_crash_the_reader(monkeypatch):
    monkeypatch.setattr("eqsat.formats.mlir.bytecode._TRIAL", "import os; os._exit(134)")
    with pytest.raises(eqsat.Error, match="cannot read this bytecode"):
        eqsat.parse(bytecode())


def test_bytecode_that_would_hang_the_reader(monkeypatch):
    stuck = _TRIAL.replace("module = ir.Module.parse(data, context)", "while True: pass")
    monkeypatch.setattr("eqsat.formats.mlir.bytecode._TRIAL", stuck)
    with pytest.raises(eqsat.Error, match="cannot read this bytecode") as caught:
        eqsat.parse(bytecode())
    assert caught.value.__context__.returncode == -signal.SIGPROF


def test_limits_on_size_and_ops(monkeypatch, tmp_path):
    with (tmp_path / "huge.mlir").open("wb") as file:
        file.truncate(limits.FILE_BYTES + 1)
    with pytest.raises(eqsat.Error, match="larger than the limit of 4 GiB"):
        eqsat.load(file.name)
    monkeypatch.setattr(limits, "OPS", 3)
    with pytest.raises(eqsat.Error, match="more than the limit of 3 ops"):
        eqsat.parse(PLAIN)


def test_nesting_up_to_the_limit_is_read():
    depth = limits.NESTING - 5
    loops = "scf.for %i{0} = %m to %n step %n {{\n"
    body = "".join(map(loops.format, range(depth))) + '"acme.work"() : () -> ()' + "}" * depth
    program = eqsat.parse(f"func.func @main(%m: index, %n: index) {{ {body} return }}")
    assert program.to_mlir().count("scf.for") == depth


@pytest.mark.parametrize(
    ("path", "message"), [("absent.mlir", "No such file"), (".", "Is a directory"), (3, "not int")]
)
def test_paths_that_cannot_be_read(path, message):
    with pytest.raises(eqsat.Error, match=message):
        eqsat.load(path)


def test_an_unknown_entry_point_lists_the_functions():
    with pytest.raises(eqsat.Error, match=r"there is no function other\. It has: main"):
        eqsat.parse(PLAIN, function="other")
