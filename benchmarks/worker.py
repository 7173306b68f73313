"""Times one job on one side, in a process of its own, and prints a line of JSON. `compare` calls it."""

import contextlib
import json
import sys
import time

import numpy as np

# Jobs whose first call is repeated untimed on the JAX side, since they compile outside jaxrobust's stopwatch.
_WARMED = {"train": 128, "bare_gradients": 1}


def main(side, job, model, data, options):
    if side == "jax":
        from jaxrobust.compute import compiling, tiles

        from . import jax_side as jobs

        if job == "train":
            jobs.jax.config.update("jax_num_cpu_devices", tiles.cores())
        stopwatch = compiling.stopwatch
    else:
        from . import torch_peer as jobs

        stopwatch = contextlib.nullcontext
    with np.load(data) as arrays:
        net, x, y = jobs.prepare(model, arrays["images"], arrays["labels"], side == "tuned")
    start = time.perf_counter()
    if job in _WARMED:
        getattr(jobs, job)(net, x[: _WARMED[job]], y[: _WARMED[job]])
    elif side != "jax":
        jobs.gradient(net, x[:2], y[:2], 1)
    warm_up, start = time.perf_counter() - start, time.perf_counter()
    with stopwatch() as watch:
        verdicts = getattr(jobs, job)(net, x, y, **json.loads(options)).tolist()
    compiling_time = watch.compiling if watch else 0
    seconds = time.perf_counter() - start - compiling_time
    print(json.dumps({"seconds": seconds, "compile": compiling_time + warm_up * (side == "jax"), "verdicts": verdicts}))


if __name__ == "__main__":
    main(*sys.argv[1:])
