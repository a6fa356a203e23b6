"""The session and the token against forged forms. Both live in the browser, so any replica can serve it."""

import hmac
import re
import secrets
from typing import Final

from starlette.requests import Request
from starlette.responses import Response

from flowkeel.model.errors import FlowkeelError

ROOT: Final = "/console"
SESSION: Final = "flowkeel_session"
FORM_TOKEN: Final = "flowkeel_form_token"
THEME: Final = "flowkeel_theme"  # set by the page's script

_TOKEN: Final = re.compile(r"[0-9a-f]{32}")


def keep(request: Request, response: Response, name: str, value: str, max_age_s: int | None = None) -> None:
    """Behind a proxy only the headers tell of TLS. A false claim of it can only make the cookie stricter."""
    headers = request.headers
    claims = (request.url.scheme, headers.get("x-forwarded-proto", ""), headers.get("origin", ""))
    secure = any(claim.startswith("https") for claim in claims)
    response.set_cookie(name, value, max_age_s, path=ROOT, secure=secure, httponly=True, samesite="lax")


def form_token(request: Request) -> str:
    held = request.cookies.get(FORM_TOKEN, "")
    return held if _TOKEN.fullmatch(held) else secrets.token_hex(16)


def check_form_token(expected: str, sent: str) -> None:
    if not hmac.compare_digest(expected.encode(), sent.encode()):
        raise FlowkeelError("forbidden", "this form did not come from this console: reload the page")
