"""A small English lexicon, and sentences generated from it."""

from collections.abc import Iterator

import numpy as np

NOUNS = {
    "people": "baker child doctor farmer judge king nurse pilot queen teacher",
    "animals": "bear cat dog fox goat horse monkey rabbit wolf zebra",
    "food": "apple bread cake cheese egg grape lemon onion pizza soup",
    "tools": "axe brush drill hammer knife ladder needle rope shovel wrench",
    "clothes": "belt boot coat dress glove hat jacket scarf shirt sock",
    "vehicles": "bicycle boat bus canoe jeep sledge taxi tractor train wagon",
    "buildings": "barn castle church factory hotel house library school station tower",
    "landscape": "beach cave desert field forest hill island lake river valley",
}
_SLOTS = {
    "who": f"{NOUNS['people']} {NOUNS['animals']}",
    "what": " ".join(NOUNS[kind] for kind in ("food", "tools", "clothes", "vehicles")),
    "place": f"{NOUNS['buildings']} {NOUNS['landscape']}",
    "the": "the the the my your our this that every",
    "quality": "big small old young quiet lazy happy brown heavy quick strange clever",
    "took": "found sold wanted carried dropped moved bought painted hid fixed took lost",
    "went": "walked waited slept jumped played worked stood sang",
    "near": "near behind beside inside above beyond",
    "when": "today yesterday again often once twice",
}
_PATTERNS = (
    "the who took the what",
    "the quality who took the what when",
    "the who took the quality what",
    "the who went near the place",
    "when the quality who went near the place",
    "the who took the what near the place",
)


def sentences(rng: np.random.Generator) -> Iterator[str]:
    """Yield distinct sentences in lower case, of which there are over a hundred million."""
    slots = {slot: words.split() for slot, words in _SLOTS.items()}
    seen = set()
    while True:
        pattern = _PATTERNS[rng.integers(len(_PATTERNS))].split()
        sentence = " ".join(slots[slot][rng.integers(len(slots[slot]))] for slot in pattern)
        if sentence not in seen:
            seen.add(sentence)
            yield sentence
