from bench.spec.engines import Ability
from bench.spec.suite import Metric, Suite
from bench.suites.fidelity.settings import OnAServer, Settings
from bench.suites.fidelity.summary import summarise
from bench.suites.fidelity.tally import MAX_MARGIN
from bench.suites.fidelity.verdict import FAITHFUL

QUESTION = "Is this deployment still the model? How often, and by how much, does a reference prefer other tokens?"
SHORT_TEXTS = ("served", "after")

METRICS = (
    Metric(
        "top1_agreement",
        "Agreement with the reference",
        "share",
        "higher",
        "rate",
        "Tokens of the greedy replies that are the reference's own first choice, given the same text before them.",
        headline=True,
        floor=0.01,
        against="reference",
    ),
    Metric(
        "mean_margin",
        "Margin to the reference",
        "nats",
        "lower",
        "rate",
        "The reference's log-probability of its own first choice minus that of the token served, averaged over "
        f"the tokens. It is 0 where they agree, and one token counts for at most {MAX_MARGIN:g}.",
        headline=True,
        floor=0.002,
        against="reference",
        ideal=0.0,
        stands_for=FAITHFUL,
    ),
    Metric(
        "mean_kl",
        "KL from the reference",
        "nats",
        "lower",
        "rate",
        "KL(reference ‖ deployment), averaged over the tokens. It is taken over the top candidates that both list, "
        "with all other tokens as one, so the KL over the whole vocabulary is at least this. It needs the "
        "deployment's log-probabilities, which most servers give before any penalty.",
        headline=True,
        floor=0.0005,
        against="reference",
        ideal=0.0,
    ),
    Metric(
        "prompt_agreement",
        "Prompts of the reference's length",
        "share",
        "higher",
        "invariant",
        "The share of prompts that have the same token count in the deployment as in the reference. Under 1, their "
        "chat templates probably differ.",
        may_start_short=True,
    ),
    Metric(
        "rounding_margin",
        "Margin that rounding allows",
        "nats",
        None,
        None,
        "The limit of the check `faithful`: the highest mean_margin that rounding alone would explain on these "
        "replies.",
    ),
)

ON_A_SERVER = Suite(
    name="fidelity",
    question=QUESTION,
    version=1,
    settings=OnAServer,
    common=("reference", "model", "concurrency", "prompts", "cases", "output_tokens"),
    needs=(Ability.REQUESTS,),
    short_texts=SHORT_TEXTS,
    metrics=METRICS,
    run="bench.suites.fidelity.served.run:run",
    summarise=summarise,
    samples=("tokens", "agreed", "margin", "kl", "kl_tokens", "rounding", "repeats_lost", "prompt_excess", "gap_noise"),
    details=("reply", "worst_token"),
)

SUITE = Suite(
    name="fidelity",
    question=QUESTION,
    version=1,
    settings=Settings,
    common=("model", "dtype", "reference", "concurrency", "prompts", "cases"),
    needs=(Ability.LOGITS,),
    short_texts=SHORT_TEXTS,
    metrics=METRICS,
    run="bench.suites.fidelity.run:run",
    summarise=summarise,
    samples=("tokens", "agreed", "margin", "kl", "kl_tokens", "rounding", "repeats_lost", "prompt_excess", "gap_noise"),
    details=("reply", "worst_token"),
    served=ON_A_SERVER,
)
