"""How OTLP/HTTP reaches a collector: directly, over TLS, through a proxy and with credentials."""

import base64
import ipaddress
import socket
import ssl
import subprocess
import sys
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import certifi
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

import wakeline
from tests.support.receiver import HttpReceiver, until

ACCEPTED = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"


@pytest.fixture(autouse=True)
def own_home(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))


@pytest.fixture
def receiver():
    with HttpReceiver() as receiver:
        yield receiver


def start(url):
    wakeline.instrument(endpoint=url, store=False, metrics=False, integrations=[])


def send(name, timeout=10):
    with wakeline.agent(name):
        pass
    return wakeline.flush(timeout)


def test_a_first_span_and_its_metrics_need_no_http_library(receiver):
    program = f"""if True:
        import sys, wakeline
        wakeline.instrument(endpoint={receiver.url!r}, store=False)
        with wakeline.agent("a"):
            pass
        assert wakeline.flush(30)
        print(*{{"requests", "urllib3"}} & sys.modules.keys())
    """
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.stdout, done.stderr, receiver.names()) == ("\n", "", ["invoke_agent a"])


def test_the_headers_are_the_official_exporters(receiver, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-key=a%20b")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip")
    official = OTLPSpanExporter(f"{receiver.url}/v1/traces")
    official.export([])
    official.shutdown()
    start(receiver.url)
    assert send("a") and receiver.names() == ["invoke_agent a"]
    names = ("host", "user-agent", "content-type", "content-encoding", "x-key")
    theirs, ours = ([headers[name] for name in names] for _, headers in receiver.attempts)
    assert ours == theirs and ours[-2:] == ["gzip", "a b"]


def test_an_endpoints_path_is_escaped_as_by_the_official_exporter():
    lines = []

    def take(connection):
        lines.append(connection.recv(30, socket.MSG_PEEK).split()[1])
        read_request(connection)
        connection.sendall(ACCEPTED)

    start(serve(take) + "/a/../{b}")
    assert send("a") and lines == [b"/%7Bb%7D/v1/traces"]


def test_a_proxy_is_used(receiver, monkeypatch):
    with HttpReceiver() as collector:
        monkeypatch.setenv("http_proxy", receiver.url)
        start(collector.url)
        assert send("a")
        assert (receiver.names(), collector.names()) == (["invoke_agent a"], [])


@pytest.mark.parametrize("source", ["url", ".netrc", "NETRC"])
def test_basic_credentials_are_found(receiver, monkeypatch, source):
    url = receiver.url
    if source == "url":
        url = url.replace("//", "//shop:secret@")
    else:
        Path(source).write_text("machine 127.0.0.1 login shop password secret")
        if source == "NETRC":
            monkeypatch.setenv(source, source)
    start(url)
    assert send("a")
    [(_, headers)] = receiver.attempts
    assert headers["Authorization"] == f"Basic {base64.b64encode(b'shop:secret').decode()}"


