"""The menu that says where a form's runs go."""

from typing import Any

from bench.spec.needs import EACH, in_words
from dashboard.components import url_state
from dashboard.state import client


def choose_needs(before: dict[str, Any], *, offers_each: bool = True) -> dict[str, Any]:
    """Keys with a colon cannot be mistaken for a worker's name."""
    workers = client().workers()
    found = {"": (f"As before: {in_words(before)}", before), "any:": ("Any", {})} if before else {"": ("Any", {})}
    found |= {w.name: (f"{w.name} (away)" if w.away_since else w.name, {"worker": w.name}) for w in workers}
    if len(workers) > 1:
        gpus = [gpu["name"] for each in workers for gpu in each.gpus]
        found |= {f"gpu:{name}": (f"Any {name}", {"gpu": name}) for name in gpus}
        found |= {f"tag:{tag}": (f"Any with the tag {tag}", {"tags": [tag]}) for each in workers for tag in each.tags}
        found |= {"each:": ("Each kind of hardware", {"hardware": EACH})} if offers_each else {}
    return found[url_state.choice("Worker", "worker", {key: label for key, (label, _) in found.items()})][1]
