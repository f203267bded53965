"""Mutate ranking requests and score them. Usage: fuzz_ranking.py MODELS COUNT. Prints how they ended."""

import json
import sys

import numpy as np

from clickrate import Scorer
from clickrate.errors import RequestError
from clickrate.kernels import matrices
from clickrate.kernels.sigmoid import sigmoid
from clickrate.requests.candidates import ranking_body, read_candidates
from fuzzing import json_value, mutated, rng

matrices._TWO_VECTORS = not matrices._TWO_VECTORS  # the other tests run this CPU's own tiles
USUAL = {"ad_id": ["a1", "a7", "a119", "x"], "maker": [100, 105, 7], "tags": [["p", "q"], "r"], "look": [[1] * 9]}
USUAL |= {"price": [1.5], "position": [2], "discount": [0.1], "user_id": ["u1", "u39"], "land": ["l1"]}


def value(name):
    return json_value(2) if rng.random() < 0.03 else rng.choice([None, *USUAL[name]])


def body():
    count, names = (
        rng.choice([0, 1, 5, 6, 7, 20]),
        [rng.choice(["ad_id", "ad_id", "user_id"]), *rng.sample(list(USUAL), 2)],
    )
    candidates = {name: [value(name) for _ in range(count)] for name in names[: rng.randint(1, 3)]}
    context = {name: value(name) for name in rng.sample(list(USUAL), 2)}
    text = json.dumps({"context": context, "candidates": candidates, "bids": [0.5] * count, "top_k": 3}).encode()
    return mutated(text, b'0123456789-.e"[]{},:| ') if rng.random() < 0.3 else text


if __name__ == "__main__":
    scorer, outcomes = Scorer(sys.argv[1], item_cache_mib=0.01), {"scored": 0, "refused": 0}
    for _ in range(int(sys.argv[2])):
        try:
            candidates = read_candidates(ranking_body(body(), scorer.reader), scorer.reader)
        except RequestError:
            outcomes["refused"] += 1
            continue
        ctr, _ = scorer.score_candidates(candidates, scorer.filler, scorer.new_tally())
        written_out = sigmoid(scorer.logits(scorer.filled(candidates.written_out(slice(None)))))
        assert np.allclose(ctr, written_out, rtol=1e-4, atol=0)
        outcomes["scored"] += 1
    print(json.dumps(outcomes))
