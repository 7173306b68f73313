"""The one training loop: schedules, early stopping on held-out images, and checkpoints that resume exactly."""

import concurrent.futures
import contextlib
import dataclasses
import functools
import math
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
import optax

from jaxrobust import keys as keys_lib
from jaxrobust.classifier import Classifier
from jaxrobust.compute import tiles
from jaxrobust.data import Dataset
from jaxrobust.errors import InputError
from jaxrobust.runs.chunks import Run
from jaxrobust.training import step as step_lib
from jaxrobust.training.methods import Method

# Images that share batch-norm statistics in training, if the batch divides into such groups.
GROUP = 16
# Held-out accuracy this far below its best, while training accuracy holds up, is catastrophic overfitting.
_COLLAPSE = 0.2
_SECONDS_BETWEEN_CHECKPOINTS = 60


@dataclasses.dataclass(frozen=True)
class Schedule:
    """How long and how fast to train.

    Attributes:
      optimizer: "sgd" (Nesterov momentum 0.9) or "muon".
      learning_rate: the peak. The default is 0.1 for SGD and 0.008 for Muon.
      weight_decay: on kernels. The default is 5e-4 for SGD and 0.05 for Muon.
      decay: "cyclic" rises for a tenth of the run and falls linearly; "piecewise" divides by 10 at 50% and 75%.
      warmup: the share of the run over which the perturbation grows from nothing.
    """

    epochs: int = 30
    batch_size: int = 128
    optimizer: str = "sgd"
    learning_rate: float | None = None
    weight_decay: float | None = None
    decay: str = "cyclic"
    warmup: float = 0.0
    augmentation: step_lib.Augmentation = step_lib.Augmentation()  # noqa: RUF009

    def build(self, steps: int) -> optax.GradientTransformation:
        defaults = {"sgd": (0.1, 5e-4), "muon": (0.008, 0.05)}
        if self.optimizer not in defaults or self.decay not in ("cyclic", "piecewise"):
            raise InputError("Choose the optimizer from sgd and muon, and the decay from cyclic and piecewise.")
        peak = self.learning_rate or defaults[self.optimizer][0]
        decay = defaults[self.optimizer][1] if self.weight_decay is None else self.weight_decay

        def rate(step: Any) -> Any:
            done = (step + 0.5) / steps
            if self.decay == "piecewise":
                return peak * 0.1 ** (1.0 * (done > 0.5) + (done > 0.75))
            return peak * jax.numpy.minimum(done / 0.1, (1 - done) / 0.9)

        def kernels(params: Any) -> Any:
            return jax.tree.map(lambda p: p.ndim > 1, params)

        def as_matrices(params: Any) -> Any:
            matrix = optax.contrib.MuonDimensionNumbers((0, 1, 2), 3)
            return jax.tree.map(lambda p: matrix if p.ndim == 4 else None, params)

        if self.optimizer == "sgd":
            return optax.chain(optax.add_decayed_weights(decay, kernels), optax.sgd(rate, 0.9, nesterov=True))
        return optax.contrib.muon(
            rate, beta=0.9, weight_decay=decay, muon_weight_dimension_numbers=as_matrices, consistent_rms=0.2
        )


class Epoch(NamedTuple):
    """Loss and accuracy on the perturbed training images; accuracy on held-out ones, clean and perturbed."""

    loss: float
    accuracy: float
    held_out_clean: float
    held_out_perturbed: float


class Trained(NamedTuple):
    """The model of the best epoch, counted from 1; all epochs; and whether a collapse ended the run early."""

    model: Classifier
    best_epoch: int
    history: list[Epoch]
    collapsed: bool


class _State(NamedTuple):
    step: Any
    variables: Any
    optimizer: Any
    best: Any
    history: Any  # (epochs, 4), filled as the run goes


