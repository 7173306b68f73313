"""Runs a command as a process of its own, with no compilation cache."""

import os
import subprocess
import sys
import tempfile
import time


def spawn(line):
    """The process's output, its wall-clock seconds and its peak memory in MiB."""
    env = {**os.environ, "JAX_ENABLE_COMPILATION_CACHE": "false"}
    with tempfile.TemporaryFile("w+") as output:
        start = time.perf_counter()
        _, status, usage = os.wait4(subprocess.Popen(line, stdout=output, stderr=subprocess.STDOUT, env=env).pid, 0)
        whole = time.perf_counter() - start
        output.seek(0)
        if status:
            sys.exit(output.read())
        return output.read(), whole, usage.ru_maxrss / 1024
