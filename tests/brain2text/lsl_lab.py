"""An amplifier that plays a recording twice, to the command in a process of its own.

LSL looks for peers by multicast, so this runs only in a network namespace with just loopback.
"""

import fcntl
import json
import signal
import socket
import struct
import subprocess
import sys
import time

import mne
import numpy as np

assert [name for _, name in socket.if_nameindex()] == ["lo"]
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 1))  # ip link set lo up

from mne_lsl import lsl  # noqa: E402

from neurolingua.brain2text.decoding.stream.lsl import Receiver  # noqa: E402
from neurolingua.neurodata import InputError  # noqa: E402


def offer(name, kind):
    return lsl.StreamOutlet(lsl.StreamInfo(name, kind, 3, 50, "float32", ""))


file, n_sentences, *command = sys.argv[1:]
raw = mne.io.read_raw(file, verbose="error")
samples, sfreq = raw.get_data().T, raw.info["sfreq"]
pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
decoding = subprocess.Popen([*command, "lsl:amplifier", "--publish", "text"], **pipes)
try:
    twins = offer("twin", "EEG"), offer("twin", "EEG")
    try:
        refusal = repr(next(Receiver("twin").connections()))
    except InputError as error:
        refusal = str(error)
    markers = lsl.StreamInlet(lsl.resolve_streams(120, name="text")[0])
    markers.open_stream(30)
    published = []
    for take in range(2):
        info = lsl.StreamInfo("amplifier", "EEG", samples.shape[1], sfreq, "float32", "")
        info.set_channel_info(raw.info)
        outlet = lsl.StreamOutlet(info)
        motion = offer("amplifier", "ACC")  # a headset's streams may share one name
        assert outlet.wait_for_consumers(60)
        stamps = 1000 - 500 * take + raw.times  # the clock starts anew, too
        stamps[300:320] += np.linspace(0.3, 0, 20)  # jitter
        stamps[-10:] += 10 * take  # a gap
        outlet.push_chunk(samples.astype(np.float32), stamps)
        # The last sentence is still under way when the source is lost, or at Ctrl-C.
        for _ in range(int(n_sentences) - 1 + take):
            published += markers.pull_sample(60)[0]
        time.sleep(0.5)
        if not take:
            del outlet
    decoding.send_signal(signal.SIGINT)
    published += markers.pull_sample(60)[0]
    out, err = decoding.communicate(timeout=60)
    seen = {"status": decoding.returncode, "out": out, "err": err, "sent": published}
    print(json.dumps(seen | {"twins": refusal}))
finally:
    decoding.kill()
