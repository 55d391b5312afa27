"""What every analysis has. Storing, waiting, resuming and showing it need nothing more."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Literal, NamedTuple, Protocol

from markupsafe import Markup
from pydantic import BaseModel

from fedfit_common.schema import Schema
from fedfit_common.study.definition import Study
from fedfit_server.federation.federation import Federation
from fedfit_server.federation.rounds import Round


class Shown(Protocol):
    """A result for people. Its `str` is for a terminal."""

    def html(self) -> Markup: ...


class Download(NamedTuple):
    label: str
    media_type: str
    write: Callable[[Any], str]


class Analysis[R: BaseModel](Schema):
    """Questions in, a result out. Its fields beside the study are stored as the run's options."""

    kind: ClassVar[str]
    action: ClassVar[str]
    """On the button that starts it."""
    needs_model: ClassVar[bool] = True
    result_type: ClassVar[type[BaseModel]]
    downloads: ClassVar[dict[str, Download]]
    """By file name, the main one last."""

    study: Study

    @abstractmethod
    def run(self, federation: Federation) -> R:
        """Deterministic given the totals, so that replaying them resumes it."""

    @abstractmethod
    def caption(self) -> str:
        """A few words for a list of runs."""

    @staticmethod
    @abstractmethod
    def show(result: R) -> Shown: ...

    @staticmethod
    def outcome(result: R) -> Literal["finished", "converged", "unconverged"]:
        return "finished"

    @staticmethod
    def refusals(result: R) -> list[str]:
        """What the study asked for, and the result lacks because a site refused it."""
        return []

    @classmethod
    def read(cls, text: str | bytes) -> Any:
        return cls.result_type.model_validate_json(text)

    @staticmethod
    def with_rounds(result: R, rounds: list[Round]) -> R:
        """For a result that lists its rounds, which are stored apart from it."""
        return result

    def size_name(self, result: R | None) -> str:
        """What the size in its rounds' progress counts."""
        return "Columns in use"

    def figures(self, result: R | None, rounds: list[Round]) -> dict[str, Any]:
        """Plots, by their keys in `plots.TITLES`. There is no result while the run goes on."""
        return {}
