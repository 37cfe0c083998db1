from dataclasses import dataclass, fields, replace
from itertools import product

from bench.spec.common import STARTER_RETRIEVER, ModelSettings, RunSettings, cases_setting, model_setting
from bench.spec.errors import InputError
from bench.spec.settings import Role, setting
from storage.records import Params

LISTS_K = 20  # the length of a folder's reference lists, and the width of the beam that made them
VARIANT, REFERENCE = "variant", "reference"  # the arms
OF_REFERENCE: Params = {"arm": REFERENCE}
_GENERATIVE = ("beam", "reference_beam", "logits_fp32", "invariant")
_EMBEDDING = ("reindex", "query_prefix", "document_prefix")


@dataclass(frozen=True, kw_only=True)
class Settings(RunSettings):
    model: str = model_setting(
        STARTER_RETRIEVER,
        "A generative retriever or, with corpus, an embedding model: a hub name or a folder. starter: a small "
        "generative one over Python's standard library, built once.",
    )
    corpus: str = setting("", Role.IDENTITY, "A file of documents for an embedding model to search.", reach="corpus")
    queries: str = setting(
        "", Role.IDENTITY, "A file of queries. Empty: those in the retriever's smoke_test.json.", reach="queries"
    )
    judgments: str = setting(
        "", Role.IDENTITY, "A file of relevance judgments. Only judged queries are then used.", reach="judgments"
    )
    cases: int = cases_setting(0, "How many queries, from the first. 0: all.", minimum=0)
    k: int = setting(20, Role.IDENTITY, "The number of results for each query.", minimum=1, maximum=1000)
    concurrency: tuple[int, ...] = setting(
        (8,), Role.PARAMETER, "Queries searched together in one batch.", minimum=1, maximum=4096
    )
    beam: tuple[int, ...] = setting(
        (LISTS_K,),
        Role.PARAMETER,
        "The beam width of a generative search: how many first-level codes it keeps.",
        minimum=1,
        maximum=1000,
    )
    logits_fp32: bool = setting(False, Role.IDENTITY, "Compute the codes' logits in float32, whatever the dtype.")
    reindex: bool = setting(
        True, Role.IDENTITY, "Embed the documents with this variant too. false: search the reference's embeddings."
    )
    query_prefix: str = setting(
        "",
        Role.IDENTITY,
        'Text to put, with a space, before each query, such as "query:" for E5. Empty: the model\'s own.',
    )
    document_prefix: str = setting(
        "", Role.IDENTITY, "Text to put, with a space, before each document. Empty: the model's own."
    )
    against: str = setting(
        "auto",
        Role.IDENTITY,
        "What to compare with. lists: the results stored in the retriever's smoke_test.json. variant: a second search "
        "with the reference settings, timed in turns with this one. auto is lists, unless queries or a reference "
        "setting is given.",
        choices=("auto", "lists", VARIANT),
    )
    reference: str = model_setting("", "The model of the reference search. Empty: the same as model.")
    reference_dtype: str = setting(
        "float32",
        Role.IDENTITY,
        "The dtype of the reference search.",
        choices=("float32", "bfloat16", "float16", "int8"),
    )
    reference_device: str = setting(
        "same", Role.IDENTITY, "The device of the reference search.", choices=("same", "cpu")
    )
    reference_concurrency: int = setting(
        1, Role.IDENTITY, "The batch size of the reference search.", minimum=1, maximum=4096
    )
    reference_beam: int = setting(
        LISTS_K, Role.IDENTITY, "The beam width of the reference search.", minimum=1, maximum=1000
    )
    tie_margin: float = setting(
        0.0,
        Role.IDENTITY,
        "The largest gap in score that counts as a near tie. 0: by the coarser dtype, in nats (or cosine): 0.001 "
        "(0.00002) for float32, 0.125 (0.00125) for float16, and 1 (0.01) for bfloat16 and int8.",
        minimum=0,
    )
    min_agreement: float = setting(
        0.9, Role.INCIDENTAL, "The run's check fails if overlap or top-1 agreement is under this.", minimum=0, maximum=1
    )

    def __post_init__(self) -> None:
        if self.corpus and (self.model == STARTER_RETRIEVER or not self.queries):
            raise InputError(
                "a corpus needs queries, and an embedding model, such as model=sentence-transformers/all-MiniLM-L6-v2.",
                field="corpus",
            )
        if self.judgments and not self.queries:
            raise InputError(
                "judgments name queries by their ids. Give the file that has them as queries.", field="judgments"
            )
        if misplaced := [name for name in (_GENERATIVE if self.corpus else _EMBEDDING) if name in self._changed()]:
            kind = "generative retrievers, which take no corpus" if self.corpus else "embedding models, with a corpus"
            raise InputError(f"{misplaced[0]} is a setting of {kind}. Leave it out.", field=misplaced[0])
        if self.against == "lists" and (asked := self._asking_for_variant()):
            raise InputError(
                f"the folder's lists are fixed, so {asked[0]} does not apply. Set against=variant.", field=asked[0]
            )
        if self.is_against_lists and self.k > LISTS_K:
            raise InputError(f"the folder's lists hold {LISTS_K} URLs. Lower k, or set against=variant.", field="k")

    def _changed(self) -> list[str]:
        return [each.name for each in fields(self) if getattr(self, each.name) != each.default]

    def _asking_for_variant(self) -> list[str]:
        return [name for name in self._changed() if name == "queries" or name.startswith("reference")]

    @property
    def is_against_lists(self) -> bool:
        return self.against != VARIANT and not self._asking_for_variant()

    def points(self) -> list[Params]:
        if self.corpus:
            return [{"concurrency": size} for size in self.concurrency]
        return [{"concurrency": size, "beam": width} for size, width in product(self.concurrency, self.beam)]

    def of_reference(self) -> ModelSettings:
        """The settings of the reference: the stock model, with its default attention."""
        own = ModelSettings(model=self.model, revision=self.revision, tokenizer=self.tokenizer)
        named = ModelSettings(model=self.reference) if self.reference else own
        return replace(named, trust_remote_code=self.trust_remote_code)
