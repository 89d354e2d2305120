"""What a model tells apart, in masks and in labels alike."""

from pydantic import BaseModel, ConfigDict, Field

MAX_CLASSES = 250
LESION = "lesion"  # The one class of masks that name none.


class Target(BaseModel):
    """A model's classes. Background is never one of them.

    >>> Target(classes=("liver", "tumour"), numbers=(1, 2))
    """

    model_config = ConfigDict(frozen=True)

    classes: tuple[str, ...] = Field(max_length=MAX_CLASSES)
    exclusive: bool = True  # Softmax, or a sigmoid for each.
    numbers: tuple[int, ...] = ()  # Each class's value in a predicted mask. Later classes are painted over earlier.
    takes_any_mark: bool = False  # Its one class is whatever a mask marks.
    positive: tuple[str, ...] = ()  # The classes that sensitivity is about.

    @property
    def has_background_logit(self) -> bool:
        """Whether a mask's classes share a softmax with the background. One class needs only a sigmoid."""
        return self.exclusive and len(self.classes) > 1
