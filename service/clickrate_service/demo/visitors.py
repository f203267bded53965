"""Simulated visitors, who ask a server to rank ads that its first model has never seen, and click on some."""

import json
import os
import sys
import time
from collections.abc import Callable
from contextlib import closing
from http.client import HTTPConnection, HTTPException
from typing import Any
from urllib.parse import urlsplit

import numpy as np

from clickrate.errors import OptionError, quoted
from clickrate.synthetic import DEVICES, SLOTS, TASTES, TOPICS, USERS, click_chance
from clickrate_service.settings import ENV_PREFIX

NEW_ADS, _CANDIDATES, _SHOWN = 300, 20, 3
_VISITS_A_SECOND, _VISITS_A_FEEDBACK, _REPORT_SECONDS = 200, 20, 5


class Visitors:
    def __init__(self, url: str) -> None:
        if not ((address := urlsplit(url)).scheme == "http" and address.hostname):
            raise OptionError(f"--visit: expected an address such as http://127.0.0.1:8000, got {quoted(url)}")
        self._server, self._headers = HTTPConnection(address.netloc, timeout=5), {"Content-Type": "application/json"}
        if token := os.environ.get(f"{ENV_PREFIX}TOKEN"):
            self._headers["Authorization"] = f"Bearer {token}"
        ads, self._rng = np.random.default_rng(17), np.random.default_rng()
        self._topic, self._price = ads.integers(len(TOPICS), size=NEW_ADS), ads.lognormal(2.5, 1, NEW_ADS).round(2)
        self._appeal, self._taste = ads.normal(-0.5, 1, NEW_ADS), ads.normal(0, 0.3, (NEW_ADS, TASTES))
        self.version, self.shown, self.clicks = "", 0, 0

    def visit(self, count: int) -> None:
        self._post("/feedback", [self._one_visit() for _ in range(count)])

    def _one_visit(self) -> dict[str, Any]:
        rng = self._rng
        user, device, hour, slot = visitor = rng.integers([len(USERS), len(DEVICES), 24, len(SLOTS)])
        ads = rng.choice(NEW_ADS, _CANDIDATES, replace=False)
        context = {"user_id": f"u{user}", "device": DEVICES[device], "hour": int(hour), "slot": SLOTS[slot]}
        candidates = {
            "ad_id": [f"new{ad}" for ad in ads],
            "topic": TOPICS[self._topic[ads]].tolist(),
            "price": self._price[ads].tolist(),
        }
        reply = self._post("/rank", {"context": context, "candidates": candidates, "top_k": _SHOWN, "key": f"u{user}"})
        shown = ads[reply["index"]]
        of_ads = (each[shown] for each in (self._topic, self._price, self._appeal, self._taste))
        clicked = rng.random(_SHOWN) < click_chance(*visitor[:, None].repeat(_SHOWN, 1), *of_ads)
        self.version, self.shown, self.clicks = reply["model_version"], self.shown + _SHOWN, self.clicks + clicked.sum()
        clicks = [index for index, is_clicked in zip(reply["index"], clicked, strict=True) if is_clicked]
        return {"request_id": reply.get("request_id"), "shown": reply["index"], "clicked": clicks}

    def _post(self, path: str, body: Any) -> Any:
        self._server.request("POST", path, json.dumps(body).encode(), self._headers)
        reply = self._server.getresponse()
        if reply.status != 200:
            raise HTTPException(f"{path} answered {reply.status}: {reply.read().decode()}")
        return json.load(reply)

    def close(self) -> None:
        self._server.close()


def send_visitors(url: str, seconds: float, check: Callable[[], None] = lambda: None) -> None:
    """Prints their click rate every few seconds. `check` may end it by raising."""
    with closing(Visitors(url)) as visitors:
        print(f"{'seconds':>7}  {'live version':22}  {'shown':>6}  click rate", flush=True)
        started = reported = now = time.monotonic()
        while now < started + seconds:
            check()
            try:
                visitors.visit(_VISITS_A_FEEDBACK)
            except (OSError, HTTPException) as error:
                print(f"warning: {url}: {error}", file=sys.stderr, flush=True)
                visitors.close()
                time.sleep(1)
            time.sleep(max(now + _VISITS_A_FEEDBACK / _VISITS_A_SECOND - time.monotonic(), 0))
            if (now := time.monotonic()) >= min(reported + _REPORT_SECONDS, started + seconds) and visitors.shown:
                rate = visitors.clicks / visitors.shown
                figures = f"{now - started:7.0f}  {visitors.version}  {visitors.shown:6,}  {rate:5.1%}"
                print(figures, "#" * round(100 * rate), flush=True)
                reported, visitors.shown, visitors.clicks = now, 0, 0
