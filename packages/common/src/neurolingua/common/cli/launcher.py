"""``lightning run PACKAGE ...``, for every installed model package."""

import sys
from importlib.metadata import entry_points

GROUP = "neurolingua.systems"


def main() -> int:
    """Run a package's command; pass other verbs to lightning-sdk, whose script has this name."""
    systems = {point.name: point for point in entry_points(group=GROUP)}
    arguments = sys.argv[1:]
    if arguments[:1] == ["run"] and arguments[1:2] and arguments[1] in systems:
        return int(systems[arguments[1]].load()(arguments[2:]))
    for point in entry_points(group="console_scripts", name="lightning-sdk"):
        return int(point.load()() or 0)
    usage = f"usage: lightning run {{{','.join(sorted(systems))}}} COMMAND ..."
    if arguments[-1:] in ([], ["-h"], ["--help"]):
        print(usage)
        return 0
    print(f"lightning: cannot run '{' '.join(arguments[:2])}'.\n{usage}", file=sys.stderr)
    return 2
