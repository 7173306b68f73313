"""Many devices, many hosts and interruptions, with an image count that divides by none of them."""

import signal
import time

import chex
import pytest

import jaxrobust as jr

JOBS = {
    "evaluate": (
        "--defenses=none,codip,adaptive_bn",
        "--codip_steps=2",
        "--attack=pgd",
        "--threats=linf:1/255",
        "--protocols=transfer",
        "--batch_size=13",
        "--nopictures",
    ),
    "certify": ("--sigma=0.02", "--samples=200", "--radii=0.01", "--early_stop", "--batch_size=13"),
}
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def unbroken(shop, tmp_path_factory):
    outs = {command: tmp_path_factory.mktemp(command) for command in JOBS}
    for command, out in outs.items():
        shop.run(command, *JOBS[command], f"--out={out}", devices=1)
    return {command: shop.verdicts(out) for command, out in outs.items()}


def await_chunks(process, out, count):
    deadline = time.monotonic() + 200
    while len(list(out.glob("chunks/*/*.npz"))) < count:
        assert process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize("command", JOBS)
def test_eight_devices_and_two_hosts_agree_with_one(shop, unbroken, tmp_path, command):
    shop.run(command, *JOBS[command], f"--out={tmp_path / 'eight'}", devices=8)
    for process in shop.start_pair(command, *JOBS[command], f"--out={tmp_path / 'two'}"):
        shop.finish(process)
    assert shop.results(tmp_path / "eight")["settings"]["devices"] == 8
    assert shop.results(tmp_path / "two")["settings"]["hosts"] == 2
    assert shop.verdicts(tmp_path / "eight") == shop.verdicts(tmp_path / "two") == unbroken[command]


def test_a_run_survives_every_way_of_being_stopped(shop, unbroken, tmp_path):
    line = "evaluate", *JOBS["evaluate"], f"--out={tmp_path}"
    first, second = shop.start_pair(*line)
    try:
        await_chunks(first, tmp_path, 1)
    finally:
        for process in (second, first):
            process.kill()
            process.communicate()
    for stop, code in ((signal.SIGKILL, -9), (signal.SIGTERM, 143), (signal.SIGINT, 130)):
        # Dropping all but the first chunks leaves plenty of work to interrupt.
        for path in sorted(tmp_path.glob("chunks/*/*.npz"), key=lambda path: path.stat().st_mtime_ns)[2:]:
            path.unlink()
        saved = {path: path.stat().st_mtime_ns for path in tmp_path.glob("chunks/*/*.npz")}
        process = shop.start(*line)
        await_chunks(process, tmp_path, len(saved) + 1)
        process.send_signal(stop)
        _, err = process.communicate(timeout=100)
        assert (process.returncode, "same command" in err, "Traceback" in err) == (code, code > 0, False)
        assert all(path.stat().st_mtime_ns == written for path, written in saved.items())
    shop.run(*line, devices=2)
    assert shop.verdicts(tmp_path) == unbroken["evaluate"]


def test_fine_tuning_agrees_on_one_device_and_on_two_hosts(shop, tmp_path):
    flags = "--method=gaussian", "--epochs=2", "--batch_size=32", "--held_out=5"
    shop.run("train", *flags, f"--out={tmp_path / 'one'}", devices=1)
    for process in shop.start_pair("train", *flags, f"--out={tmp_path / 'two'}"):
        shop.finish(process)
    one, two = (jr.load(tmp_path / name / "model") for name in ("one", "two"))
    chex.assert_trees_all_close(one.variables, two.variables, atol=1e-5)
    assert (one.params["fc"]["kernel"] != shop.model.params["fc"]["kernel"]).all()


def test_training_saves_its_step_at_sigterm(shop, tmp_path):
    process = shop.start(
        "train", "--method=ordinary", "--epochs=9999", "--batch_size=2", "--held_out=5", f"--out={tmp_path}"
    )
    try:
        next(line for line in process.stderr if "Epoch 2" in line)
        process.terminate()
        _, err = process.communicate(timeout=100)
    finally:
        process.kill()
    assert (process.returncode, "Traceback" in err) == (143, False)
    assert max(int(path.name) for path in (tmp_path / "checkpoints").iterdir()) >= 32
