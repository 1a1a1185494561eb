import sys
from importlib.metadata import EntryPoint

import pytest

from neurolingua.common.cli import launcher


def sdk_main():
    print("sdk got", sys.argv[1:])


def test_an_unknown_package_is_refused_with_the_installed_ones(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["lightning", "run", "whisper"])
    assert launcher.main() == 2
    assert "shine" in capsys.readouterr().err


@pytest.mark.parametrize("arguments", [["login"], ["run", "job"]])
def test_other_verbs_go_to_lightning_sdk(monkeypatch, capsys, arguments):
    installed = launcher.entry_points
    sdk = EntryPoint("lightning-sdk", f"{__name__}:sdk_main", "console_scripts")
    monkeypatch.setattr(
        launcher, "entry_points", lambda group, name=None: [sdk] if name else installed(group=group)
    )
    monkeypatch.setattr(sys, "argv", ["lightning", *arguments])
    assert launcher.main() == 0
    assert capsys.readouterr().out == f"sdk got {arguments}\n"
