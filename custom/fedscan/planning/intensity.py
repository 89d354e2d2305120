"""Chooses each channel's normalisation: CT by its values, and the rest by each case's own."""

from fedscan.artifacts.summary import ChannelSummary
from fedscan.config.preprocessing import Intensity, Percentiles, Window, ZScore
from fedscan.config.study import Study
from fedscan.errors import StudyError

_ANY_CT = (-1000.0, 1000.0)  # In HU, where no site has enough cases to give a range.
_NARROWEST_CT_WINDOW = 200  # One small structure's own range would leave nothing around it to see.
# What nnU-Net's channel names ask for.
_BY_NAME: dict[str, Intensity] = {
    "rescale_to_0_1": Percentiles(low=0, high=100),
    "rgb_to_0_1": Window(low=0, high=255),
}


def intensity_of(channel: ChannelSummary, study: Study, *, is_only_channel: bool) -> Intensity:
    if study.normalisation in ("zscore", "percentiles"):
        return ZScore() if study.normalisation == "zscore" else Percentiles()
    if study.window and (is_only_channel or channel.is_ct or study.normalisation == "window"):
        return Window(low=study.window[0], high=study.window[1])
    if channel.is_ct:
        low, high = channel.usual_range or _ANY_CT
        margin = max(0, _NARROWEST_CT_WINDOW - (high - low)) / 2
        return Window(low=round(low - margin), high=round(high + margin))
    if study.normalisation == "window" or (channel.name == "nonorm" and channel.usual_range):
        if not channel.usual_range or channel.usual_range[0] >= channel.usual_range[1]:
            raise StudyError("The sites give no range for 'normalisation: window'. Give one under 'window'.")
        return Window(low=channel.usual_range[0], high=channel.usual_range[1])
    return _BY_NAME.get(channel.name, ZScore())
