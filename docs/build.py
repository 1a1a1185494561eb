"""Build the manual, with a reference from the code: ``python docs/build.py OUT``."""

import ast
import contextlib
import importlib
import inspect
import io
import os
import pkgutil
import re
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from sphinx.cmd.build import build_main

from neurolingua.neurodata.readers.registry import READERS
from neurolingua.neurodata.simulators import TASKS

DOCS = Path(__file__).parent
SYSTEMS = ("shine", "benji", "brain2text")
# What is public although its package does not export it, as "module" or "module:name".
ALSO_PUBLIC = {
    "shine": ["shine.network:Network"],
    "brain2text": ["brain2text.decoding.loading:StoredDecoder"],
    "neurodata": ["neurodata.audio", "neurodata.speech", "neurodata.textgrid"],
    "common": ["common.cli.result:FitResult", "common.metrics"],
}
# The methods and properties that users call. The others serve the packages themselves.
MEMBERS = """
    __call__ adapt attention compute decision_function decode decoder decoders detect_speech finish
    fit follow from_recordings generate lookup missing normalise predict prepare_signal push read
    reconstruct reconstruction refit replay responses running_scale save scale score
    set_input_layer split stream to tune update whole write
"""


def source_of(package: str) -> Path:
    """Return the folder of a package's modules."""
    return DOCS.parent / "packages" / package / "src/neurolingua" / package


def read_help(package: str, *verbs: str) -> tuple[str, dict[str, list[tuple[str, str]]]]:
    """Return a command's description, and each group's options with their help."""
    main = importlib.import_module(f"neurolingua.{package}.cli").main
    with contextlib.redirect_stdout(io.StringIO()) as printed, contextlib.suppress(SystemExit):
        main([*verbs, "--help"])
    _, description, *blocks = re.sub(r"\n {8,}", "  ", printed.getvalue()).split("\n\n")
    groups = {}
    for title, *lines in map(str.splitlines, blocks):
        rows = (line.strip().partition("  ") for line in lines)
        groups[title.rstrip(":")] = [(name, text.strip()) for name, _, text in rows if text]
    return description, groups


def escape(text: str) -> str:
    """Keep Markdown from reading anything into ``text``."""
    return re.sub(r"([^\w\s]|_)", r"\\\1", text)


def commands(package: str) -> Iterator[str]:
    """Yield the page of a package's commands."""
    description, groups = read_help(package)
    yield f"# {package} commands\n\n{description}"
    verbs = [verb for verb, _ in groups["positional arguments"]]
    verbs += [f"simulate {task}" for task in TASKS if "simulate" in verbs]
    for verb in verbs:
        description, groups = read_help(package, *verb.split())
        yield f"## {package} {verb}\n\n{escape(description)}"
        if verb == "demo":
            yield "It takes the options of `fit`, and these:"
            groups = {
                title: [row for row in rows if ".simulation." in row[0]]
                for title, rows in groups.items()
            }
        for title, rows in groups.items():
            if rows := [row for row in rows if not row[0].startswith("-h,")]:
                yield f"**{escape(title[0].upper() + title[1:])}**"
                yield from (f"`{name}`\n: {escape(text)}" for name, text in rows)


def configs(package: str) -> Iterator[str]:
    """Yield the page of a system's packaged configs."""
    yield f"# {package} configs\n\nPass one by name, as in `--config paper`."
    for path in sorted(source_of(package).glob("configs/*.yaml")):
        yield f"## {path.stem}\n\n```yaml\n{path.read_text('utf-8')}```"


