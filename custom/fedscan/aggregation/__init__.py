"""Sums that no party can take apart: the codec, the ciphers and the keys. Nothing here knows NVFlare."""
