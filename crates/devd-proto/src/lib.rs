//! devd's wire formats: the generated gRPC code, and its conversions to and from the model.

pub mod convert;

/// The subset of TensorFlow's messages and services that listing uses.
#[allow(missing_docs, clippy::all)]
pub mod tensorflow {
    tonic::include_proto!("tensorflow");

    pub mod eager {
        tonic::include_proto!("tensorflow.eager");
    }
}

#[allow(missing_docs, clippy::all)]
mod devd {
    pub mod v1 {
        tonic::include_proto!("devd.v1");
    }
}

/// devd's own messages and services.
pub use devd::v1;

/// Every `.proto` file, encoded for the reflection service.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
