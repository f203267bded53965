"""Every setting of `clickrate serve`. Each is a flag and a CLICKRATE_* variable."""

from dataclasses import dataclass
from typing import Literal

from clickrate.durations import seconds_of
from clickrate.options import RuntimeOptions, option
from clickrate.requests.limits import DEFAULT_ITEM_CACHE_MIB, DEFAULT_MAX_BODY_MIB, DEFAULT_MAX_IMPRESSIONS

ENV_PREFIX = "CLICKRATE_"


@dataclass(frozen=True, kw_only=True, repr=False)  # a repr would show the token
class Settings(RuntimeOptions):
    host: str = option("127.0.0.1", "The address to listen on.")
    port: int = option(8000, "The port to listen on.", ge=1, le=65535)
    workers: int | None = option(None, "Processes. One for each allowed CPU, or each GPU, if left out.", ge=1, le=1024)
    deadline_ms: float = option(1000.0, "A request that has waited this long gets 503, unscored.", gt=0)
    max_waiting_mib: float = option(256.0, "Bodies that a worker holds at once; past it, 503.", gt=0)
    max_body_mib: float = option(DEFAULT_MAX_BODY_MIB, "The largest body, also after decompression.", gt=0, le=1024)
    max_impressions: int = option(DEFAULT_MAX_IMPRESSIONS, "The most impressions in a request.", ge=1)
    item_cache_mib: float = option(
        DEFAULT_ITEM_CACHE_MIB,
        "What a worker keeps of each version for the ranked items of a table. 0 keeps nothing.",
        ge=0,
    )
    read_timeout_seconds: float = option(
        10.0, "The longest that a request may take to arrive, or a reply wait unread.", gt=0
    )
    keep_alive_seconds: int = option(75, "How long an idle connection stays open. Keep it above your proxy's.", ge=1)
    drain_seconds: int = option(1, "After SIGTERM, how long to go on accepting requests while /readyz fails.", ge=0)
    poll_seconds: float = option(0.5, "How often to look for a new live version.", gt=0)
    allow_unknown_fields: bool = option(
        False, "Ignore and count fields that no version knows, instead of refusing them."
    )
    token: str | None = option(
        None, "Require this bearer token on all but the probes and /metrics. Prefer the variable."
    )
    model_name: str | None = option(
        None, "The model's name in the Open Inference Protocol. Any name answers if left out."
    )
    log_level: Literal["debug", "info", "warning", "error"] = option("info", "The least severe messages to log.")
    log_dir: str | None = option(None, "Keep what is served, and /feedback, in this folder. Off if left out.")
    log_max_age: str = option("7d", "The served log's files are deleted at this age.")
    log_max_mib: float = option(10_240.0, "Past this size, the served log's oldest files are deleted.", gt=0)
    explore: float = option(
        0.0, "The share of /rank replies that are shuffled, and give one place to a random candidate.", ge=0, le=1
    )

    @property
    def log_max_age_seconds(self) -> float:
        return seconds_of(self.log_max_age, "--log-max-age")
