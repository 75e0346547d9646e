from base64 import b64encode

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from offpath.settings import Settings
from offpath.webhooks.signing import secrets_for, signed_headers

OLD, NEW, OWN = ("whsec_" + b64encode(bytes([n]) * 25).decode() for n in (1, 2, 3))


def secrets(entries, tenant="acme", sole=False, store="store"):
    return secrets_for(Settings(webhook_secret=entries), store, tenant, sole)


@pytest.mark.parametrize("secret", [OLD, NEW])
def test_the_official_library_verifies_with_either_secret_of_a_rotation(secret):
    body = '{"answer":"né 好"}'.encode()
    headers = signed_headers([OLD, NEW.rstrip("=")], "msg_1", body)
    assert Webhook(secret).verify(body, headers) == {"answer": "né 好"}
    with pytest.raises(WebhookVerificationError):
        Webhook(secret).verify(body + b" ", headers)


def test_nothing_goes_unsigned():
    with pytest.raises(ValueError, match="secret"):
        signed_headers([], "msg_1", b"{}")


def test_a_tenants_own_entries_come_first():
    assert secrets([OLD, f"acme:{OWN}", f"other:{NEW}"], sole=True) == [OWN]


def test_a_sole_tenant_uses_the_bare_entries():
    assert secrets([OLD, NEW, f"other:{OWN}"], sole=True) == [OLD, NEW]


@pytest.mark.parametrize("entries", [[], [OLD]])
def test_derived_secrets_differ_by_tenant_and_store(entries):
    found = secrets(entries) + secrets(entries, tenant="other") + secrets(entries, store="another")
    assert len({*found, OLD}) == 4
    assert Webhook(found[0]).verify(b"1", signed_headers(secrets(entries), "msg_1", b"1")) == 1


def test_rotating_the_bare_entry_rotates_each_derived_secret():
    assert secrets([OLD, NEW]) == secrets([OLD]) + secrets([NEW])
    assert secrets([OLD]) != secrets([NEW])


def test_a_derived_secret_stays_the_same_across_releases():
    assert secrets([], sole=True) == ["whsec_rfNMAJwYLUBinlzoP5EwatKS3/LMtCo19lkKgpPEIf4="]


def test_an_owner_whose_receiver_may_hold_either_secret_signs_with_both():
    assert secrets([OLD], sole="both") == [OLD, *secrets([OLD])]
