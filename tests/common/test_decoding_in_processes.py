import json
import logging
import os
import sys
from argparse import Namespace
from pathlib import Path

import pytest
import torch

from neurolingua.common.cli.many_files import decode_each
from neurolingua.neurodata import InputError
from neurolingua.neurodata.io.console import show_notes


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
def test_processes_keep_the_order_of_results_messages_and_failures(capsys, monkeypatch):
    def decode(file, out):
        if file.name in ("0", "5"):
            raise InputError(f"{file} is damaged.")
        logging.getLogger("neurolingua.shine").info("Wrote %s", out)
        return os.getpid()

    show_notes()
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    outputs = {Path(str(number)): number for number in range(9)}
    with pytest.raises(InputError, match="2 of 9 files failed"):
        decode_each(Namespace(files=[*outputs], json=True), outputs, decode, can_fork=True)
    out, err = capsys.readouterr()
    assert [*json.loads(out)] == [*"1234678"]
    assert len({*json.loads(out).values()}) == 2
    assert err.splitlines() == [
        *(f"Wrote {n}" for n in "1234678"),
        "0 is damaged.",
        "5 is damaged.",
    ]
