# docker build -f deploy/Dockerfile -t devd .
# The runtime needs glibc, no older than the builder's: a static binary cannot load NVML.
ARG BUILDER=rust:1.100-bookworm
ARG RUNTIME=debian:bookworm-slim

FROM ${BUILDER} AS build
COPY . /src
WORKDIR /src
RUN cargo install --locked --path crates/devd --root /out

FROM ${RUNTIME}
COPY --from=build /out/bin/devd /usr/local/bin/devd
USER 65532:65532
EXPOSE 2222
ENTRYPOINT ["devd"]
