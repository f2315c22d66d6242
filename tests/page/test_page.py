"""The status page, in a browser."""

import contextlib
import json
import os
import socket

import pytest
from harness import TIMEOUT_SECONDS, allocate_address, start_server
from playwright.sync_api import expect, sync_playwright

HTML_MODEL_NAME = '<img src=x onerror="document.title=1"><b>NPU</b>'
MAX_WATCHERS = 256
expect.set_options(timeout=TIMEOUT_SECONDS * 1000)


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        # Only loopback addresses resolve, so the browser can reach nothing else.
        flags = ["--no-sandbox", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.*"]
        browser = playwright.chromium.launch(executable_path="/usr/bin/chromium", args=flags)
        page = browser.new_page(viewport={"width": 1280, "height": 760})
        errors = []
        page.on("pageerror", errors.append)
        page.on(
            "console",
            lambda message: (
                "Content Security Policy" in message.text and errors.append(message.text)
            ),
        )
        yield page
        assert errors == []


def save_screenshots(page, name):
    if output_directory := os.environ.get("DEVD_SCREENSHOTS"):
        page.evaluate("scrollTo(0, 0)")
        for scheme in ["light", "dark"]:
            page.emulate_media(color_scheme=scheme)
            page.screenshot(path=f"{output_directory}/{name}-{scheme}.png")


def write_atomically(path, text):
    temporary_path = path.with_suffix(".tmp")
    temporary_path.write_text(text)
    temporary_path.replace(path)


def start_chief(spec_path, http_address):
    return start_server(
        "--cluster", spec_path, "--job", "chief", "--task", "0", "--http", http_address
    )


def test_the_page_shows_a_killed_task_escapes_html_and_reports_a_lost_server(page, tmp_path):
    addresses, http_address = [allocate_address() for _ in range(4)], allocate_address()
    devices = [
        {
            "type": "NPU",
            "model": HTML_MODEL_NAME,
            "health": "ok",
            "links": [{"device": peer, "kind": "NV18"} for peer in range(4) if peer != index],
        }
        for index in range(4)
    ]
    plugin_path = tmp_path / "plugin.json"
    plugin_path.write_text(json.dumps({"devices": devices}))

    def start_task(index):
        flags = ["--http", http_address] if index == 0 else []
        cluster_spec = f"worker={','.join(addresses)}"
        return start_server(
            "--cluster", cluster_spec, "--task", index, "--plugin", plugin_path, *flags
        )

    with contextlib.ExitStack() as stack:
        servers = [stack.enter_context(start_task(index)) for index in range(4)]
        page.goto(f"http://{http_address}/")
        expect(page.locator(".verdict h2")).to_contain_text("No findings")
        page.click('a[href="#worker/1"]')
        expect(page.locator("#task .model").last).to_have_text(HTML_MODEL_NAME)
        expect(page.locator("#task .links")).to_contain_text("NV18")
        assert page.locator("img").count() == 0 and page.title().startswith("devd")

        servers[2].kill()
        expect(page.locator('a[href="#worker/2"]')).to_have_class("cell refused")
        expect(page.locator(".finding")).to_contain_text("nothing is listening")
        expect(page.locator("#legend")).to_contain_text("1 refused")
        save_screenshots(page, "4")

        # A patch replaces the selected cell, and leaves the other elements in the document.
        unchanged_cell = page.query_selector('a[href="#worker/3"]')
        servers[1].kill()
        expect(page.locator('a[href="#worker/1"]')).to_have_class("cell refused selected")
        expect(page.locator('a[href="#worker/1"]')).to_be_focused()
        expect(page.locator("#task .badge")).to_have_text("refused")
        assert unchanged_cell.evaluate("cell => cell.isConnected")

        servers[0].kill()
        expect(page.locator("#disconnected")).to_be_visible()
        save_screenshots(page, "disconnected")
        stack.enter_context(start_task(0))
        expect(page.locator("#disconnected")).to_be_hidden()


def test_the_page_follows_edits_of_the_cluster_spec(page, tmp_path):
    chief_address, http_address = allocate_address(), allocate_address()
    spec_path = tmp_path / "cluster.json"

    def write_spec(**indexes_by_job):
        jobs = {
            job: {index: worker.address for index in indexes}
            for job, indexes in indexes_by_job.items()
        }
        write_atomically(spec_path, json.dumps({"chief": [chief_address], **jobs}))

    with start_server("--port", "0") as worker:
        write_spec(worker=[1, 2, 4])
        with start_chief(spec_path, http_address):
            page.goto(f"http://{http_address}/")
            for indexes in [[1, 2, 4], [0, 2, 3, 4, 5], [3]]:
                write_spec(worker=indexes)
                cells = page.locator('[data-job="worker"] a.cell')
                expect(cells).to_have_text([str(index) for index in indexes])
                heading = page.locator('[data-job="worker"] h3')
                expect(heading).to_contain_text(f"{len(indexes)} task")
            write_spec(worker=[3], ps=[0])
            expect(page.locator("a.cell")).to_have_count(3)

            write_atomically(spec_path, '{"worker": [')
            expect(page.locator(".cluster-error")).to_contain_text("cluster.json")
            expect(page.locator("a.cell")).to_have_count(3)
            save_screenshots(page, "cluster-error")
            write_spec(worker=[3], ps=[0])
            expect(page.locator(".cluster-error")).to_have_count(0)


def test_the_page_shows_the_limit_of_watchers_and_recovers(page):
    http_address = allocate_address()
    host, port = http_address.split(":")
    with start_server("--port", "0", "--http", http_address), contextlib.ExitStack() as viewers:
        for _ in range(MAX_WATCHERS):
            viewer = viewers.enter_context(socket.create_connection((host, int(port))))
            viewer.sendall(b"GET /events HTTP/1.1\r\nHost: localhost\r\n\r\n")
            viewer.recv(1)
        page.goto(f"http://{http_address}/")
        expect(page.locator("#failure")).to_contain_text(f"{MAX_WATCHERS} watchers")
        expect(page.locator("#disconnected")).to_be_hidden()
        save_screenshots(page, "failure")
        viewers.close()
        expect(page.locator("#failure")).to_be_hidden()


@pytest.mark.parametrize("task_count", [1_000, 10_000])
def test_a_large_cluster_stays_usable(page, tmp_path, task_count):
    http_address, spec_path = allocate_address(), tmp_path / "cluster.json"
    with contextlib.ExitStack() as stack:
        outlier, *healthy_servers = [
            stack.enter_context(start_server("--port", "0", "--simulate", f"GPU={gpu_count}"))
            for gpu_count in [7] + [8] * 50
        ]
        workers = [healthy_servers[index % 50].address for index in range(task_count)]
        workers[417] = outlier.address
        workers[120:128] = [allocate_address()] * 8
        spec_path.write_text(json.dumps({"chief": [allocate_address()], "worker": workers}))
        with start_chief(spec_path, http_address):
            page.goto(f"http://{http_address}/")
            expect(page.locator("a.cell")).to_have_count(task_count + 1)
            page.click('a[href="#worker/417"]')
            expect(page.locator("#task tr")).to_have_count(9)
            expect(page.locator(".verdict")).to_contain_text("7 accelerators")
            save_screenshots(page, task_count)
            outlier.kill()
            expect(page.locator('a[href="#worker/417"]')).to_have_class("cell refused selected")
