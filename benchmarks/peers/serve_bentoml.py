"""BentoML. Scores in place, which measured faster than its adaptive batching."""

import bentoml
from peer_core import Scorer

service = bentoml.service(workers=1, logging={"access": {"enabled": False}})


@service
class Ctr:
    def __init__(self):
        self.scorer = Scorer()

    @bentoml.api
    async def predict(self, impressions: list[dict], context: dict | None = None) -> dict:
        return self.scorer({"context": context, "impressions": impressions})
