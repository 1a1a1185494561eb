"""Small files in the formats that MNE cannot export, written from their specifications."""

import struct
from datetime import UTC, datetime

import numpy as np


def write_edf(path, channels, onsets=None, marks=(), encoding="utf-8"):
    """Write ``{label: (n_records, samples per record)}`` integers, in records of one second.

    With ``onsets``, one per record, the file is EDF+D or BDF+D. ``marks`` are (second, text).
    """
    kind, width = ("BDF", 3) if path.suffix == ".bdf" else ("EDF", 2)
    n_records = max((len(samples) for samples in channels.values()), default=1)
    labels = [*channels, f"{kind} Annotations"]
    counts = [*(samples.shape[1] for samples in channels.values()), 200]
    top = 2 ** (8 * width - 1)
    fields = [("X X X X", 80), ("Startdate X X X X", 80), ("01.01.20", 8), ("00.00.00", 8)]
    fields += [(256 * (len(labels) + 1), 8), (f"{kind}+{'C' if onsets is None else 'D'}", 44)]
    fields += [(n_records, 8), (int(bool(channels)), 8), (len(labels), 4)]
    fields += [(label, 16) for label in labels]
    for field in ("", 80), ("uV", 8), *[(-top, 8), (top - 1, 8)] * 2, ("", 80):
        fields += [field] * len(labels)
    fields += [(count, 8) for count in counts] + [("", 32)] * len(labels)
    content = b"\xffBIOSEMI" if kind == "BDF" else b"0       "
    content += "".join(str(value).ljust(size) for value, size in fields).encode()
    for record, onset in enumerate(range(n_records) if onsets is None else onsets):
        for samples in channels.values():
            content += samples[record].astype("<i4").view("u1").reshape(-1, 4)[:, :width].tobytes()
        text = f"+{onset}\x14\x14\0"
        text += "".join(f"+{at}\x14{mark}\x14\0" for at, mark in marks if onset <= at < onset + 1)
        content += text.encode(encoding).ljust(200 * width, b"\0")
    path.write_bytes(content)
    return path


def write_xdf(path, *streams):
    """Write streams: dicts of name, type, rate, stamps, values and perhaps channels and offset."""

    def chunk(tag, content):
        return struct.pack("<BIH", 4, len(content) + 2, tag) + content

    content = b"XDF:" + chunk(1, b"<info><version>1.0</version></info>")
    for number, stream in enumerate(streams, 1):
        key, values = struct.pack("<I", number), stream["values"]
        is_text = isinstance(values[0], str)
        channels = "".join(
            f"<channel><label>{label}</label><type>{kind}</type><unit>microvolts</unit></channel>"
            for label, kind in stream.get("channels", ())
        )
        header = (
            f"<info><name>{stream['name']}</name><type>{stream['type']}</type>"
            f"<channel_count>{np.size(values[0])}</channel_count>"
            f"<nominal_srate>{stream['rate']}</nominal_srate>"
            f"<channel_format>{'string' if is_text else 'float32'}</channel_format>"
            f"<desc><channels>{channels}</channels></desc></info>"
        )
        samples = b"".join(
            struct.pack("<Bd", 8, stamp)
            + (bytes([1, len(v.encode())]) + v.encode() if is_text else np.float32(v).tobytes())
            for stamp, v in zip(stream["stamps"], values, strict=True)
        )
        content += chunk(2, key + header.encode())
        content += chunk(3, key + struct.pack("<BI", 4, len(values)) + samples)
        for time in np.linspace(stream["stamps"][0], stream["stamps"][0] + 20, 5):
            content += chunk(4, key + struct.pack("<dd", time, stream.get("offset", 0)))
        content += chunk(6, key + b"<info><sample_count>%d</sample_count></info>" % len(values))
    path.write_bytes(content)
    return path


def write_nwb(path, samples, words=(), invalid=(), binned=None, **timing):
    """Write ``(n_times, n_chans)`` microvolts; ``words`` are (start, stop, word)."""
    import pynwb

    content = pynwb.NWBFile("speech", "1", datetime(2020, 1, 1, tzinfo=UTC))
    if samples is not None:
        group = content.create_electrode_group("grid", "", "STG", content.create_device("amp"))
        content.add_electrode_column("label", "")
        for row in range(samples.shape[1]):
            content.add_electrode(group=group, location="STG", label=f"G{row}")
        region = content.create_electrode_table_region([*range(samples.shape[1])], "")
        series = pynwb.ecephys.ElectricalSeries(
            name="ecog", data=samples, electrodes=region, conversion=1e-6, **timing
        )
        content.add_acquisition(series)
    if binned is not None:
        content.add_acquisition(pynwb.TimeSeries(name="counts", data=binned, unit="n", rate=50.0))
    if words:
        content.add_trial_column("word", "")
    for start, stop, word in words:
        content.add_trial(start_time=start, stop_time=stop, word=word)
    for start, stop in invalid:
        content.add_invalid_time_interval(start_time=start, stop_time=stop)
    with pynwb.NWBHDF5IO(path, "w") as file:
        file.write(content)
    return path
