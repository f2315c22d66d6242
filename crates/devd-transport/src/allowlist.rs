//! IP allowlists, for accepted clients and for dialed destinations.

use std::net::IpAddr;

use devd_core::InputError;
use devd_core::text::quote_input;
pub use ipnet::IpNet;

/// Parses a CIDR range, or a single IP address.
pub fn parse_ip_range(text: &str) -> Result<IpNet, InputError> {
    let text = text.trim();
    text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)).map_err(|_| {
        let text = quote_input(text);
        let message = format!("{text} is not a range such as 10.0.0.0/8, or one IP address");
        InputError::new("invalid_ip_range", message)
    })
}

/// Whether `ip` is loopback or in one of `ranges`.
pub fn is_allowed(ranges: &[IpNet], ip: IpAddr) -> bool {
    let ip = ip.to_canonical();
    ip.is_loopback() || ranges.iter().any(|range| range.contains(&ip))
}

/// Returns the reason that `ip` must not be dialed, if any. `allowed_ranges` is set when the
/// address came from a client that is neither local nor authenticated.
pub fn check_destination(ip: IpAddr, allowed_ranges: Option<&[IpNet]>) -> Option<&'static str> {
    let ip = ip.to_canonical();
    let is_link_local = match ip {
        IpAddr::V4(ip) => ip.is_link_local(),
        IpAddr::V6(ip) => ip.is_unicast_link_local(),
    };
    if is_link_local {
        return Some("it is link-local, and devd never dials such addresses");
    }
    // Connecting to the unspecified address reaches loopback.
    let is_forbidden = allowed_ranges
        .is_some_and(|ranges| ip.is_loopback() || ip.is_unspecified() || !is_allowed(ranges, ip));
    is_forbidden.then_some("for a plaintext client on another machine, the master dials only its own cluster and its --allow ranges")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_forbidden(ip: &str, allowed_range: Option<&str>) -> bool {
        let ranges = allowed_range.map(|range| vec![parse_ip_range(range).unwrap()]);
        check_destination(ip.parse().unwrap(), ranges.as_deref()).is_some()
    }

    #[test]
    fn a_single_address_is_a_range() {
        assert_eq!(parse_ip_range(" 192.0.2.7 ").unwrap().to_string(), "192.0.2.7/32");
        assert_eq!(parse_ip_range("192.0.2.0/33").unwrap_err().kind(), "invalid_ip_range");
    }

    #[test]
    fn link_local_is_never_dialed() {
        for ip in ["169.254.1.1", "::ffff:169.254.1.1", "fe80::1"] {
            assert!(is_forbidden(ip, None) && is_forbidden(ip, Some("0.0.0.0/0")), "{ip}");
        }
    }

    #[test]
    fn a_remote_plaintext_client_reaches_only_the_allowed_ranges_and_never_loopback() {
        assert!(!is_forbidden("192.0.2.7", Some("192.0.2.0/24")));
        assert!(!is_forbidden("::ffff:192.0.2.7", Some("192.0.2.0/24")));
        assert!(is_forbidden("198.51.100.7", Some("192.0.2.0/24")));
        for ip in ["127.0.0.1", "127.9.9.9", "0.0.0.0", "::ffff:127.0.0.1"] {
            assert!(is_forbidden(ip, Some("0.0.0.0/0")) && !is_forbidden(ip, None), "{ip}");
        }
        assert!(is_forbidden("::1", Some("::/0")) && is_forbidden("::", Some("::/0")));
    }

    #[test]
    fn loopback_clients_are_always_allowed() {
        let allowed = ["127.0.0.1", "::1", "::ffff:127.0.0.1", "192.0.2.7"]
            .map(|ip| is_allowed(&[], ip.parse().unwrap()));
        assert_eq!(allowed, [true, true, true, false]);
    }
}
