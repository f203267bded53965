"""Which versions serve, which did before, and why. Each change gives a new State."""

from collections.abc import Container
from typing import Any

from pydantic import BaseModel, model_validator

_HISTORY_LENGTH = 100


class Serving(BaseModel, frozen=True):
    live: str | None
    canary: str | None = None
    share: float = 0.0  # of the requests, for the canary

    @property
    def described(self) -> str:
        canary = f", and {self.canary} gets {self.share:.4g} of the requests" if self.canary else ""
        return f"{self.live} is live{canary}"


class State(Serving, frozen=True):
    hold: bool = False  # set by a rollback: `train` promotes nothing until the next `promote`
    before: tuple[Serving, ...] = ()  # what served before each change, the latest last
    reasons: dict[str, str] = {}  # by version, where a command other than `train` last decided its part

    @model_validator(mode="before")
    @classmethod
    def _from_live_names(cls, content: Any) -> Any:
        """Release 0.1 kept only the names of the versions that had been live."""
        if not isinstance(content, dict) or not isinstance(content.get("history"), list):
            return content
        names = [*content["history"], *([content.get("live")] if content.get("canary") else [])]
        return content | {"before": [{"live": name} for name in names]}

    @property
    def serving(self) -> Serving:
        return Serving(live=self.live, canary=self.canary, share=self.share)

    @property
    def history(self) -> list[str]:
        """The other versions that have been live, the latest last."""
        return [each.live for each in self.before if each.live and each.live != self.live]

    def with_live(self, version: str) -> "State":
        return self._changed_to(Serving(live=version))

    def with_canary(self, version: str, share: float) -> "State":
        return self._changed_to(Serving(live=self.live, canary=version, share=share))

    def because(self, version: str | None, reason: str) -> "State":
        return self.model_copy(update={"reasons": self.reasons | {version: reason}}) if version else self

    def _changed_to(self, new: Serving) -> "State":
        """Ends a hold. A canary whose share alone changes is still the same change."""
        same = (new.live, new.canary) == (self.live, self.canary)
        before = self.before if same or self.live is None else (*self.before, self.serving)
        state = State(**dict(new), before=before[-_HISTORY_LENGTH:], reasons=self.reasons)
        for version in {self.live, self.canary} - {new.live, new.canary}:
            successor = new.canary if version == self.canary and new.canary else new.live
            state = state.because(version, f"{successor} took its place")
        return state

    def rolled_back(self, present: Container[str]) -> "State | None":
        """With the last change undone, if there is one, and the version that it brought in struck from the past."""
        past = self._past(present)
        if not past:
            return None
        undone = self.live if past[-1].live != self.live else self.canary
        past = self._past({name for each in past for name in (each.live, each.canary) if name and name != undone})
        if not past:
            return None
        state = State(**dict(past[-1]), hold=True, before=tuple(past[:-1]), reasons=self.reasons)
        for version in {state.live, state.canary} - {self.live, self.canary}:
            state = state.because(version, "a rollback returned to it")
        return state.because(undone, "it was rolled back")

    def undone_since(self, earlier: "State") -> set[str]:
        return {name for name in (earlier.live, earlier.canary) if name and name not in (self.live, self.canary)}

    def _past(self, present: Container[str]) -> list[Serving]:
        """As far as it can be served by these versions, and up to its last difference from the present."""
        past = [
            each if each.canary and each.canary in present else Serving(live=each.live)
            for each in self.before
            if each.live and each.live in present
        ]
        while past and (past[-1].live, past[-1].canary) == (self.live, self.canary):
            past.pop()
        return past
