"""The MONAI transforms between a file and a network.

`preprocessing_transforms` builds the one `Compose` that training, scoring and predicting share.
"""

from monai.transforms import Compose

from fedscan.config.preprocessing import Preprocessing
from fedscan.transforms.pictures import picture_transforms
from fedscan.transforms.volumes import volume_transforms


def preprocessing_transforms(preprocessing: Preprocessing) -> Compose:
    """It takes a dictionary with an `image`, and its inverse puts an answer back on that image's grid."""
    return Compose((volume_transforms if preprocessing.takes_volumes else picture_transforms)(preprocessing))
