"""Attacks. Each takes a model, images, labels, a threat and a key, and returns an `AttackResult`."""

from collections.abc import Callable

from jaxrobust.attacks import single, suites, transfer
from jaxrobust.attacks.campaign import AttackResult

ATTACKS: dict[str, Callable[..., AttackResult]] = {
    "pgd": single.pgd,
    "apgd_ce": single.apgd,
    "apgd_t": single.apgd_t,
    "fab_t": single.fab_t,
    "square": single.square,
    "autoattack": suites.autoattack,
    "fast": suites.fast,
    "mifgsm": transfer.mifgsm,
    "admix": transfer.admix,
    "l2t": transfer.l2t,
    "topk": single.topk,
}
