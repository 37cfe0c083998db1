"""What an executor is asked to do: the first half of the run protocol."""

import json
from dataclasses import dataclass, field
from typing import Any

from bench.spec.errors import RunError
from bench.spec.series import digest_of_list

PROTOCOL = 1
UNSENT = "unsent"  # in a row of an input: the names of what the file has there, and no run uses
PLACE = "place"  # its line or row in the file, for messages
NOTES = "notes"  # in the first row: what the reader has to tell about the whole file
_NOT_CONTENT = (UNSENT, PLACE, NOTES)


@dataclass(frozen=True)
class Job:
    suite: str
    source: str  # "module:attribute" of the declaration, since a run's Python may lack our entry points
    settings: dict[str, Any]
    # The content of the user's files, by the setting that names them. A run opens none of them.
    inputs: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    server: dict[str, Any] | None = None  # the fields of its Server, which the executor adds
    baseline: dict[str, Any] | None = None  # and of a second one to compare it with
    protocol: int = PROTOCOL
    confined: bool = False  # it has a hub model that only a page or a remote caller named
    previous: list[dict[str, Any]] = field(default_factory=list)  # the fields of the Results that a search starts from
    measured_gpus: list[str] = field(default_factory=list)  # UUIDs: the run's own GPUs, or its launched server's

    def input_hashes(self) -> dict[str, str]:
        """A hash of each input, for the series key. Fields that no run uses are left out."""
        return {
            name: digest_of_list({key: value for key, value in row.items() if key not in _NOT_CONTENT} for row in rows)
            for name, rows in self.inputs.items()
        }

    def to_json(self) -> str:
        return json.dumps(vars(self))

    @classmethod
    def from_json(cls, text: str) -> "Job":
        fields = json.loads(text)
        if fields.get("protocol") != PROTOCOL:
            raise RunError(
                f"The job uses run protocol {fields.get('protocol')}, and this Inferwatch uses {PROTOCOL}. "
                "Start the run again."
            )
        return cls(**fields)
