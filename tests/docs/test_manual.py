"""The manual's examples run, its options exist and its links resolve.

One page alone: `pytest tests/docs/test_manual.py -m '' -k api.md`.
"""

import io
import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import redirect_stdout, suppress
from functools import cache
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
import typer
from markdown_it import MarkdownIt

from paceloop_controller.client.cli import main as controller_command
from paceloop_tools.cli.app import build_app

from support.cli import ROOT, TIMEOUT_S

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/**/*.md")])


def parse_tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text("utf-8"))


def find_code_blocks(page, *languages):
    return [
        token for token in parse_tokens(page) if token.type == "fence" and token.info in languages
    ]


def build_script(page):
    """Return one program for `page`, so that a Python block sees the names of earlier ones."""
    lines = []
    for block in find_code_blocks(page, "sh", "python", "toml"):
        if named := re.match(r"# file: (.+)", block.content):
            path = f"__import__('pathlib').Path({named[1].strip()!r})"
            lines.append(f"{path}.parent.mkdir(parents=True, exist_ok=True)")
            lines.append(f"{path}.write_text({block.content!r}, 'utf-8')")
        elif block.info == "sh":
            command = ["bash", "-euxo", "pipefail", "-c", block.content]
            lines.append(f"__import__('subprocess').check_call({command!r})")
        elif block.info == "python":
            source = "\n" * (block.map[0] + 1) + block.content  # errors give the page's lines
            lines.append(f"exec(compile({source!r}, {str(page)!r}, 'exec'))")
    return "".join(f"    {line}\n" for line in lines)


def run_page(page, scratch):
    directory, script = scratch / "work", scratch / "page.py"
    directory.mkdir()
    if (ROOT / "examples").is_dir():
        shutil.copytree(ROOT / "examples", directory / "examples")
    start = "if __name__ == '__main__':\n    __import__('sys').path.insert(0, '')\n"
    script.write_text(start + build_script(page), "utf-8")
    return subprocess.run(
        [sys.executable, script],
        cwd=directory,
        env=os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=4 * TIMEOUT_S,
    )


@cache
def get_help(*names):
    with redirect_stdout(io.StringIO()) as text, suppress(SystemExit):
        if names == ("controller",):
            controller_command(["--help"])
        build_app()([*names, "--help"], prog_name="paceloop")
    return text.getvalue()


def iter_console_commands(page):
    """The words after `paceloop` in each command of the ```console blocks."""
    for block in find_code_blocks(page, "console"):
        for line in re.findall(r"^\$ (.*)", block.content.replace("\\\n", " "), re.MULTILINE):
            words = shlex.split(line, comments=True)
            for index, word in enumerate(words):
                before = words[index - 1] if index else ";"
                if word == "paceloop" and re.fullmatch(r"[;&|]+|run|time|\d+|\w+=.*", before):
                    yield list(takewhile(lambda w: not w.startswith(tuple(";&|")), words[index:]))


def iter_unknown_words(page):
    for words in iter_console_commands(page):
        names = []
        for word in takewhile(lambda w: not w.startswith("-"), words[1:]):
            if "COMMAND [ARGS]" not in (text := get_help(*names)):
                break
            if not re.search(rf"^  {re.escape(word)}\b", text.split("Options:")[1], re.MULTILINE):
                yield word
                break
            names.append(word)
        known = re.findall(r"--[\w-]+", get_help(*names))
        options = [word.split("=")[0] for word in words if re.match(r"--\w", word)]
        yield from (f"{' '.join(names)} {option}" for option in options if option not in known)


def find_anchors(page):
    actual = parse_tokens(page)
    titles = [
        actual[i + 1].content for i, token in enumerate(actual) if token.type == "heading_open"
    ]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def iter_broken_links(page):
    for token in (child for parent in parse_tokens(page) for child in parent.children or ()):
        link = token.attrs.get("href") or token.attrs.get("src")
        if link and not (url := urlsplit(link)).scheme:
            target = page.parent / unquote(url.path) if url.path else page
            has_anchor = url.fragment and target.suffix == ".md"
            if not target.exists() or (
                has_anchor and unquote(url.fragment) not in find_anchors(target)
            ):
                yield link


def mark_each_page(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


@pytest.mark.slow  # the examples train networks and compile C
@mark_each_page([page for page in PAGES if find_code_blocks(page, "sh", "python")])
def test_examples_run(page, tmp_path):
    if page.name == "frameworks.md":
        pytest.importorskip("onnxruntime", reason="needs the dependency group `examples`")
    result = run_page(page, tmp_path)
    assert result.returncode == 0, result.stdout[-2000:] + result.stderr[-4000:]


@mark_each_page([page for page in PAGES if find_code_blocks(page, "console")])
def test_documented_commands_and_options_exist(page):
    assert list(iter_unknown_words(page)) == []


@mark_each_page(PAGES)
def test_links_resolve(page):
    assert list(iter_broken_links(page)) == []


def test_help_lists_every_command():
    listed = re.findall(r"^  (\w+)", get_help().split("Options:")[1], re.MULTILINE)
    assert sorted(listed) == sorted(typer.main.get_command(build_app()).commands)


def test_invalid_page_is_detected(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# Title\n[a](gone.md) [b](#title) [c](#none) ![d](gone.png)\n"
        "```console\n$ paceloop run x --seconds 1 \\\n  --secs 1 | sort --stable\n"
        "$ paceloop walk\n$ paceloop controller none --connect x --lockstep\n```\n"
        "```toml\n# file: a.toml\nkey = 1\n```\n```python\nkept = 1\n```\n"
        "```python\nprint(kept)\n```\n```sh\ncat a.toml\nfalse\necho unreached\n```\n"
    )
    assert list(iter_broken_links(page)) == ["gone.md", "#none", "gone.png"]
    assert list(iter_unknown_words(page)) == ["run --secs", "walk", "controller --lockstep"]
    result = run_page(page, tmp_path)
    assert result.returncode != 0
    assert {"key = 1", "1"} <= set(result.stdout.splitlines())
    assert "unreached" not in result.stdout
