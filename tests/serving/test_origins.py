"""Other names appear only in headers. Every connection goes to the test's own server."""

import socket

import pytest
import requests
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from tests.support.servers import serving, wav


@pytest.fixture(scope="module")
def private():
    with serving(host="speech.lab.test") as server:
        yield server


@pytest.fixture(scope="module")
def public():
    with serving("0.0.0.0") as server:
        yield server


def is_served(server, host, origin, more=None):
    """Both uploads and the WebSocket must give the same answer."""
    headers = dict(more or {})
    if origin:
        headers["Origin"] = origin
    statuses = set()
    for route in ("transcribe", "v1/audio/transcriptions"):
        url = f"http://{server}/{route}"
        reply = requests.post(url, files={"file": wav(0.2)}, headers=headers | {"Host": host})
        statuses.add(reply.status_code)
    with socket.create_connection(server.split(":")) as connection:
        try:
            with connect(f"ws://{host}/stream", sock=connection, additional_headers=headers):
                statuses.add(200)
        except InvalidStatus as error:
            statuses.add(error.response.status_code)
    assert statuses in ({200}, {403})
    return statuses == {200}


@pytest.mark.parametrize(
    "host",
    ["127.0.0.1:80", "localhost:9000", "[::1]:8888", "a.localhost", "host.docker.internal:8888"],
)
def test_its_own_page_and_plain_clients_are_served_under_any_local_name(private, host):
    host = host.removesuffix(":80")  # as a browser does
    assert is_served(private, host, None)
    assert is_served(private, host, f"http://{host}")


def test_it_answers_to_the_name_that_it_was_told_to_listen_on(private):
    assert is_served(private, "speech.lab.test:8888", "http://speech.lab.test:8888")


@pytest.mark.parametrize(
    "origin",
    ["https://other.test", "null", "http://localhost:3000", "http://localhost:8888.other.test"],
)
def test_another_sites_page_is_refused(private, public, origin):
    assert not is_served(private, "localhost:8888", origin)
    assert not is_served(public, "localhost:8888", origin)


@pytest.mark.parametrize("name", ["other.test", "localhost.other.test", "127.0.0.1.other.test"])
def test_a_site_that_points_its_name_at_loopback_is_refused(private, name):
    host = f"{name}:8888"
    assert not is_served(private, host, f"http://{host}")
    assert not is_served(private, host, f"http://{host}", {"X-Forwarded-Host": host})
    reply = requests.get(f"http://{private}/health", headers={"Host": host})
    assert reply.status_code == 403
    assert name in reply.json()["message"]


def test_a_server_on_the_network_answers_to_any_name(public):
    assert is_served(public, "speech:8888", None)
    assert is_served(public, "gpu.lab.test:8888", "http://gpu.lab.test:8888")


def test_the_page_works_behind_a_proxy_and_other_sites_still_do_not(private):
    forwarded = {"X-Forwarded-Host": "speech.test"}
    assert is_served(private, private, "https://speech.test", forwarded)
    assert is_served(private, private, "https://speech.test", {"Sec-Fetch-Site": "same-origin"})
    assert not is_served(private, private, "https://other.test", forwarded)


def test_a_preflight_request_allows_nothing(private):
    headers = {"Origin": "https://other.test", "Access-Control-Request-Method": "POST"}
    reply = requests.options(f"http://{private}/transcribe", headers=headers)
    assert reply.status_code == 403
    assert "Access-Control-Allow-Origin" not in reply.headers
