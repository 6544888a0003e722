import random

import pytest

from nomad_ci.git.alignment import edits_between
from nomad_ci.render.line_diff import file_diff


@pytest.mark.parametrize("seed", range(20))
def test_the_edits_turn_the_old_text_into_the_new(seed):
    chance = random.Random(seed)
    old, new = ([chance.choice("abcdef") for _ in range(chance.randint(0, 30))] for _ in range(2))
    patched = list(old)
    for edit in reversed(edits_between(old, new)):
        patched[edit.old.start : edit.old.stop] = new[edit.new.start : edit.new.stop]
    assert patched == new


def test_every_other_line_of_a_long_file_whatever_gits_settings(monkeypatch, tmp_path):
    (tmp_path / ".gitconfig").write_text("[color]\nui = always\n[diff]\nexternal = false\ninterHunkContext = 9\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("GIT_DIFF_OPTS", "-u9")
    old = "".join(f"line {number}\n" for number in range(20_000))
    new = "".join(f"line {number}{'!' * (number % 2)}\n" for number in range(20_000))
    lines = file_diff("big.txt", old.encode(), new.encode()).lines
    assert lines[:5] == ("@@ line 1 @@", " line 0", "-line 1", "+line 1!", " line 2")
    assert len(lines) == 30_001


def test_edits_far_apart_get_a_hunk_each():
    old = "".join(f"{number}\n" for number in range(1, 13))
    lines = file_diff("a", old.encode(), old.replace("2\n", "", 1).replace("11\n", "x\n").encode()).lines
    assert lines == ("@@ line 1 @@", " 1", "-2", " 3", " 4", "@@ line 8 @@", " 9", " 10", "-11", "+x", " 12")
