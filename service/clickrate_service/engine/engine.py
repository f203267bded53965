"""What a transport holds of a worker."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from prometheus_client import Metric

from clickrate.errors import quoted
from clickrate.scoring.runtimes import Runtime
from clickrate_service.engine.admission import Admission, Ticket
from clickrate_service.engine.batcher import Batcher
from clickrate_service.engine.recorder import Recorder
from clickrate_service.errors import NotServedError, Outcome
from clickrate_service.models.version_metrics import version_metrics
from clickrate_service.models.watcher import ModelWatcher
from clickrate_service.monitoring.counter_files import WORKER_GROUP, CounterFiles
from clickrate_service.monitoring.counters import WorkerCounters
from clickrate_service.monitoring.learner_metrics import learner_metrics
from clickrate_service.monitoring.worker_metrics import worker_metrics
from clickrate_service.settings import Settings


class Engine:
    def __init__(
        self, models: Path, settings: Settings, runtime: Runtime, shared_folder: Path, routes: Sequence[str]
    ) -> None:
        """Loads the live version, or raises. Requests are counted by the names in `routes`."""
        self.settings, self._routes, self._counter_files = settings, routes, CounterFiles(shared_folder)
        counters = WorkerCounters(routes, self._counter_files.create(WORKER_GROUP, WorkerCounters(routes).size))
        self.watcher = ModelWatcher(models, settings, runtime, shared_folder, self._counter_files, counters)
        self.watcher.load_first()
        self._models, self._recorder = models, None
        if settings.log_dir:
            self._recorder = Recorder(Path(settings.log_dir), settings, self.watcher, counters)
        self._admission = Admission(settings, Batcher(self.watcher, counters, self._recorder), counters, self._recorder)

    def start(self) -> None:
        """On the event loop that requests will come from."""
        self._admission.batcher.start()
        self.watcher.start()
        if self._recorder:
            self._recorder.start()

    def stop(self) -> None:
        self.watcher.stop()
        if self._recorder:
            self._recorder.stop()

    def ticket(self, route: str) -> Ticket:
        return Ticket(self._admission, route)

    def check_model_name(self, name: str) -> None:
        if (own := self.settings.model_name) not in (None, name):
            raise NotServedError(f"there is no model {quoted(name)}; this server has {quoted(own)}")

    def metrics(self, outcome_labels: Mapping[Outcome, int]) -> Iterator[Metric]:
        """Of all the server's workers."""
        yield from worker_metrics(self._counter_files, self._routes, outcome_labels)
        yield from version_metrics(self._counter_files, self.watcher)
        yield from learner_metrics(self._models)
