"""Each white-box and score-based attack on its own.

All take a model or any function of images, NHWC images in [0, 1] (or uint8), labels, a `Threat`, and a key:
one, or one for each image. With `highest_loss`, an image that the attack fails on comes back as its
strongest point and not unchanged. `draws` is how many gradients to average for a randomized model.
"""

from typing import Any

from jaxrobust.attacks import soundness
from jaxrobust.attacks.apgd import Apgd
from jaxrobust.attacks.campaign import Attacked, AttackResult, Campaign
from jaxrobust.attacks.fab import Fab
from jaxrobust.attacks.losses import Loss
from jaxrobust.attacks.pgd import Pgd
from jaxrobust.attacks.square import Square
from jaxrobust.errors import InputError
from jaxrobust.inputs import as_count, as_images
from jaxrobust.model import as_model
from jaxrobust.threat import Threat

DRAWS = 20
TARGETS = 9


def pgd(
    model: Attacked,
    images: Any,
    labels: Any,
    threat: Threat,
    *,
    key: Any,
    steps: int = 100,
    restarts: int = 1,
    step_size: float | None = None,
    draws: int = DRAWS,
    highest_loss: bool = True,
) -> AttackResult:
    """PGD on the cross-entropy. The step defaults to a quarter of the radius, or 2.5 radii over all steps."""
    campaign = Campaign(model, images, labels, threat, key, highest_loss)
    steps = as_count(steps, "steps")
    if step_size is None:
        step_size = campaign.threat.radius * max(0.25, 2.5 / steps)
    elif not step_size > 0:
        raise InputError(f"The step size is {step_size}. Give a positive length in pixel units.")
    campaign.attempt("pgd", Pgd(steps, float(step_size), as_count(draws, "draws")), as_count(restarts, "restarts"))
    return campaign.result()


def apgd(
    model: Attacked,
    images: Any,
    labels: Any,
    threat: Threat,
    *,
    key: Any,
    loss: str = "ce",
    steps: int = 100,
    restarts: int = 1,
    draws: int = DRAWS,
    highest_loss: bool = False,
) -> AttackResult:
    """Untargeted APGD on the loss "ce", "dlr" or "margin"."""
    kinds = {"ce": Loss.CROSS_ENTROPY, "dlr": Loss.DLR, "margin": Loss.MARGIN}
    if loss not in kinds:
        raise InputError(f"Unknown loss {loss!r}. Choose from {', '.join(kinds)}.")
    campaign = Campaign(model, images, labels, threat, key, highest_loss)
    search = Apgd(int(kinds[loss]), as_count(steps, "steps"), as_count(draws, "draws"))
    campaign.attempt(f"apgd_{loss}", search, as_count(restarts, "restarts"))
    return campaign.result()


def apgd_t(
    model: Attacked,
    images: Any,
    labels: Any,
    threat: Threat,
    *,
    key: Any,
    steps: int = 100,
    targets: int = TARGETS,
    draws: int = DRAWS,
    highest_loss: bool = False,
) -> AttackResult:
    """APGD on the targeted DLR loss, toward each of the likeliest wrong classes in turn."""
    campaign = Campaign(model, images, labels, threat, key, highest_loss)
    search = Apgd(int(Loss.DLR), as_count(steps, "steps"), as_count(draws, "draws"))
    campaign.attempt("apgd_t", search, campaign.likeliest_targets(as_count(targets, "targets")))
    return campaign.result()


def fab_t(
    model: Attacked,
    images: Any,
    labels: Any,
    threat: Threat,
    *,
    key: Any,
    steps: int = 100,
    targets: int = TARGETS,
    highest_loss: bool = False,
) -> AttackResult:
    """FAB toward each of the likeliest wrong classes in turn."""
    campaign = Campaign(model, images, labels, threat, key, highest_loss)
    if campaign.model.randomized:
        campaign.warnings.append(soundness.RANDOMIZED)
    campaign.attempt("fab_t", Fab(as_count(steps, "steps")), campaign.likeliest_targets(as_count(targets, "targets")))
    return campaign.result()


def square(
    model: Attacked,
    images: Any,
    labels: Any,
    threat: Threat,
    *,
    key: Any,
    queries: int = 5000,
    draws: int = DRAWS,
    highest_loss: bool = False,
) -> AttackResult:
    """Square, which uses no gradients."""
    campaign = Campaign(model, images, labels, threat, key, highest_loss)
    campaign.attempt("square", Square(as_count(queries, "queries"), draws=as_count(draws, "draws")))
    return campaign.result()


def topk(
    model: Attacked,
    images: Any,
    labels: Any,
    threat: Threat,
    *,
    key: Any,
    k: int | None = None,
    steps: int = 100,
    restarts: int = 1,
    draws: int = DRAWS,
    highest_loss: bool = True,
) -> AttackResult:
    """APGD that pushes the label out of the top `k` classes; `robust` says whether it is still among them.

    `k` defaults to 5, or to one less than the number of classes.
    """
    images = as_images(images)
    model = as_model(model, images.shape)
    classes = model.classes(images.shape)
    k = min(5, classes - 1) if k is None else as_count(k, "k")
    if k >= classes:
        raise InputError(f"No label can leave the top {k} of {classes} classes. Give a smaller k.")
    campaign = Campaign(model, images, labels, threat, key, highest_loss, rank=k)
    search = Apgd(int(Loss.MARGIN), as_count(steps, "steps"), as_count(draws, "draws"), rank=k)
    campaign.attempt("topk", search, as_count(restarts, "restarts"))
    return campaign.result()
