"""Demo traffic: replay random rows of a CSV log as requests of mixed sizes, so that the dashboard has lines."""

import argparse
import csv
import json
import math
import os
import random
import time
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from urllib.parse import urlsplit

SIZES = (1, 1, 1, 10, 10, 100)


def replay(rows: list[dict[str, str]], url: str, rate: float, seconds: float) -> None:
    headers = {"Content-Type": "application/json"}
    if token := os.environ.get("CLICKRATE_TOKEN"):
        headers["Authorization"] = f"Bearer {token}"
    server, end = HTTPConnection(urlsplit(url).netloc, timeout=5), time.monotonic() + seconds
    while time.monotonic() < end:
        body = json.dumps({"impressions": random.choices(rows, k=random.choice(SIZES))})
        try:
            server.request("POST", "/predict", body.encode(), headers)
            reply = server.getresponse()
            text = reply.read().decode()
            problem = None if reply.status == 200 else f"{reply.status} {text}"
        except (OSError, HTTPException) as error:
            server.close()
            problem = repr(error)
        if problem:
            print(problem, flush=True)
        time.sleep(1 if problem else random.expovariate(rate))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", type=Path, help="a CSV file with a header; it is read into memory")
    parser.add_argument("url", help="such as http://127.0.0.1:8000")
    parser.add_argument("--rate", type=float, default=20, help="requests a second, roughly (default: 20)")
    parser.add_argument("--seconds", type=float, default=math.inf, help="when to stop (default: never)")
    arguments = parser.parse_args()
    with arguments.log.open(newline="", encoding="utf-8") as log:
        rows = list(csv.DictReader(log))
    replay(rows, arguments.url, arguments.rate, arguments.seconds)


if __name__ == "__main__":
    main()
