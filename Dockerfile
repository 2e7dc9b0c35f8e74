FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
ARG TENON_COMMIT=unknown
RUN cargo build --release --locked --bin tenon

# Holds only glibc, libgcc and CA certificates.
FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /src/target/release/tenon /usr/local/bin/tenon
USER 65532:65532
ENTRYPOINT ["tenon"]
CMD ["run"]
