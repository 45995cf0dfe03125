"""Checks that a kit's key and certificates are usable."""

from datetime import UTC, datetime, timedelta

from cryptography import x509

from fl_app.errors import UserError
from fl_app.kit.keys import read_key
from fl_app.kit.startup_kit import Kit

REPROVISION_ADVICE = "Provision a new federation."
RENEWAL_ADVICE = "Ask the CA holder to run `fedasr enroll renew`, then run `fedasr enroll complete`."


def require_matching_key(kit: Kit) -> None:
    """Raise UserError unless `kit` contains the private key of its certificate."""
    if not kit.key_file.exists():
        raise UserError(
            f"{kit.key_file}: missing. Install an archive that has no key with "
            "`fedasr enroll complete ARCHIVE --kit KIT`, where KIT contains the key."
        )
    if read_key(kit.key_file).public_key() != kit.certificate.public_key():
        raise UserError(
            f"{kit.key_file}: not the key of {kit.certificate_file.name}. "
            "Restore it, or generate a new one with `fedasr enroll request`."
        )


def require_valid_certificates(kit: Kit, margin: timedelta = timedelta()) -> None:
    """Raise UserError unless the root certificate and the kit's own are valid now and for `margin`."""
    label = f"{kit.certificate_file}: the certificate"
    require_validity_period(kit.root_certificate, "The root certificate", REPROVISION_ADVICE, margin)
    require_validity_period(kit.certificate, label, RENEWAL_ADVICE, margin)


def require_validity_period(
    certificate: x509.Certificate, label: str, advice: str, margin: timedelta = timedelta()
) -> None:
    """Raise UserError, from `label` and `advice`, unless `certificate` is valid now and for `margin`."""
    now, start, end = datetime.now(UTC), certificate.not_valid_before_utc, certificate.not_valid_after_utc
    if now < start:
        raise UserError(f"{label} is valid only from {start:%F %R} UTC. Set this host's clock.")
    if now + margin > end:
        expiry = "expired" if now > end else f"expires in {(end - now).days} days,"
        raise UserError(f"{label} {expiry} on {end:%F}. {advice}")
