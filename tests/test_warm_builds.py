"""A check's Cargo build is used again, and never answers for other files than it was made from."""

import pytest

from tests.support import Repo
from tests.toolchains import crate, program

LIBRARY = """
pub fn one() -> u8 { 1 }
#[test]
fn test() { assert_eq!(one() + include_str!("../number").trim().parse::<u8>().unwrap() + fetched::ZERO, 3); }
"""


def script(claim):
    """It does not tell Cargo what it looks at."""
    return f'fn main() {{ println!("cargo:rerun-if-changed=build.rs"); assert!({claim}); }}'


@pytest.fixture
def rust(tmp_path, monkeypatch):
    cargo = program("cargo")
    monkeypatch.setenv("EVENTPLAN_NAMESPACES", "0")
    monkeypatch.setenv("CARGO_HOME", str(tmp_path / "cargo"))
    reads = 'std::env::var("CONF").map_or(true, |it| it != "bad" && std::fs::read(it).unwrap().is_empty())'
    fetched = Repo.create(
        tmp_path / "fetched", crate("fetched", "pub const ZERO: u8 = 0;") | {"build.rs": script(reads)}
    )
    files = crate("shop", LIBRARY) | {"number": "2", "README.md": "", ".gitignore": "target/\n"}
    files["Cargo.toml"] += f'[dependencies]\nfetched.git = "file://{fetched.root}"\n'
    with Repo.create(tmp_path / "rust", files) as repo:
        repo.sh(f"{cargo} generate-lockfile -q")
        repo.commit()
        yield repo


def checked(repo, line, check="cargo test", **keys):
    """Whether it passed, and which crates its first run compiled."""
    status = repo.run({"a": line}, checks=[check], **keys)
    rows = b"".join(repo.project.logs(status.id)).decode().splitlines()
    return status.ok, {row.split()[1] for row in rows if row.strip().startswith("Compiling")}


def test_only_what_may_differ_is_built_again(rust):
    assert checked(rust, "echo a > README.md") == (True, {"fetched", "shop"})
    assert checked(rust, "echo b > README.md") == (True, set())
    assert checked(rust, "sed -i 's/{ 1 }/{ 2 }/' src/lib.rs") == (False, {"shop"})
    assert checked(rust, "echo c > README.md")[0]
    assert checked(rust, "echo 3 > number") == (False, {"fetched", "shop"})


def test_what_was_built_from_a_checks_own_edit_or_left_in_the_folder_is_gone(rust, out):
    spoil = """test ! -e "$OUT/spoil" || sed -i 's/{ 1 }/{ 2 }/' src/lib.rs"""
    check = f"test ! -e target/debug/left && {{ {spoil}; cargo test --no-run && touch target/debug/left; }}"
    check += ' && { test -e "$OUT/spoil" || cargo test; }'
    (out / "spoil").touch()
    assert checked(rust, "true", check, prepare=[])[0]
    (out / "spoil").unlink()
    assert checked(rust, "true", check, prepare=[]) == (True, {"shop"})


def test_a_subplan_sees_no_build_of_a_check(rust):
    checked(rust, "true")
    assert checked(rust, "test ! -e target") == (True, set())


def test_the_projects_own_build_script_always_runs(rust):
    claim = 'std::fs::metadata("README.md").unwrap().len() < 5 && std::fs::write("src/made.rs", "").is_ok()'
    rust.commit({"build.rs": script(claim), ".gitignore": "target/\nmade.rs\n", "src/lib.rs": f"mod made;{LIBRARY}"})
    assert checked(rust, "echo a > README.md")[0]
    assert checked(rust, "echo b > README.md") == (True, {"shop"})
    assert not checked(rust, "echo too long > README.md")[0]


def test_a_variable_counts_unless_it_is_the_terminals(rust, monkeypatch):
    assert checked(rust, "echo a > README.md")[0]
    monkeypatch.setenv("TMUX_PANE", "%7")
    assert checked(rust, "echo b > README.md") == (True, set())
    monkeypatch.setenv("CONF", "bad")
    assert not checked(rust, "echo c > README.md")[0]


def test_a_file_that_a_fetched_crate_read_counts_after_other_runs_too(rust):
    rust.commit({".cargo/config.toml": 'env.CONF = { value = "conf", relative = true }', "conf": ""})
    assert checked(rust, "true")[0]
    assert checked(rust, "echo >> src/lib.rs") == (True, {"shop"})
    assert not checked(rust, "echo wrong > conf")[0]


@pytest.mark.parametrize(
    "line",
    [
        """echo 'pub static KEY: &str = env!("KEY");' >> src/lib.rs""",
        """echo 'fn main() { println!("cargo:rerun-if-env-changed=KEY"); }' > build.rs""",
    ],
)
def test_a_build_that_holds_a_secret_is_not_kept(rust, tmp_path, monkeypatch, line):
    monkeypatch.setenv("KEY", 'first\n"a-secret-value"')
    assert checked(rust, "echo a > README.md", secrets=["KEY"])[0]
    assert checked(rust, "echo b > README.md", secrets=["KEY"]) == (True, set())
    assert checked(rust, line, secrets=["KEY"])[0]
    files = [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]
    assert files and not any(b"a-secret-value" in path.read_bytes() for path in files)
