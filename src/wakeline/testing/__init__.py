from wakeline.testing.plugin import Capture, wakeline_capture

__all__ = ["Capture", "wakeline_capture"]
