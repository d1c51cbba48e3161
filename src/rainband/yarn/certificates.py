"""Finds what is wrong with the cluster's PEM files before anything is started with them."""

import re
import ssl
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from rainband.core.errors import UsageError
from rainband.engines.storm import Tls

_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")
_KEY = re.compile(rb"-----BEGIN ((?:RSA |EC )?PRIVATE KEY)-----[^-]+-----END \1-----")
_HANDSHAKE_TURNS = 3


def pem_files(tls: Tls) -> dict[str, bytes]:
    """What the nodes get, by name. Whatever else a file holds, such as a CA's key, stays here."""
    if not (tls.ca and tls.certificate and tls.key):
        raise UsageError("TLS takes all three of --tls-ca, --tls-cert and --tls-key.")
    ca, certificate, key = (Path(each) for each in (tls.ca, tls.certificate, tls.key))
    files = {"ca.pem": _certificates(ca), "certificate.pem": _certificates(certificate)}
    if not (found := _KEY.search(key.read_bytes())):
        _refuse_key(key)
    _shake_hands(ca, certificate, key)
    return files | {"key.pem": found[0]}


def _certificates(path: Path) -> bytes:
    if not (found := _CERTIFICATE.findall(path.read_bytes())):
        raise UsageError(f"{path} holds no certificate: give a PEM file.")
    return b"\n".join(found) + b"\n"


def _refuse_key(key: Path) -> NoReturn:
    raise UsageError(f"{key} holds no unencrypted PEM key: make one with openssl pkey.")


def _shake_hands(ca: Path, certificate: Path, key: Path) -> None:
    """As the daemons will: each is both a server and a client."""
    one_way, other_way = ssl.MemoryBIO(), ssl.MemoryBIO()
    try:
        client = _context(ssl.Purpose.SERVER_AUTH, ca, certificate, key)
        server = _context(ssl.Purpose.CLIENT_AUTH, ca, certificate, key)
        ends = [client.wrap_bio(one_way, other_way), server.wrap_bio(other_way, one_way, True)]
        for end in ends * _HANDSHAKE_TURNS:
            with suppress(ssl.SSLWantReadError):
                end.do_handshake()
    except ssl.SSLCertVerificationError as error:
        raise UsageError(
            f"{certificate} is not valid ({error.verify_message}): "
            f"give one that {ca} has signed, for use by both servers and clients."
        ) from None
    except ssl.SSLError as error:
        cause = (error.reason or "damaged").replace("_", " ").lower()
        raise UsageError(
            f"{certificate} and {key} cannot be used ({cause}): give a certificate and its key."
        ) from None


def _context(purpose: ssl.Purpose, ca: Path, certificate: Path, key: Path) -> ssl.SSLContext:
    context = ssl.create_default_context(purpose, cafile=ca)
    context.check_hostname, context.verify_mode = False, ssl.CERT_REQUIRED
    context.load_cert_chain(certificate, key, password=lambda: _refuse_key(key))
    return context
