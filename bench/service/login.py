"""The sign-in page. It needs nothing else from the service, since nothing else is served to a stranger."""

from urllib.parse import parse_qs

from markupsafe import Markup
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from bench.service.tokens import Keys
from bench.spec.series import digest

SIGN_IN, SIGN_OUT = "/sign-in", "/sign-out"
COOKIE_DAYS = 30
MAX_FORM_BYTES = 64 << 10

_PAGE = Markup("""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width"><title>Inferwatch</title>
<style>
:root {{ color-scheme: light dark; font: 15px/1.5 system-ui, sans-serif }}
form {{ max-width: 24rem; margin: 18vh auto; display: grid; gap: .6rem }}
h1, p {{ margin: 0 }} [role=alert] {{ color: light-dark(#b42318, #ff8a80) }} small {{ opacity: .75 }}
input, button {{ font: inherit; padding: .5rem .7rem; border: 1px solid #8888; border-radius: .5rem }}
button {{ background: #1c64c8; color: white; border: 0; cursor: pointer }}
</style>
<form method="post" action="{action}">
<h1>Inferwatch</h1><label for="token">Token</label>
<input id="token" name="token" type="password" autocomplete="current-password" required autofocus>
<input name="next" type="hidden" value="{next}"><p role="alert">{error}</p><button>Sign in</button>
<small>The operators' or the viewers'. On the service's machine, <code>inferwatch tokens</code> shows both.</small>
</form></html>""")


def cookie_name(keys: Keys) -> str:
    """Two services on one host share their cookies, whatever their ports."""
    return f"inferwatch-{digest(keys.cookie('viewer'))[:8]}"


def form(next_path: str, error: str = "") -> Response:
    return HTMLResponse(_PAGE.format(action=SIGN_IN, next=next_path, error=error), 401, {"Cache-Control": "no-store"})


async def sign_in(request: Request, keys: Keys) -> Response:
    content = bytearray()
    async for chunk in request.stream():
        if len(content := content + chunk) > MAX_FORM_BYTES:
            return form("/", "That is too long for a token.")
    fields = {name: values[0] for name, values in parse_qs(content.decode(errors="replace")).items()}
    next_path = fields.get("next", "/")
    if not next_path.startswith("/") or next_path[1:2] in ("/", "\\") or not next_path.isprintable():
        next_path = "/"  # it would lead to another site
    if (role := keys.role_of(fields.get("token", "").strip())) in (None, "owner"):
        return form(next_path, "That is not one of this service's tokens.")
    assert role is not None
    response = RedirectResponse(next_path, 303)
    is_secure = request.headers.get("origin", "").startswith("https:")
    response.set_cookie(cookie_name(keys), keys.cookie(role), COOKIE_DAYS * 86_400, secure=is_secure, httponly=True)
    return response


def sign_out(keys: Keys) -> Response:
    response = RedirectResponse("/", 303)
    response.delete_cookie(cookie_name(keys))
    return response
