//! Server reflection, in both versions.

use std::sync::LazyLock;

use tonic::service::Routes;
use tonic_reflection::server::Builder;

use super::health::APPLICATION_SERVICES;

const STANDARD_SERVICES: [&str; 3] = [
    "grpc.health.v1.Health",
    "grpc.reflection.v1.ServerReflection",
    "grpc.reflection.v1alpha.ServerReflection",
];

/// Shared by all servers of the process, and built on first use because few clients call it.
pub(super) static REFLECTION_ROUTES: LazyLock<Routes> = LazyLock::new(|| {
    const VALID: &str = "the descriptors are generated at build time";
    Routes::new(create_builder().build_v1().expect(VALID))
        .add_service(create_builder().build_v1alpha().expect(VALID))
});

fn create_builder() -> Builder<'static> {
    let builder = Builder::configure()
        .include_reflection_service(false)
        .register_encoded_file_descriptor_set(devd_proto::DESCRIPTORS)
        .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        .register_encoded_file_descriptor_set(tonic_reflection::pb::v1::FILE_DESCRIPTOR_SET)
        .register_encoded_file_descriptor_set(tonic_reflection::pb::v1alpha::FILE_DESCRIPTOR_SET);
    APPLICATION_SERVICES
        .into_iter()
        .chain(STANDARD_SERVICES)
        .fold(builder, Builder::with_service_name)
}
