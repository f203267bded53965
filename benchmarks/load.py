#!/usr/bin/env python3
"""One worker under a fixed arrival rate: latency against load, overload, swaps, and probes beside a largest request.

Requests rank 200 candidates. Latency counts from when a request was due, so a slow server cannot slow the clock.
"""

import argparse
import asyncio
import json
import os
import shutil
import time
from collections import deque
from itertools import cycle
from pathlib import Path

import numpy as np
import uvloop
from matplotlib import rc_context
from matplotlib.figure import Figure

import workload
from clickrate.versions.manifest import read_manifest
from clickrate.versions.store import Store
from harness import LOAD_CORE, WORK, Client, criteo_shaped, row, served, table

DEADLINE_MS, CONNECTIONS = 50, 800
PROBE = Client.request(b"", b"/healthz", method=b"GET")


class Connection(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport, self.received = transport, b""

    def send(self, request, answered):
        self.answered = answered
        self.transport.write(request)

    def data_received(self, data):
        self.received += data
        if self.received.endswith(b"}"):  # every reply is one flat JSON object
            status, self.received = int(self.received[9:12]), b""
            self.answered(self, status)


class Load:
    def __init__(self, port, requests):
        self.port, self.requests, self.idle = port, cycle(requests), deque()

    async def connect(self):
        return (await asyncio.get_running_loop().create_connection(Connection, "127.0.0.1", self.port))[1]

    async def ask(self, request):
        """Milliseconds, on a new connection as a kubelet would."""
        started, reply = time.perf_counter(), asyncio.Future()
        (await self.connect()).send(
            request, lambda connection, status: (connection.transport.close(), reply.set_result(status))
        )
        assert await reply == 200
        return 1000 * (time.perf_counter() - started)

    async def probe_until(self, task):
        probes = []
        while not task.done():
            probes.append(await self.ask(PROBE))
            await asyncio.sleep(0.02)
        return max(probes)

    async def offer(self, rate, seconds):
        """(when due, milliseconds, status) of each request."""
        results, started, count = [], time.perf_counter(), int(rate * seconds)
        for index in range(count):
            due = started + index / rate
            while time.perf_counter() < due or not self.idle:
                await asyncio.sleep(0)

            def answered(connection, status, due=due):
                results.append((due, 1000 * (time.perf_counter() - due), status))
                self.idle.append(connection)

            self.idle.pop().send(next(self.requests), answered)
        async with asyncio.timeout(30):
            while len(results) < count:
                await asyncio.sleep(0)
        return np.array(results)

    async def capacity(self, seconds=3):
        """Requests a second, with eight always in flight."""
        done, stop = [], time.perf_counter() + seconds

        def answered(connection, status):
            done.append(status == 200)
            connection.send(next(self.requests), answered) if time.perf_counter() < stop else self.idle.append(
                connection
            )

        for _ in range(8):
            self.idle.pop().send(next(self.requests), answered)
        await asyncio.sleep(seconds + 0.1)
        return sum(done) / seconds


def percentile(results, share):
    return np.quantile(results[results[:, 2] == 200, 1], share)


def plot(curve, path):
    with rc_context({"svg.fonttype": "none", "axes.spines.top": False, "axes.spines.right": False}):
        figure = Figure((6.5, 3.4), layout="constrained")
        axes = figure.subplots(
            subplot_kw={"xlabel": "offered impressions a second, thousands", "ylabel": "milliseconds", "yscale": "log"}
        )
        rates, *latencies = np.array(curve).T
        for name, values in zip(("median", "p99"), latencies, strict=True):
            axes.plot(rates * 200 / 1000, values, "o-", label=name)
        axes.yaxis.set_major_formatter("{x:g}")
        axes.legend(frameon=False)
        figure.savefig(path, metadata={"Date": None, "Creator": None})


async def measure(port, requests, models, plot_path):
    load = Load(port, requests)
    load.idle.extend([await load.connect() for _ in range(CONNECTIONS)])
    capacity, curve = await load.capacity(), []
    table(f"load, of {capacity:,.0f} requests/s", "served, of capacity", "median ms", "p99 ms", "slowest /healthz, ms")
    for share in (0.1, 0.3, 0.5, 0.7, 0.9, 1.2, 2, 3, 0.5):
        offering = asyncio.create_task(load.offer(share * capacity, 3))
        probe, results = await load.probe_until(offering), offering.result()
        curve.append((share * capacity, percentile(results, 0.5), percentile(results, 0.99)))
        elapsed = max(np.ptp(results[:, 0] + results[:, 1] / 1000), 3)
        name = f"{share}, straight after" if len(curve) == 9 else str(share)
        row(
            name,
            f"{(results[:, 2] == 200).sum() / elapsed / capacity:.2f}",
            *(f"{each:.2f}" for each in (*curve[-1][1:], probe)),
        )
    if plot_path:
        plot(curve[:-1], plot_path)

    table("at 0.3 of capacity, for 10 seconds", "p99 ms", "slowest ms", "not 200")
    for name, version in [("steady", None), ("with a swap", "next"), ("steady", None), ("with a swap", "after-next")]:
        offering = asyncio.create_task(load.offer(0.3 * capacity, 10))
        await asyncio.sleep(1)
        if version:
            Store(models).write_state(Store(models).state().with_live(version))
        results = await offering
        with Client(port) as client:
            assert not version or json.loads(client.send(requests[0]))["model_version"] == version
        row(
            name, f"{percentile(results, 0.99):.2f}", f"{percentile(results, 1):.1f}", int((results[:, 2] != 200).sum())
        )

    rows = workload.arrow_log(np.random.default_rng(1), 50_000).drop_columns("label").to_pylist()
    body = json.dumps({"impressions": rows}, separators=(",", ":")).encode()
    largest = asyncio.create_task(load.ask(Client.request(body)))
    probe = await load.probe_until(largest)
    table("a largest request", "ms", "slowest /healthz beside it, ms")
    row(f"50,000 impressions, {len(body) / 2**20:.0f} MiB", largest.result(), probe)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", type=Path, help="write the latency curve to this SVG file")
    args = parser.parse_args()
    models = WORK / "load-models"
    shutil.rmtree(models, ignore_errors=True)
    live = Store(shutil.copytree(criteo_shaped("inner"), models)).live_folder()
    for name in ("next", "after-next"):
        read_manifest(live).model_copy(update={"version": name}).write(shutil.copytree(live, models / name))
    workload.write_bodies(WORK / "rank.jsonl", np.random.default_rng(1), 300, 200, workload.FIELDS[:26])
    requests = [Client.request(body) for body in (WORK / "rank.jsonl").read_bytes().splitlines()]
    os.sync()
    with served(models, "--deadline-ms", DEADLINE_MS) as (_, port):
        os.sched_setaffinity(0, {LOAD_CORE})
        uvloop.run(measure(port, requests, models, args.plot))
