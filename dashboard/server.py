"""Serves the pages and the API on one port."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import streamlit as st
from starlette.middleware import Middleware

from bench.service import api
from bench.service.guard import Guard
from bench.service.service import Service
from dashboard import state
from dashboard.charts.style import BLUE
from dashboard.report.page import render

OPTIONS = {
    "browser.gatherUsageStats": False,
    "client.disableDataExport": True,  # a table's own CSV would let a model's text through as a formula
    "client.showErrorDetails": "none",
    "client.showErrorLinks": False,
    "client.toolbarMode": "viewer",
    "logger.hideWelcomeMessage": True,
    "logger.level": "warning",
    "runner.magicEnabled": False,
    "runner.postScriptGC": False,  # with it, an open tab takes a tenth of a core from the benchmarks
    "server.baseUrlPath": "",
    "server.fileWatcherType": "none",
    "server.headless": True,
    "theme.baseFontSize": 15,
    "theme.headingFontSizes": ["1.8rem", "1.4rem", "1.25rem", "1.1rem"],
    "theme.light.primaryColor": BLUE,
    "theme.dark.primaryColor": BLUE,
}


def serve(service: Service, host: str, port: int) -> None:
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"

    @asynccontextmanager
    async def lifespan(_app: st.App) -> AsyncIterator[None]:
        service.url = url
        service.start()
        service.home.announce(url, service.token)
        print(f"Inferwatch is at {url}\nData: {service.home.path}", flush=True)
        try:
            yield
        finally:  # here, since the server ends the process with the signal that stopped it
            await asyncio.to_thread(service.close)

    state.bind(service)
    app = st.App(
        Path(__file__).with_name("app.py"),
        lifespan=lifespan,
        routes=api.routes(service, render),
        middleware=[Middleware(Guard)],
    )
    app.run(config={**OPTIONS, "server.address": host, "server.port": port, "browser.serverAddress": host})
