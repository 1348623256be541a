"""Times every feature through every interface, at three sizes."""
