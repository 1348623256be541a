"""The operating systems that dohwatch runs on. It needs their file locks, signals and event loop."""

import sys

SUPPORTED = sys.platform in ("linux", "darwin")
REFUSAL = f"this runs on Linux and macOS, not on {sys.platform}; on Windows, use WSL 2 or a Linux container"