def api(package: str) -> Iterator[str]:
    """Yield the page of a package's public classes and functions."""
    yield heading(f"{package} in Python", "=")
    if package in SYSTEMS:
        yield "The DataModule also takes every other ``--data`` option of ``fit`` as a keyword."
    exported = getattr(importlib.import_module(f"neurolingua.{package}"), "__all__", [])
    for name in [*(f"{package}:{name}" for name in exported), *ALSO_PUBLIC.get(package, [])]:
        item, path = pkgutil.resolve_name(f"neurolingua.{name}"), name.replace(":", ".")
        if inspect.ismodule(item):
            yield heading(name, "-")
            yield f".. automodule:: neurolingua.{path}\n   :members:"
        elif inspect.isclass(item):
            yield f".. autoclass:: neurolingua.{path}"
            yield from members(item)
        elif callable(item):
            yield f".. autofunction:: neurolingua.{path}"
        else:
            yield f".. py:data:: neurolingua.{path}\n\n   A dict with the keys {', '.join(item)}."


def members(cls: type) -> Iterator[str]:
    """Yield the entries of those of `MEMBERS` that ``cls`` has from our own code."""
    for name in MEMBERS.split():
        member = getattr(cls, name, None)
        function = getattr(member, "fget", None) or getattr(member, "func", member)
        if inspect.isroutine(function) and "neurolingua" in getattr(function, "__module__", ""):
            yield f"   .. auto{'method' if function is member else 'property'}:: {name}"


def details(package: str) -> Iterator[str]:
    """Yield the page of the modules' docstrings that say more than their one-line summary."""
    yield heading(f"{package} in detail", "=")
    yield "Each section is the docstring of the module that implements it."
    for path in sorted(source_of(package).rglob("*.py")):
        text = ast.get_docstring(ast.parse(path.read_text("utf-8"))) or ""
        if "\n\n" in text:
            parts = path.relative_to(source_of(package).parent).with_suffix("").parts
            yield heading(".".join(parts).removesuffix(".__init__"), "-")
            yield text


def readers() -> Iterator[str]:
    """Yield the page of what each reader looks for."""
    yield heading("Readers", "=")
    for name, target in READERS.items():
        find = pkgutil.resolve_name(f"neurolingua.neurodata.readers.{target}")
        yield heading(name, "-")
        yield from (inspect.getdoc(item) or "" for item in (inspect.getmodule(find), find))


def heading(text: str, rule: str) -> str:
    """Return a heading in reStructuredText."""
    return f"{text}\n{rule * len(text)}"


def reference() -> dict[str, dict[str, Iterator[str]]]:
    """Return the paragraphs of each generated page, by section and file name."""
    programs, packages = (*SYSTEMS, "neurodata"), (*SYSTEMS, "neurodata", "common")
    return {
        "Options": {f"{name}-commands.md": commands(name) for name in programs}
        | {f"{name}-configs.md": configs(name) for name in SYSTEMS},
        "Python API": {f"{name}-api.rst": api(name) for name in packages},
        "Formats and methods": {f"{name}-details.rst": details(name) for name in packages}
        | {"readers.rst": readers()},
    }


def contents(caption: str, pages: list[str], hidden: bool) -> str:
    """Return a section of the site's navigation."""
    options = f":caption: {caption}\n:maxdepth: 1\n" + ":hidden:\n" * hidden
    return "\n```{toctree}\n" + options + "\n" + "\n".join(pages) + "\n```\n"


def main(out: str) -> int:
    """Build from a copy of the pages, so that they stay plain Markdown."""
    os.environ |= {"COLUMNS": "10000", "NO_COLOR": "1"}  # help then has one plain line per option
    with TemporaryDirectory() as folder:
        source = Path(shutil.copytree(DOCS, Path(folder, "source")))
        index = (source / "index.md").read_text("utf-8")
        for caption, text in re.findall(r"^## (.*)\n([^#]*)", index, re.MULTILINE):
            index += contents(caption, re.findall(r"^- .*\((.*)\.md\)", text, re.MULTILINE), True)
        (source / "reference").mkdir()
        for caption, pages in reference().items():
            for name, paragraphs in pages.items():
                (source / "reference" / name).write_text("\n\n".join(paragraphs) + "\n", "utf-8")
            index += contents(caption, [f"reference/{name}" for name in pages], False)
        (source / "index.md").write_text(index, "utf-8")
        return build_main(["-q", "--fail-on-warning", "-d", f"{folder}/cache", str(source), out])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
