"""The web application and its server."""

from __future__ import annotations

import ipaddress
import logging
import socket
from urllib.parse import urlsplit

from flask import Flask, Response, abort, render_template, request
from werkzeug.exceptions import HTTPException
from werkzeug.serving import BaseWSGIServer, make_server

from autofuse.dashboard import figures
from autofuse.dashboard.pages import pages
from autofuse.errors import AutofuseError
from autofuse.store.catalog import Catalog
from autofuse.store.errors import MissingRecordError

# The browser itself then refuses outside requests and inline scripts. Charts and bars set inline styles.
_CONTENT_POLICY = (
    "default-src 'self'; style-src 'self' 'unsafe-inline'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
)
_FILTERS = ("microseconds", "bandwidth", "ratio", "percent", "count", "size", "moment")


def create_app(catalog: Catalog, loopback_only: bool = True) -> Flask:
    app = Flask(__name__)
    app.config["CATALOG"] = catalog
    app.jinja_env.trim_blocks = app.jinja_env.lstrip_blocks = True
    app.jinja_env.filters.update({f"as_{name}": getattr(figures, name) for name in _FILTERS})
    app.jinja_env.globals["location"] = catalog.location
    app.register_blueprint(pages)

    @app.before_request
    def refuse_other_names() -> None:
        # Another site can point its own name at 127.0.0.1 and have the visitor's browser read these pages.
        if loopback_only and not _is_loopback(urlsplit(f"//{request.host}").hostname or ""):
            abort(Response("This dashboard answers only to localhost. To share it, start it with --host.\n", 400))

    @app.after_request
    def confine(response: Response) -> Response:
        response.headers.update({"Content-Security-Policy": _CONTENT_POLICY, "X-Content-Type-Options": "nosniff"})
        return response

    @app.errorhandler(AutofuseError)
    def explain(error: AutofuseError) -> tuple[str, int]:
        title, status = ("Not found", 404) if isinstance(error, MissingRecordError) else ("Cannot read this", 503)
        return render_template("error.html", title=title, message=str(error)), status

    @app.errorhandler(HTTPException)
    def explain_request(error: HTTPException) -> tuple[str, int]:
        return render_template("error.html", title=error.name, message=error.description), error.code or 500

    return app


def listen(catalog: Catalog, host: str, port: int) -> BaseWSGIServer:
    """A server that has bound its port, and serves once `serve_forever` is called."""
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise AutofuseError(f"Cannot listen on {host} port {port}: {error.strerror}. Try another --port.") from None
    logging.getLogger("werkzeug").setLevel(logging.WARNING)  # an open search page asks every second
    with listener:
        app = create_app(catalog, _is_loopback(host))
        return make_server(host, listener.getsockname()[1], app, threaded=True, fd=listener.fileno())


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
