"""How much a file may ask of the reader, and the ways of refusing it."""

import dataclasses

MAX_INSTRUCTIONS = 2_000_000
MAX_CONTAINERS = 500_000
MAX_DEPTH = 200
MAX_OBJECTS = 10_000_000
MAX_NAMES = 100_000
MAX_NAME_LENGTH = 500

# Tied and duplicated weights make honest tensors add up to a few times the file.
BASE_BYTES = 64 * 2**20
BYTES_PER_FILE_BYTE = 8


class Refusal(Exception):
    """The rest of a sentence that starts with the file's name, and then a remedy."""


def truncated(evidence: str) -> Refusal:
    return Refusal(f"is truncated: {evidence}. The download or copy is probably incomplete; fetch it again.")


def damaged(evidence: str) -> Refusal:
    return Refusal(f"is damaged: {evidence}. Download or save it again.")


def excessive(evidence: str) -> Refusal:
    return Refusal(
        f"exceeds the reader's limits: {evidence}. It may be damaged or hostile. If you trust it, load it "
        "in PyTorch and save only the tensors that you need."
    )


@dataclasses.dataclass
class Budget:
    """What is left of an allowance. Spend before allocating."""

    left: int
    complaint: str

    def spend(self, amount: int) -> None:
        self.left -= amount
        if self.left < 0:
            raise excessive(self.complaint)


def byte_budget(file_size: int) -> Budget:
    allowed = BASE_BYTES + BYTES_PER_FILE_BYTE * file_size
    return Budget(allowed, f"its {file_size:,} bytes claim to expand to more than {allowed:,}")
