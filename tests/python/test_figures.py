"""The measured figures: how a benchmark writes its page, and that the README agrees with the pages."""

import sys

import pytest

from bench import cache, headlines, pages


def test_the_readme_gives_the_figures_of_the_pages():
    assert pages.read("headlines") == headlines.table(), "run: python3 -m bench.headlines"


@pytest.mark.parametrize(("flags", "expected"), [([], r"new \1"), (["--resume"], r"new \1"), (["resnet18"], "old")])
def test_only_a_whole_run_rewrites_its_region(flags, expected, tmp_path, monkeypatch):
    form = "# Title\n<!-- figures: a-b -->\nother\n<!-- end -->\n<!-- figures: a -->\n\n{}\n\n<!-- end -->\nprose\n"
    (tmp_path / "page.md").write_text(form.format("old"))
    monkeypatch.setattr(pages, "PAGES", tmp_path)
    monkeypatch.setattr(sys, "argv", ["benchmark", *flags])
    pages.publish("a", r"new \1", names_processor=False)
    assert (tmp_path / "page.md").read_text() == form.format(expected)


def test_a_cached_folder_is_reused_only_if_it_is_whole_and_has_the_same_key(tmp_path, monkeypatch):
    def files(key, name, fails=False):
        def fill(folder):
            (folder / name).touch()
            if fails:
                raise KeyboardInterrupt

        return {path.name for path in cache.folder("entry", key, fill).iterdir()} - {"key"}

    monkeypatch.setattr(cache, "CACHE", tmp_path)
    assert files("1", "first") == files("1", "second") == {"first"}
    with pytest.raises(KeyboardInterrupt):
        files("2", "unfinished", fails=True)
    assert files("2", "third") == {"third"}
