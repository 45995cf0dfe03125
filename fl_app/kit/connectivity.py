"""Checks that the server's port is free, and that a kit can connect to it."""

import errno
import ipaddress
import socket
import ssl
from contextlib import suppress
from http import HTTPStatus
from typing import NamedTuple

from cryptography import x509

from fl_app.errors import UserError
from fl_app.kit.admin_list import ADMIN_LIST_FILE
from fl_app.kit.keys import get_subject_field
from fl_app.kit.startup_kit import MEMBERSHIP_FILE, Kit

TIMEOUT_S = 10
_ADDRESS_ADVICE = "have it changed in project.yml and the kits renewed"
_ADVICE_BY_OPENSSL_CODE = {9: "Set this host's clock.", 10: "Its sysadmin must have it renewed."}
_UNKNOWN_CA_ADVICE = "It is another federation's server, or a TLS proxy must exempt this address."


class HandshakeResult(NamedTuple):
    """The server's certificate, and whether it replied that the kit's key is not on its access list."""

    certificate: x509.Certificate
    is_rejected: bool


def is_loopback(host: str) -> bool:
    """Return whether `host` is `localhost` or a loopback address, without a name lookup."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def get_host_names(certificate: x509.Certificate) -> list[str]:
    """Return the subject alternative names of `certificate`."""
    names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    return [str(name.value) for name in names]


def require_free_port(kit: Kit) -> None:
    """Raise UserError unless the server of `kit` can bind its port."""
    host, port = kit.server_address
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((host if is_loopback(host) else "", port))
        except OSError as error:
            cause = f"{error.strerror}. Allow this user to bind the port"
            if error.errno == errno.EADDRINUSE:
                cause = f"another program is listening there. Stop it (`ss -ltnp 'sport = {port}'` names it)"
            raise UserError(
                f"The server cannot listen on port {port}: {cause}, or {_ADDRESS_ADVICE}."
            ) from error


def create_tls_context(purpose: ssl.Purpose) -> ssl.SSLContext:
    """Return a context with the verification flags of `ssl.create_default_context`, and no trusted CA."""
    is_client = purpose == ssl.Purpose.SERVER_AUTH
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT if is_client else ssl.PROTOCOL_TLS_SERVER)
    context.verify_flags |= ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
    return context


def perform_handshake(kit: Kit, host: str, port: int) -> HandshakeResult:
    """Connect with the certificate of `kit`, without logging in: a login would evict the running site."""
    context = create_tls_context(ssl.Purpose.SERVER_AUTH)
    context.check_hostname = False  # The caller checks it, so that its error can list the actual names.
    context.load_verify_locations(kit.root_certificate_file)
    context.load_cert_chain(kit.certificate_file, kit.key_file)
    with _connect(host, port) as tcp_socket:
        try:
            tls_socket = context.wrap_socket(tcp_socket)
        except ssl.SSLCertVerificationError as error:
            advice = _ADVICE_BY_OPENSSL_CODE.get(error.verify_code, _UNKNOWN_CA_ADVICE)
            raise UserError(
                f"TLS: the certificate of {host}:{port} is not accepted ({error.verify_message}). {advice}"
            ) from error
        except OSError as error:
            raise UserError(
                f"TLS: {host}:{port} is open, but the handshake failed ({error}). "
                "Another program or a proxy listens there; ask the server's sysadmin for the address."
            ) from error
    with tls_socket, suppress(OSError):
        certificate = x509.load_der_x509_certificate(tls_socket.getpeercert(binary_form=True) or b"")
        # In TLS 1.3 a client sees the rejection of its certificate only after the handshake.
        tls_socket.sendall(b"HEAD /f3 HTTP/1.0\r\n\r\n")  # The path to which NVFlare's nodes connect.
        if response := tls_socket.recv(len("HTTP/1.0 200")):
            return HandshakeResult(certificate, response.endswith(b" %d" % HTTPStatus.FORBIDDEN))
    raise UserError(
        f"TLS: {host}:{port} did not accept this kit's certificate. "
        "Have it renewed if it has expired; otherwise compare the clocks of the two hosts."
    )


def _connect(host: str, port: int) -> socket.socket:
    try:
        return socket.create_connection((host, port), TIMEOUT_S)
    except socket.gaierror as error:
        raise UserError(
            f"Name lookup: cannot resolve {host} ({error.strerror}). "
            f"Add it to DNS or /etc/hosts; if the name is wrong, {_ADDRESS_ADVICE}."
        ) from error
    except ConnectionRefusedError as error:
        raise UserError(
            f"Port: {host} refuses connections on port {port}. Ask its sysadmin to run `fedasr server start`."
        ) from error
    except OSError as error:
        raise UserError(
            f"Port: no answer from {host}:{port} ({error.strerror or error}). "
            "Allow outbound TCP to that port here, and inbound at the server."
        ) from error


def require_server_access(kit: Kit) -> x509.Certificate:
    """Check that the expected server responds and accepts the key of `kit`. Return its certificate."""
    host, port = kit.server_address
    certificate, is_rejected = perform_handshake(kit, host, port)
    names = get_host_names(certificate)
    if host.lower() not in map(str.lower, names):
        raise UserError(
            f"Host name: the server's certificate lacks {host}; it lists {', '.join(names)}. Have {host} "
            "added to the server's `host_names` in project.yml, and the server's kit renewed."
        )
    if (actual := get_subject_field(certificate)) != (expected := kit.server_name):
        raise UserError(f"Host name: expected {expected} at {host}, found {actual}. Have this kit renewed.")
    if is_rejected:
        raise UserError(f"Access list: {describe_unlisted_key(kit.name)}")
    return certificate


def describe_unlisted_key(name: str) -> str:
    """Return the reason that the server gives when it rejects the participant `name`."""
    return (
        f"{name} is not on the server's access list with this key. It was revoked, its key was replaced, "
        f"or the server lacks the latest {MEMBERSHIP_FILE} and {ADMIN_LIST_FILE}."
    )
