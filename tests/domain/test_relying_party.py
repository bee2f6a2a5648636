import pytest

from sayso.domain.relying_party import RelyingPartyError, get_relying_party


@pytest.mark.parametrize(
    ("public_url", "expected"),
    [
        ("http://localhost:3001", ("localhost", "http://localhost:3001")),
        ("http://sayso.localhost:80", ("sayso.localhost", "http://sayso.localhost")),
        ("https://Sayso.Example.com:443/approvals", ("sayso.example.com", "https://sayso.example.com")),
        ("https://1.example.com:8443", ("1.example.com", "https://1.example.com:8443")),
    ],
)
def test_origin_is_serialized_as_in_a_browser(public_url, expected):
    assert get_relying_party(public_url) == expected


@pytest.mark.parametrize(
    ("public_url", "fix"),
    [
        ("http://127.0.0.1:3001/sayso", "to http://localhost:3001/sayso"),
        ("http://[::1]:3001", "to http://localhost:3001"),
        ("https://192.0.2.1", "an https URL with a host name"),
        ("http://example.com", "to https://example.com"),
        ("http://notlocalhost", "to https://notlocalhost"),
        ("https://bücher.example", "xn--"),
    ],
)
def test_unusable_public_url_names_the_fix(public_url, fix):
    with pytest.raises(RelyingPartyError, match=fix):
        get_relying_party(public_url)
