"""The names in a path that are no patient's: dates, views, visits, scanners and batches."""

import re

from fedscan.data.naming import CHANNEL_WORD, IMAGE_WORDS
from fedscan.layouts._mask_names import MASK_FOLDERS

_MONTH = (
    r"jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?|(nov|dec)(ember)?"
)
_YEAR = r"(19[89]|20[0-4])\d"
WHOLE_DATE = rf"{_YEAR}[-_. ](0[1-9]|1[0-2])[-_. ][0-3]\d|[0-3]?\d[-_.][0-3]?\d[-_.](19|20)\d\d"
_DATE = rf"{WHOLE_DATE}|{_YEAR}([-_. ]?((0[1-9]|1[0-2])([0-3]\d)?|q[1-4]|{_MONTH}))?|({_MONTH})([-_. ]?\d{{2,4}})?"
_VIEW = (
    r"([lr]|left|right)?[-_ ]?(cc|mlo|ml|lm|xccl|spot|mag|ap|pa|lat|lateral|frontal|oblique|ax|axial|cor|coronal|sag"
    r"|sagittal|trans|transverse|long|longitudinal|radial|doppler|b[-_ ]?mode)|left|right|[lr]|o[ds]|us|mg|\d+x"
)
_VISIT = r"baseline|follow[-_ ]?up\d*|(pre|post)([-_ ]?(op|treatment|contrast))?|before|after|prior|current"
_MAKER = r"ge|siemens|philips|canon|toshiba|hologic|fuji(film)?|samsung|mindray|esaote|hitachi|zeiss|topcon|olympus"
_DELIVERY = r"batch|part|export|upload|disk|task|job|delivery|shipment|tranche|lot|chunk|release"
_BATCH = (
    rf"({_DELIVERY}|fold|set|subset|site|cent(er|re)|hospital|hosp|scanner|device|machine|room|round|year|month"
    r"|visit|session|ses|study|series|exam|day|week|time|slice|frame|view|grade|stage|class|v|q|images?|imgs?)"
    r"[-_ ]?(\d+|[a-z])?"
)
_NOBODY = re.compile(
    rf"{_DATE}|{_VIEW}|{_VISIT}|{_MAKER}|{_BATCH}|{CHANNEL_WORD.pattern}|jpegimages|images(tr|ts|va)", re.I
)


def is_nobody(name: str) -> bool:
    return name in IMAGE_WORDS or name in MASK_FOLDERS or bool(_NOBODY.fullmatch(name))


def is_batch(name: str) -> bool:
    """Unlike a view or a grade, it is no class either."""
    return bool(re.fullmatch(rf"{_DATE}|({_DELIVERY})[-_ ]?\d+", name))
