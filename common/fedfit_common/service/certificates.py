"""A federation's own certificate authority, and the certificates that it issues."""

import ipaddress
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Self

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from fedfit_common.errors import SettingsError
from fedfit_common.paths import exists
from fedfit_common.service.files import write_private

AUTHORITY = "ca"
AUTHORITY_DAYS = 3650
CLOCK_SKEW = timedelta(hours=1)

_HOST = re.compile(r"[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*", re.IGNORECASE | re.ASCII)


@dataclass(frozen=True)
class Identity:
    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey

    @classmethod
    def read(cls, folder: Path, name: str) -> Self:
        try:
            certificate = x509.load_pem_x509_certificate((folder / f"{name}.pem").read_bytes())
            key = serialization.load_pem_private_key((folder / f"{name}.key").read_bytes(), None)
        except ValueError, TypeError:
            key = None
        if not isinstance(key, ec.EllipticCurvePrivateKey):
            raise SettingsError(f"{name}.pem and {name}.key in {folder} were not made by fedfit")
        return cls(certificate, key)

    def write(self, folder: Path, name: str) -> tuple[Path, Path]:
        """The files of the certificate and of its key."""
        pem = serialization.Encoding.PEM
        plain = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        certificate, key = folder / f"{name}.pem", folder / f"{name}.key"
        write_private(key, self.key.private_bytes(pem, *plain).decode())
        certificate.write_bytes(self.certificate.public_bytes(pem))
        return certificate, key


def authority(folder: Path) -> Identity:
    """The folder's authority, made on first use so that members can be added later."""
    if not exists(folder / f"{AUTHORITY}.pem"):
        expiry = datetime.now(UTC) + timedelta(AUTHORITY_DAYS)
        _sign("fedfit federation", expiry, None, []).write(folder, AUTHORITY)
    return Identity.read(folder, AUTHORITY)


def issue(issuer: Identity, hosts: Sequence[str], expiry: datetime) -> Identity:
    """A certificate for one service, valid for each of its host names and addresses."""
    extensions = [
        x509.SubjectAlternativeName(map(_general_name, hosts)),
        x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]),
        x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer.key.public_key()),
    ]
    return _sign(hosts[0][:64], expiry, issuer, extensions)


def _general_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        if not _HOST.fullmatch(host):
            raise SettingsError(f"{host!r} is neither a host name nor an IP address") from None
        return x509.DNSName(host)


def _sign(
    name: str, expiry: datetime, issuer: Identity | None, extensions: Sequence[x509.ExtensionType]
) -> Identity:
    """Without an issuer, the certificate is an authority's own."""
    key, root = ec.generate_private_key(ec.SECP256R1()), issuer is None
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])
    usage = x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=root,
        crl_sign=root,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    builder = (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(issuer.certificate.subject if issuer else subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(min(datetime.now(UTC), expiry) - CLOCK_SKEW)
        .not_valid_after(expiry)
        .add_extension(x509.BasicConstraints(root, 0 if root else None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )
    for extension in extensions:
        builder = builder.add_extension(extension, critical=False)
    return Identity(builder.sign(issuer.key if issuer else key, hashes.SHA256()), key)
