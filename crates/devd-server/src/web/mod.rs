//! `--http`: metrics, probes, the listing as JSON, and the status page. All endpoints are read-only.

mod access;
mod api;
mod error;
mod feed;
mod page;
mod server;
mod view;

pub(crate) use server::HttpServer;
