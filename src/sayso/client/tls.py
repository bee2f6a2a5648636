"""The CA certificates that the client trusts: those of SSL_CERT_FILE and SSL_CERT_DIR, or else certifi's."""

import os
import ssl


def create_ssl_context() -> ssl.SSLContext:
    if os.environ.get("SSL_CERT_FILE") or os.environ.get("SSL_CERT_DIR"):
        return ssl.create_default_context()
    import certifi

    return ssl.create_default_context(cafile=certifi.where())
