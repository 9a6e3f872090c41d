"""A throw-away certificate authority, and kubeconfigs that use it."""

import base64
import json
from dataclasses import dataclass
from pathlib import Path

from tests.rig import host

NEW_KEY = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes")


@dataclass(frozen=True)
class Identity:
    certificate: Path
    key: Path


class Pki:
    def __init__(self, folder):
        host.need("openssl")
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.ca = Identity(folder / "ca.crt", folder / "ca.key")
        self.token_key = folder / "tokens.key"
        if self.ca.key.exists():  # a saved node trusts this one
            return
        host.run("openssl", "ecparam", "-genkey", "-name", "prime256v1", "-out", self.token_key)
        host.run(
            *("openssl", "req", "-x509", *NEW_KEY, "-days", 30, "-subj", "/CN=rig"),
            *("-addext", "keyUsage=critical,keyCertSign"),
            *("-keyout", self.ca.key, "-out", self.ca.certificate),
        )

    def issue(self, name, subject, *, address=None, days=30):
        """Sign a certificate. With `days=-1` it has already expired."""
        identity = Identity(self.folder / f"{name}.crt", self.folder / f"{name}.key")
        extensions = self.folder / f"{name}.ext"
        names = f"subjectAltName=IP:{address}\n" if address else ""
        extensions.write_text(f"basicConstraints=CA:FALSE\nauthorityKeyIdentifier=keyid\n{names}")
        request = host.run("openssl", "req", *NEW_KEY, "-subj", subject, "-keyout", identity.key)
        host.run(
            *("openssl", "x509", "-req", "-days", days, "-extfile", extensions),
            *("-CA", self.ca.certificate, "-CAkey", self.ca.key, "-out", identity.certificate),
            stdin=request,
        )
        return identity

    def kubeconfig(self, name, identity, server):
        """Write a kubeconfig that needs no other file, and return its path."""

        def embedded(path):
            return base64.b64encode(path.read_bytes()).decode()

        cluster = {"server": server, "certificate-authority-data": embedded(self.ca.certificate)}
        user = {
            "client-certificate-data": embedded(identity.certificate),
            "client-key-data": embedded(identity.key),
        }
        document = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "rig", "cluster": cluster}],
            "users": [{"name": name, "user": user}],
            "contexts": [{"name": "rig", "context": {"cluster": "rig", "user": name}}],
            "current-context": "rig",
        }
        path = self.folder / f"{name}.kubeconfig"
        path.write_text(json.dumps(document, indent=2))
        return path
