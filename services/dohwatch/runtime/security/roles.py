"""The parts that a holder of credentials can play, and the files that it holds."""

from dataclasses import dataclass
from enum import StrEnum

# Certificates state their role as a name under this domain. Nothing looks these names up.
DOMAIN = "dohwatch.internal"
# In every agent's HTTPS certificate, for scrapers that reach agents by addresses not known in advance.
AGENT_NAME = f"agent.{DOMAIN}"

AUTHORITY_FOLDER, CLIENT_FOLDER, MONITOR_FOLDER = "authority", "client", "monitor"
AUTHORITY = "ca.crt"
CERTIFICATE, PRIVATE_KEY = "tls.crt", "tls.key"
WEB_CERTIFICATE = "web.crt"
API_KEY, METRICS_KEY = "api-key", "metrics-key"
CLASSIFY_KEY_HASH = "classify-key.sha256"  # optional: of a key that opens /classify alone
REDIS_PASSWORD, REDIS_CONFIG = "redis-password", "redis.conf"


class Role(StrEnum):
    TERMINAL = "terminal"
    EDGE = "edge"
    CLOUD = "cloud"
    REDIS = "redis"

    @property
    def server_name(self) -> str:
        return f"{self}.{DOMAIN}"


@dataclass(frozen=True)
class Identity:
    role: Role
    name: str
