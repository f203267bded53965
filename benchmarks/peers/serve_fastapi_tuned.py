"""Hand-tuned FastAPI: raw body, orjson, async handler, no middleware."""

import orjson
from fastapi import FastAPI, Request, Response
from peer_core import Scorer

scorer = Scorer()
app = FastAPI(openapi_url=None)


async def predict(request: Request):
    result = scorer(orjson.loads(await request.body()))
    return Response(orjson.dumps(result), media_type="application/json")


app.add_route("/predict", predict, methods=["POST"])  # a bare route skips dependency solving


@app.get("/health")
async def health():
    return {"status": "ok"}
