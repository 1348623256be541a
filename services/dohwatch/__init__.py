"""dohwatch finds encrypted DNS in network traffic and tells ordinary use from tunnels."""

import dohwatch_models  # noqa: F401  turns onnxruntime's telemetry off before anything can import it
