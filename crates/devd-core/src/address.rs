//! The network address of a task.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::str::FromStr;

use crate::text::quote_input;
use crate::{InputError, Text, bail_input, hostlist, limits};

/// The port of a host that is given without one.
pub const DEFAULT_PORT: u16 = 2222;
/// The only URI scheme accepted before an address.
pub(crate) const GRPC_SCHEME: &str = "grpc://";

/// `HOST:PORT` or `[V6]:PORT`. The host is stored as written and is not resolved.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address {
    host: Text,
    port: u16,
}

/// The cause of an `invalid_address` error.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
enum SyntaxError {
    #[error("it has no port")]
    MissingPort,
    #[error("a port is a number from 0 to 65535")]
    InvalidPort,
    #[error("a host is 1 to 255 letters, digits, '_', '.' or '-'")]
    InvalidHost,
    #[error(
        "a number is not a host name, and an IPv4 address is four numbers from 0 to 255 without leading zeros"
    )]
    NumericHost,
    #[error("the only scheme is grpc://")]
    UnknownScheme,
    #[error("the brackets must contain an IPv6 address")]
    InvalidIpv6,
    #[error("write an IPv6 address in brackets, as in [fd00::5]:7000")]
    UnbracketedIpv6,
    #[error("it has more than one ':'")]
    ExtraColon,
    #[error("expected one host; give several as --cluster 'worker=a,b,gpu[01-04]'")]
    HostList,
}

impl Address {
    /// The host, without brackets.
    pub fn host(&self) -> &str {
        &self.host
    }

    /// The port.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// The host as an IP address, if it is an IP literal.
    pub fn ip(&self) -> Option<IpAddr> {
        self.host.parse().ok()
    }

    /// Whether the host is `localhost` or a loopback address.
    pub fn is_loopback(&self) -> bool {
        self.host.eq_ignore_ascii_case("localhost") || self.ip().is_some_and(|ip| ip.is_loopback())
    }

    /// Returns this host with another port.
    pub fn with_port(&self, port: u16) -> Self {
        Self { host: self.host.clone(), port }
    }

    /// Returns this address with `offset` added to its port.
    pub fn with_port_offset(&self, offset: i32) -> Result<Self, InputError> {
        let Ok(port) = u16::try_from(i64::from(self.port) + i64::from(offset)) else {
            bail_input!(
                "port_out_of_range",
                "{self} with a port offset of {offset} is outside ports 0 to 65535"
            );
        };
        Ok(Self { host: self.host.clone(), port })
    }

    /// Parses an address, using `default_port` if `input` has no port.
    pub fn parse_with_default_port(
        input: &str,
        default_port: Option<u16>,
    ) -> Result<Self, InputError> {
        let address = Self::parse_syntax(input, default_port).and_then(|address| {
            (!is_nonstandard_ipv4(&address.host)).ok_or(SyntaxError::NumericHost).map(|()| address)
        });
        address.map_err(|error| error.into_input_error(input))
    }

    /// Parses the address of a task in a saved listing or a master's reply. These are displayed
    /// and never dialed, and earlier releases wrote numeric hosts such as `10.0.0.010` there.
    pub fn parse_recorded(input: &str) -> Result<Self, InputError> {
        Self::parse_syntax(input, None).map_err(|error| error.into_input_error(input))
    }

    fn parse_syntax(input: &str, default_port: Option<u16>) -> Result<Self, SyntaxError> {
        let text = input.trim().trim_prefix(GRPC_SCHEME);
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if !text.ends_with(']') => (host, Some(port)),
            _ => (text, None),
        };
        let host = match host.strip_circumfix('[', ']') {
            Some(ip) if ip.parse::<Ipv6Addr>().is_ok() => ip,
            None if is_valid_host(host) => host,
            _ => return Err(diagnose_host(text)),
        };
        let port = match port {
            Some(port) => hostlist::parse_digits(port).ok_or(SyntaxError::InvalidPort)?,
            None => default_port.ok_or(SyntaxError::MissingPort)?,
        };
        Ok(Self { host: host.into(), port })
    }
}

impl SyntaxError {
    fn into_input_error(self, input: &str) -> InputError {
        let message = format!("{} is not HOST:PORT or [V6]:PORT: {self}", quote_input(input));
        InputError::new("invalid_address", message).with_source(self)
    }
}

/// Whether the labels of one host name are a prefix of the other's, ignoring case.
pub fn is_same_host(first: &str, second: &str) -> bool {
    first.split('.').zip(second.split('.')).all(|(a, b)| a.eq_ignore_ascii_case(b))
}

