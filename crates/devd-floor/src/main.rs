//! `devd-floor ADDRESS FILE`: responds to every call with the file's bytes, and decodes nothing.

use bytes::Bytes;
use h2::server::SendResponse;
use http::{HeaderMap, HeaderValue};
use tokio::net::{TcpListener, TcpStream};

type BoxError = Box<dyn std::error::Error + Send + Sync>;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let [_, address, path] = std::env::args()
        .collect::<Vec<_>>()
        .try_into()
        .map_err(|_| "usage: devd-floor ADDRESS FILE")?;
    let (body, listener) = (Bytes::from(std::fs::read(path)?), TcpListener::bind(address).await?);
    loop {
        tokio::spawn(serve_connection(listener.accept().await?.0, body.clone()));
    }
}

async fn serve_connection(stream: TcpStream, body: Bytes) -> Result<(), BoxError> {
    stream.set_nodelay(true)?;
    let mut connection = h2::server::handshake(stream).await?;
    while let Some((_request, respond)) = connection.accept().await.transpose()? {
        // In a task of its own, so that responses are written together and not one by one.
        tokio::spawn(send_response(respond, body.clone()));
    }
    Ok(())
}

async fn send_response(mut respond: SendResponse<Bytes>, body: Bytes) -> Result<(), BoxError> {
    let response = http::Response::builder().header("content-type", "application/grpc").body(())?;
    let mut stream = respond.send_response(response, false)?;
    stream.send_data(body, false)?;
    Ok(stream.send_trailers(HeaderMap::from_iter([(
        "grpc-status".parse()?,
        HeaderValue::from_static("0"),
    )]))?)
}
