"""Kills a run at random moments and checks what it resumes to; then compares 1,000 with 10,000 images.

python -m benchmarks.resilience MODEL DATA
"""

import json
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from .processes import spawn

KILLS = 20
JOB = "--defenses=none,adaptive_bn", "--attack=mifgsm", "--protocols=transfer", "--nopictures"


def start(line, *flags):
    return subprocess.Popen([*line, *flags], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def chunks(out):
    return {path: path.stat().st_mtime_ns for path in out.glob("chunks/*/*.npz")}


def kill_at_random(victim, out, rng):
    """Waits until the process has saved something new, so that each kill lands in the middle of work."""
    before = chunks(out)
    while len(chunks(out)) == len(before) and victim.poll() is None:
        time.sleep(0.002)
    time.sleep(rng.uniform(0, 0.04))
    assert victim.poll() is None, "the run ended before it could be killed"
    victim.kill()
    victim.wait()
    assert before.items() <= chunks(out).items(), "a finished chunk was lost or done again"


def survive(command, scratch):
    line, rng, out = [*command, *JOB, "--n=601", "--batch_size=16"], np.random.default_rng(0), scratch / "killed"
    assert start(line, f"--out={scratch / 'whole'}").wait() == 0
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        cluster = "--distributed", f"--coordinator=127.0.0.1:{probe.getsockname()[1]}", "--num_processes=2"
    leader, other = (start(line, f"--out={out}", *cluster, f"--process_id={i}") for i in range(2))
    try:
        kill_at_random(other, out, rng)
        print("with its peer killed, the first host exited with", leader.wait(120))
    finally:
        leader.kill()
    for _ in range(KILLS):
        kill_at_random(start(line, f"--out={out}"), out, rng)
    assert start(line, f"--out={out}").wait() == 0
    whole, resumed = (np.load(place / "per_image.npz") for place in (scratch / "whole", out))
    print(
        f"after {KILLS} more kills, equal to an unbroken run:", all(np.array_equal(whole[k], resumed[k]) for k in whole)
    )


def scale(command, scratch):
    for count in (1000, 10_000):
        out = scratch / str(count)
        _, _, memory = spawn([*command, *JOB, f"--n={count}", f"--out={out}"])
        seconds = sum(row["seconds"] for row in json.loads((out / "results.json").read_text())["rows"])
        print(f"{count} images: {1000 * seconds / count:.2f} ms each, {memory:.0f} MiB at the peak")


if __name__ == "__main__":
    model, data = sys.argv[1:]
    with tempfile.TemporaryDirectory() as folder:
        for check in (survive, scale):
            check([sys.executable, "-m", "experiments.evaluate", f"--model={model}", f"--data={data}"], Path(folder))
