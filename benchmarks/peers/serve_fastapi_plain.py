"""FastAPI as most people write it: pydantic models, a sync handler, Prometheus middleware."""

from fastapi import FastAPI
from peer_core import Scorer
from prometheus_fastapi_instrumentator import Instrumentator
from pydantic import BaseModel, create_model

scorer = Scorer()
Features = create_model(
    "Features",
    **dict.fromkeys(scorer.edges, (float | None, None)),
    **dict.fromkeys(scorer.vocab, (str | None, None)),
)


class PredictRequest(BaseModel):
    context: Features | None = None
    impressions: list[Features]


class PredictResponse(BaseModel):
    ctr: list[float]


app = FastAPI()
Instrumentator().instrument(app).expose(app)


@app.post("/predict", response_model=PredictResponse)
def predict(request: PredictRequest):
    return scorer(request.model_dump(exclude_unset=True))


@app.get("/health")
def health():
    return {"status": "ok"}
