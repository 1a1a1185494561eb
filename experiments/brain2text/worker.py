"""The time of a stream's longest `push`, with the pretrained model in it and on the worker thread.

RUN is a run on the simulated implant. The search's weights are set by hand, and cost no less.
"""

import sys
import time
from dataclasses import replace

import numpy as np

from neurolingua.brain2text import Search, load
from neurolingua.brain2text.decoding.candidates import CandidateSearch
from neurolingua.brain2text.decoding.search import Weights
from neurolingua.neurodata import Implant, Typing

decoder, texts = load(sys.argv[1]), Typing(n_sentences=304, seed=3).prompts()
finder = CandidateSearch.train(texts[4:], decoder.alphabet, Search())
weights = Weights(ngram=0.3, word_ngram=0.3, characters=1.0)
guided = weights._replace(language_model=0.3)
finder = replace(finder, search=finder.search.weighted(weights), guided=guided)
tuned = replace(decoder.tuned, finder=finder, weights=np.array(guided))
decoder, counts = replace(decoder, sentence_decoder=tuned), Implant().record(0, texts[:4])[0]
expected = decoder(counts, Implant.sfreq, subject="01")
for waits in True, False:
    stream, seconds, found = decoder.stream(Implant.sfreq, subject="01"), [], []
    stream.waits = waits
    for at in range(0, counts.shape[1], 10):
        start = time.perf_counter()
        found += stream.push(counts[:, at : at + 10]).sentences
        seconds.append(time.perf_counter() - start)
        time.sleep(max(0, 0.2 - seconds[-1]) * (not waits))
    is_same = found + stream.finish().sentences == expected
    print(f"waits={waits}: the longest push takes {max(seconds):.3f} s; as decode: {is_same}")
