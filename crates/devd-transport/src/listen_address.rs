//! Parsing of the address that a server binds.

use std::net::{Ipv6Addr, SocketAddr, ToSocketAddrs};

use devd_core::{Address, InputError};

/// Parses `HOST:PORT`, or `:PORT` for all interfaces. Blocks to resolve a host name, and prefers
/// its IPv4 address.
pub fn parse_listen_address(text: &str) -> Result<SocketAddr, InputError> {
    if let Some(Ok(port)) = text.trim().strip_prefix(':').map(str::parse) {
        return Ok((Ipv6Addr::UNSPECIFIED, port).into());
    }
    let address: Address = text.parse()?;
    let resolved = (address.host(), address.port()).to_socket_addrs().into_iter().flatten();
    resolved.min_by_key(SocketAddr::is_ipv6).ok_or_else(|| {
        let message = format!("the name '{}' does not resolve", address.host());
        InputError::new("invalid_address", message)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_host_is_optional_and_the_port_is_required() {
        assert_eq!(parse_listen_address(":7000").unwrap().to_string(), "[::]:7000");
        assert_eq!(parse_listen_address("192.0.2.7:0").unwrap().to_string(), "192.0.2.7:0");
        for text in ["192.0.2.7", "7000", ":", ":70000"] {
            assert_eq!(parse_listen_address(text).unwrap_err().kind(), "invalid_address");
        }
    }
}
