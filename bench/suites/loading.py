"""Sets a run's device up and loads its models, reporting what they turned out to be."""

from bench.engines.device import Placement, place
from bench.engines.embedder import Embedder
from bench.engines.model import Model, load_model
from bench.engines.tuning import FAITHFUL
from bench.measure.context import Context
from bench.spec.common import ModelSettings
from bench.spec.events import Resolved


def claim_device(settings: ModelSettings, bench: Context) -> Placement:
    placement = place(settings)
    resolved = {"device": placement.device, "dtype": placement.dtype, "threads": placement.threads}
    bench.emit(Resolved(placement.hardware(), resolved))
    bench.facts(placement.facts())
    bench.synchronise = placement.synchronise
    bench.on_accelerator = placement.device != "cpu"
    bench.cores_needed = 1 if bench.on_accelerator else placement.threads
    return placement


def open_model(settings: ModelSettings, placement: Placement, bench: Context, role: str = "model") -> Model:
    bench.progress(f"Loading {settings.model} (its first use downloads it)")
    model = load_model(settings, placement)
    report_model(model, bench, role)
    return model


def report_model(model: Model | Embedder, bench: Context, role: str = "model") -> None:
    bench.facts({f"{role}_{name}": value for name, value in model.facts().items()})
    if isinstance(model, Model) and (model.tuned_drift or 0) > FAITHFUL and model.device.type == "cpu":
        bench.warn(
            f"The weights of {model.name} do not fit float16, so tuned=true rounds them. In a trial, that moved a "
            f"log-probability by {model.tuned_drift:.2g}. The numerics suite measures it in full."
        )
