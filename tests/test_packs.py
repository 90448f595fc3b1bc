"""Objects in packs, with git itself as the judge of the format."""

import random
import subprocess
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from eventplan import Project
from eventplan.domain.errors import StoreError
from eventplan.vcs.objects import Objects
from eventplan.vcs.packs import Entry


def git(folder, *arguments):
    return subprocess.run(["git", f"--git-dir={folder}", *arguments], check=True, capture_output=True).stdout


def packs(folder):
    return sorted(folder.glob("objects/pack/*.pack"))


def fill(objects, seed, count=100):
    rng = random.Random(seed)
    contents = [rng.randbytes(rng.choice([15, 16, 17, 2047, 2048])) for _ in range(count)]
    written = {objects.put("blob", content): content for content in contents}
    objects.flush()
    return written


@given(st.sampled_from(["blob", "tree", "commit"]), st.binary(), st.integers(0, 5000))
def test_an_entry_turns_into_a_loose_object(kind, piece, times):
    data = piece * times
    assert zlib.decompress(Entry.of(kind, data).loose()) == b"%s %d\0%s" % (kind.encode(), len(data), data)


def test_git_reads_the_pack_and_would_write_the_same_index(tmp_path):
    written = fill(objects := Objects(tmp_path), 0)
    written[objects.put("blob", b"")] = b""
    objects.flush()
    (pack,) = packs(tmp_path)
    git(tmp_path, "fsck", "--strict")
    git(tmp_path, "index-pack", "-o", tmp_path / "gits.idx", pack)
    assert (tmp_path / "gits.idx").read_bytes() == pack.with_suffix(".idx").read_bytes()
    for name, content in written.items():
        assert git(tmp_path, "cat-file", "blob", name) == Objects(tmp_path).get(name) == content


def test_damage_anywhere_among_the_entries_is_caught_and_spoils_one_object(tmp_path):
    written = fill(Objects(tmp_path), 0, 20)
    sound = (pack := packs(tmp_path)[0]).read_bytes()
    for at in [*range(12, 60), *range(60, len(sound) - 20, 97)]:
        pack.write_bytes(sound[:at] + bytes([sound[at] ^ 0x81]) + sound[at + 1 :])
        objects, lost = Objects(tmp_path), []
        for name, content in written.items():
            try:
                assert objects.get(name) == content
            except StoreError as error:
                lost += [name in str(error)]
        assert lost == [True], at


@pytest.mark.parametrize("suffix", [".idx", ".pack"])
def test_a_pack_that_is_cut_short_is_reported_and_left_alone(tmp_path, suffix):
    names = sorted(fill(Objects(tmp_path), 0))
    (file := packs(tmp_path)[0].with_suffix(suffix)).write_bytes(file.read_bytes()[:2000])
    with pytest.raises(StoreError, match=names[-1]):
        Objects(tmp_path).get(names[-1])
    Objects(tmp_path).remove(())
    assert file.exists()


def test_a_process_that_listed_the_packs_earlier_is_not_misled(tmp_path):
    early, other = Objects(tmp_path), Objects(tmp_path)
    first = fill(early, 0)
    second = fill(other, 1)
    other.join_packs()
    assert len(packs(tmp_path)) == 1
    assert {name: early.get(name) for name in first | second} == first | second
    other.remove(first)
    assert not any(name in other for name in first) and other.sizes().keys() == second.keys()
    # It must write them again, and not trust the pack that is gone.
    fill(early, 0)
    assert {name: Objects(tmp_path).get(name) for name in first} == first


def test_many_runs_leave_few_packs_and_gc_frees_what_is_in_them(repo):
    trees = repo.project.store / "trees"
    for run in range(16):
        repo.run({"a": f"for n in $(seq 80); do echo {run} $n > made$n; done"})
    assert 1 < len(packs(trees)) < 8
    git(trees, "fsck")
    repo.project.apply()
    size = sum(pack.stat().st_size for pack in packs(trees))
    repo.cli("gc", "--older-than-days", "0", "--yes")
    assert sum(pack.stat().st_size for pack in packs(trees)) < size
    with Project(repo.root) as project:
        assert all(project.verify(plan.id).ok for plan in project.list())


def test_a_pack_that_is_joined_in_use_stays_a_while(tmp_path, monkeypatch):
    objects = Objects(tmp_path)
    written = {name: content for seed in range(13) for name, content in fill(objects, seed).items()}
    before = set(packs(tmp_path))
    objects.join_packs_in_use()
    assert before < set(packs(tmp_path)) and len(packs(tmp_path)) == 14
    monkeypatch.setattr("eventplan.vcs.objects.GRACE_SECONDS", 0)
    written |= {name: content for seed in range(13, 26) for name, content in fill(objects, seed).items()}
    objects.join_packs_in_use()
    assert before.isdisjoint(packs(tmp_path))
    objects.remove(gone := set(list(written)[::7]))
    assert Objects(tmp_path).sizes().keys() == written.keys() - gone
    assert all(objects.get(name) == written[name] for name in written.keys() - gone)


def test_two_who_join_packs_while_they_write_lose_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr("eventplan.vcs.objects.GRACE_SECONDS", 0.2)
    stores = [Objects(tmp_path), Objects(tmp_path)]
    written = fill(stores[0], -1)

    def work(seed):
        objects = stores[seed % 2]
        made = fill(objects, seed, 20)
        with suppress(FileNotFoundError):  # the other was first
            objects.join_packs_in_use()
        assert all(stores[1 - seed % 2].get(name) == content for name, content in made.items())
        return made

    with ThreadPoolExecutor(4) as threads:
        for made in threads.map(work, range(200)):
            written |= made
    for objects in stores:
        objects.join_packs()
    assert len(packs(tmp_path)) < 8
    git(tmp_path, "fsck", "--strict")
    fresh = Objects(tmp_path)
    assert {name: fresh.get(name) for name in written} == written
