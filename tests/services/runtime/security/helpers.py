import re
import ssl

import grpc
import httpx
from grpc_health.v1 import health, health_pb2, health_pb2_grpc

from dohwatch.runtime.security.rpc import open_port


def local(address):
    return address.replace("0.0.0.0", "127.0.0.1")


def metrics_url(service):
    return local(service.until(lambda: re.search(r'metrics on ([^\s"]+)', service.log))[1])


def secret(root, name):
    return (root / name).read_text()


def fetch(root, url, key=None, *, service="agent", method="GET", headers=(), **options):
    """Checks the server's certificate as Prometheus does: against the fixed name of its kind."""
    trust = ssl.create_default_context(cafile=root / "client/ca.crt")
    headers = dict(headers) | ({"Authorization": f"Bearer {key}"} if key else {})
    name = {"sni_hostname": f"{service}.dohwatch.internal"}
    with httpx.Client(verify=trust, trust_env=False, timeout=60) as http:
        return http.request(method, url, headers=headers, extensions=name, **options)


async def answers(serving, dialer):
    server = grpc.aio.server()
    health_pb2_grpc.add_HealthServicer_to_server(health.aio.HealthServicer(), server)
    address = open_port(server, "127.0.0.1", 0, serving)
    await server.start()
    try:
        async with dialer.channel(address) as channel:
            return bool(await health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest()))
    except grpc.RpcError:
        return False
    finally:
        await server.stop(None)
