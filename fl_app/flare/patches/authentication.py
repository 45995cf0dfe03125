"""Makes the server enforce its access list. By itself NVFlare accepts any certificate that the root issued.

The patches wrap NVFlare's own checks, because its events fire later and carry no certificate.
"""

import logging
import ssl
import threading
from http import HTTPStatus
from typing import Any

from aiohttp import web
from cryptography import x509
from nvflare.apis.fl_constant import FLContextKey
from nvflare.fuel.f3.cellnet.defs import IdentityChallengeKey, MessageHeaderKey, ReturnCode
from nvflare.fuel.f3.cellnet.utils import make_reply
from nvflare.fuel.f3.drivers.aio_http_driver import AioHttpDriver, WsConnection
from nvflare.fuel.f3.sfm.conn_manager import ConnManager
from nvflare.fuel.f3.sfm.constants import HandshakeKeys
from nvflare.fuel.utils.admin_name_utils import is_valid_admin_client_name
from nvflare.private.defs import CellMessageHeaderKeys, ClientType
from nvflare.private.fed.server.client_manager import ClientManager
from nvflare.private.fed.server.fed_server import FederatedServer

from fl_app.flare.patches import require_target
from fl_app.flare.patches.admin_commands import restrict_admin_commands
from fl_app.flare.patches.connections import DIAGNOSTICS_CHANNEL
from fl_app.flare.server.access_control import AccessList
from fl_app.kit.admin_list import compute_credential
from fl_app.kit.connectivity import describe_unlisted_key
from fl_app.kit.keys import get_subject_field
from fl_app.kit.startup_kit import SERVER_ALIASES, Kit

_TOKEN_SEPARATOR = ".key."

_upstream_login = require_target(ClientManager, "authenticated_client", "self", "request", "fl_ctx")
_upstream_validate = require_target(FederatedServer, "_validate_auth_headers", "self", "message")
_upstream_update = require_target(ConnManager, "update_endpoint", "self", "sfm_conn", "data")
_upstream_handle = require_target(AioHttpDriver, "_websocket_handler", "self", "request")

log = logging.getLogger(__name__)


def restrict_server(kit: Kit) -> None:
    """Patch the server's parent process. Call it before the server listens."""
    access_list = AccessList(kit)
    _check_logins_and_messages(access_list)
    _check_connections(access_list)
    _serve_access_checks(access_list)
    restrict_admin_commands()


def _check_logins_and_messages(access_list: AccessList) -> None:
    """Append the credential to each login token, and check it against the current list on every message.

    The server signs the token, which stays valid across a restart of the server.
    """
    logout_lock = threading.Lock()

    def log_in(manager: Any, request: Any, fl_ctx: Any, client_type: str) -> Any:
        name = request.get_header(CellMessageHeaderKeys.CLIENT_NAME)
        # NVFlare verifies afterwards that the sender has this certificate's private key.
        certificate = x509.load_pem_x509_certificates(request.payload[IdentityChallengeKey.CERT])[0]
        credential, (nodes, admins) = compute_credential(certificate), access_list.get_credentials()
        if {ClientType.REGULAR: nodes, ClientType.ADMIN: admins}.get(client_type, {}).get(name) != credential:
            log.warning("Rejected the login of %r: its name and key are not on the access list.", name)
            fl_ctx.set_prop(FLContextKey.UNAUTHENTICATED, describe_unlisted_key(name), sticky=False)
            return None
        if client := _upstream_login(manager, request, fl_ctx, client_type):
            client.token += _TOKEN_SEPARATOR + credential
        return client

    def validate_message(server: Any, message: Any) -> Any:
        # Returning a reply drops the message. The server's job process would respond on this channel.
        if message.get_header(MessageHeaderKey.CHANNEL) == DIAGNOSTICS_CHANNEL:
            return make_reply(ReturnCode.INVALID_REQUEST)
        name = message.get_header(CellMessageHeaderKeys.CLIENT_NAME)
        token = message.get_header(CellMessageHeaderKeys.TOKEN)
        if (rejection := _upstream_validate(server, message)) or not token:
            return rejection
        _, separator, credential = token.partition(_TOKEN_SEPARATOR)
        if access_list.contains(name, credential) if separator else name in SERVER_ALIASES:
            return None
        with logout_lock:
            if token in server.client_manager.clients:
                log.warning("Logged out %r: its key is no longer on the access list.", name)
                server.logout_client(token)
        return make_reply(ReturnCode.UNAUTHENTICATED, describe_unlisted_key(name))

    ClientManager.authenticated_client, FederatedServer._validate_auth_headers = log_in, validate_message


def _check_connections(access_list: AccessList) -> None:
    """Keep a replaced key from taking over a node's traffic, which NVFlare routes to the newest connection.

    Such a key may connect until the listed key has, so that its holder can receive the reason for rejection.
    """
    connected_credentials: dict[str, str] = {}
    logged_credentials: set[str] = set()
    lock = threading.Lock()

    def update_endpoint(manager: Any, connection: Any, handshake: dict[str, Any]) -> None:
        endpoint = handshake.get(HandshakeKeys.ENDPOINT_NAME) or ""
        # The server's own processes use another driver, and each admin session has a random endpoint name.
        if not isinstance(connection.conn, WsConnection) or is_valid_admin_client_name(endpoint):
            return _upstream_update(manager, connection, handshake)
        if not (tls := connection.conn.websocket.get_extra_info("ssl_object")):
            return connection.conn.close()
        name, credential = _identify_peer(tls)
        with lock:
            if (expected := access_list.get_credentials()[0].get(name)) == credential:
                connected_credentials[name] = credential
            elif endpoint != name or (expected and connected_credentials.get(name) == expected):
                if credential not in logged_credentials:
                    logged_credentials.add(credential)
                    log.warning("Rejected a connection as %r: its key is not on the access list.", name)
                return connection.conn.close()
            return _upstream_update(manager, connection, handshake)

    ConnManager.update_endpoint = update_endpoint


def _serve_access_checks(access_list: AccessList) -> None:
    """Reply to a HEAD request with whether the peer's key is listed. A login would evict the running site."""

    async def handle_request(driver: Any, request: web.Request) -> web.StreamResponse:
        if request.method != "HEAD" or not (tls := request.get_extra_info("ssl_object")):
            return await _upstream_handle(driver, request)
        is_listed = access_list.contains(*_identify_peer(tls))
        return web.Response(status=HTTPStatus.NO_CONTENT if is_listed else HTTPStatus.FORBIDDEN)

    AioHttpDriver._websocket_handler = handle_request


def _identify_peer(tls: ssl.SSLObject) -> tuple[str, str]:
    certificate = x509.load_der_x509_certificate(tls.getpeercert(binary_form=True) or b"")
    return get_subject_field(certificate), compute_credential(certificate)
