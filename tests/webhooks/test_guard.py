"""The guard is a pure function here: nothing connects to any of these addresses."""

import subprocess
import sys
from contextlib import suppress
from ipaddress import IPv6Address

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from offpath.errors import SetupError
from offpath.webhooks.guard import AddressGuard, RefusedAddress

GUARD = AddressGuard([])
LOOPBACK = ["127.0.0.1", "127.9.9.9", "[::1]", "[::ffff:127.0.0.1]", "localhost", "LocalHost.", "a.localhost"]
PRIVATE = [
    *("10.0.0.1", "172.16.0.1", "192.168.1.1", "169.254.169.254", "100.64.0.1", "0.0.0.0", "224.0.0.1"),
    *("255.255.255.255", "192.0.0.192", "168.63.129.16", "[::]", "[fe80::1]", "[fe80::1%25eth0]", "[fd00::1]"),
    *("[fec0::1]", "[ff02::1]", "[::10.0.0.1]", "[::ffff:a00:1]", "[64:ff9b::a00:1]", "[64:ff9b::7f00:1]"),
    *("[64:ff9b:1::1]", "[2002:7f00:1::]", "[2001::1]", "example.com@10.0.0.1", "１０。０。０。１"),
]


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://Example.COM./hook?a=b", "example.com:443"),
        ("HTTP://user:pass@example.com:8080", "example.com:8080"),
        ("http://bücher.example/", "xn--bcher-kva.example:80"),
        ("http://my_app/", "my_app:80"),
        ("http://8.8.8.8/", "8.8.8.8:80"),
        ("http://[2606:4700:0::1]/", "[2606:4700::1]:80"),
        ("http://[64:ff9b::808:808]/", "[64:ff9b::808:808]:80"),
    ],
)
def test_a_public_url_gives_its_host_and_port(url, expected):
    assert GUARD.check_url(url, False) == expected


@pytest.mark.parametrize("host", PRIVATE)
def test_private_hosts_are_refused_even_where_loopback_is_open(host):
    with pytest.raises(ValueError, match="OFFPATH_WEBHOOK_ALLOW"):
        GUARD.check_url(f"http://{host}/", True)


@pytest.mark.parametrize("host", LOOPBACK)
def test_loopback_is_open_only_when_asked(host):
    assert GUARD.check_url(f"http://{host}:81/", True).endswith(":81")
    with pytest.raises(ValueError, match="OFFPATH_WEBHOOK_ALLOW"):
        GUARD.check_url(f"http://{host}:81/", False)


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        *(
            (f"http://{host}/", "four decimal")
            for host in ("2130706433", "0x7f.1", "0177.0.0.1", "127.1", "0X7F000001")
        ),
        ("http://127.0.0.1./", "four decimal"),
        *((url, "must start with") for url in ("", "ftp://a.com", "file:///etc/hosts", "//a.com", "http:a.com")),
        *((f"http://a.com/{odd}", "percent-encode") for odd in ("\r\nX: y", "\0", " ", "\\", "\u2028", "\ud800")),
        *(
            (f"http://u:hunter2@{host}", "valid")
            for host in ("", "a:0", "a:99999", "[::1", "a..b", "%31.com", "a" * 64)
        ),
        ("http://a.com/" + "x" * 2000, "longer than 2000"),
    ],
    ids=lambda value: ascii(value[:40]),
)
def test_a_malformed_url_is_refused_with_its_cause_and_is_not_quoted(url, cause):
    with pytest.raises(ValueError, match=cause) as refusal:
        GUARD.check_url(url, True)
    assert "hunter2" not in str(refusal.value)


def test_the_allow_list_opens_only_what_it_names():
    guard = AddressGuard(["10.1.0.0/16", "192.168.0.7", "fd00::/8", "Hooks.Internal.", "localhost"])
    for host in ("10.1.2.3", "[::ffff:10.1.2.3]", "192.168.0.7", "[fd00::5]", "localhost"):
        assert guard.check_url(f"http://{host}/", False)
    for host in ("10.2.0.1", "192.168.0.8", "127.0.0.1", "other.localhost"):
        with pytest.raises(RefusedAddress):
            guard.check_url(f"http://{host}/", False)
    assert guard.permits("hooks.internal.", "172.16.0.1", False)
    assert guard.permits("other.internal", "10.1.0.1", False)
    assert not guard.permits("sub.hooks.internal", "172.16.0.1", False)


@pytest.mark.parametrize("entry", ["http://a", "a:80", "*.a.com", "10.0.0.0/33", "10.0.0.1/8", "10.0.0", "a b", ""])
def test_a_bad_allow_entry_stops_start_up(entry):
    with pytest.raises(SetupError, match="OFFPATH_WEBHOOK_ALLOW"):
        AddressGuard([entry])


@settings(derandomize=True, deadline=None, database=None)
@given(st.ip_addresses(v=4))
def test_wrapping_an_address_in_ipv6_never_changes_the_verdict(address):
    wrapped = [f"::ffff:{address}", f"64:ff9b::{address}", str(IPv6Address(0x2002 << 112 | int(address) << 80))]
    assert {GUARD.permits("a", form, False) for form in wrapped} == {GUARD.permits("a", str(address), False)}


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(st.text("[]:@/.%#?01afx-é。℀", max_size=12))
def test_any_text_gives_a_plain_host_and_port_or_a_value_error(text):
    with suppress(ValueError):
        assert GUARD.check_url("http://" + text, False).isascii()


def test_the_api_can_import_the_guard_without_the_http_client():
    code = "import sys, offpath.webhooks.guard; sys.exit('aiohttp' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
