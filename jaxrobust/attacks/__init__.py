"""Attacks. Each takes a model, images, labels, a threat and a key, and returns an `AttackResult`."""

from collections.abc import Callable

from jaxrobust.attacks.campaign import AttackResult
from jaxrobust.attacks.single import apgd, apgd_t, fab_t, pgd, square, topk
from jaxrobust.attacks.suites import autoattack, fast
from jaxrobust.attacks.transfer import admix, l2t, mifgsm

ATTACKS: dict[str, Callable[..., AttackResult]] = {
    "pgd": pgd,
    "apgd_ce": apgd,
    "apgd_t": apgd_t,
    "fab_t": fab_t,
    "square": square,
    "autoattack": autoattack,
    "fast": fast,
    "mifgsm": mifgsm,
    "admix": admix,
    "l2t": l2t,
    "topk": topk,
}

__all__ = [
    "ATTACKS",
    "AttackResult",
    "admix",
    "apgd",
    "apgd_t",
    "autoattack",
    "fab_t",
    "fast",
    "l2t",
    "mifgsm",
    "pgd",
    "square",
    "topk",
]
