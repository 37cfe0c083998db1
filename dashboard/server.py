"""Serves the pages and the API on one port."""

import asyncio
import platform
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import streamlit as st
from starlette.middleware import Middleware

from bench.config.data_dir import Announcement
from bench.service.api.app import all_routes
from bench.service.api.guard import MAX_FORM_FILE_BYTES, Guard
from bench.service.api.sign_ins import SignIns
from bench.service.api.tokens import Keys
from bench.service.service import Service
from dashboard import state
from dashboard.charts.style import BLUE
from dashboard.report import render

WILDCARDS = {"0.0.0.0": "127.0.0.1", "::": "::1"}  # and how this machine reaches each
# A page gives up Python's interpreter lock for each query and message. While detection computes, it would wait the
# usual 5 ms each time to get it back.
SWITCH_SECONDS = 0.0005
OPTIONS = {
    "browser.gatherUsageStats": False,
    "client.disableDataExport": True,  # a table's own CSV would let a model's text through as a formula
    "client.showErrorDetails": "none",
    "client.showErrorLinks": False,
    "client.toolbarMode": "viewer",
    "global.disableWidgetStateDuplicationWarning": True,  # a form sets a field back to its default that way
    "logger.hideWelcomeMessage": True,
    "logger.level": "warning",
    "runner.magicEnabled": False,
    "runner.postScriptGC": False,  # with it, an open tab takes a tenth of a core from the benchmarks
    "server.baseUrlPath": "",
    "server.fileWatcherType": "none",
    "server.headless": True,
    "server.maxMessageSize": 100,  # MB
    "server.maxUploadSize": MAX_FORM_FILE_BYTES >> 20,
    "theme.baseFontSize": 15,
    "theme.headingFontSizes": ["1.8rem", "1.4rem", "1.25rem", "1.1rem"],
    "theme.light.primaryColor": BLUE,
    "theme.dark.primaryColor": BLUE,
}


def serve(service: Service, host: str, port: int, keys: Keys) -> None:
    def address(name: str) -> str:
        return f"http://[{name}]:{port}" if ":" in name else f"http://{name}:{port}"

    own = WILDCARDS.get(host, host)
    url = address(platform.node() if host in WILDCARDS else host)

    @asynccontextmanager
    async def lifespan(_app: st.App) -> AsyncIterator[None]:
        service.url = url
        service.start()
        try:
            config = service.config.path
            service.home.announce(Announcement(address(own), service.token, str(config.resolve()) if config else ""))
        except OSError as error:  # the pages still work, and say what is wrong
            print(f"Commands on this machine cannot find the service until it is restarted: {error}", flush=True)
        print(f"Inferwatch is at {url}\nData: {service.home.path}", flush=True)
        if keys.are_required:
            print("It asks for a token, which `inferwatch tokens` shows.", flush=True)
        try:
            yield
        finally:  # here, since the server ends the process with the signal that stopped it
            await asyncio.to_thread(service.close)

    sys.setswitchinterval(SWITCH_SECONDS)
    state.bind(service, has_login=keys.are_required)
    app = st.App(
        Path(__file__).with_name("app.py"),
        lifespan=lifespan,
        routes=all_routes(service, render),
        middleware=[Middleware(Guard, SignIns(keys, service.home.path / "sign-ins"))],
    )
    app.run(config={**OPTIONS, "server.address": host, "server.port": port, "browser.serverAddress": own})
