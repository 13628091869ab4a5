from collections.abc import Sequence

from keras_plastic._base import checks
from keras_plastic._base.seeds import generator
from keras_plastic._base.types import Array
from keras_plastic.data import Dataset
from keras_plastic.data.internal import single_input_shape
from keras_plastic.streams._augment import Augment
from keras_plastic.streams._change import Change
from keras_plastic.streams._schedule import Epochs, Schedule, Steps
from keras_plastic.streams._stream import Stream


def rotated_images(
    data: Dataset,
    *,
    tasks: int | None = None,
    angles: Sequence[float] | None = None,
    blur: float = 0.0,
    epochs_per_task: Epochs = None,
    steps_per_task: Steps = None,
    batch_size: int = 256,
    augment: Augment = False,
    seed: int = 0,
) -> Stream:
    """Each task turns the images of all splits by one angle about their centre.

    Pixels are interpolated linearly, and the corners are filled with zeros.

    Args:
        data: The data set.
        tasks: How many tasks there are. By default 10, or as many as `angles`.
        angles: In degrees, anticlockwise. By default each is drawn from 0 to 180.
        blur: As in `split_classes`.
        epochs_per_task, steps_per_task, batch_size, augment, seed: As in `class_incremental`.

    Example:

    >>> data = kp.data.load()
    >>> x, _ = kp.streams.rotated_images(data, angles=[0, 90])[1].arrays("test")
    >>> np.array_equal(x, np.rot90(data.test.arrays()[0], axes=(1, 2)))
    True
    """
    schedule = Schedule.checked(data, epochs_per_task, steps_per_task, batch_size, augment, seed)
    if len(single_input_shape(data, "rotated_images")) != 3:
        raise ValueError(
            "Rotating needs images of (height, width, channels). "
            f"The data has the shape {data.input_shape}."
        )
    if angles is None:
        count = checks.integer("tasks", 10 if tasks is None else tasks)
        degrees = generator(schedule.seed, "angles").uniform(0, 180, count).tolist()
    else:
        degrees = [
            checks.number(f"angles[{i}]", angle, minimum=-360, maximum=360)
            for i, angle in enumerate(checks.as_list("angles", angles))
        ]
        if not degrees or tasks not in (None, len(degrees)):
            raise ValueError(f"Each task needs one angle. Received: {tasks=}, angles={degrees}")

    def change(task: int) -> Change:
        return Change(transform=lambda x: _rotated(x, degrees[task]))

    settings = {"angles": None if angles is None else degrees, "blur": blur}
    return Stream(
        "rotated_images",
        data,
        schedule,
        change,
        tasks=len(degrees),
        settings=settings,
        allows_regression=True,
        blur=blur,
    )


def _rotated(images: Array, degrees: float) -> Array:
    from scipy import ndimage

    turned: Array = ndimage.rotate(
        images, degrees, axes=(1, 2), reshape=False, order=1, mode="grid-constant"
    )
    return turned
