"""Keeping validation data clear of the test spans, so that it can be trained on."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from neurolingua.neurodata.recordings.recording import Segment


def without_blur(segments: Sequence[Segment], test: Sequence[Segment]) -> Iterator[Segment]:
    """Yield what is left of ``segments`` beyond their recording's ``blur`` from any test span."""
    spans = defaultdict(list)
    for span in test:
        spans[span.recording].append(span)
    for segment in segments:
        own, gap = spans[segment.recording], round(segment.recording.blur * segment.recording.sfreq)
        start = max([segment.start, *(s.stop + gap for s in own if s.start < segment.start)])
        stop = min([segment.stop, *(s.start - gap for s in own if s.start >= segment.start)])
        if start < stop:
            yield replace(segment, start=start, stop=stop)