fn is_valid_host(host: &str) -> bool {
    (1..=limits::MAX_NAME_BYTES).contains(&host.len()) && host.chars().all(hostlist::is_host_char)
}

/// Selects the most specific error for an address whose host is invalid.
fn diagnose_host(address: &str) -> SyntaxError {
    let is_ipv6_char = |c: char| c.is_ascii_hexdigit() || ":.".contains(c);
    let colon_count = address.matches(':').count();
    if address.contains("://") {
        SyntaxError::UnknownScheme
    } else if address.contains(',') || address.find('[').is_some_and(|index| index > 0) {
        SyntaxError::HostList
    } else if address.starts_with('[') {
        SyntaxError::InvalidIpv6
    } else if address.chars().all(is_ipv6_char) && (address.contains("::") || colon_count >= 7) {
        SyntaxError::UnbracketedIpv6
    } else if colon_count > 1 {
        SyntaxError::ExtraColon
    } else {
        SyntaxError::InvalidHost
    }
}

/// Whether `host` consists of numbers but is not a dotted-decimal IPv4 address. `getaddrinfo` reads
/// such hosts by the rules of `inet_aton`: `2222` is 0.0.8.174 and `10.0.0.010` is 10.0.0.8.
fn is_nonstandard_ipv4(host: &str) -> bool {
    let is_number = |label: &str| match label.strip_prefix("0x").or(label.strip_prefix("0X")) {
        Some(digits) => digits.bytes().all(|byte| byte.is_ascii_hexdigit()),
        None => hostlist::is_digits(label),
    };
    host.trim_suffix('.').split('.').all(is_number) && host.parse::<Ipv4Addr>().is_err()
}

impl FromStr for Address {
    type Err = InputError;

    fn from_str(input: &str) -> Result<Self, InputError> {
        Self::parse_with_default_port(input, None)
    }
}

impl From<SocketAddr> for Address {
    fn from(socket: SocketAddr) -> Self {
        Self { host: compact_str::format_compact!("{}", socket.ip()), port: socket.port() }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.host.contains(':') {
            write!(f, "[{}]:{}", self.host, self.port)
        } else {
            write!(f, "{}:{}", self.host, self.port)
        }
    }
}

impl serde::Serialize for Address {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn each_syntax_error_names_its_cause() {
        let cases = [
            ("node", SyntaxError::MissingPort),
            ("node:+80", SyntaxError::InvalidPort),
            ("ann@node:7000", SyntaxError::InvalidHost),
            ("http://node:7000", SyntaxError::UnknownScheme),
            ("[node]:7000", SyntaxError::InvalidIpv6),
            ("fd00::5:7000", SyntaxError::UnbracketedIpv6),
            ("node:4:ib0", SyntaxError::ExtraColon),
            ("a:1,b:1", SyntaxError::HostList),
            ("gpu[01-04]:7000", SyntaxError::HostList),
        ];
        for (input, expected) in cases {
            assert_eq!(input.parse::<Address>(), Err(expected.into_input_error(input)));
        }
    }

    #[test]
    fn a_numeric_host_must_be_dotted_decimal() {
        for host in ["2222", "8", "127.1", "10.0.0.010", "0x7f.0.0.1", "10.0.0.256", "10.0.0.1."] {
            let input = format!("{host}:7000");
            assert_eq!(
                input.parse::<Address>(),
                Err(SyntaxError::NumericHost.into_input_error(&input))
            );
            assert_eq!(Address::parse_recorded(&input).unwrap().host(), host);
        }
        for host in ["10.0.0.10", "0.0.0.0", "010a", "10-0-0-1", "1.pods.example", "abc123"] {
            assert_eq!(Address::parse_with_default_port(host, Some(7000)).unwrap().host(), host);
        }
    }

    #[test]
    fn a_short_name_matches_its_qualified_name_only() {
        assert!(is_same_host("gpu01", "GPU01.example") && is_same_host("gpu01.example", "gpu01"));
        assert!(!is_same_host("gpu01.a", "gpu01.b") && !is_same_host("gpu0", "gpu01"));
    }

    proptest! {
        #[test]
        fn socket_addresses_round_trip(ip: IpAddr, port: u16) {
            let address = Address::from(SocketAddr::new(ip, port));
            prop_assert_eq!(address.ip(), Some(ip));
            prop_assert_eq!(format!("grpc://{address}").parse(), Ok(address));
        }

        #[test]
        fn parsed_addresses_round_trip(input in r"[\[\]a0-2:.,x -]{0,12}", default_port: u16) {
            if let Ok(address) = Address::parse_with_default_port(&input, Some(default_port)) {
                prop_assert_eq!(address.to_string().parse(), Ok(address));
            }
        }
    }
}
