"""The plain decoding loop, one token at a time."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import islice

from torch import Tensor

from bench.engines.reader import Reader

# The next token of each row, from the logits [rows, vocab] and each row's tokens so far, prompt included.
Pick = Callable[[Tensor, Sequence[Sequence[int]]], list[int]]


def most_likely(logits: Tensor, _rows: Sequence[Sequence[int]]) -> list[int]:
    if logits.is_cpu:  # where torch's own takes ten times as long. Both give the first of equals.
        return list(logits.numpy().argmax(-1).tolist())
    return logits.argmax(-1).tolist()


def decode_rows(
    reader: Reader, prompts: Sequence[Sequence[int]], pick: Pick, context: int | None = None
) -> Iterator[list[int]]:
    """Yields one token for each prompt, without end. The prompts have one length.

    When the context is full, the cache starts again from the last three quarters of it.
    """
    rows = [list(prompt) for prompt in prompts]
    unread = len(rows[0])
    while True:
        if context is not None and reader.length + unread > context:
            reader.reset()
            unread = max(1, 3 * context // 4)
        tokens = pick(reader.read_rows([row[-unread:] for row in rows]), rows)
        yield tokens
        for row, token in zip(rows, tokens, strict=True):
            row.append(token)
        unread = 1


def decode(
    reader: Reader, prompt: Sequence[int], pick: Pick = most_likely, context: int | None = None
) -> Iterator[int]:
    """One prompt; greedy unless told otherwise."""
    return (tokens[0] for tokens in decode_rows(reader, [prompt], pick, context))


def until_end(tokens: Iterable[int], end_tokens: Collection[int], limit: int) -> Iterator[int]:
    """At most `limit` tokens, up to and with the first end token."""
    for token in islice(tokens, limit):
        yield token
        if token in end_tokens:
            return
