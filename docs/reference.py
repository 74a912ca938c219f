"""Write reference.md from the docstrings and the command's help: python docs/reference.py"""

import inspect
import re
from collections.abc import Iterator
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any

import typer

import treb
from treb.cli import app
from treb.cli.options import HEADINGS

PAGE = Path(__file__).with_name("reference.md")
FIRST = ["impute", "Result", "Imputer", "load", "read", "pool", "pool_test", "describe", "evaluate", "check"]
TABLE_COMMANDS = ["impute", "fit", "evaluate", "check"]  # which share most of their options
INTRODUCTION = """\
<!-- Do not edit. Change the docstring or the help, and run: python docs/reference.py -->
# Reference

The first half is Python, and the second is [the command](#the-command). `help(treb.impute)` and \
`treb impute -h` give the same text, and each docstring adds an example."""
ENTRY = re.compile(r"^(\S[^\n]*)((?:\n    .*)*)", re.MULTILINE)  # a line, and the indented ones below it


def render() -> str:
    names = [*FIRST, *(name for name in treb.__all__ if name not in FIRST)]
    blocks = [INTRODUCTION, *(block for name in names for block in describe_name(name)), *describe_commands()]
    return "\n\n".join(filter(None, blocks)) + "\n"


def describe_name(name: str) -> Iterator[str]:
    public = getattr(treb, name)
    yield f"## treb.{name}"
    if inspect.isfunction(public) or public is treb.Number:
        yield f"`treb.{name}{signature(public)}`"
    yield from describe_docstring(public)
    if inspect.isclass(public) and (members := list(describe_members(public))):
        yield "Its methods and attributes are:"
        yield "\n".join(members)


def describe_members(public: type) -> Iterator[str]:
    """Yield a list item for each public method and property that has a docstring of its own."""
    for name, member in vars(public).items():
        is_property = isinstance(member, property | cached_property)
        if name[0] != "_" and (is_property or inspect.isfunction(member)) and member.__doc__:
            text = f"- `{name}{'' if is_property else signature(member)}`:"
            for block in describe_docstring(member):
                text += "\n  " + block.replace("\n", "\n  ") if block.startswith("- ") else f" {block}"
            yield text


def describe_docstring(public: Any) -> Iterator[str]:
    """Yield the paragraphs of a docstring, with each section in NumPy's style as a list."""
    text = inspect.cleandoc(public.__doc__).partition("\n\nExamples\n")[0]
    text = re.sub(r"^(.*)\n\n(?!Parameters)", r"\1 ", text)  # the summary opens the first paragraph
    for paragraph in text.split("\n\n"):
        _, is_section, entries = re.sub(r"\n-{3,}\n", "\0", paragraph).partition("\0")
        if not is_section:
            yield one_line(paragraph)
            continue
        # The many settings have their defaults beside them, in place of a signature.
        parameters = inspect.signature(public).parameters if public is treb.Imputer else {}
        items = []
        for head, body in ENTRY.findall(entries):
            name, _, kind = head.partition(" : ")
            if name in parameters and parameters[name].default is not None:
                kind += f"; default {literal(parameters[name].default)}"
            items.append(f"- `{name}`{f' ({kind})' if kind else ''}{': ' if body else ''}{one_line(body)}")
        yield "\n".join(items)


def signature(function: Any) -> str:
    parameters = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return str(inspect.Signature(bare)).replace("'", '"')


def describe_commands() -> Iterator[str]:
    program: Any = typer.main.get_command(app)
    yield "## The command"
    yield from map(one_line, program.help.split("\n\n")[1:])
    items = {name: [*map(describe_option, command.params)] for name, command in program.commands.items()}
    shared = [item for item in items["fit"] if sum(item in items[name] for name in TABLE_COMMANDS) >= 3]
    for name, command in program.commands.items():
        yield f"### treb {name}"
        yield one_line(command.help)
        own = [item for item in items[name] if name not in TABLE_COMMANDS or item not in shared]
        yield "\n".join(text for _, text in own)
    yield "### Shared options"
    yield "`impute`, `fit`, `evaluate` and `check` all take these, as in `treb impute TABLE --effort quick`."
    for heading, group in groupby(
        sorted(shared, key=lambda item: HEADINGS.index(item[0])), lambda item: item[0]
    ):
        yield f"{heading}:"
        yield "\n".join(text for _, text in group)


def describe_option(option: Any) -> tuple[str, str]:
    """Return the heading of an option or argument, and its list item."""
    usage, heading = option.name.upper(), option.rich_help_panel or HEADINGS[0]
    if option.param_type_name == "option":
        usage = f"{', '.join([*option.opts, *option.secondary_opts])} {option.metavar or ''}".strip()
    text = re.sub(r"\[default: (.*)\]", r"Default: \1.", option.help)
    return heading, f"- `{usage}`: {one_line(text)}"


def literal(value: object) -> str:
    return repr(value).replace("'", '"')


def one_line(text: str) -> str:
    return " ".join(text.split())


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
