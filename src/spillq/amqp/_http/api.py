"""The management port: what every request goes through, and the dashboard's files."""

import functools
import importlib.resources
import re
from collections.abc import Awaitable, Callable

import msgspec
from aiohttp import BasicAuth, web
from aiohttp.typedefs import Handler

from spillq import DiskFullError, NotFoundError, SpillqError
from spillq.amqp._broker.accounts import GUEST, Login, is_loopback
from spillq.amqp._http import administration, monitoring, topology
from spillq.amqp._http.calls import Call, Node, Refusal, Route, missing, not_authorised
from spillq.amqp._management.forms import MAX_JSON_SIZE
from spillq.amqp._wire.faults import Fault, Reply
from spillq.amqp._wire.link import log

ROUTES = [*monitoring.ROUTES, *topology.ROUTES, *administration.ROUTES]

_FILES = {
    "/": ("index.html", "text/html"),
    "/dashboard.css": ("dashboard.css", "text/css"),
    "/dashboard.js": ("dashboard.js", "text/javascript"),
    "/widgets.js": ("widgets.js", "text/javascript"),
}
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_STATUSES = {Reply.ACCESS_REFUSED: (401, "not_authorised"), Reply.NOT_FOUND: (404, "not_found")}


def application(node: Node) -> web.Application:
    app = web.Application(client_max_size=MAX_JSON_SIZE, middlewares=[_refuse_in_json])
    app.on_response_prepare.append(_add_headers)
    for route in ROUTES:
        # A name may have braces, which a variable does not match by default.
        path = "/api/" + re.sub(r"\{(\w+)\}", r"{\1:[^/]+}", route.path)
        for spelling in (path, f"{path}/"):
            app.router.add_route(route.method, spelling, functools.partial(_answer, node, route))
    for path, (name, kind) in _FILES.items():
        app.router.add_get(path, _file(name, kind))
    return app


def _file(name: str, kind: str) -> Callable[[web.Request], Awaitable[web.Response]]:
    content = (importlib.resources.files("spillq.amqp._http") / "dashboard" / name).read_bytes()

    async def send(_: web.Request) -> web.Response:
        return web.Response(body=content, content_type=kind, charset="utf-8")

    return send


async def _add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)


def _json(content: object, status: int = 200) -> web.Response:
    body = msgspec.json.encode(content, enc_hook=int)  # which is for a timestamp
    return web.Response(body=body, status=status, content_type="application/json")


def _refusing(refusal: Refusal) -> web.Response:
    return _json({"error": refusal.error, "reason": str(refusal)}, refusal.status)


@web.middleware
async def _refuse_in_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    """What aiohttp refuses by itself: an unknown path or method, and too large a body."""
    try:
        return await handler(request)
    except web.HTTPNotFound:
        return _refusing(missing())
    except web.HTTPClientError as error:
        response = _refusing(Refusal(error.status, error.reason, error.text or ""))
        if "Allow" in error.headers:
            response.headers["Allow"] = error.headers["Allow"]
        return response


def _check_origin(request: web.Request) -> None:
    """A browser sends a password that it remembers with the requests of any page."""
    site, origin = request.headers.get("Sec-Fetch-Site"), request.headers.get("Origin")
    if site is not None:
        is_foreign = site not in ("same-origin", "none")
    else:
        is_foreign = origin is not None and origin.partition("://")[2] != request.host
    if is_foreign:
        raise Refusal(403, "forbidden", "requests from another origin are refused")


def _log_in(node: Node, request: web.Request) -> Login:
    if (header := request.headers.get("Authorization")) is None:
        raise not_authorised("Login required")
    try:
        claim = BasicAuth.decode(header, "utf-8")
        # Any page can have its own name resolve to loopback, and then knows guest's password.
        is_local = claim.login == GUEST and (
            is_loopback(request.remote or "") and is_loopback(request.url.host or "")
        )
        return node.broker.accounts.log_in(
            node.broker.settings.users, claim.login, claim.password.encode(), is_local=is_local
        )
    except (ValueError, Fault) as error:
        cause = error.cause if isinstance(error, Fault) else "the login is malformed"
        log.warning("HTTP request from %s: %s", request.remote, cause)
        raise not_authorised("Login failed") from None


async def _answer(node: Node, route: Route, request: web.Request) -> web.StreamResponse:
    try:
        _check_origin(request)
        call = Call(node, request, _log_in(node, request))
        if not call.has_role(route.role):
            raise not_authorised(f"Not {route.role} user")
        node.broker.follow_others()
        result = await route.handler(call)
    except (Refusal, Fault, ValueError, RecursionError, SpillqError) as error:
        response = _refusing(_refusal_for(error))
        if response.status == 401 and "Authorization" not in request.headers:
            response.headers["WWW-Authenticate"] = 'Basic realm="spillq", charset="UTF-8"'
        return response
    if route.method != "GET" and not route.path.endswith(("/get", "/publish")):
        log.info("user %r: %s %r", call.login.name, route.method, request.raw_path)
    if isinstance(result, web.Response):
        return result
    return web.Response(status=204) if result is None else _json(call.chosen_from(result))


def _refusal_for(error: Exception) -> Refusal:
    match error:
        case Refusal():
            return error
        case Fault():
            return Refusal(*_STATUSES.get(error.reply, (400, "bad_request")), str(error))
        case NotFoundError():
            return Refusal(404, "not_found", str(error))
        case DiskFullError():
            return Refusal(507, "insufficient_storage", "the disk is full")
        case SpillqError():
            log.error("cannot answer an HTTP request: %r", error)
            return Refusal(503, "service_unavailable", "see the server's log")
    return Refusal(400, "bad_request", str(error))
