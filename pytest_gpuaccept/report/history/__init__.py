"""The outputs of ``gpuaccept history``: text, JSON and a page."""
