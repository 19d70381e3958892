"""How `wakeline serve` knows a person: by a token that moves from an address into a cookie."""

import base64
import hashlib
import hmac
from urllib.parse import quote, unquote, urlencode

from markupsafe import Markup
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from wakeline.web.guard import bearer, form_of, matches

COOKIE_SECONDS = 30 * 86_400
MAX_NAME_LENGTH = 100

# Inside the page, since the style sheet needs the token too.
_STYLE = """:root{color-scheme:light dark;font:16px/1.5 system-ui,sans-serif}
body{display:grid;place-items:center;min-height:90vh;margin:0 1rem}
form{display:grid;gap:.5rem;width:min(22rem,100%)}h1,p{margin:0 0 .5rem}
input,button{font:inherit;padding:.6rem;border:1px solid gray;border-radius:.4rem}
button{margin-top:.75rem;background:#2557d6;color:#fff;border:0}[role=alert]{color:#d6453d}"""
_STYLE_HASH = base64.b64encode(hashlib.sha256(_STYLE.encode()).digest()).decode()
_POLICY = (
    f"default-src 'none'; style-src 'sha256-{_STYLE_HASH}'; img-src data:; form-action 'self'; "
    "base-uri 'none'; frame-ancestors 'none'"
)
_PAGE = Markup("""<!doctype html><html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1"><link rel="icon" href="data:,">
<title>Sign in to wakeline</title><style>{style}</style>
<form method="post"{action}><h1>wakeline</h1>
<p>Enter the token that <code>wakeline serve</code> printed when it started.</p>
<p role="alert">{problem}</p>
<label for="token">Token</label>
<input id="token" name="token" type="password" autocomplete="current-password" required autofocus>
<label for="name">Your name, for the decisions that you make</label>
<input id="name" name="name" value="{name}" autocomplete="name" required maxlength="100">
<button>Sign in</button></form></html>""")


class TokenSignIn:
    """An `authorize`. Whoever comes by the printed address, or as a program, is `owner`."""

    def __init__(self, token: str, owner: str) -> None:
        self._token, self._owner = token, owner
        # Browsers share cookies between ports, so two servers on one host need two names.
        self._cookie = f"wakeline-{self._signature('')[:8]}"

    async def __call__(self, request: Request) -> str | Response:
        if request.method == "GET" and matches(request.query_params.get("token", ""), self._token):
            return self._welcome(request, self._signed_in(request) or self._owner)
        if matches(bearer(request), self._token):
            return self._owner
        if name := self._signed_in(request):
            return name
        form = await form_of(request) if request.method == "POST" else {}
        if matches(form.get("token", "").strip(), self._token):
            return self._welcome(request, form.get("name", "").strip() or self._owner)
        is_wrong = "token" in form or "token" in request.query_params
        # Signing in leads back to this address, which a form's action cannot be opened at.
        is_page = request.method == "GET" or "token" in form
        start = quote(request.scope.get("root_path", "").rstrip("/"))
        action = "" if is_page else Markup(' action="{}/"').format(start)
        problem = "That token is wrong. It may have changed with a restart." * is_wrong
        name = form.get("name", "") if "token" in form else ""
        page = _PAGE.format(style=Markup(_STYLE), action=action, problem=problem, name=name)
        headers = {"content-security-policy": _POLICY, "www-authenticate": "Bearer"}
        return HTMLResponse(page, 401, headers)

    def _signature(self, name: str) -> str:
        return hmac.new(self._token.encode(), name.encode(), "sha256").hexdigest()

    def _signed_in(self, request: Request) -> str | None:
        name, _, signature = request.cookies.get(self._cookie, "").rpartition(".")
        return unquote(name) if name and matches(signature, self._signature(name)) else None

    def _welcome(self, request: Request, name: str) -> Response:
        """Back to the same page, with no token in its address."""
        rest = urlencode(
            [pair for pair in request.query_params.multi_items() if pair[0] != "token"]
        )
        path = "/" + quote(request.scope["path"].lstrip("/"))  # "//" would lead to another host
        response = RedirectResponse(f"{path}?{rest}" if rest else path, 303)
        quoted = quote(name[:MAX_NAME_LENGTH], safe="")
        response.set_cookie(
            self._cookie,
            f"{quoted}.{self._signature(quoted)}",
            max_age=COOKIE_SECONDS,
            httponly=True,
            samesite="lax",  # so that a link from a chat or a mail opens
            secure=request.url.scheme == "https",
        )
        return response
