//! Middleware that restricts which clients are served, and what a browser may do with a response.

use std::net::IpAddr;
use std::sync::Arc;

use axum::Extension;
use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use devd_core::Address;
use devd_transport::allowlist;
use http::StatusCode;
use http::header::{self, HeaderMap, HeaderValue};

use crate::config::HttpConfig;

const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

/// A request extension: the address of the connection's client.
#[derive(Clone, Copy)]
pub(super) struct ClientIp(pub(super) IpAddr);

/// Responds with 403 unless the client's address and the `Host` header are both allowed.
pub(super) async fn authorize_request(
    State(config): State<Arc<HttpConfig>>,
    Extension(ClientIp(client_ip)): Extension<ClientIp>,
    request: Request,
    next: Next,
) -> Response {
    match check_access(&config, client_ip, request.headers()) {
        Ok(()) => next.run(request).await,
        Err(reason) => (StatusCode::FORBIDDEN, reason).into_response(),
    }
}

/// To prevent DNS rebinding, a request from loopback must have this machine as its `Host`.
fn check_access(
    config: &HttpConfig,
    client_ip: IpAddr,
    headers: &HeaderMap,
) -> Result<(), &'static str> {
    allowlist::is_allowed(&config.allow, client_ip)
        .ok_or("this address is not in the server's --http-allow ranges\n")?;
    let host = headers
        .get(header::HOST)
        .and_then(|host| Address::parse_with_default_port(host.to_str().ok()?, Some(80)).ok());
    let is_allowed_host = |host: Address| {
        let is_public_listener = !config.listen.ip().is_loopback();
        host.is_loopback()
            || config.hosts.iter().any(|name| name.eq_ignore_ascii_case(host.host()))
            || (is_public_listener
                && (host.ip().is_some()
                    || host.host().eq_ignore_ascii_case(&devd_probe::get_host_name())))
    };
    let requires_host_check = client_ip.is_loopback() || !config.hosts.is_empty();
    (!requires_host_check || host.is_some_and(is_allowed_host))
        .ok_or("the Host header does not name this server; allow it with --http-host\n")
}

pub(super) async fn add_security_headers(mut response: Response) -> Response {
    let headers = [
        (header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    response
        .headers_mut()
        .extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_needs_an_allowed_address_and_on_loopback_an_allowed_host() {
        let config = HttpConfig {
            listen: "0.0.0.0:80".parse().unwrap(),
            allow: vec!["192.0.2.0/24".parse().unwrap()],
            hosts: Vec::new(),
        };
        let headers =
            HeaderMap::from_iter([(header::HOST, HeaderValue::from_static("gpu01.example"))]);
        let is_allowed = ["192.0.2.9", "198.51.100.9", "127.0.0.1"]
            .map(|ip| check_access(&config, ip.parse().unwrap(), &headers).is_ok());
        assert_eq!(is_allowed, [true, false, false]);
    }
}
