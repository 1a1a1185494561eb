"""Lab Streaming Layer: receiving a signal, and publishing text.

The source's description gives its rate, channels, units and projectors, but no bad channels. If it
is silent for 5 s, the sentence ends and the command waits; when it returns, a new stream starts. A
rate that is 5% off, or decoding that falls 10 s behind, gives a warning.
"""

import ctypes
import logging
import time
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from queue import SimpleQueue
from threading import Event
from typing import Any

import numpy as np

from neurolingua.brain2text.decoding.stream.timestamps import GapFinder
from neurolingua.neurodata import ArraySignal, InputError, Recording
from neurolingua.neurodata.errors import name_some
from neurolingua.neurodata.recordings.corrected import project

logger = logging.getLogger(__name__)

_POLL = 0.01  # s between reads
_SEARCH = 1.0  # s for sources to answer; LSL asks its known peers only after half of this
_TIMEOUT = 5.0  # s without a sample, after which a source has dropped out
_BEHIND = 10.0  # s that samples may wait without a warning
_MAX_SOURCES = 1024

Chunk = tuple[np.ndarray, float | None]


def _lsl() -> Any:
    try:
        from mne_lsl import lsl
    except ImportError:
        raise InputError("Lab Streaming Layer needs the extra lsl: pip install mne-lsl.") from None
    return lsl


def _all_sources() -> list[Any]:
    """Return every source. mne-lsl's `resolve_streams` would merge two amplifiers of one model."""
    from mne_lsl.lsl.load_liblsl import lib
    from mne_lsl.lsl.stream_info import _BaseStreamInfo

    found = (ctypes.c_void_p * _MAX_SOURCES)()
    n_found = lib.lsl_resolve_all(ctypes.byref(found), _MAX_SOURCES, ctypes.c_double(_SEARCH))
    return [_BaseStreamInfo(found[at]) for at in range(n_found)]


def _timely(chunks: SimpleQueue[tuple[Chunk, float] | None]) -> Iterator[Chunk]:
    """Yield the chunks, which come with their arrival, and warn whenever their wait doubles."""
    limit = _BEHIND
    for chunk, arrival in iter(chunks.get, None):
        if (delay := time.monotonic() - arrival) > limit:
            logger.warning("Decoding is %.0f s behind the signal. Give it a free core.", delay)
            limit = 2 * delay
        yield chunk


