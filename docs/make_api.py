"""Writes api.md from the public names' signatures and docstrings."""

import inspect
import re
from pathlib import Path

import covey


def signature(function):
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return ""
    plain = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return re.sub(r"=<[^>]*>", "=...", str(inspect.Signature(plain)))


def summary(thing):
    own = (thing.__doc__ or "") if not inspect.isclass(thing) else vars(thing).get("__doc__") or ""
    paragraph = " ".join(own.strip().split("\n\n")[0].split())
    return "" if paragraph.startswith(f"{thing.__name__}(") else paragraph.replace("``", "`")


def members(kind):
    ours = [base for base in kind.__mro__ if base.__module__.startswith("covey")]
    found = {name: item for base in reversed(ours) for name, item in vars(base).items()}
    return sorted(
        name
        for name, item in found.items()
        if not name.startswith(("_", "set_"))
        and (inspect.isfunction(item) or isinstance(item, property | classmethod))
    )


def entry(name, thing):
    if not callable(thing):
        return f"- **{name}**: {', '.join(f'`{item}`' for item in thing)}."
    made_by_users = (
        not inspect.isclass(thing) or hasattr(thing, "fit") or "Parameters" in (thing.__doc__ or "")
    )
    lines = [f"- **{name}**" + f"`{signature(thing)}`" * made_by_users, summary(thing)]
    if inspect.isclass(thing) and (names := members(thing)):
        lines.append(f"Has {', '.join(f'`{name}`' for name in names)}.")
    return "\n  ".join(filter(None, lines))


def reference():
    named = {name: getattr(covey, name) for name in covey.__all__}
    modules = {f"covey.{k}": vars(v) for k, v in named.items() if inspect.ismodule(v)}
    groups = {"covey": {k: v for k, v in named.items() if not inspect.ismodule(v)}}
    groups |= {title: {k: own[k] for k in own["__all__"]} for title, own in modules.items()}
    parts = ["# API reference", "`help()` on any of these explains its parameters and attributes."]
    for title, things in groups.items():
        parts += [f"## {title}", "\n".join(entry(*item) for item in things.items())]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(reference(), "utf-8")
