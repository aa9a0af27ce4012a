"""Headless Chromium that can reach this machine's loopback and nothing else."""

import contextlib
import os

from playwright.sync_api import sync_playwright

from tests.support.programs import require_program

_OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-domain-reliability",
    "--disable-sync",
    "--no-pings",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextlib.contextmanager
def browser_page(width=1280, height=800):
    program = require_program("chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=_OFFLINE, chromium_sandbox=os.geteuid() != 0)
        page = browser.new_page(viewport={"width": width, "height": height})
        page.set_default_timeout(180_000)
        # Prefect's server would answer /collections/ by asking GitHub, and MLflow's assistant has services of its own.
        page.route(
            lambda url: not url.startswith("http://127.0.0.1:") or "/api/collections/" in url or "/assistant/" in url,
            lambda route: route.abort(),
        )
        try:
            yield page
        finally:
            browser.close()
