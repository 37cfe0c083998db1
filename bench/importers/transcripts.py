"""Identity transcripts: files named PROMPT_ID.ARM.json."""

import json
from dataclasses import dataclass
from pathlib import Path

from bench.importers.limits import check_json_text, check_json_value
from bench.importers.tables import read_text
from bench.spec.errors import InputError, at
from bench.spec.transcripts import Transcript

_FORM = 'It needs "prompt", and "tokens": a list of {"token": TEXT, "logprob": NUMBER, "top": [[TEXT, NUMBER], …]}.'


@dataclass(frozen=True)
class TranscriptFile:
    prompt_id: str
    arm: str
    transcript: Transcript
    is_cut: bool  # it says that the run had more tokens than it holds


def read_transcript(path: Path) -> TranscriptFile:
    """A file named `PROMPT_ID.ARM.json` holds one greedy output. It needs `prompt`, and `tokens`: a list of `token`,
    `logprob` and `top`, which is pairs of a text and its log-probability. The end token is the empty text.

    `arm`, `finish_reason` and `timings` are optional. Inferwatch's own files also give each token's `id` and `top_ids`.
    """
    with at(str(path)):
        try:
            check_json_text(text := read_text(path))
            check_json_value(data := json.loads(text), "the file")
            transcript = Transcript.from_data(data)
        except (KeyError, TypeError, ValueError, AttributeError, OverflowError, RecursionError) as error:
            reason = f"{error} is missing" if isinstance(error, KeyError) else error
            raise InputError(f"this is no identity transcript ({reason}). {_FORM}") from None
        if not transcript.steps:
            raise InputError(f"it has no tokens. {_FORM}")
    prompt_id, _, arm = path.stem.partition(".")
    claimed = data.get("completion_tokens")
    is_cut = isinstance(claimed, int) and claimed > len(transcript.steps) + 1  # some leave the end token out
    return TranscriptFile(str(data.get("prompt_id") or prompt_id), str(data.get("arm") or arm), transcript, is_cut)
