from dataclasses import replace

import numpy as np

from neurolingua.common.training.datamodule import in_order_of_time
from neurolingua.neurodata import open_recording


def test_segments_are_ordered_by_session_file_and_time():
    signal = open_recording(np.arange(20.0).reshape(2, 10), 10)
    places = [("eve", "z.fif", 9), ("day", "a.fif", 0), ("eve", "b.fif", 0), ("eve", "z.fif", 2)]
    segments = [replace(signal, session=s, origin=f, offset=t).whole() for s, f, t in places]
    assert [segments.index(segment) for segment in in_order_of_time(segments)] == [3, 0, 2, 1]
