"""How a photo becomes a model's input."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Preprocessing:
    """A resize, then a centre crop to `size` x `size`.

    Attributes:
      size: the side of the model's input.
      resize: the short side before the crop; None crops without resizing.
      interpolation: "bilinear" or "bicubic".
      squash: resize both sides to `resize`, changing the aspect ratio.
    """

    size: int
    resize: int | None
    interpolation: str = "bilinear"
    squash: bool = False
