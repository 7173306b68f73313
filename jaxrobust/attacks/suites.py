"""Suites of attacks. Their arguments are those of the attacks in `single`."""

from typing import Any

import numpy as np

from jaxrobust.attacks import soundness
from jaxrobust.attacks.apgd import Apgd
from jaxrobust.attacks.campaign import Attacked, AttackResult, Campaign
from jaxrobust.attacks.fab import Fab
from jaxrobust.attacks.losses import Loss
from jaxrobust.attacks.single import DRAWS, TARGETS
from jaxrobust.attacks.square import Square
from jaxrobust.errors import InputError
from jaxrobust.threat import Threat

# The steps of each of `fast`'s rounds, how many targets it keeps, and how much of the way to the boundary
# a target must already have come to be kept.
_NARROWING = ((12, 3, 0.5), (40, 3, 0.82), (100, 3, 0.94))
_SCOUT_STEPS = 2
_SCOUT_QUERIES = 20


def autoattack(
    model: Attacked,
    images: Any,
    labels: Any,
    threat: Threat,
    *,
    key: Any,
    version: str | None = None,
    highest_loss: bool = False,
) -> AttackResult:
    """AutoAttack (Croce and Hein, 2020). Each attack runs on the images that the earlier ones left standing.

    The "standard" version is APGD-CE (100 steps), APGD-T and FAB-T (9 targets, 100 steps each) and Square
    (5,000 queries). The "rand" version is APGD-CE and APGD-DLR with gradients averaged over 20 draws. The
    default is "rand" for a randomized model and "standard" otherwise.
    """
    if version not in (None, "standard", "rand"):
        raise InputError(f"Unknown AutoAttack version {version!r}. Use 'standard' or 'rand'.")
    campaign = Campaign(model, images, labels, threat, key, highest_loss)
    if campaign.classes < 4:
        campaign.warnings.append(soundness.FEW_CLASSES)
    if version == "rand" or (version is None and campaign.model.randomized):
        campaign.warnings.append(soundness.RAND_VERSION)
        campaign.attempt("apgd_ce", Apgd(int(Loss.CROSS_ENTROPY), draws=DRAWS))
        campaign.attempt("apgd_dlr", Apgd(int(Loss.DLR), draws=DRAWS))
        return campaign.result()
    if campaign.model.randomized:
        campaign.warnings.append(soundness.RANDOMIZED)
    targets = campaign.likeliest_targets(TARGETS)
    campaign.attempt("apgd_ce", Apgd(int(Loss.CROSS_ENTROPY)))
    campaign.attempt("apgd_t", Apgd(int(Loss.DLR)), targets)
    campaign.attempt("fab_t", Fab(), targets)
    _check_with_square(campaign, Square())
    return campaign.result()


def fast(
    model: Attacked, images: Any, labels: Any, threat: Threat, *, key: Any, highest_loss: bool = False
) -> AttackResult:
    """A cheap suite that spends its steps on the images and targets that are close to breaking.

    After a short untargeted APGD, it scouts nine targets for two steps each. Rounds of longer APGD then go to
    the targets that have covered most of the way from the clean margin to zero. An image gets the full Square
    attack if it had no gradient, or if 20 blind queries did as well as the gradients.
    """
    campaign = Campaign(model, images, labels, threat, key, highest_loss)

    def apgd(loss: Loss, steps: int) -> Apgd:
        return Apgd(int(loss), steps, DRAWS)

    campaign.attempt("apgd_ce", apgd(Loss.CROSS_ENTROPY, 10))
    targets = campaign.likeliest_targets(TARGETS)
    reached = campaign.attempt("scout", apgd(Loss.MARGIN, _SCOUT_STEPS), targets)
    for steps, kept, progress in _NARROWING:
        order = np.argsort(-reached, axis=1, kind="stable")[:, :kept]
        promising = np.take_along_axis(reached, order, 1) >= (1 - progress) * campaign.clean_margins[:, None]
        found = campaign.attempt(
            f"apgd_t{steps}", apgd(Loss.MARGIN, steps), np.take_along_axis(targets, order, 1), promising
        )
        np.put_along_axis(reached, order, np.maximum(found, np.take_along_axis(reached, order, 1)), 1)
    white_box = campaign.margins.copy()
    black_box = campaign.attempt("square", Square(_SCOUT_QUERIES, draws=DRAWS))[:, 0]
    _check_with_square(campaign, Square(draws=DRAWS), campaign.blind | (black_box >= white_box))
    return campaign.result()


def _check_with_square(campaign: Campaign, square: Square, among: Any = True) -> None:
    campaign.attempt("square", square, among=among)
    campaign.warnings += soundness.check_square(campaign.broken_by)