class Receiver:
    """Reads the source ``name`` on a thread, since LSL drops the unread samples of a lost one.

    ``sfreq`` is for a source that states no rate, and ``projects`` applies its SSP projectors.
    """

    def __init__(self, name: str, sfreq: float | None = None, projects: bool = True) -> None:
        self.name, self.sfreq, self.projects, self.lsl = name, sfreq, projects, _lsl()
        self._kind: str | None = None  # of the first source; a device's others may share its name
        self.stop = Event()  # ends `connections`, after the samples that have arrived
        self._connections: SimpleQueue[tuple[Recording, Iterator[Chunk]] | None] = SimpleQueue()

    def connections(self) -> Generator[tuple[Recording, Iterator[Chunk]], None, None]:
        """Yield the source's layout and chunks, anew after each time that it drops out."""
        with ThreadPoolExecutor(1) as pool:
            receiving = pool.submit(self._receive)
            receiving.add_done_callback(lambda _: self._connections.put(None))
            try:
                yield from iter(self._connections.get, None)
            finally:
                self.stop.set()
            receiving.result()

    def _receive(self) -> None:
        found = None
        while found := self._wait(found and found.uid):
            inlet, self._kind = self.lsl.StreamInlet(found, recover=False), found.stype
            try:
                inlet.open_stream(_TIMEOUT)
                self._read(inlet, info := inlet.get_sinfo(_TIMEOUT))
                # A silent source may come back by itself, or another may replace it.
                while not self.stop.is_set() and {s.uid for s in self._find()[0]} <= {found.uid}:
                    if len((first := inlet.pull_chunk())[1]):
                        self._read(inlet, info, first)
            except TimeoutError:
                logger.warning("The LSL stream %s does not answer. Check the firewall.", self.name)
            except RuntimeError as error:  # the class for a lost source is private to mne-lsl
                logger.debug("%s", error)

    def _find(self) -> tuple[list[Any], list[str]]:
        """Return the sources of this name, if possible of brain signal, and the names of all."""
        from neurolingua.neurodata.formats.xdf import BRAIN

        sources = _all_sources()
        named = [s for s in sources if s.name == self.name and self._kind in (None, s.stype)]
        numeric = [s for s in named if s.dtype != "string"]
        brain = [s for s in numeric if s.stype.lower() in BRAIN]
        return brain or numeric or named, sorted({s.name for s in sources})

    def _wait(self, last: str | None) -> Any:
        """Return the source, if possible another than the ``last``; or None once stopped."""
        said = None
        while not self.stop.is_set():
            found, names = self._find()
            found = [source for source in found if source.uid != last] or found
            if len(found) > 1:
                raise InputError(f"{len(found)} LSL streams are named {self.name}. Rename one.")
            if found:
                return found[0]
            if said != (said := names):
                others = name_some(names) or "none"
                logger.info("Waiting for the LSL stream %s. Others: %s.", self.name, others)
        return None

    def _read(self, inlet: Any, info: Any, first: Any = None) -> None:
        """Pass on one connection's samples, until the source is lost or silent."""
        layout, convert = self._describe(info)
        logger.info("Reading %s: %d channels at %g Hz.", self.name, info.n_channels, layout.sfreq)
        gaps, chunks = GapFinder(info.n_channels, layout.sfreq), SimpleQueue[Any]()
        self._connections.put((layout, _timely(chunks)))
        nothing, latest = np.empty((info.n_channels, 0)), time.monotonic()
        try:
            while not self.stop.is_set() and time.monotonic() < latest + _TIMEOUT:
                (samples, stamps), first = first or inlet.pull_chunk(), None
                if len(stamps):
                    latest = time.monotonic()
                    for chunk in gaps.push(convert(samples), stamps):
                        chunks.put((chunk, latest))
                else:
                    if chunks.empty():  # lets a sentence out that is finished meanwhile
                        chunks.put(((nothing, None), time.monotonic()))
                    time.sleep(_POLL)
        finally:
            for chunk in gaps.push(nothing, np.empty(0), is_last=True):
                chunks.put((chunk, time.monotonic()))
            chunks.put(None)
            if not self.stop.is_set():
                logger.warning("%s has dropped out.", layout.name)

    def _describe(self, info: Any) -> tuple[Recording, Callable[[np.ndarray], np.ndarray]]:
        """Return the layout, and what makes its signal of ``(n_times, n_chans)`` samples."""
        from neurolingua.neurodata.formats.meeg import pending_projectors  # MNE is slow to import
        from neurolingua.neurodata.formats.xdf import channel_types, to_volts

        name, n_chans, sfreq = f"The LSL stream {self.name}", info.n_channels, info.sfreq
        if info.dtype == "string":
            raise InputError(f"{name} holds text, not a signal. Name the amplifier's stream.")
        if not (sfreq or self.sfreq):
            raise InputError(f"{name} states no rate. Give it with --sfreq.")
        if sfreq and self.sfreq and not np.isclose(sfreq, self.sfreq, rtol=1e-3):
            raise InputError(f"{name} is sampled at {sfreq:g} Hz. Leave --sfreq out.")
        labels, kinds, units = (
            [text or "" for text in texts] if len(texts or ()) == n_chans else [""] * n_chans
            for texts in (
                info.get_channel_names(),
                info.get_channel_types(),
                info.get_channel_units(),
            )
        )
        types, projectors = channel_types(kinds, info.stype), np.zeros((n_chans, 0))
        if self.projects and not info.desc.child("projectors").child("projector").empty():
            projectors = pending_projectors(info.get_channel_info())
        names = (
            tuple(label or str(row) for row, label in enumerate(labels)) if any(labels) else None
        )
        signal, gains = ArraySignal(np.zeros((n_chans, 1))), to_volts(types, units)
        layout = Recording(
            name, signal, sfreq or self.sfreq or 0, channels=names, channel_types=types
        )
        return layout, lambda samples: project(ArraySignal((samples * gains).T), projectors).read()


@contextmanager
def publisher(name: str | None) -> Iterator[Callable[[str], object]]:
    """Yield a function that sends a text as a marker of the stream ``name``, if there is one."""
    if not name:
        yield lambda text: None
        return
    lsl = _lsl()
    outlet = lsl.StreamOutlet(lsl.StreamInfo(name, "Markers", 1, 0, "string", f"brain2text {name}"))
    try:
        yield lambda text: outlet.push_sample([text])
    finally:
        time.sleep(_SEARCH)  # closing drops what has not been read
