"""Progress and messages on standard error, and result tables on standard output."""

import sys
from typing import Any

import tqdm


def say(line: str) -> None:
    tqdm.tqdm.write(line, file=sys.stderr)


class Progress:
    """One bar for each stage, with the time left. In a log file it prints twice a minute at most."""

    def __init__(self) -> None:
        self._bar: Any = None

    def __call__(self, stage: str, done: int, total: int) -> None:
        if self._bar is None:
            self._bar = tqdm.tqdm(
                desc=stage,
                total=total,
                initial=done,
                smoothing=0,
                mininterval=0.1 if sys.stderr.isatty() else 30,
                maxinterval=60,
                bar_format="{desc}: {percentage:3.0f}%|{bar:16}| {n}/{total} [{elapsed}, {remaining} left]",
            )
        self._bar.update(done - self._bar.n)
        if done == total:
            self.close()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
        self._bar = None


def show(record: dict[str, Any]) -> None:
    """Prints the contents of a results.json."""
    from jaxrobust.reports import tables

    print(tables.as_text(record))
