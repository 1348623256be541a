import os
import shutil
import subprocess

import pytest

from tests.services.probe.servers import LOOPBACK, answer, free_port, running, web_server


@pytest.fixture(scope="session")
def identity(tmp_path_factory):
    folder = tmp_path_factory.mktemp("identity")
    certificate, key = folder / "certificate.pem", folder / "key.pem"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=private.example"
    subprocess.run([*request.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
    return certificate, key


@pytest.fixture(scope="session")
def unbound(identity):
    """Its DoH and DoT ports. It answers everything itself."""
    if not (program := shutil.which("unbound", path=f"{os.environ['PATH']}:/usr/sbin")):
        pytest.skip("needs unbound")
    doh, dot = free_port(), free_port()
    config = identity[0].with_name("unbound.conf")
    config.write_text(f"""server:
        username: ""
        chroot: ""
        pidfile: ""
        use-syslog: no
        module-config: "iterator"
        local-zone: "." static
        interface: {LOOPBACK}@{doh}
        interface: {LOOPBACK}@{dot}
        https-port: {doh}
        tls-port: {dot}
        tls-service-pem: {identity[0]}
        tls-service-key: {identity[1]}\n""")
    with running([program, "-d", "-c", config], [doh, dot]):
        yield doh, dot


@pytest.fixture
def resolver(identity):
    """DoH over HTTP/1.1, which notes the names and requests that it is sent."""
    with web_server(identity, lambda method, path, query: (200, {}, [answer(query)])) as server:
        yield server
