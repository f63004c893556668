"""Cutting found words where their ink changes."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from inkml.models.pair_model import LN_10, Descriptions, PairModel
from inkml.scans import capture
from inkml.writing.detection import FoundWord

# Natural-log LRs. A stroke often starts pale, so a change within one needs more than a change across a gap.
WORTH_A_LOOK, CHANGE_OF_INK, WITHIN_A_STROKE = 0.0, 1.5, 3.0


def split_where_ink_changes(words: list[FoundWord], model: PairModel, doubt: float, rounds: int = 2) -> list[FoundWord]:
    """An added digit stands right against the amount, so it is found as part of the same word.

    Pieces nominate one cut in each word, and the two sides as wholes must confirm it.
    """
    settled, words = [word for word in words if not word.sure], [word for word in words if word.sure]
    for _ in range(rounds):
        settled += [word for word in words if word.count < 2]
        words = [word for word in words if word.count > 1]
        cuts = _likeliest_cuts(words, model)
        settled += [word for word, cut in zip(words, cuts, strict=True) if not cut]
        trials = [(word, cut) for word, cut in zip(words, cuts, strict=True) if cut]
        sides = [side for word, cut in trials for side in _sides(word, cut)]
        joined = torch.tensor([word.is_joined_after(cut) for word, cut in trials])
        evidence = _weigh(sides, torch.arange(len(sides)).view(-1, 2), model) - doubt * LN_10 - WITHIN_A_STROKE * joined
        confirmed = (evidence > CHANGE_OF_INK).tolist()
        settled += [word for (word, _), split in zip(trials, confirmed, strict=True) if not split]
        words = [side for at, side in enumerate(sides) if confirmed[at // 2]]
    return sorted(settled + words, key=lambda word: (word.line, word.box))


def _sides(word: FoundWord, cut: int) -> tuple[FoundWord, FoundWord]:
    lesser, greater = sorted((word.part(1, cut), word.part(cut + 1, word.count)), key=lambda side: side.word.ink_pixels)
    return replace(lesser, cut_off=True), greater


def _weigh(words: list[FoundWord], pairs: Tensor, model: PairModel) -> Tensor:
    if not len(pairs):
        return torch.zeros(0)
    enough = torch.tensor([each.word.ink_pixels >= capture.MIN_INK_PIXELS for each in words])
    return model(*model.describe_pairs([each.word for each in words], pairs)).cpu() * enough[pairs].all(1)


def _likeliest_cuts(words: list[FoundWord], model: PairModel) -> list[int]:
    """For each word, the piece after which its ink most probably changes, or 0."""
    if not words:
        return []
    pieces = Descriptions.joined(model.describe_pieces(each.word, each.piece_masks()) for each in words)
    within = [torch.combinations(torch.arange(word.count)) for word in words]
    starts = np.cumsum([0, *(word.count for word in words)]).tolist()
    rows = torch.cat([pairs + start for pairs, start in zip(within, starts, strict=False)])
    evidence = model(pieces, rows).cpu() * (pieces.pixels.cpu() >= capture.MIN_INK_PIXELS)[rows].all(1)
    cuts = []
    for word, pairs, values in zip(words, within, evidence.split([len(pairs) for pairs in within]), strict=True):
        places = torch.arange(1, word.count)[:, None]
        across = (pairs[:, 0] < places) & (pairs[:, 1] >= places)
        support = (across * values).sum(1) / across.sum(1).sqrt()
        cuts.append(int(support.argmax()) + 1 if support.max() > WORTH_A_LOOK else 0)
    return cuts
