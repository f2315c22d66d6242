//! Validity periods of X.509 certificates (RFC 5280, section 4.1).
//!
//! rustls does not expose them. They are read with yasna, which rcgen already links.

use std::time::SystemTime;

use humantime::format_rfc3339_seconds;
use yasna::tags::TAG_UTCTIME;
use yasna::{ASN1Result, BERReader, BERReaderSeq, Tag};

/// The interval in which a certificate, or every certificate of a chain, is valid.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Validity {
    pub(crate) not_before: SystemTime,
    pub(crate) not_after: SystemTime,
}

/// The current time is outside a [`Validity`].
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum ValidityError {
    #[error("expired at {}", format_rfc3339_seconds(*not_after))]
    Expired { not_after: SystemTime },
    #[error("is not valid before {}", format_rfc3339_seconds(*not_before))]
    NotYetValid { not_before: SystemTime },
}

impl Validity {
    pub(crate) fn check_time(self, now: SystemTime) -> Result<(), ValidityError> {
        let Self { not_before, not_after } = self;
        (now <= not_after).ok_or(ValidityError::Expired { not_after })?;
        (now >= not_before).ok_or(ValidityError::NotYetValid { not_before })
    }

    pub(crate) fn intersect(self, other: Self) -> Self {
        Self {
            not_before: self.not_before.max(other.not_before),
            not_after: self.not_after.min(other.not_after),
        }
    }
}

/// The fields of a certificate that determine the validity period of its chain.
pub(crate) struct CertificateFields {
    /// The DER-encoded distinguished name of the issuer.
    issuer: Vec<u8>,
    /// The DER-encoded distinguished name of the subject.
    subject: Vec<u8>,
    pub(crate) validity: Validity,
}

impl CertificateFields {
    pub(crate) fn from_der(der: &[u8]) -> ASN1Result<Self> {
        yasna::parse_der(der, |reader| {
            reader.read_sequence(|certificate| {
                let fields = certificate.next().read_sequence(Self::read_tbs_certificate)?;
                skip_remaining(certificate).map(|()| fields)
            })
        })
    }

    fn read_tbs_certificate(fields: &mut BERReaderSeq<'_, '_>) -> ASN1Result<Self> {
        let _version = fields
            .read_optional(|field| field.read_tagged(Tag::context(0), |tag| tag.read_der()))?;
        let _serial_number = fields.next().read_der()?;
        let _signature_algorithm = fields.next().read_der()?;
        let issuer = fields.next().read_der()?;
        let validity = fields.next().read_sequence(|times| {
            Ok(Validity {
                not_before: read_time(times.next())?,
                not_after: read_time(times.next())?,
            })
        })?;
        let subject = fields.next().read_der()?;
        skip_remaining(fields).map(|()| Self { issuer, subject, validity })
    }

    /// Whether an attribute of the subject, such as its common name, contains `text`.
    pub(crate) fn subject_contains(&self, text: &str) -> bool {
        String::from_utf8_lossy(&self.subject).contains(text)
    }

    /// Returns the certificate among `candidates` that issued this one. A bundle may contain
    /// several with the same subject during a CA renewal: one that is valid at `now` is preferred,
    /// then the latest expiry.
    fn find_issuer<'a>(&self, candidates: &'a [Self], now: SystemTime) -> Option<&'a Self> {
        candidates.iter().filter(|candidate| candidate.subject == self.issuer).max_by_key(
            |issuer| (issuer.validity.check_time(now).is_ok(), issuer.validity.not_after),
        )
    }
}

fn skip_remaining(fields: &mut BERReaderSeq<'_, '_>) -> ASN1Result<()> {
    while fields.read_optional(|field| field.read_der())?.is_some() {}
    Ok(())
}

/// Clamps to the Unix epoch, since humantime cannot format an earlier time.
fn read_time(reader: BERReader<'_, '_>) -> ASN1Result<SystemTime> {
    let time = match reader.lookahead_tag()? {
        TAG_UTCTIME => *reader.read_utctime()?.datetime(),
        _ => *reader.read_generalized_time()?.datetime(),
    };
    Ok(SystemTime::from(time).max(SystemTime::UNIX_EPOCH))
}

/// Returns the joint validity of the issuers of `leaf`, up to the first one in `roots`, or `None`
/// if neither slice contains its issuer. Unrelated certificates in a bundle are ignored.
pub(crate) fn get_issuer_validity(
    leaf: &CertificateFields,
    intermediates: &[CertificateFields],
    roots: &[CertificateFields],
    now: SystemTime,
) -> Option<Validity> {
    let mut path = Vec::new();
    let mut current = leaf;
    // The bound ends the walk at a self-signed or cyclic intermediate.
    for _ in 0..=intermediates.len() {
        if let Some(root) = current.find_issuer(roots, now) {
            path.push(root.validity);
            break;
        }
        let Some(intermediate) = current.find_issuer(intermediates, now) else { break };
        path.push(intermediate.validity);
        current = intermediate;
    }
    path.into_iter().reduce(Validity::intersect)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn from_days(days: u64) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_hours(24 * days)
    }

    fn build_fields(subject: &str, issuer: &str, expiry_day: u64) -> CertificateFields {
        let validity = Validity { not_before: from_days(0), not_after: from_days(expiry_day) };
        CertificateFields { issuer: issuer.into(), subject: subject.into(), validity }
    }

    #[test]
    fn reads_utc_time_and_generalized_time() {
        // Dates from 2050 are encoded as GeneralizedTime.
        let expected = Validity { not_before: from_days(20_000), not_after: from_days(40_000) };
        let mut params = rcgen::CertificateParams::default();
        params.not_before = expected.not_before.into();
        params.not_after = expected.not_after.into();
        let certificate = params.self_signed(&rcgen::KeyPair::generate().unwrap()).unwrap();
        let der = certificate.der();
        assert_eq!(CertificateFields::from_der(der).unwrap().validity, expected);
        for length in 0..der.len() {
            assert!(CertificateFields::from_der(&der[..length]).is_err());
        }
    }

    #[test]
    fn only_the_issuers_of_the_leaf_limit_its_validity() {
        let leaf = build_fields("devd", "intermediate", 900);
        let get_expiry = |intermediates: &[_], roots: &[_]| {
            get_issuer_validity(&leaf, intermediates, roots, from_days(50))
                .map(|validity| validity.not_after)
        };
        let intermediates = [build_fields("intermediate", "root", 500)];
        let roots = [("retired", 10), ("root", 20), ("root", 300)]
            .map(|(name, expiry_day)| build_fields(name, name, expiry_day));
        assert_eq!(get_expiry(&intermediates, &roots), Some(from_days(300)));
        assert_eq!(get_expiry(&intermediates, &roots[..1]), Some(from_days(500)));
        assert_eq!(get_expiry(&[], &roots), None);
    }
}
