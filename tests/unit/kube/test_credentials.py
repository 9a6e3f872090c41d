import pytest

from agent.kube.credentials import proxy_for


@pytest.mark.parametrize(
    ("server", "no_proxy", "proxied"),
    [
        ("api.example.com", "", True),
        ("localhost:6443", "", False),
        ("127.0.0.1:6443", "", False),
        ("[::1]:6443", "", False),
        ("10.1.2.3:6443", "localhost, 10.0.0.0/8", False),
        ("10.1.2.3:6443", "10.2.0.0/16,10.1.2.30", True),
        ("api.example.com", "EXAMPLE.com", False),
        ("example.com", ".example.com", True),
        ("notexample.com", "example.com", True),
        ("api.example.com:6443", "api.example.com:6443", False),
        ("api.example.com:6443", "api.example.com:80", True),
        ("api.example.com", "*", False),
    ],
)
def test_no_proxy_is_read_as_go_reads_it(server, no_proxy, proxied):
    found = proxy_for(f"https://{server}", "proxy:3128", no_proxy)
    assert found == ("http://proxy:3128" if proxied else None)