def train(
    model: Classifier, data: Dataset, method: Method, schedule: Schedule, *, held_out: int = 500, run: Run | None = None
) -> Trained:
    """Trains `model`, whose module takes `train=`, from its present weights.

    `held_out` random images are never trained on. The result is the epoch that does best on them under
    `method.validation()`. With a `run` that has a folder, an interrupted call resumes to the same weights.
    """
    run = run or Run()
    if data.labels is None:
        raise InputError("Training needs labels. Give data that has them.")
    per_epoch = (len(data) - held_out) // schedule.batch_size
    if held_out < 1 or per_epoch < 1 or schedule.epochs < 1:
        raise InputError(
            f"{len(data)} images do not cover {held_out} held-out ones and a batch of {schedule.batch_size}, "
            "for at least one epoch. Lower those, or give more data."
        )
    total, optimizer = per_epoch * schedule.epochs, schedule.build(per_epoch * schedule.epochs)
    held, rows = np.split(np.random.default_rng(run.seed).permutation(len(data)), [held_out])
    mesh = jax.sharding.Mesh(jax.devices(), "groups")
    step = step_lib.make_step(optimizer, schedule.augmentation, mesh)
    history = np.zeros((schedule.epochs, 4), np.float32)
    start = _State(np.array(0), model.variables, jax.jit(optimizer.init)(model.params), model.variables, history)

    @functools.lru_cache(maxsize=1)
    def order(epoch: int) -> np.ndarray:
        return np.random.default_rng((run.seed, epoch)).permutation(rows)

    def load(number: int) -> step_lib.Batch:
        epoch, position = divmod(number, per_epoch)
        chosen = order(epoch)[position * schedule.batch_size :][: schedule.batch_size]
        return shard(data, chosen, (run.seed, number), mesh)

    with _checkpoints(run, start) as (state, save), concurrent.futures.ThreadPoolExecutor(1) as reader:
        upcoming, saved = reader.submit(load, int(state.step)), time.monotonic()
        try:
            while state.step < total and not _collapsed(state.history[: state.step // per_epoch]):
                number = int(state.step)
                batch, upcoming = upcoming.result(), reader.submit(load, number + 1)
                strength = min(1.0, (number + 1) / (schedule.warmup * total)) if schedule.warmup else 1.0
                current = model.replace(variables=state.variables)
                current, moments, metrics = step(current, state.optimizer, method.scaled(strength), batch)
                epoch, history, best = number // per_epoch, state.history.copy(), state.best
                history[epoch, :2] += _finite(metrics) / per_epoch
                if (number + 1) % per_epoch == 0:
                    history[epoch, 2:] = _validate(jax.device_get(current), data, held, method.validation(), run.seed)
                    best = current.variables if _best_epoch(history[: epoch + 1]) == epoch else best
                    run.say(
                        "Epoch {}: loss {:.3f}, accuracy {:.1%}; held out {:.1%} clean, {:.1%} perturbed.".format(
                            epoch + 1, *history[epoch]
                        )
                    )
                state = _State(np.array(number + 1), current.variables, moments, best, history)
                run.progress("training", number + 1, total)
                # Hosts must save at the same step, so they cannot go by their clocks.
                alone = jax.process_count() == 1
                if state.step % per_epoch == 0 or (
                    time.monotonic() - saved > _SECONDS_BETWEEN_CHECKPOINTS if alone else state.step % 500 == 0
                ):
                    save(state)
                    saved = time.monotonic()
        except (KeyboardInterrupt, SystemExit):
            if jax.process_count() == 1:
                save(state)
            raise
    history = state.history[: state.step // per_epoch]
    best_model = model.replace(variables=jax.device_put(jax.device_get(state.best)))
    return Trained(best_model, _best_epoch(history) + 1, [Epoch(*row) for row in history.tolist()], _collapsed(history))


def _finite(metrics: jax.Array) -> np.ndarray:
    values = np.asarray(metrics)
    if not np.isfinite(values).all():
        raise InputError("The training loss is no longer finite. Start again with a lower learning rate.")
    return values


def _best_epoch(history: np.ndarray) -> int:
    return len(history) - 1 - int(history[::-1, 3].argmax())


def _collapsed(history: np.ndarray) -> bool:
    if not len(history):
        return False
    best, last = history[_best_epoch(history)], history[-1]
    return bool(last[3] < min(best[3] - _COLLAPSE, best[3] / 2) and last[1] >= best[1])


def shard(data: Dataset, rows: np.ndarray, seed: tuple[int, int], mesh: jax.sharding.Mesh) -> step_lib.Batch:
    """A batch in groups, spread over the mesh. Each host reads only the images of its own devices."""
    assert data.labels is not None
    rows = rows.reshape(-1, GROUP if len(rows) % GROUP == 0 else len(rows))
    keys = np.random.default_rng((*seed, 1)).integers(2**32, size=(len(rows), 2), dtype=np.uint32)
    groups = np.arange(math.ceil(len(rows) / mesh.size) * mesh.size)
    weights = ((groups < len(rows)) / len(rows)).astype(np.float32)
    rows, keys = rows[groups % len(rows)], keys[groups % len(rows)]

    def place(shape: tuple[int, ...], part: Callable[[Any], np.ndarray]) -> jax.Array:
        return jax.make_array_from_callback(shape, jax.NamedSharding(mesh, jax.P(mesh.axis_names)), part)

    def images(index: Any) -> np.ndarray:
        return data.read(rows[index[0]].reshape(-1)).reshape(-1, rows.shape[1], *data.image_shape)

    small = [place(a.shape, a.__getitem__) for a in (data.labels[rows], keys, weights)]
    return step_lib.Batch(place((*rows.shape, *data.image_shape), images), *small)


def _validate(model: Classifier, data: Dataset, rows: np.ndarray, method: Method, seed: int) -> np.ndarray:
    assert data.labels is not None
    keys = keys_lib.image_keys(jax.random.key(seed), len(rows))
    inputs = data.read(rows), data.labels[rows], keys
    return tiles.map_rows(_withstands, (model, method), inputs, model.tile_size(data.image_shape)).mean(0)


def _withstands(shared: tuple[Classifier, Method], rows: Any) -> jax.Array:
    model, method = shared

    def one(image: jax.Array, label: jax.Array, key: jax.Array) -> jax.Array:
        point = method.perturb(lambda x: step_lib.apply(model, x, False)[:2], image[None], label[None], key)
        return step_lib.apply(model, jax.numpy.concatenate([image[None], point]), False)[0].argmax(1) == label

    return jax.vmap(one)(*rows)


@contextlib.contextmanager
def _checkpoints(run: Run, start: _State) -> Iterator[tuple[_State, Callable[[_State], Any]]]:
    """The state to go on from, and a function that saves one."""
    if run.folder is None:
        yield jax.device_get(start), lambda state: None
        return
    import orbax.checkpoint as ocp

    def flatten(state: _State) -> dict[str, np.ndarray]:
        return {str(i): np.asarray(leaf) for i, leaf in enumerate(jax.tree.leaves(state))}

    options = ocp.CheckpointManagerOptions(
        max_to_keep=1, enable_async_checkpointing=False, cleanup_tmp_directories=True
    )
    with ocp.CheckpointManager(run.folder / "checkpoints", options=options) as manager:
        leaves = flatten(start)
        if manager.latest_step() is not None:
            leaves = manager.restore(manager.latest_step(), args=ocp.args.StandardRestore(leaves))
        state = jax.tree.unflatten(jax.tree.structure(start), [leaves[str(i)] for i in range(len(leaves))])
        yield state, lambda state: manager.save(int(state.step), args=ocp.args.StandardSave(flatten(state)))
