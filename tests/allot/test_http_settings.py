"""The tokens file, the certificate, and the names to which a server with no token answers."""

import pytest

from allot.common.errors import BadSetting
from allot.web.hosts import is_own_name
from allot.web.process import HttpOptions
from allot.web.tokens import parse_tokens

SECRET = "hush" * 8
ENTRY = f'[[token]]\nsecret = "{SECRET}"\n'


@pytest.mark.parametrize(
    ("text", "error"),
    [
        (f"[[token]]\nsecret = {SECRET}", "not valid TOML (at line 2"),
        (f'[token]\nsecret = "{SECRET}"', "start each with [[token]]"),
        (ENTRY, "missing required field `role`"),
        (ENTRY + 'role = "root"', "give a role of admin"),
        (ENTRY + 'role = "admin"\ntenant = "ml"', 'tenant: is only for the role "tenant"'),
        (ENTRY + 'role = "admin"\ntennant = "ml"', "unknown field `tennant`"),
        (ENTRY + 'role = "tenant"', "tenant: is required"),
        (ENTRY + 'role = "tenant"\ntenant = ""', "tenant: is empty"),
        (ENTRY + 'role = "node"\nnodes = []', "nodes: is required"),
        (ENTRY + 'role = "admin"\nsha256 = "00"', "exactly one of secret and sha256"),
        (f'{ENTRY}role = "admin"\n{ENTRY}role = "reader"', "token 2: secret: an earlier token"),
        ('[[token]]\nsecret = "hush"\nrole = "admin"', "at least 32"),
        (f'[[token]]\nsha256 = "{SECRET}"\nrole = "admin"', "sha256: is not a digest"),
    ],
)
def test_a_mistake_in_the_tokens_is_named_without_the_secret(text, error):
    with pytest.raises(BadSetting) as raised:
        parse_tokens(text.encode(), "tokens.toml")

    assert error in str(raised.value)
    assert "hush" not in str(raised.value)


def test_a_certificate_that_cannot_be_used_is_refused(tmp_path):
    (cert := tmp_path / "cert.pem").write_text("no certificate")

    for files in ((str(cert), None), (str(tmp_path / "none"), None), (None, str(cert))):
        with pytest.raises(BadSetting, match="--http-cert"):
            HttpOptions("0", None, None, *files).tls()


@pytest.mark.parametrize("host", ["localhost:80", "192.0.2.7:8080", "[::1]:8080", "Cell.example"])
def test_own_names(host):
    assert is_own_name(host, "cell.example")


@pytest.mark.parametrize("host", ["other.example", "127.0.0.1.example:80", "", "[::1"])
def test_foreign_names_on_every_address(host):
    assert not is_own_name(host, "0.0.0.0")
