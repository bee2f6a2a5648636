"""An RFC 3161 authority: `openssl ts`, with a root, an intermediate and a signing certificate of its own."""

import os
import subprocess
import tempfile
import threading
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

_CONFIG = """
[tsa]
default_tsa = authority
[authority]
serial = serial
signer_cert = signer.pem
signer_key = signer.key
certs = chain.pem
signer_digest = sha256
default_policy = 1.2.3.4.1
digests = sha256
clock_precision_digits = 3
ess_cert_id_alg = sha256
"""


def _issue_certificate(name, issuer, expires_at, extension):
    """Return a certificate and its key. `issuer` is such a pair, or None for a self-signed certificate."""
    key, subject = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string(f"CN={name}")
    issuer_name, issuer_key = (issuer[0].subject, issuer[1]) if issuer else (subject, key)
    builder = x509.CertificateBuilder(
        issuer_name,
        subject,
        key.public_key(),
        x509.random_serial_number(),
        datetime(2020, 1, 1, tzinfo=UTC),
        expires_at,
    )
    return builder.add_extension(extension, critical=True).sign(issuer_key, hashes.SHA256()), key


class TimestampAuthority:
    """Serve it with `Endpoint`, by passing each request body to `respond`."""

    def __init__(self, directory, *, lifetime=timedelta(days=1)):
        self.directory = Path(tempfile.mkdtemp(dir=directory))
        self.root_path = self.directory / "root.pem"
        self.expires_at = (datetime.now(UTC) + lifetime).replace(microsecond=0)
        self._lock = threading.Lock()  # `openssl ts` does not lock its serial file.
        is_ca = x509.BasicConstraints(ca=True, path_length=None)
        root = _issue_certificate(f"Test Root {self.directory.name}", None, self.expires_at, is_ca)
        intermediate = _issue_certificate("Test Intermediate", root, self.expires_at, is_ca)
        usage = x509.ExtendedKeyUsage([x509.ExtendedKeyUsageOID.TIME_STAMPING])
        signer, key = _issue_certificate("Test Authority", intermediate, self.expires_at, usage)
        for name, content in {
            "root.pem": root[0].public_bytes(Encoding.PEM),
            "chain.pem": intermediate[0].public_bytes(Encoding.PEM),
            "signer.pem": signer.public_bytes(Encoding.PEM),
            "signer.key": key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()),
            "tsa.cnf": _CONFIG.encode(),
        }.items():
            (self.directory / name).write_bytes(content)

    def run_openssl(self, *arguments, stdin=b""):
        with self._lock:
            return subprocess.run(
                ["openssl", "ts", *map(str, arguments), "-config", "tsa.cnf"],
                input=stdin,
                cwd=self.directory,
                env={"PATH": os.environ["PATH"]},
                capture_output=True,
                check=True,
                timeout=30,
            ).stdout

    def respond(self, query):
        return self.run_openssl("-reply", "-queryfile", "/dev/stdin", stdin=query)

    def issue_token(self, data):
        """Return a response for `data`, to a query of OpenSSL's with a new nonce."""
        return self.respond(self.run_openssl("-query", "-sha256", "-cert", stdin=data))