def certificate_for(address):
    """The file of a self-signed one, and the TLS settings of a server that presents it."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=collector")
    day, hosts = timedelta(days=1), [x509.IPAddress(ipaddress.ip_address(address))]
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    builder = builder.add_extension(x509.SubjectAlternativeName(hosts), critical=False)
    pem, form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    path = Path("collector.pem").absolute()
    path.write_bytes(
        builder.sign(key, hashes.SHA256()).public_bytes(pem)
        + key.private_bytes(pem, form, serialization.NoEncryption())
    )
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(path)
    return str(path), tls


@pytest.mark.parametrize(
    ("trusted_by", "address", "arrives"),
    [
        ("certifi", "127.0.0.1", True),
        ("REQUESTS_CA_BUNDLE", "127.0.0.1", True),
        ("OTEL_EXPORTER_OTLP_CERTIFICATE", "127.0.0.1", True),
        ("certifi", "127.0.0.2", False),
        (None, "127.0.0.1", False),
    ],
)
def test_the_collectors_certificate_is_checked(monkeypatch, caplog, trusted_by, address, arrives):
    certificate, tls = certificate_for(address)
    if trusted_by == "certifi":
        monkeypatch.setattr(certifi, "where", lambda: certificate)
    elif trusted_by:
        monkeypatch.setenv(trusted_by, certificate)
    with HttpReceiver(tls=tls) as receiver:
        start(receiver.url)
        assert send("a", timeout=10 if arrives else 1) is arrives
        assert receiver.names() == ["invoke_agent a"] * arrives
        assert ("certificate verify failed" in caplog.text) is not arrives


def test_a_hosts_name_may_end_in_a_dot(monkeypatch):
    certificate, tls = certificate_for("127.0.0.1")
    monkeypatch.setattr(certifi, "where", lambda: certificate)
    monkeypatch.setattr("requests.adapters.DEFAULT_CA_BUNDLE_PATH", certificate)
    resolve = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda _, *rest: resolve("127.0.0.1", *rest))
    with HttpReceiver(tls=tls) as receiver:
        start(receiver.url.replace(".1:", ".1.:"))
        assert send("a") and receiver.names() == ["invoke_agent a"]


@pytest.mark.parametrize("named", ["OTEL_EXPORTER_OTLP_CERTIFICATE", "REQUESTS_CA_BUNDLE"])
def test_the_exporters_own_certificate_comes_before_a_general_one(monkeypatch, named):
    certificate, tls = certificate_for("127.0.0.1")
    for name in "OTEL_EXPORTER_OTLP_CERTIFICATE", "REQUESTS_CA_BUNDLE":
        monkeypatch.setenv(name, certificate if name == named else certifi.where())
    arrives = named.startswith("OTEL")
    with HttpReceiver(tls=tls) as receiver:
        wakeline.instrument(endpoint=receiver.url, store=False, metrics=arrives, integrations=[])
        assert send("a", timeout=10 if arrives else 1) is arrives
        assert receiver.names() == ["invoke_agent a"] * arrives


@pytest.mark.parametrize(
    ("name", "value", "told"),
    [
        ("OTEL_EXPORTER_OTLP_CERTIFICATE", "ca.pen", "OTLP_CERTIFICATE names: 'ca.pen'"),
        ("OTEL_EXPORTER_OTLP_HEADERS", "team=%E6%9D%B1", "HEADERS has a character"),
        ("https_proxy", None, "Connection refused, at the proxy"),
    ],
)
def test_a_wrong_setting_is_named(monkeypatch, caplog, name, value, told):
    certificate, tls = certificate_for("127.0.0.1")
    monkeypatch.setattr(certifi, "where", lambda: certificate)
    with HttpReceiver(tls=tls) as receiver, HttpReceiver(listening=False) as dead:
        monkeypatch.setenv(name, value or dead.url)
        start(receiver.url)
        assert not send("a", timeout=1)
        assert until(lambda: told in caplog.text)


def serve(*connections):
    """Hand each connection to the next function. Returns the URL."""
    listener = socket.create_server(("127.0.0.1", 0))

    def accept():
        with listener:
            for handle in connections:
                with listener.accept()[0] as connection:
                    handle(connection)

    threading.Thread(target=accept, daemon=True).start()
    return f"http://127.0.0.1:{listener.getsockname()[1]}"


def read_request(connection, *, whole=True):
    with connection.makefile("rb") as stream:
        headers = dict(line.lower().partition(b":")[::2] for line in iter(stream.readline, b"\r\n"))
        return stream.read(int(headers[b"content-length"])) if whole else b""


@pytest.mark.parametrize(
    "farewell", [b"", b"\r\n", b"HTTP/1.1 408 Timeout\r\n\r\n", b"HTTP/1.1 400 Bad\r\n\r\n"]
)
def test_a_connection_is_kept_and_replaced_when_the_server_drops_it(farewell, caplog):
    bodies, idle, dropped = [], threading.Event(), threading.Event()

    def take(connection):
        bodies.append(read_request(connection))
        connection.sendall(ACCEPTED)

    def take_two_and_drop(connection):
        take(connection)
        take(connection)
        idle.wait(10)
        connection.sendall(farewell)
        connection.shutdown(socket.SHUT_WR)
        dropped.set()
        with suppress(ConnectionError):
            connection.recv(1)

    start(serve(take_two_and_drop, take))
    assert send("first") and send("second")
    idle.set()
    assert dropped.wait(10) and send("third")
    assert [b"invoke_agent third" in body for body in bodies] == [False, False, True]
    assert caplog.text == ""


def test_a_farewell_that_crosses_a_request_is_no_refusal(caplog):
    def take(connection):
        read_request(connection)
        connection.sendall(ACCEPTED)

    def take_one_and_time_out(connection):
        take(connection)
        read_request(connection)
        connection.sendall(b"HTTP/1.1 408 Timeout\r\n\r\n")

    start(serve(take_one_and_time_out, take))
    assert send("first") and send("second") and caplog.text == ""


def test_a_refusal_is_read_though_the_server_hangs_up_on_the_body(caplog):
    def refuse(connection):
        read_request(connection, whole=False)
        connection.sendall(b"HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n")

    start(serve(refuse))
    with wakeline.agent("a"):  # more than the sockets' buffers hold
        trace.get_current_span().set_attributes({f"a{n}": "x" * 59_000 for n in range(100)})
    assert not wakeline.flush()
    assert "a single span is too large" in caplog.text


def test_the_end_waits_for_a_collector_that_is_known_to_be_slow(caplog):
    def take_two_slowly(connection):
        for _ in range(2):
            read_request(connection)
            time.sleep(2.2)  # past all that a collector of unknown speed is given
            connection.sendall(ACCEPTED)

    start(serve(take_two_slowly))
    assert send("first")
    with wakeline.agent("last"):
        pass
    wakeline.shutdown()
    assert caplog.text == ""
