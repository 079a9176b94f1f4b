"""scripts/check_layers.py, on made-up crates whose layers are `low` and then `high`."""

import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "scripts/check_layers.py"
LAYERS = """
[shop]
path = "."
layers = { low = "The lower layer", high = "The higher layer" }
"""
FILES = {"lib.rs": "mod high;\nmod low;", "low.rs": "pub struct Low;", "high.rs": "pub struct High;"}


@pytest.fixture
def check(tmp_path):
    """Gives the lines that the check prints for FILES with some replaced, added or (as None) removed."""

    def run(files, *arguments, layers=LAYERS):
        (tmp_path / "layers.toml").write_text(layers)
        for name, text in (FILES | files).items():
            if text is not None:
                (tmp_path / "src" / name).parent.mkdir(parents=True, exist_ok=True)
                (tmp_path / "src" / name).write_text(text + "\n")
        done = subprocess.run([sys.executable, SCRIPT, *arguments], cwd=tmp_path, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (1 if done.stdout else 0, "")
        return done.stdout.splitlines()

    return run


def test_a_path_may_point_down(check):
    assert check({"high.rs": "use crate::low::Low;\nfn f() -> super::low::Low { Low }"}) == []


@pytest.mark.parametrize(
    ("code", "path"),
    [
        ("use crate::high::High;", "crate::high::High"),
        ("use super::high::High as Other;", "super::high::High"),
        ("use crate::{high::{High,}};", "crate::high::High"),
        ("use {std::fmt, crate::high::{self}};", "crate::high"),
        ("use crate::high::*;", "crate::high"),
        ("use crate::high::{*};", "crate::high"),
        ("fn f() { use crate::high::High; }", "crate::high::High"),
        ("fn f(_: Vec<crate::high::High>) {}", "crate::high::High"),
        ("fn f() { super::high::make::<u8>(); }", "super::high::make"),
        ("fn f() { <crate::high::High as Default>::default(); }", "crate::high::High"),
        ('fn f() { println!("{:?}", vec![crate::high::High]); }', "crate::high::High"),
        ("wrap! { use crate::{high::High}; }", "crate::high::High"),
        ("macro_rules! make { () => { $crate::high::High }; }", "crate::high::High"),
        ('#[serde(with = "crate::high")] struct S;', "crate::high"),
        ("mod inner { use super::super::high::High; }", "super::super::high::High"),
        ("#[cfg(test)] mod tests {} use crate::high::High;", "crate::high::High"),
        ("#[cfg(not(test))] use crate::high::High;", "crate::high::High"),
    ],
)
def test_a_path_may_not_point_up(check, code, path):
    assert check({"low.rs": f"//! Low.\n{code}"}) == [f"src/low.rs:2: {path} points up, from low to high"]


@pytest.mark.parametrize(
    "code",
    [
        "/// See [`crate::high::High`].\nfn f() {} /* crate::high::High */",
        'const TEXT: &str = "crate::high::High";',
        "#[cfg(test)]\n// Why.\n#[allow(unused)]\nmod tests { use crate::high::High; }",
        "#[cfg(test)]\nmod tests;",
        "#![cfg(test)]\nuse crate::high::High;",
        "pub(crate) struct A; pub(super) struct B; pub(in crate::low) struct C;",
        "use high::High; use log::log; fn f() { other::high::make(); }",
        "fn f<'a>(x: &'a u8) -> impl Sized + use<'a> { x }",
    ],
)
def test_comments_strings_tests_and_other_crates_are_not_dependencies(check, code):
    assert check({"low.rs": code, "low/tests.rs": "use crate::high::High;"}) == []


@pytest.mark.parametrize("export", ["pub use high::High;", "pub use self::high::Inner as High;", "pub use high::*;"])
def test_a_re_export_leads_to_the_file_that_defines_it(check, export):
    files = {
        "lib.rs": f"mod high;\nmod low;\n{export}",
        "low.rs": "use crate::High;",
        "high.rs": "mod inner;\npub use inner::{High, High as Inner};",
        "high/inner.rs": "pub struct High;",
    }
    assert check(files) == ["src/low.rs:1: crate::High points up, from low to high"]


def test_files_of_one_layer_may_not_form_a_circle(check):
    files = {
        "low.rs": None,
        "low/mod.rs": "mod a;\nmod b;\nmod c;\npub use c::C;",
        "low/a.rs": "use super::b::B;\npub struct A;",
        "low/b.rs": "pub struct B(crate::low::C);",
        "low/c.rs": "pub struct C;\n\nuse super::a;",
    }
    assert check(files) == [
        "src/low/a.rs:1: 3 files import each other in a circle",
        "    src/low/a.rs:1: super::b::B",
        "    src/low/b.rs:1: crate::low::C",
        "    src/low/c.rs:3: super::a",
    ]


@pytest.mark.parametrize("definition", ["pub struct Low;", "define!(Low);"])
def test_a_child_may_not_use_what_its_parent_defines(check, definition):
    assert check({"low.rs": f"mod a;\n{definition}", "low/a.rs": "use super::Low;"}) == [
        "src/low/a.rs:1: 2 files import each other in a circle",
        "    src/low/a.rs:1: super::Low",
        "    src/low.rs:1: mod a",
    ]


def test_two_files_may_share_a_third(check):
    files = {"low.rs": "mod a;\nmod b;\nmod c;", "low/a.rs": "use super::{b, c};", "low/b.rs": "use super::c;"}
    assert check(files | {"low/c.rs": ""}) == []


def test_the_list_and_the_crate_have_the_same_modules(check):
    assert check({"lib.rs": "mod low;\nmod other;\n#[cfg(test)]\nmod testing;", "other.rs": ""}) == [
        "src/lib.rs:1: layers.toml lists high, which is not a module of this crate",
        "src/lib.rs:2: module other is not in layers.toml",
    ]


@pytest.mark.parametrize(
    ("code", "name"),
    [
        ("use crate::low::Low; impl Low {}", "Low"),
        ("use crate::low::*; impl<T> Low<T> {}", "Low"),
        ("use crate::low::Low as Mine; impl dyn Mine {}", "Mine"),
        ("impl super::low::Low<'_> {}", "super::low::Low"),
    ],
)
def test_methods_live_with_their_type(check, code, name):
    assert check({"high.rs": code}) == [f"src/high.rs:1: impl {name} belongs with its type, in src/low.rs"]


def test_a_trait_may_be_implemented_anywhere(check):
    assert check({"high.rs": "struct Low;\nimpl Low {}\nimpl From<Low> for crate::low::Low {}"}) == []


@pytest.mark.parametrize(
    ("code", "message"), [("mod gone;", "module gone has no file"), ("fn f( {}", "this does not parse as Rust")]
)
def test_a_crate_that_cannot_be_read_fails(check, code, message):
    assert check({"low.rs": f"struct Low;\n{code}"}) == [f"src/low.rs:2: {message}"]


def test_arguments_choose_the_crates(check):
    layers = LAYERS + '[upside_down]\npath = "."\nlayers = { high = "", low = "" }'
    files = {"high.rs": "use crate::low::Low;"}
    assert check(files, "shop", layers=layers) == []
    assert check(files, layers=layers) == ["src/high.rs:1: crate::low::Low points up, from high to low"]
