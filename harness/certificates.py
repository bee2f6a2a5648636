"""A self-signed certificate, for tests that use TLS on loopback."""

from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


def create_self_signed_certificate(directory, host="localhost"):
    """Write `<host>.pem` and `<host>.key`, and return both paths."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string(f"CN={host}")
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    alternative_names = x509.SubjectAlternativeName([x509.DNSName(host)])
    pem, paths = serialization.Encoding.PEM, (directory / f"{host}.pem", directory / f"{host}.key")
    paths[0].write_bytes(builder.add_extension(alternative_names, False).sign(key, hashes.SHA256()).public_bytes(pem))
    paths[1].write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
    return paths
