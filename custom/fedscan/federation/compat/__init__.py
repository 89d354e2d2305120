"""Every use in `federation` of a name that NVFlare does not promise to keep. The end-to-end tests cover each."""
