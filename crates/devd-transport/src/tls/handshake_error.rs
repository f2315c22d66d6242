//! Classification of TLS handshake errors.

use std::io;

use devd_core::{Address, State};
use rustls::{AlertDescription as Alert, CertificateError};
use tokio_rustls::rustls;

use crate::failure::PeerFailure;

/// Maps a client-side handshake error to a task state. Only a TLS protocol error is `Denied`: a
/// reset or an early EOF carries no information about either side's certificate.
pub(super) fn classify_handshake_error(address: &Address, error: &io::Error) -> PeerFailure {
    let state = if get_protocol_error(error).is_some() { State::Denied } else { State::Invalid };
    PeerFailure::new(state, format!("TLS with {address} failed: {}", describe_tls_error(error)))
}

fn get_protocol_error(error: &io::Error) -> Option<&rustls::Error> {
    error.get_ref()?.downcast_ref()
}

/// Describes a failed handshake for an operator, on the client or the server.
pub fn describe_tls_error(error: &io::Error) -> String {
    use CertificateError::{
        BadSignature, Expired, ExpiredContext, NotValidForName, NotValidForNameContext,
        NotValidYet, NotValidYetContext, UnknownIssuer,
    };
    use rustls::Error::{
        AlertReceived, InvalidCertificate, InvalidMessage, NoCertificatesPresented,
    };
    let Some(protocol_error) = get_protocol_error(error) else {
        return format!("the connection closed during the handshake ({})", error.kind());
    };
    let message = match protocol_error {
        InvalidCertificate(Expired | ExpiredContext { .. }) => "its certificate has expired",
        InvalidCertificate(NotValidYet | NotValidYetContext { .. }) => {
            "its certificate is not valid yet; compare the clocks"
        }
        InvalidCertificate(UnknownIssuer | BadSignature) => {
            "its certificate is from another authority than this side's ca.crt"
        }
        InvalidCertificate(NotValidForName | NotValidForNameContext { .. }) => {
            "its certificate lacks the name 'devd'"
        }
        AlertReceived(Alert::CertificateExpired) => {
            "it reports that this side's certificate has expired or is not valid yet"
        }
        AlertReceived(Alert::UnknownCA | Alert::DecryptError) => {
            "it reports that this side's certificate is from another authority"
        }
        AlertReceived(Alert::BadCertificate) => {
            "it rejects this side's certificate, which must have the name 'devd'"
        }
        NoCertificatesPresented => "it sent no certificate",
        InvalidMessage(_) => "it does not speak TLS; use --tls on both sides or on neither",
        other => return other.to_string(),
    };
    message.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_protocol_error_is_denied() {
        let address = "node1:2222".parse().unwrap();
        let get_state = |error: io::Error| classify_handshake_error(&address, &error).state;
        let alert = rustls::Error::AlertReceived(Alert::UnknownCA);
        assert_eq!(get_state(io::Error::new(io::ErrorKind::InvalidData, alert)), State::Denied);
        assert_eq!(get_state(io::ErrorKind::ConnectionReset.into()), State::Invalid);
        let eof = io::Error::new(io::ErrorKind::UnexpectedEof, "tls handshake eof");
        assert_eq!(get_state(eof), State::Invalid);
    }
}
